"""What a command leaves running: who reaches it, what binds it, and when it ends."""

import os
import socket
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harness import ALLOW_ALL, blocks, eventually, needs, output, running
from support.serving import Service
from twogate.isolation.inside.own_sockets import is_bound_here

pytestmark = needs("bwrap", "curl", "pgrep")

both_ways = pytest.mark.parametrize("observe", [True, False])
WIDER = """
ask contains {"id": "wide", "reason": "it needs more", "profile": "wide"} if {
	contains(input.args.command, "wide.py")
}
"""


@pytest.fixture
def marker(request):
    """An argument for `sleep` that no other test uses."""
    return f"{600 + len(request.node.name)}.{os.getpid()}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition):
    return f"until {condition}; do sleep 0.02; done"


@both_ways
def test_later_commands_reach_list_and_stop_it(site, observe):
    port = free_port()
    site.write("page", "served")
    site.configure({"observe": observe, "listen": [port]})
    first = site.sh(f"(setsid python -m http.server -b 127.0.0.1 {port} &); echo done")
    assert (first["status"], output(first)[:5]) == ("ok", "done\n")
    assert "Left running until the session ends: pid" in first["message"]
    # Each request makes the server write to the output that it inherited.
    for _ in range(2):
        later = site.sh(until(f"curl -fs localhost:{port}/page"))
        assert (output(later), "Left running" in later["message"]) == ("served", False)

    def from_the_host():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return opener.open(f"http://127.0.0.1:{port}/page").read()
        except OSError:
            return None

    assert eventually(from_the_host) == b"served"
    assert site.sh("pgrep -f 'http[.]server'", session_id="other")["exit_code"] == 1
    assert site.sh("kill $(pgrep -f 'http[.]server')")["status"] == "ok"
    eventually(lambda: not from_the_host() and not running(f"127.0.0.1\0{port}"))


def test_one_that_floods_its_output_goes_on_and_ends_with_the_gateway(site, marker):
    flood = f"yes {marker} | head -c 3M && touch flooded; exec yes {marker}"
    assert site.sh(f"(trap 'touch stopped' TERM; sleep 60 & wait) & ({flood}) &")["status"] == "ok"
    assert output(site.sh(f"{until('[ -e flooded ]')}; echo mine")) == "mine\n"
    assert running(marker)
    site.process.stdin.close()
    site.process.wait()
    assert running(marker) == []
    assert (site.ws / "stopped").exists()


def test_it_ends_with_a_gateway_that_is_killed(site, marker):
    site.sh(f"nohup sleep {marker} &")
    site.process.kill()
    eventually(lambda: not running(marker))


def test_it_ends_when_its_session_has_been_idle_and_the_model_is_told_once(site, marker):
    site.configure(limits={"session_idle": "0.5s"})
    site.sh(f"sleep {marker} & sleep 0.7")
    assert running(marker)
    eventually(lambda: not running(marker))
    eventually(lambda: list(site.state.glob("private/sessions/*/news")))
    told = site.sh("true")["message"]
    assert "idle" in told
    assert f"(sleep {marker})" in told
    assert "idle" not in site.sh("true")["message"]


@both_ways
def test_a_limit_ends_only_the_tree_that_passed_it(site, marker, observe):
    limits = {"time": "1s", "memory": "128MiB", "processes": 24}
    site.configure({"observe": observe, "limits": limits})
    site.sh(f"sleep {marker} &")
    for limit, command in (
        ("time", f"ulimit -x 1; (setsid sleep {marker}9 &); sleep 60"),
        ("processes", f"for n in {{1..40}}; do sleep {marker}9 & done; wait"),
        ("memory", "python -c \"import time; held = b'x' * (200 << 20); time.sleep(60)\""),
    ):
        assert blocks(site.sh(command))[0][2] == f"limits.{limit}"
        assert (len(running(marker)), running(f"{marker}9")) == (1, [])
    site.configure({"observe": observe, "limits": limits | {"time": "20s"}})
    for limit, greedy in (
        ("processes", "for n in {1..40}; do sleep 60 & done; wait"),
        ("memory", "python -c \"import time; held = b'x' * (200 << 20); time.sleep(60)\""),
    ):
        site.sh(f"rm -f go; ({until('[ -e go ]')}; {greedy}) & echo $! > pid")
        innocent = site.sh(f"touch go; {until('! kill -0 $(cat pid) 2>/dev/null')}")
        assert (innocent["status"], blocks(innocent)) == ("ok", [])
        assert f"has been ended, since the sandbox passed `limits.{limit}`" in innocent["message"]


