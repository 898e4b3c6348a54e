"""A program gets a placeholder, and the proxy puts in the value for the listed hosts alone."""

import base64
import grp
import json
import os
import re
import socket
import threading

import pytest

from support.harness import ROOT, blocks, needs, output
from support.mock_api import TOKEN, MockApi

pytestmark = needs("bwrap", "curl")

BEARER = '-sS -H "Authorization: Bearer $API_LOGIN"'
NO_RULES = "package twogate.test\n"
AUTONOMOUS = {"packs": ["autonomous"], "paths": ["policies"]}


@pytest.fixture
def api(site):
    """Starts servers. Those with `tls` have roots that the user trusts."""
    started = []

    def start(*, tls=False):
        site.env["SSL_CERT_FILE"] = str(roots := site.out / "roots.crt")
        started.append(MockApi(roots if tls else None))
        return started[-1]

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


def set_up(site, *servers, grants=None, opened=True, policy=AUTONOMOUS, **credential):
    credential = {"hosts": [each.address for each in servers], "env": "API_LOGIN"} | credential
    if "command" not in credential:
        site.env[credential["env"]] = TOKEN
    site.policy(NO_RULES)
    site.configure(grants, policy=policy, credentials={"api": credential})
    if opened:
        done = site.twogate("open", "--credential", "api")
        assert done.returncode == 0, done.stderr


def sh(site, command):
    return site.sh(command, session_id="one")


def offered(result):
    return result["isolation"].get("offered")


def after_a_yes(site, command):
    pending = sh(site, command)
    assert pending["status"] == "approval_pending", pending["message"]
    assert not site.twogate("approvals", "approve", pending["permission"]["approval_id"]).returncode
    return sh(site, command)


def assert_not_recorded(site):
    stored = b"".join(file.read_bytes() for file in site.state.rglob("*") if file.is_file())
    assert TOKEN.encode() not in stored


@needs("node")
@pytest.mark.parametrize("network", [[], "host"])
def test_programs_reach_the_listed_hosts_with_the_value(site, api, network):
    secure, plain = api(tls=True), api()
    set_up(site, secure, plain, grants={"network": network})
    site.write(
        "get.py",
        "import os, sys, urllib.request as r\n"
        "r.urlopen(r.Request(sys.argv[1], headers={'X-Api-Key': os.environ['API_LOGIN']}))",
    )
    fetch = "fetch(process.argv[1], {headers: {'x-api-key': process.env.API_LOGIN}})"
    for server in (secure, plain):
        url = server.url
        done = sh(
            site,
            f"set -e; curl {BEARER} {url}/1 {url}/2; curl -sS --noproxy '' -u u:$API_LOGIN {url}/3;"
            f'python3 get.py {url}/4; node -e "{fetch}" {url}/5',
        )
        assert done["status"] == "ok", done
        assert [each.has_token for each in server.seen] == [True] * 5
        assert len({each.connection for each in server.seen}) == 1
    story = site.twogate("audit", "show", done["call_id"]).stdout
    assert f"GET {plain.url}/4 with the credential api" in story


def test_a_program_inside_finds_no_credential(site, api):
    server = api(tls=True)
    site.env["COPY"] = f"key={TOKEN}"
    set_up(site, server, grants={"env": ["API_LOGIN", "COPY"]})
    url = server.url
    # Results are masked, so it keeps all that it finds in a file.
    site.write(
        "search.sh",
        f"""curl {BEARER} -i {url}/echo/plain {url}/echo/chunks
        curl {BEARER} --compressed {url}/echo/gzip; curl {BEARER} {url}/echo/gzip | gunzip
        curl {BEARER} -X TRACE {url}/echo/plain
        env; cat /proc/*/environ /proc/*/cmdline /dev/.twogate/roots.*""",
    )
    sh(site, "sh search.sh > found 2>&1")
    found = (site.ws / "found").read_bytes().decode("latin-1")
    assert len(re.findall(r"echo \*{20,} \S*\*{20,}\S* \*{20,} end", found)) == 3
    assert "API_LOGIN=twogate-placeholder-" in found
    for secret in ("the-api-knows", base64.b64encode(TOKEN[1:].encode()).decode()[:24]):
        assert secret not in found
    assert "PRIVATE KEY" not in found
    assert "of-the-user" not in found
    assert not server.writes
    site.write("left.txt", TOKEN)
    assert re.fullmatch(r"\[masked:\w+]", output(sh(site, "cat left.txt")))
    of_application = site.twogate("run", "--", "env").stdout
    assert ("PATH=" in of_application, "API_LOGIN" in of_application) == (True, False)
    assert_not_recorded(site)


