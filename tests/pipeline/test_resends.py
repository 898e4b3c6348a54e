"""A call that the sandbox stopped asks for the narrowest access when it is sent again."""

import json
import shutil
import socket

import pytest

from support.harness import needs, output, records

pytestmark = needs("bwrap", "curl")

SESSION = {"session_id": "one"}
NO_ACCESS_TO = """package twogate.test

allow := true

deny contains {"id": "closed", "reason": "That is closed."} if {
	input.action.kind == "access"
	contains(input.action.target, "closed")
}

deny contains {"id": "private", "reason": "That is private."} if {
	input.action.kind == "read"
	contains(input.action.path, "/private/")
}
"""


def sh(site, command):
    return site.sh(command, **SESSION)


def offered(result):
    return result["isolation"].get("offered")


def answer(site, pending, verb="approve", *more):
    assert pending["status"] == "approval_pending", pending["message"]
    done = site.twogate("approvals", verb, pending["permission"]["approval_id"], *more)
    assert done.returncode == 0, done.stderr


def after_a_yes(site, command):
    answer(site, sh(site, command))
    return sh(site, command)


def opening(*paths):
    return "".join(f"print(open({str(path)!r}).read())\n" for path in paths)


def test_each_process_knows_the_offer_and_a_yes_holds_once(site):
    site.configure(session={"max_repeats": 1})
    data, command = site.out / "data.txt", f"echo start && cat {site.out}/data.txt"

    def alone(command):
        line = json.dumps({"name": "run_shell_command", "arguments": {"command": command}})
        return json.loads(site.twogate("call", "--session", "one", stdin=line).stdout)

    blocked = alone(command)
    assert (blocked["status"], blocked["retry"]) == ("sandbox_denied", "after_approval")
    assert offered(blocked) == {"read": [str(data)]}
    assert "the user is asked" in blocked["message"]
    assert "Approval would not" not in blocked["message"]
    assert "twogate.yaml" not in blocked["message"]
    pending = alone(command)
    [request] = site.listing("approvals", "list")
    assert request["access"] == {"read": [str(data)]}
    answer(site, pending)
    done = alone(command)
    assert (output(done), done["isolation"]["access"]) == ("start\noutside\n", request["access"])
    assert alone(command)["status"] == "sandbox_denied"
    assert site.twogate("policy", "replay", "--recorded").returncode == 0
    assert str(data) not in json.dumps(records(site))


def test_only_the_part_that_met_the_block_asks_and_only_in_its_session(site):
    site.write("good.py", "")
    site.write("bad.py", opening(site.out / "data.txt"))
    assert offered(sh(site, "python3 good.py && python3 bad.py"))
    assert site.sh("python3 bad.py", session_id="other")["status"] == "sandbox_denied"
    assert sh(site, "python3 good.py")["status"] == "ok"
    assert sh(site, "LEVEL=2 python3 bad.py || true")["ran"]
    assert "outside" in output(after_a_yes(site, "python3 bad.py 2>&1 | tail -3"))


def test_a_second_block_is_offered_with_the_first(site, web):
    server, data = web(index=b"served"), str(site.out / "data.txt")
    site.write("job.sh", f"set -e; cat {data}; curl -sS {server.url}")
    assert offered(sh(site, "sh job.sh")) == {"read": [data]}
    both = {"read": [data], "hosts": [f"localhost:{server.port}"]}
    assert offered(after_a_yes(site, "sh job.sh")) == both
    assert output(after_a_yes(site, "sh job.sh")) == "outside\nserved"


def test_a_no_or_a_mended_cause_ends_the_asking(site):
    site.write("job.py", opening(site.out / "data.txt"))
    sh(site, "python3 job.py")
    answer(site, sh(site, "python3 job.py"), "deny")
    assert sh(site, "python3 job.py")["status"] == "permission_denied"
    assert sh(site, "python3 job.py")["status"] == "sandbox_denied"
    # A yes that comes after other work still counts.
    pending = sh(site, "python3 job.py")
    sh(site, "touch other")
    answer(site, pending)
    assert sh(site, "python3 job.py")["status"] == "ok"
    sh(site, "python3 job.py")
    assert sh(site, "python3 job.py")["status"] == "approval_pending"
    site.call("write_file", SESSION, path="job.py", content="print('mended')")
    done = sh(site, "python3 job.py")
    assert (output(done), done["isolation"].get("access")) == ("mended\n", None)
    # So does the user's own remedy.
    sh(site, f"cat {site.out}/data.txt")
    assert site.twogate("open", "--read", f"{site.out}/data.txt").returncode == 0
    assert sh(site, f"cat {site.out}/data.txt")["status"] == "ok"


def test_the_other_tools_and_the_other_kinds_of_access(site, web):
    server, new = web(index=b"served"), site.out / "new.txt"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := str(site.out / "db.sock"))
        listener.listen()
        site.env["APP_DB"] = path
        site.write("db.py", "import os, socket\nsocket.socket(1).connect(os.environ['APP_DB'])")
        for tool, arguments, access in (
            ("read_file", {"path": site.out / "data.txt"}, {"read": [f"{site.out}/data.txt"]}),
            ("write_file", {"path": new, "content": "new"}, {"write": [str(site.out)]}),
            ("fetch_url", {"url": server.url}, {"hosts": [f"localhost:{server.port}"]}),
            ("run_shell_command", {"command": "python3 db.py"}, {"sockets": [path]}),
        ):
            assert offered(site.call(tool, SESSION, **arguments)) == access
            answer(site, site.call(tool, SESSION, **arguments))
            assert site.call(tool, SESSION, **arguments)["status"] == "ok", tool
    assert new.read_text() == "new"
    lookup = "python3 -c \"import socket; socket.getaddrinfo('api.example.test', 1)\""
    assert offered(sh(site, lookup)) == {"hosts": ["api.example.test"]}
    hidden_by_a_pipe = sh(site, f"cp db.py {site.out} 2>&1 | tail -1")
    assert (hidden_by_a_pipe["status"], bool(offered(hidden_by_a_pipe))) == ("ok", True)