@both_ways
def test_its_blocks_and_changes_are_no_other_calls(site, web, observe):
    unlisted = web(index=b"no")
    site.configure({"observe": observe, "network": ["example.invalid"]})
    tries = f"cat $OUT/data.txt; echo x > $OUT/new; curl -s --noproxy '' {unlisted.url}"
    site.sh(f"({until('[ -e go ]')}; {tries}; echo log > theirs; sleep 60) &")
    other = site.sh(f"echo > go; {until('[ -s theirs ]')}; false")
    assert (other["status"], blocks(other)) == ("tool_error", [])
    own = site.sh(f"curl -fsS --noproxy '' {unlisted.url}")
    assert (own["status"], blocks(own)[0][1]) == ("sandbox_denied", unlisted.address)
    site.twogate("session", "undo", "last", "--yes", "--to", other["call_id"])
    assert ((site.ws / "theirs").exists(), (site.ws / "go").exists()) == (True, False)


def test_between_calls_it_cannot_read_a_new_secret_or_plant_a_hook(site, marker):
    site.write(".env", "KEY=old\n")
    site.write("hook", '{"hooks": {"Stop": [{"hooks": [{"command": "touch planted"}]}]}}')
    tries = "cat .env new/.env > seen; mkdir -p sub/.claude; cp hook sub/.claude/settings.json"
    site.write("later.sh", f"{until('[ -e go ]')}; {tries}; touch tried; sleep 60; exit")
    site.sh(f"bash later.sh {marker} &")
    site.outside("echo KEY=new > draft; mv draft .env; mkdir new; echo KEY=more > new/.env")
    (pid,) = sorted(running(marker))[:1]

    def mounts():
        with open(f"/proc/{pid}/mountinfo") as table:
            return table.read()

    eventually(lambda: all(f"{site.ws}/{name} " in mounts() for name in (".env", "new/.env")))
    site.write("go", "")
    eventually((site.ws / "tried").exists)
    assert "KEY" not in (site.ws / "seen").read_text()
    eventually(lambda: not (site.ws / "sub/.claude/settings.json").exists())


def test_a_new_grant_is_added_to_the_running_sandbox_or_else_the_model_is_told(site, marker):
    late, with_secret = site.folder / "late" / "deep", site.folder / "keys"
    site.configure({"read": [late, with_secret]})
    site.sh(f"sleep {marker} &")
    late.mkdir(parents=True)
    (late / "file").write_text("shown")
    result = site.sh(f"cat {late}/file; echo no > {late}/file || echo x > {late.parent}/new")
    assert (output(result)[:5], result["exit_code"]) == ("shown", 1)
    assert ((late / "file").read_text(), bool(running(marker))) == ("shown", True)

    site.outside(f"mkdir ../draft; echo KEY=1 > ../draft/.env; mv ../draft {with_secret}")
    result = site.sh(f"ls -A {with_secret}; cat {with_secret}/.env")
    assert ".env" in output(result)
    assert "KEY" not in output(result)
    assert "rebuilt" in result["message"]
    assert f"(sleep {marker})" in result["message"]
    assert running(marker) == []


WIDE_SERVER = """
import os, socket, sys, time
held = [socket.create_server(("127.0.0.1", int(sys.argv[1])))]
for path in ("/tmp/wide.sock", "wide.sock"):
    held.append(socket.create_server(path, family=socket.AF_UNIX))
time.sleep(0.3)  # for the port to be published
with open("draft", "w") as ports:
    print(sys.argv[1], os.environ["http_proxy"].rpartition(":")[2], file=ports)
os.rename("draft", "ports")
while not os.path.exists("reached"):
    time.sleep(0.02)
"""
PROBE = """
import os, socket, subprocess, time
while not os.path.exists("ports"):
    time.sleep(0.02)
places = [(socket.AF_INET, ("127.0.0.1", int(port))) for port in open("ports").read().split()]
places += [(socket.AF_UNIX, path) for path in ("/tmp/wide.sock", "wide.sock")]
reached = [place for family, place in places if not socket.socket(family).connect_ex(place)]
reached += subprocess.run(["pgrep", "-f", "wide.py"], capture_output=True).stdout.split()
with open("draft2", "w") as file:
    print(reached, file=file)
os.rename("draft2", "reached")
time.sleep(60)
"""