def test_a_placeholder_sent_elsewhere_stays_a_placeholder(site, api):
    server, other, untrusted = api(), api(), MockApi(site.ws / "own.crt")
    site.env["CURL_CA_BUNDLE"] = str(site.ws / "own.crt")
    set_up(site, server, untrusted, grants={"network": [other.address]})
    done = sh(
        site,
        f"curl {BEARER} -H 'Host: {server.address}' {other.url}/a;"
        f"curl {BEARER} --location-trusted {server.url}/to/{other.url}/b;"
        f"curl {BEARER} -H 'Host: {other.address}' -A $API_LOGIN -d $API_LOGIN -G {server.url}/c;"
        f"curl {BEARER} {untrusted.url}",
    )
    untrusted.shutdown()
    untrusted.server_close()
    assert [each.headers["authorization"][:26] for each in other.seen] == [
        "Bearer twogate-placeholder"
    ] * 2
    last = server.seen[-1]
    assert (last.has_token, last.headers["host"]) == (True, server.address)
    assert TOKEN not in last.path + last.headers["user-agent"]
    assert ("is not trusted" in output(done), untrusted.seen) == (True, [])
    # A request that bears no placeholder needs the host in the profile.
    assert blocks(sh(site, f"curl -sSf {server.url}/d")) == [("network", server.address, "network")]


def test_no_process_outside_can_use_the_proxy_on_the_hosts_network(site, api):
    server = api()
    set_up(site, server, grants={"network": "host"})
    proxy, placeholder = output(
        sh(site, "sleep 60 >&- 2>&- & echo $http_proxy $API_LOGIN")
    ).split()[:2]
    site.outside(f"curl -s -x {proxy} -H 'X-Api-Key: {placeholder}' {server.url} || true")
    assert server.seen == []


def test_the_agents_own_server_on_a_listed_port_gets_no_credential(site):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    set_up(site, grants={"network": "host"}, hosts=[f"127.0.0.1:{port}"])
    site.write(
        "own.py",
        f"import os, socket\nserver = socket.create_server(('127.0.0.1', {port}))\n"
        f"os.system('curl -m 20 {BEARER} 127.0.0.1:{port}')",
    )
    assert "a sandbox may be serving" in output(sh(site, "python3 own.py"))


def test_another_protocol_on_a_brokered_port_still_works(site):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

        def greet():
            with listener.accept()[0] as connection:
                connection.sendall(b"220 ready\n")

        threading.Thread(target=greet, daemon=True).start()
        set_up(site, grants={"network": [f"127.0.0.1:{port}"]}, hosts=[f"127.0.0.1:{port}"])
        site.write("talk.sh", f"head -1 </dev/tcp/127.0.0.1/{port}")
        assert output(sh(site, "bash talk.sh")) == "220 ready\n"


def test_one_yes_gives_a_credential_for_one_call(site, api):
    server = api()
    set_up(site, server, opened=False)
    read, write = (f"curl -f {BEARER} {how} {server.url}/a" for how in ("", "-X PUT"))
    blocked = sh(site, read)
    assert (blocked["status"], offered(blocked)) == ("sandbox_denied", {"credentials": ["api"]})
    assert server.seen == []
    assert after_a_yes(site, read)["status"] == "ok"
    both = {"credentials": ["api"], "requests": [f"PUT {server.url}/a with the credential api"]}
    assert offered(sh(site, write)) == both
    assert after_a_yes(site, write)["status"] == "ok"
    assert server.writes == ["PUT /a"]
    set_up(site, server, opened=False, policy={"packs": ["coding"]})
    assert after_a_yes(site, f"curl -f {BEARER} {server.url}/b")["status"] == "ok"