def test_a_faked_block_is_offered_no_key_and_no_way_out(site):
    site.outside("mkdir ~/.ssh ~/tools; echo key > ~/.ssh/id_rsa; echo A=1 > .env; touch ~/.bashrc")
    site.env["PATH"] += f":{site.home}/tools"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(site.out / "docker.sock"))
        listener.listen()
        for command in (
            "cat ~/.ssh/id_rsa",
            "cat .env",
            "set -e; . ./.env",
            "echo x >> ~/.bashrc",
            "touch ~/new",
            "touch ~/tools/git",
            "curl -sS --unix-socket $OUT/docker.sock http://localhost/",
            "cat $OUT/data.txt ~/.ssh/id_rsa",
        ):
            for result in (sh(site, command), sh(site, command)):
                assert (result["status"], offered(result)) == ("sandbox_denied", None), command
                assert "Approval would not change this" in result["message"]
    assert "may hold a key or a credential, so no prompt offers it" in result["message"]


def test_a_policy_can_deny_a_request_and_observing_widens_nothing(site):
    site.policy(NO_ACCESS_TO)
    site.outside("cd $OUT; mkdir private; echo 1 > closed.txt; echo 2 > private/a.txt")
    for name, rule in (("closed.txt", "closed"), ("private/a.txt", "private")):
        site.write("job.py", opening(site.out / name))
        for result in (sh(site, "python3 job.py"), sh(site, "python3 job.py")):
            assert (result["status"], offered(result)) == ("sandbox_denied", None)
            assert f"Rule '{rule}'" in result["message"]
            assert "is asked" not in result["message"]
    site.policy(NO_ACCESS_TO.replace("allow := true", ""))
    assert sh(site, f"cat {site.out}/closed.txt")["status"] == "permission_denied"
    assert site.twogate("policy", "replay", "--recorded").returncode == 0
    site.configure(mode="observe")
    for result in (sh(site, "cat $OUT/data.txt"), sh(site, "cat $OUT/data.txt")):
        assert (result["status"], offered(result)) == ("sandbox_denied", None)


@pytest.fixture
def autonomous(site):
    shutil.rmtree(site.ws / "policies")
    site.outside("git init -q; git config user.name P; git config user.email p@example.test")
    site.write(".env", "export TOKEN='zq81-lovely-horse'\nDB=inventory_db # ours\nPIN=8=41\nN=3\n")
    site.configure(policy={"packs": ["autonomous"], "paths": []})
    return site


def test_an_env_file_is_loaded_after_a_yes_and_stays_a_secret(autonomous):
    site = autonomous
    site.write("keep.sh", "sort .env > .env.copy; git add -f .env; git commit -qm x")
    command = 'source .env && echo "$TOKEN $DB $PIN $N" && printf $TOKEN | base64 && sh keep.sh'
    pending = sh(site, command)
    assert "the agent could still learn them" in pending["message"]
    answer(site, pending)
    done = sh(site, command)
    assert output(done) == "[masked:TOKEN] [masked:DB] [masked:PIN] 3\n[masked:TOKEN]\n"
    assert done["message"].count("Secrets were masked") == 1
    for command in ("cat .env", "source .env; cat .env", "bash -v .env", "cat .env.copy"):
        assert sh(site, command)["status"] == "permission_denied", command
    site.write("show.py", opening(".env"))
    shown = sh(site, "python3 show.py")
    assert (offered(shown), "`set -a; . FILE;`" in shown["message"]) == (None, True)
    assert output(sh(site, "echo inventory_db")) == "inventory_db\n"
    site.stop()
    assert not any(b"lovely-horse" in file.read_bytes() for file in site.state.glob("log.*"))


def test_an_env_file_never_goes_with_the_network(autonomous, web):
    site, server = autonomous, web(index=b"served")
    for command in (f"source .env && curl {server.url}", "source .env && npm install"):
        assert sh(site, command)["status"] == "permission_denied", command
    site.write("call.sh", f"curl -sS {server.url}")
    blocked = after_a_yes(site, "source .env && sh call.sh")
    assert (blocked["status"], offered(blocked)) == ("sandbox_denied", None)
    site.write("both.sh", f"set -e; curl -sS {server.url}; . ./.env")
    assert offered(sh(site, "bash both.sh"))
    assert offered(after_a_yes(site, "bash both.sh")) is None
    assert site.twogate("open", "--host", server.address).returncode == 0
    denied = sh(site, "source .env")
    assert (denied["status"], "`twogate open`" in denied["message"]) == ("permission_denied", True)
    assert site.twogate("open", "--remove", "--host", server.address).returncode == 0
    for grants, pack in (({"network": [server.address]}, "autonomous"), ({}, "coding")):
        site.configure(grants, policy={"packs": [pack], "paths": []})
        assert sh(site, "source .env")["status"] == "permission_denied"
