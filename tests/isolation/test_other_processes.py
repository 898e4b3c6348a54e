"""Debuggers, signals and listings of processes: what is said, and what a yes changes."""

import subprocess

import pytest

from support.harness import blocks, needs, output

pytestmark = needs("bwrap", "gcc", "gdb", "pgrep", "ss", "strace")

PTRACE = ("process", "ptrace", "observe")
LEAKY = "#include <stdlib.h>\nint main(void) { return !malloc(7); }\n"


def sh(site, command):
    return site.sh(command, session_id="one")


def approve(site, pending):
    assert pending["status"] == "approval_pending", pending["message"]
    assert (
        site.twogate("approvals", "approve", pending["permission"]["approval_id"]).returncode == 0
    )


@pytest.mark.slow
def test_a_debugger_gets_one_unobserved_run_after_a_yes(site):
    site.write("leaky.c", LEAKY)
    site.outside("gcc -g leaky.c -o plain; gcc -fsanitize=leak leaky.c -o checked")
    for command, works in (
        ("gdb -nx -batch -ex 'break main' -ex run -ex bt ./plain", "#0  main"),
        ("strace -e exit_group ./plain", "exit_group(0)"),
        ("./checked", "7 byte(s) leaked"),
    ):
        blocked = sh(site, command)
        assert (blocked["status"], blocks(blocked)) == ("sandbox_denied", [PTRACE]), command
        assert blocked["isolation"]["offered"] == {"unobserved": ["ptrace"]}
        assert "twogate open" not in blocked["message"]
        approve(site, sh(site, command))
        done = sh(site, command)
        assert works in output(done)
        assert (done["isolation"]["enforced"], done["isolation"]["observed"]) == (True, False)
    assert blocks(sh(site, command)) == [PTRACE]


def test_an_unobserved_run_is_confined_and_its_prompt_says_what_it_lacks(site):
    site.write(".env", "TOKEN=hidden\n")
    command = "strace -o trace sh -c 'cat .env $OUT/data.txt; echo x > $OUT/new'"
    sh(site, command)
    pending = sh(site, command)
    shown = site.twogate("approvals", "list").stdout
    assert "with the observer off" in " ".join(shown.split())
    approve(site, pending)
    done = sh(site, command)
    assert "execve" in (site.ws / "trace").read_text()
    assert "TOKEN" not in output(done)
    assert "outside" not in output(done)
    assert not (site.out / "new").exists()


def test_a_rule_can_ask_for_an_unobserved_run_or_deny_it(site):
    site.policy(
        'package twogate.test\n\nallow := true\n\nask contains {"reason": "It traces.", "access": '
        '{"unobserved": ["ptrace"]}} if input.action.argv[1] == "-c"\n'
    )
    site.write("trace.sh", "strace true")
    approve(site, sh(site, "sh -c 'true'; python3 -c ''; sh trace.sh"))
    assert sh(site, "sh -c 'true'; python3 -c ''; sh trace.sh")["status"] == "ok"
    site.policy(
        'package twogate.test\n\nallow := true\n\ndeny contains "Stay observed." '
        'if input.action.key == "unobserved"\n'
    )
    denied = sh(site, "sh trace.sh")
    assert (blocks(denied), denied["isolation"].get("offered")) == ([PTRACE], None)
    assert "Stay observed" in denied["message"]


def test_no_yes_is_offered_for_attaching_to_another_commands_process(site):
    pid = output(sh(site, "sleep 60 >/dev/null 2>&1 & echo $!")).strip()
    result = sh(site, f"strace -p {pid}")
    assert ("process", f"ptrace {pid}", "protected") in blocks(result)
    assert (result["status"], result["isolation"].get("offered")) == ("sandbox_denied", None)
    assert "that the same command starts" in result["message"]


def test_the_users_processes_and_ports_are_said_to_be_out_of_sight(site, web):
    port = web(index=b"").port
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as users:
        result = sh(site, f"kill {users.pid}")
        assert blocks(result) == [("process", f"signal {users.pid}", "protected")]
        assert (result["status"], users.poll()) == ("sandbox_denied", None)
        assert "runs outside the sandbox" in result["message"]
        for command in ("pgrep -x cat", "ps ax | grep cat", f"ps -p {users.pid}"):
            assert "only its own processes" in sh(site, command)["message"], command
    assert f"listens on port {port}" in sh(site, f"ss -ltn | grep :{port}")["message"]
    for command in (
        f"kill {users.pid}",
        "true & wait; kill $!",
        "sleep 9 & sleep 0.1; pkill -P $$",
    ):
        result = sh(site, command)
        assert not blocks(result), command
        assert "own processes" not in result["message"], command