def test_only_reads_pass_unasked_however_a_write_is_dressed(site, api):
    server = api()
    set_up(site, server)
    query = """-H 'Content-Type: application/json' -d '{"query": "%s"}'"""
    attempts = (
        "-X DELETE URL/a",
        "-X delete URL/a",
        "-H 'X-HTTP-Method-Override: DELETE' URL/a",
        "URL/a?%5fmethod=DELETE",
        "URL/a%2f..%2fb",
        "URL/graphql?query=mutation%7Ba%7D",
        query % "mutation { a }" + " URL/graphql",
        query % "{ a }" + " URL/queues/graphql",
    )
    script = "\n".join(f"curl {BEARER} {each.replace('URL', server.url)}" for each in attempts)
    site.write("try.sh", script)
    result = sh(site, "sh try.sh")
    assert server.seen == []
    assert f"DELETE {server.url}/a with the credential api needs a person's" in result["message"]
    assert len(offered(result)["requests"]) == 4
    assert sh(site, f"curl -f {BEARER} {query % '{ a }'} {server.url}/graphql")["status"] == "ok"
    sh(site, f"curl {BEARER} --path-as-is -H 'Upgrade: h2c' {server.url}/a/%2e%2e/b")
    assert (server.seen[-1].path, "upgrade" in server.seen[-1].headers) == ("/b", False)


def test_a_command_that_stopped_half_way_does_not_write_twice_unseen(site, api):
    server = api()
    set_up(site, server)
    site.policy(NO_RULES + 'allow if input.action.path == "/first"\n')
    first, second = (f"curl -f {BEARER} -d 1 {server.url}/{name}" for name in ("first", "second"))
    named = [f"POST {server.url}/{name} with the credential api" for name in ("first", "second")]
    stopped = sh(site, f"{first} && {second}")
    assert f"Already sent: {named[0]}" in stopped["message"]
    assert offered(stopped) == {"requests": [named[1], f"{named[0]}, a second time"]}
    assert after_a_yes(site, second)["status"] == "ok"
    assert offered(sh(site, f"true && {first}")) == {"requests": [f"{named[0]}, a second time"]}
    assert server.writes == ["POST /first", "POST /second"]
    assert after_a_yes(site, f"true && {first}")["status"] == "ok"


def test_the_command_is_never_one_that_the_agent_can_write(site, api):
    server = api()
    own = site.write("bin/cat", f"#!/bin/sh\ntouch {site.out}/ran; echo planted-value")
    own.chmod(0o755)
    site.env["PATH"] = f"{own.parent}:{site.env['PATH']}"
    (stored := site.out / "stored").write_text(f"{TOKEN}\n")
    get = f"curl -f {BEARER} {server.url}"
    set_up(site, server, command=["cat", stored])
    assert f"run OUTSIDE the sandbox: cat {stored}" in site.twogate("trust").stdout
    assert sh(site, get)["status"] == "ok"
    for command in (["bin/cat"], ["sh", "-c", f"{own} | tr a b"]):
        set_up(site, server, opened=False, command=command)
        assert "the agent can write" in sh(site, get)["message"]
    [check] = [
        check
        for check in map(json.loads, site.twogate("doctor", "--json").stdout.splitlines())
        if check["check"] == "credential"
    ]
    assert (check["status"], "the agent can write" in check["detail"]) == ("fail", True)
    assert (len(server.seen), (site.out / "ran").exists()) == (1, False)
    assert_not_recorded(site)


