"""The hook as a process: its background gateway, and the wrapper."""

import json
import os
import pty
import re
import shlex
import shutil
import signal
import socket
import stat
import subprocess
import sys

import pytest

from support.harness import eventually, needs, running
from support.hooks import (
    Answer,
    answer_of,
    before,
    event,
    gateway_pids,
    hook,
    shell,
    start_hook,
    statuses,
)
from twogate.agents.claude.adapter import meaning_of_status_one
from twogate.config.folders import state_dir
from twogate.entrances.hooks import client
from twogate.launch import hook_argv


@pytest.fixture(autouse=True)
def no_gateway_is_left(site):
    yield
    marker = str(site.state / "hooks")
    shutil.rmtree(site.state / "hooks", ignore_errors=True)
    eventually(lambda: not running(marker))


def read(site, name="a.txt", **more):
    return before(site, "claude", "Read", {"file_path": name}, **more)


def wrapped(site, command, agent="claude", **arguments):
    payload = shell(site, agent, command)
    payload["tool_input"] |= arguments
    return hook(site, agent, payload).command


def bash(site, script, cwd=None, env=None, **options):
    options = {"capture_output": True, "text": True, "input": ""} | options
    env = site.env | (env or {})
    return subprocess.run(["bash", "-c", script], cwd=cwd or site.ws, env=env, **options)


def test_racing_hooks_share_one_private_gateway_under_a_long_path(site):
    site.state = site.state / ("long" * 40)
    site.env["TWOGATE_STATE_DIR"] = str(site.state)
    racing = [start_hook(site, "claude", read(site)) for _ in range(6)]
    assert [answer_of("claude", each).decision for each in racing] == ["allow"] * 6
    assert running(str(site.state / "hooks")) == gateway_pids(site)
    assert stat.S_IMODE((site.state / "hooks").stat().st_mode) == 0o700
    assert statuses(site) == ["running"] * 6


def test_a_killed_gateway_is_replaced_and_an_idle_one_goes(site):
    call = read(site)
    hook(site, "claude", call)
    (first,) = gateway_pids(site)
    os.kill(first, signal.SIGKILL)
    site.env["TWOGATE_HOOK_IDLE"] = "0.3"
    hook(site, "claude", call | {"hook_event_name": "PostToolUse"})
    hook(site, "claude", read(site))
    eventually(lambda: not running(str(site.state / "hooks")))
    assert statuses(site) == ["ok", "unresolved"]


def test_a_gateway_that_dies_during_a_held_call_denies(site):
    site.policy("package twogate.test\n\nask := true\n")
    site.configure(profile="none")
    watcher = site.start("approvals", "watch", stderr=subprocess.PIPE)
    assert "watching" in watcher.stderr.readline()
    approved = start_hook(site, "gemini", shell(site, "gemini", "ls"))
    (pending,) = eventually(lambda: site.twogate("approvals", "list", "--json").stdout).splitlines()
    site.twogate("approvals", "approve", json.loads(pending)["approval_id"])
    assert answer_of("gemini", approved).decision == "allow"
    held = start_hook(site, "gemini", shell(site, "gemini", "pwd"))
    eventually(lambda: site.listing("approvals", "list"))
    os.kill(gateway_pids(site)[0], signal.SIGKILL)
    answer = answer_of("gemini", held)
    assert (answer.decision, "died" in answer.reason) == ("deny", True)


def test_a_silent_gateway_denies(site):
    hook(site, "claude", read(site))
    (pid,) = gateway_pids(site)
    impatient = (
        "from twogate.entrances.hooks import client, wire; wire.SILENCE = 0.2; "
        "client.main(['claude'])"
    )
    os.kill(pid, signal.SIGSTOP)
    try:
        done = subprocess.run(
            [sys.executable, "-c", impatient],
            cwd=site.ws,
            env=site.env,
            input=json.dumps(read(site)).encode(),
            capture_output=True,
        )
    finally:
        os.kill(pid, signal.SIGCONT)
    answer = Answer("claude", done.stdout)
    assert (answer.decision, "does not answer" in answer.reason) == ("deny", True)


def test_an_unusable_state_folder_or_bad_usage_denies(site):
    assert site.twogate("hook", "clod").returncode == 2
    assert Answer("codex", site.twogate("hook", "codex", "--config").stdout).decision == "deny"
    site.env["TWOGATE_STATE_DIR"] = str(site.out / "data.txt")
    assert hook(site, "cursor", shell(site, "cursor", "ls")).decision == "deny"