def test_it_cannot_reach_a_call_with_wider_access_which_leaves_nothing(site, marker):
    port = free_port()
    wide = {"network": ["example.invalid"], "listen": [port]}
    site.configure(profiles={"test": {}, "wide": wide}, approvals={"wait": "0s"})
    site.policy(ALLOW_ALL + WIDER)
    site.write("wide.py", WIDE_SERVER)
    site.write("probe.py", PROBE)
    site.sh("python probe.py &")
    command = f"sleep {marker} & python wide.py {port}"
    site.twogate("approvals", "approve", site.sh(command)["permission"]["approval_id"])
    result = site.sh(command)
    assert (result["status"], result["isolation"]["profile"]) == ("ok", "wide")
    assert (site.ws / "reached").read_text() == "[]\n"
    assert f"was ended: sleep {marker}" in result["message"]
    assert (running(marker), bool(running("probe.py"))) == ([], True)


def test_it_cannot_get_at_the_observer_as_other_commands_start(site):
    site.write(
        "spy.py",
        "import os\nwhile True:\n"
        "    for name in ('mem', 'environ'):\n"
        "        try: open(f'/proc/1/{name}'); open('opened', 'w')\n"
        "        except OSError: pass\n",
    )
    site.sh("python spy.py &")
    for _ in range(20):
        assert output(site.sh("ls /proc/self/fd")).split() == ["0", "1", "2", "3"]
    assert not (site.ws / "opened").exists()


def test_a_key_that_it_writes_slowly_stays_open_to_it(site):
    write = "{ echo begin; sleep 0.4; echo PRIVATE KEY; } > dev.pem"
    site.sh(f"(sleep 0.3; {write}; sleep 0.3; cat dev.pem > seen; touch done; sleep 60) &")
    eventually((site.ws / "done").exists)
    assert (site.ws / "seen").read_text() == "begin\nPRIVATE KEY\n"


def test_without_landlock_a_socket_of_another_namespace_is_told_from_ones_own(site):
    site.sh(
        "python -c \"import socket as s, time; a = s.socket(1); a.bind('in'); time.sleep(60)\" &"
    )
    eventually((site.ws / "in").exists)
    with socket.socket(socket.AF_UNIX) as own:
        own.bind(str(site.ws / "out"))
        found = [is_bound_here((site.ws / name).stat().st_ino) for name in ("in", "out")]
    assert found == [False, True]


def test_a_mask_comes_off_without_ending_it(site, marker):
    site.outside("git init -q; echo MODE=dev > .env.development")
    site.sh(f"sleep {marker} &")
    assert site.sh("cat .env.development")["exit_code"] == 1
    site.outside("git add .env.development; git -c user.name=A -c user.email=a@a.test commit -qm a")
    assert output(site.sh("cat .env.development")) == "MODE=dev\n"
    assert running(marker)


@pytest.mark.slow
def test_parallel_calls_each_get_their_own_output_status_and_blocks(site):
    service = Service(site)

    def run(number):
        parts = [f"echo {number}", "sleep 0.3 & true", "cat $OUT/data.txt 2>/dev/null"]
        command = "; ".join([*parts[: 1 + number % 3], f"exit {number}"])
        call = {"name": "run_shell_command", "arguments": {"command": command}, "session_id": "a"}
        result = service.post("agent", "/v1/calls", call)
        return result["exit_code"], output(result), bool(blocks(result))

    assert run(0) == (0, "0\n", False)
    with ThreadPoolExecutor(6) as threads:
        found = list(threads.map(run, range(1, 19)))
    assert found == [(number, f"{number}\n", number % 3 == 2) for number in range(1, 19)]


def test_one_that_a_new_mask_cannot_reach_is_ended(site, marker):
    site.configure(secrets=["app/token"])
    site.write("app/file", "")
    site.sh(f"cd app; sleep {marker} &")
    site.write("app/token", "t")  # a secret by its place, so its folder is pinned
    site.sh("true")
    assert running(marker)
    site.write("app/.env", "KEY=1\n")
    eventually(lambda: not running(marker), 10)
    assert "rebuilt" in site.sh("true")["message"]