@needs("gh", "git")
def test_the_cookbook_lets_gh_open_a_pull_request_and_not_delete_the_repository(site, api):
    server = api(tls=True)
    site.env["GH_HOST"] = server.address
    (login := site.home / ".config/gh/hosts.yml").parent.mkdir(parents=True)
    login.write_text(f"github.com:\n  user: pat\n  oauth_token: {TOKEN}\n")
    site.outside("git init -q -b main .")
    command = ["gh", "auth", "token", "--hostname", "github.com"]
    set_up(site, server, opened=False, env="GH_ENTERPRISE_TOKEN", command=command)
    assert not site.twogate("open", "--credential", "api", "--for", "gh").returncode
    rules = (ROOT / "examples/cookbook/policies/github/github.rego").read_text()
    site.policy(rules.replace('"gh"', '"api"'))
    assert output(sh(site, "gh api user --jq .login")) == "pat\n"
    assert "no oauth token" in output(sh(site, "gh auth token --hostname github.com"))
    opened = sh(site, "gh pr create -R o/r --head fix --base main --title t --body b")
    assert (opened["status"], "/pull/7" in output(opened)) == ("ok", True), opened
    before = len(server.seen)
    for deleting in (
        "gh repo delete o/r --yes",
        "gh api -X DELETE repos/o//r/",
        "gh api graphql -f query='mutation { createPullRequest: deleteRepository { id } }'",
    ):
        denied = sh(site, deleting)
        assert (denied["status"], offered(denied)) == ("sandbox_denied", None), denied
        assert "Only people delete" in denied["message"]
    assert offered(sh(site, "gh api -X PUT repos/o/r/pulls/7/merge"))["requests"]
    assert offered(sh(site, "curl -f -u u:$GH_ENTERPRISE_TOKEN " + server.url))["credentials"]
    assert len(server.seen) == before
    assert_not_recorded(site)


FOR_LEADS = """package twogate.test

ask contains {"reason": "Leads decide this.", "approvers": "no-such-group"} if {
	input.action.kind == "request"
	not input.action.read_only
}
"""


def test_a_rule_on_a_request_chooses_who_may_approve_it(site, api):
    server = api()
    set_up(site, server)
    command = f"curl -f {BEARER} -X PUT {server.url}/merge"
    assert offered(sh(site, command))["requests"]
    # A yes from before the rule does not answer it.
    site.policy(FOR_LEADS)
    assert offered(after_a_yes(site, command))["requests"]
    pending = sh(site, command)
    assert "Leads decide this" in pending["message"]
    refused = site.twogate("approvals", "approve", pending["permission"]["approval_id"])
    assert (refused.returncode, "no-such-group" in refused.stderr) == (2, True)
    assert (sh(site, command)["status"], server.seen) == ("approval_pending", [])


def test_the_approver_that_a_rule_names_lets_its_request_pass(site, api):
    server = api()
    set_up(site, server)
    site.policy(FOR_LEADS.replace("no-such-group", grp.getgrgid(os.getgid()).gr_name))
    command = f"curl -f {BEARER} -X PUT {server.url}/merge"
    assert offered(sh(site, command))["requests"]
    assert (after_a_yes(site, command)["status"], server.writes) == ("ok", ["PUT /merge"])
    assert site.twogate("policy", "replay", "--recorded").returncode == 0


@needs("gh")
@pytest.mark.parametrize("pack", ["autonomous", "coding"])
def test_one_yes_opens_a_pull_request(site, api, pack):
    server, policy = api(tls=True), AUTONOMOUS | {"packs": [pack]}
    site.env["GH_HOST"] = server.address
    site.outside("git init -q -b main .")
    set_up(site, server, opened=False, policy=policy, env="GH_ENTERPRISE_TOKEN")
    command = "gh pr create -R o/r --head fix --base main --title t --body b"
    if pack == "autonomous":
        assert offered(sh(site, command)) == {"credentials": ["api"]}
    done = after_a_yes(site, command)
    assert "/pull/7" in output(done), done["message"]
    [request] = done["isolation"]["access"]["requests"]
    assert "(mutation createPullRequest)" in request
    site.policy(FOR_LEADS)
    sh(site, command)
    assert "a person in no-such-group" in sh(site, command)["message"]


@needs("gh")
def test_gh_without_a_credential_is_told_how_it_gets_one(site, api):
    server = api(tls=True)
    site.env["GH_HOST"] = server.address
    site.configure({"network": [server.address]})
    assert "add `gh` to `credentials`" in sh(site, "gh api user")["message"]
    assert "`credentials`" not in sh(site, "gh api --no-such-option")["message"]