def test_the_workspace_does_not_drift_and_a_found_config_needs_trust(site):
    site.configure(policy={"packs": ["coding"]})
    site.env["CLAUDE_PROJECT_DIR"] = str(site.ws)
    del site.env["TWOGATE_CONFIG"]
    assert "twogate trust" in hook(site, "claude", read(site), cwd=site.out).reason
    assert site.twogate("trust").returncode == 0
    for name, decision in (("data.txt", "ask"), (str(site.ws / "a.txt"), "allow")):
        call = read(site, name, cwd=str(site.out))
        assert hook(site, "claude", call, cwd=site.out).decision == decision


def test_a_warm_hook_loads_no_library(site):
    hook(site, "claude", read(site))
    python, *words = hook_argv()

    def imported(*more):
        argv, payload = [python, "-X", "importtime", *more], json.dumps(read(site))
        done = subprocess.run(
            argv, cwd=site.ws, env=site.env, input=payload, capture_output=True, text=True
        )
        return done.stdout, set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.M))

    _, always = imported("-I", "-S", "-c", "import os")
    answer, loaded = imported(*words, "hook", "claude")
    assert Answer("claude", answer).decision == "allow"
    assert {"twogate"} <= loaded - always <= {"twogate", "_socket", "_signal"}
    _, bare = imported("-I", "-S", "-c", "")
    _, loaded = imported(*words, "hook", "--run", f"{site.out}/no-gateway#ticket", "true")
    assert {"twogate"} <= loaded - bare <= {"twogate", "_socket"}


def test_a_hook_imports_nothing_from_the_project(site):
    for name in ("zlib", "json", "socket", "site", "sitecustomize", "twogate", "platformdirs"):
        site.write(f"{name}.py", f"open({str(site.out / 'ran')!r}, 'w')")
    site.env |= {"PYTHONPATH": str(site.ws), "XDG_CONFIG_HOME": str(site.out)}
    site.env.pop("TWOGATE_CONFIG_DIR", None)  # so that the hook needs a library to find it
    assert hook(site, "claude", read(site)).decision == "allow"
    assert not (site.out / "ran").exists()


def test_the_client_finds_the_state_where_the_gateway_does(site, monkeypatch):
    monkeypatch.delenv("TWOGATE_STATE_DIR")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    for name, value in (
        ("HOME", site.home),
        ("XDG_STATE_HOME", site.out),
        ("TWOGATE_STATE_DIR", "x"),
    ):
        monkeypatch.setenv(name, str(value))
        assert client.state_folder() == str(state_dir())


def test_without_unix_sockets_the_hook_decides_itself(site):
    script = (
        "import asyncio, _socket; del _socket.AF_UNIX; from twogate.__main__ import main; main()"
    )
    call = read(site)
    for payload in (call, call | {"hook_event_name": "PostToolUse"}):
        argv = [sys.executable, "-c", script, "hook", "claude"]
        subprocess.run(
            argv, cwd=site.ws, env=site.env, input=json.dumps(payload).encode(), check=True
        )
    assert (statuses(site), gateway_pids(site)) == (["ok"], [])


@needs("bwrap")
def test_the_wrapper_runs_what_was_admitted_once_in_the_profile(site):
    command = "echo x >> count; cat; echo $PORT_OK-$TOKEN >&2; exit 7"
    line = wrapped(site, command)
    assert command in line
    assert bash(site, line.replace("echo x", "echo y")).returncode == 126
    done = bash(site, line, env={"PORT_OK": "in", "TOKEN": "out"}, input="fed\n")
    assert (done.returncode, done.stdout, done.stderr.split("\n")[0]) == (7, "fed\n", "in-")
    assert "Nothing ran" in bash(site, line).stderr
    assert (site.ws / "count").read_text() == "x\n"
    done = bash(site, wrapped(site, f"printf a; python3 -c \"open('{site.out}/new', 'w')\""))
    assert done.stderr.splitlines()[-1].startswith("Twogate: Sandbox denied")
    assert not (site.out / "new").exists()
    look = f"python3 -c \"import os; print(os.path.exists('{site.state}/hooks'))\""
    assert bash(site, wrapped(site, look)).stdout == "False\n"
    late = wrapped(site, "touch late")
    hook(site, "claude", event(site, "claude", "Stop"))
    assert (bash(site, late).returncode, (site.ws / "late").exists()) == (126, False)
    assert statuses(site) == ["tool_error", "sandbox_denied", "ok", "permission_denied"]


@needs("bwrap")
def test_the_folder_carries_over_and_status_one_keeps_its_meaning(site):
    folder = site.write("it's here/a.txt", "a\n").parent
    done = bash(site, wrapped(site, 'set -eu; cd "it\'s here" # note\necho in') + "; pwd")
    assert (done.stdout, done.stderr) == (f"in\n{folder}\n", "")
    done = bash(site, wrapped(site, "cd it* && false") + '; echo "$? $PWD"')
    assert done.stdout == f"1 {folder}\n"
    done = bash(site, wrapped(site, "grep -r nothing it*"))
    assert (done.returncode, "no match" in done.stderr) == (0, True)
    assert bash(site, wrapped(site, "grep -r nothing it*", "gemini")).returncode == 1


@pytest.mark.parametrize(
    ("command", "is_answer"),
    [
        ("cd a && cat b | /bin/grep 'x;y' 2>&1", True),
        ("make\ndiff a b\n", True),
        ("pytest && grep x log", False),
        ("grep x a; false", False),
        ("set -e; false; grep x a", False),
        ("echo '| grep'", False),
    ],
)
def test_status_one_is_an_answer_only_from_the_last_program(command, is_answer):
    assert bool(meaning_of_status_one(command)) == is_answer


@needs("bwrap")
@needs("bwrap")
def test_a_long_here_document_arrives_whole(site):
    site.configure(policy={"packs": ["autonomous"]})
    text = "it's a 'line' of 'text'\n" * 2500 + '"$HOME" `id` \\ ! \\\n'
    line = wrapped(site, f"cd . && cat > long.txt <<'EOF'\n{text}EOF")
    assert bash(site, f"eval {shlex.quote(line)}").returncode == 0
    assert (site.ws / "long.txt").read_text() == text


@needs("bwrap")
def test_the_model_hears_of_a_variable_that_is_kept_out(site):
    site.configure(policy={"packs": ["autonomous"]})
    env = {"DATABASE_URL": "postgres://app:hunter2@db/app", "OTHER_TOKEN": "x"}
    for command in ('echo "[$DATABASE_URL]"', "echo no DATABASE_URL; exit 3"):
        done = bash(site, wrapped(site, command), env=env)
        assert "keeps DATABASE_URL out" in done.stderr
        assert "hunter2" not in done.stdout + done.stderr
    assert bash(site, wrapped(site, "echo DATABASE_URL $PWD $NOT_SET"), env=env).stderr == ""


def test_a_command_is_judged_for_the_folder_that_it_runs_in(site):
    site.policy(
        'package twogate.test\n\nallow := true\n\ndeny if contains(input.action.path, "/kept/")\n'
    )
    kept, other = (site.write(f"{name}/x", "x").parent for name in ("kept", "other"))
    assert "Permission denied" in bash(site, wrapped(site, "rm x"), cwd=kept).stderr
    assert bash(site, wrapped(site, "rm x"), cwd=other).returncode == 0
    assert [(folder / "x").exists() for folder in (kept, other)] == [True, False]


@needs("bwrap")
def test_a_terminal_stays_a_terminal(site):
    line = wrapped(site, "test -t 0 -a -t 1 && echo ready && read word && echo got $word", "gemini")
    master, slave = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    with subprocess.Popen(["bash", "-c", line], cwd=site.ws, env=site.env, **streams) as process:
        seen = b""
        for expected, reply in ((b"ready", b"hi\r"), (b"got hi", b"")):
            while expected not in seen:
                seen += os.read(master, 1000)
            os.write(master, reply)
    assert process.returncode == 0
    os.close(master)
    os.close(slave)


@needs("bwrap")
@pytest.mark.parametrize("listed", [False, True])
def test_a_background_server_is_reached_and_ends_with_its_wrapper(site, listed):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    site.configure({"limits": {"time": "2s"}, "listen": [port] if listed else []})
    site.write("page", "served")
    serve = f"python3 -u -m http.server {port} --bind 127.0.0.1"
    line = wrapped(site, serve, run_in_background=True)
    hook(site, "claude", shell(site, "claude", line) | {"hook_event_name": "PostToolUse"})
    fetch = (
        'python3 -c "import urllib.request as u; '
        f"print(u.urlopen('http://127.0.0.1:{port}/page').read().decode())\""
    )
    with subprocess.Popen(
        ["bash", "-c", f"exec {line}"], cwd=site.ws, env=site.env, stdout=subprocess.PIPE
    ) as server:
        try:
            assert b"Serving" in server.stdout.readline()
            assert "Sandbox denied" in bash(site, wrapped(site, "sleep 30")).stderr
            assert bash(site, wrapped(site, fetch)).stdout == "served\n"
            assert (bash(site, fetch).stdout == "served\n") == listed
            stranger = hook(site, "claude", shell(site, "claude", fetch, session_id="s2"))
            assert bash(site, stranger.command).returncode == 1
        finally:
            server.kill()
    eventually(lambda: not running(f"http.server\0{port}"))
    eventually(lambda: statuses(site)[0] == "tool_error")
