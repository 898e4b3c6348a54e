"""The completion check, and the account of a run."""

import json
import os
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from library.conftest import connect, server  # noqa: F401 - fixtures
from support.harness import eventually, needs, running
from support.hooks import AGENTS, before, event, hook, shell
from support.real_agents import END_TURN, Claude
from support.serving import Service
from twogate import Gateway, TwogateError

TESTS = {"tests": {"commands": ["pytest"]}}
PASSING = "def test_it():\n    assert True\n"


class Run:
    """An agent's loop around the library."""

    def __init__(self, gateway):
        self.gateway, self.check = gateway, gateway.check_completion

    def call(self, tool, **arguments):
        return self.gateway.call({"name": tool, "arguments": arguments})

    def sh(self, command):
        result = self.call("run_shell_command", command=command)
        assert result.ok, result.text

    def edit(self, content="x = 1\n", path="app.py"):
        assert self.call("write_file", path=path, content=content).ok


@pytest.fixture(autouse=True)
def in_the_site(site, monkeypatch):
    """A gateway in this process takes the current folder for its workspace."""
    monkeypatch.chdir(site.ws)
    monkeypatch.setenv("PATH", site.env["PATH"])


@pytest.fixture
def start(site):
    site.write("test_app.py", PASSING)
    opened = []

    def start(**settings):
        site.configure(**{"profile": "none", "completion": TESTS} | settings)
        opened.append(Gateway(site.config, session_id="s1"))
        return Run(opened[-1])

    yield start
    for gateway in opened:
        gateway.close()


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path: (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) for path in files}


def erase(site):
    with closing(sqlite3.connect(site.state / "log.sqlite")) as log, log:
        log.execute("DELETE FROM payloads")


@needs("bwrap", "git")
@pytest.mark.slow
def test_a_task_whose_test_run_is_killed(site):
    site.write("names.py", "def format_name(first, last):\r\n    return f'{first} {last}'\r\n")
    site.write("NEWS.md", "# News\n").chmod(0o640)
    site.write(".gitignore", "__pycache__/\n.pytest_cache/\n")
    site.write("scripts/release", b"#!/bin/sh\n# \xff\n").chmod(0o755)
    site.write(
        "test_names.py",
        "import os, pathlib, time\n\nfrom names import format_name\n\n\ndef test_name():\n"
        "    out = pathlib.Path(os.environ['OUT'])\n    (out / 'testing').touch()\n"
        "    while not (out / 'go').exists():\n        time.sleep(0.02)\n"
        "    assert format_name('A', 'B') == 'A B'\n",
    )
    site.configure({"write": [site.out], "read": [sys.prefix]}, completion=TESTS)
    site.outside("git init -q && git add -A")
    original, marker = tree(site.ws), f"--basetemp={site.out}/pytest"
    tests = f"python -B -m pytest -q -p no:cacheprovider {marker}"

    def step(turn, tool, **arguments):
        result = site.call(tool, {"session_id": "task", "turn": turn}, **arguments)
        assert result["status"] == "ok", result

    def check():
        with Gateway(site.config) as gateway:
            return gateway.check_completion("task")

    step(1, "read_file", path="names.py")
    step(2, "edit_file", path="names.py", old_text="{first} {last}", new_text="{last}, {first}")
    step(2, "edit_file", path="test_names.py", old_text="'A B'", new_text="'B, A'")
    step(3, "write_file", path="notes/names.md", content="The last name comes first.\n")
    step(3, "run_shell_command", command="cat notes/* >> NEWS.md; chmod 600 NEWS.md; rm scripts/*")
    site.send("run_shell_command", {"command": tests}, session_id="task", turn=4, call_id="killed")
    eventually((site.out / "testing").exists)
    assert site.listing("session", "show", "task")[0]["account"]["unresolved"] == []
    site.process.kill()
    site.stop()
    eventually(lambda: not running(marker))

    [state] = site.listing("session", "show", "last")
    assert [each["call_id"] for each in state["account"]["unresolved"]] == ["killed"]
    first, second = check(), check()
    assert [(each["kind"], each["name"]) for each in first.objections] == [
        ("requirement", "tests"),
        ("unresolved", "killed"),
    ]
    assert (first.holds, first.already_told, "`pytest`" in first.message) == (False, False, True)
    assert (second.holds, second.already_told, second.message) == (False, True, None)

    (site.out / "go").touch()
    step(5, "run_shell_command", command=tests)
    assert check().holds
    account = site.listing("session", "show", "task")[0]["account"]
    assert [each["call_id"] for each in account["unresolved"]] == ["killed"]
    assert [(turn["turn"], len(turn["calls"])) for turn in account["turns"]] == [
        *((1, 1), (2, 2), (3, 2), (4, 1), (5, 1))
    ]
    assert [each["path"] for each in account["files"]] == [
        *("NEWS.md", "names.py", "notes/names.md", "scripts/release", "test_names.py")
    ]
    assert [(c["holds"], c["tells"]) for c in account["checks"]] == [
        *((False, True), (False, False), (True, False))
    ]
    assert "Unresolved\n  killed" in site.twogate("session", "show", "task").stdout

    undone = site.twogate("session", "undo", "task", "--yes")
    assert undone.returncode == 0, undone.stdout + undone.stderr
    assert tree(site.ws) == original
    assert "an undo" in check().message
    [undo] = site.listing("session", "show", "task")[0]["account"]["undos"]
    assert {each["path"] for each in undo["changes"]} == {each["path"] for each in account["files"]}
    assert site.twogate("audit", "verify").returncode == 0


@pytest.mark.slow
def test_only_a_passing_run_after_the_last_edit_counts(site, start):
    run = start()
    run.sh("ls && mkdir -p __pycache__ && touch __pycache__/a.pyc")
    assert run.check().holds
    run.edit("assert False\n", "test_app.py")
    assert run.call("run_shell_command", command="pytest").status == "tool_error"
    (site.out / "test_other.py").write_text(PASSING)
    for command in ("pytest || true", "pytest --version", f"cd {site.out} && pytest"):
        run.sh(command)
        assert not run.check().holds, command
    run.edit(PASSING, "test_app.py")
    run.sh("pytest --junit-xml=report.xml")
    assert run.check().holds
    run.sh("pytest && echo x > app.py")
    assert not run.check().holds
    run.sh("echo y > app.py && pytest")
    assert run.check().holds


def test_a_run_that_fails_cancels_one_that_passed(site, start):
    run = start(completion={"tests": {"commands": ["test -e"]}})
    run.edit()
    run.sh("test -e app.py")
    assert run.call("run_shell_command", command="cat absent").status == "tool_error"
    assert run.check().holds
    assert run.call("run_shell_command", command="test -e absent").status == "tool_error"
    assert "a later run failed (run_shell_command: test -e absent)" in run.check().message
    run.sh("test -e app.py")
    assert run.check().holds


def test_a_run_that_overlaps_an_edit_proves_nothing(start):
    run = start(completion={"tests": {"tools": ["run_tests"], "ignore": ["docs/", "*.md"]}})
    run.gateway.govern("run_tests", {}, run.edit)
    assert not run.check().holds
    run.gateway.govern("run_tests", {}, lambda: "passed")
    run.edit(path="docs/a/b.txt")
    run.edit(path="src/NEWS.md")
    assert run.check().holds


def test_the_agent_is_told_of_new_things_but_never_without_end(site, start):
    run = start()
    run.edit("assert False\n", "test_app.py")
    assert run.check().message
    run.call("run_shell_command", command="pytest --junit-xml=report.xml")
    assert run.check().message is None
    told = []
    for number in range(5):
        run.edit(f"x = {number}\n")
        told.append(run.check())
    assert [bool(each.message) for each in told] == [True, True, True, False, True]
    assert not any(each.holds or each.already_told for each in told)


def test_a_stop_handler_objects_once(start):
    objects = ["sh", "-c", "echo the notes are missing $$ >&2; echo the notes are missing; exit 2"]
    run = start(handlers={"notes": {"when": "stop", "command": objects, "profile": "none"}})
    first, second = run.check(), run.check()
    assert "the notes are missing" in first.message
    assert (second.holds, second.already_told, second.message) == (False, True, None)


def test_observing_tells_nothing_but_the_truth(start):
    run = start(mode="observe")
    run.edit()
    answer = run.check()
    assert (answer.holds, answer.already_told, answer.message) == (False, False, None)


@pytest.mark.anyio
async def test_in_the_library(site, connect):  # noqa: F811
    site.write("test_app.py", PASSING)
    site.configure(profile="none", completion=TESTS)
    run = Run(connect(session_id="a/../b ?#%"))
    with pytest.raises(TwogateError, match="no session"):
        run.gateway.session()
    run.edit()
    assert (await run.gateway.acheck_completion()).message
    run = Run(connect(session_id="a/../b ?#%"))
    assert run.check().already_told
    run.sh("pytest")
    assert run.check().holds
    [shown] = site.listing("session", "show", "a/../b ?#%")
    assert run.gateway.session() == await run.gateway.asession() == shown


def test_over_http_each_principal_has_its_own(site):
    site.configure(profile="none")
    service = Service(site)
    other, lost = service.token("other", "agent"), {"session_id": "s", "call_id": "c1"}
    service.post("agent", "/v1/admissions", {"name": "refund", "arguments": {}, **lost})
    service.post("agent", "/v1/outcomes", {"status": "unresolved", **lost})
    assert service.send(other, "GET", "/v1/sessions/s").status_code == 404
    assert service.send(other, "GET", "/v1/sessions/s?principal=an-agent").status_code == 404
    assert service.get("auditor", "/v1/sessions/s") == service.get("agent", "/v1/sessions/s")
    assert service.post(other, "/v1/completion?session_id=s")["holds"]
    assert service.send("auditor", "GET", "/v1/sessions/s").status_code == 409
    assert service.get("auditor", "/v1/sessions/s?principal=an-agent")["unresolved"] == 1
    assert "--principal" in site.twogate("session", "show", "s").stderr
    assert site.listing("session", "show", "s", "--principal", "other")[0]["calls"] == 0
    # A second refund says nothing of the first.
    again = lost | {"call_id": "c2"}
    service.post("agent", "/v1/admissions", {"name": "refund", "arguments": {}, **again})
    service.post("agent", "/v1/outcomes", {"status": "ok", **again})
    answer = service.post("agent", "/v1/completion?session_id=s")
    assert (answer["holds"], answer["objections"][0]["name"]) == (False, "c1")


def stop(site, agent, **more):
    name = {"gemini": "AfterAgent", "cursor": "stop"}.get(agent, "Stop")
    raw = hook(site, agent, event(site, agent, name, **more)).raw
    if agent == "cursor":
        return raw.get("followup_message")
    return raw["reason"] if raw.get("decision") == "block" else None


@needs("bwrap")
@pytest.mark.parametrize("agent", AGENTS)
def test_each_stop_hook(site, agent):
    site.write("test_app.py", PASSING)
    site.configure({"read": [sys.prefix]}, completion=TESTS)
    (site.home / ".codex").mkdir()
    (site.home / ".codex/config.toml").write_text('sandbox_mode = "danger-full-access"\n')

    def sh(command):
        wrapper = hook(site, agent, shell(site, agent, command)).command
        subprocess.run(["bash", "-c", wrapper], cwd=site.ws, env=site.env, check=True)

    assert stop(site, agent) is None
    sh("echo x > app.py")
    if agent == "cursor":
        assert stop(site, agent, status="aborted") is None
    assert "`pytest`" in stop(site, agent)
    assert stop(site, agent, stop_hook_active=True) is None
    sh("echo y > app.py")
    sh("pytest")
    assert stop(site, agent) is None
    checks = site.listing("session", "show", "s1")[0]["account"]["checks"]
    assert [each["holds"] for each in checks] == [True, False, False, True]


@pytest.mark.parametrize(
    ("agent", "after", "response", "counts"),
    [
        ("claude", "PostToolUse", {"stdout": "1 passed", "interrupted": False}, True),
        ("claude", "PostToolUse", {"stdout": "", "backgroundTaskId": "b1"}, False),
        ("codex", "PostToolUse", "1 failed", False),
        ("gemini", "AfterTool", {"llmContent": "Output: 1 passed"}, True),
        ("gemini", "AfterTool", {"llmContent": "Output: .\nSignal: 9"}, False),
        ("cursor", "postToolUse", '{"exitCode": 0}', True),
        ("cursor", "postToolUse", '{"exitCode": 1}', False),
    ],
)
def test_a_run_that_the_agent_reports(site, agent, after, response, counts):
    site.configure(profile="none", completion=TESTS)
    site.call("write_file", {"session_id": "s1"}, path="app.py", content="x")
    payload = shell(site, agent, "pytest")
    hook(site, agent, payload)
    hook(site, agent, payload | {"hook_event_name": after, "tool_response": response})
    assert (stop(site, agent) is None) is counts


def test_a_call_that_the_agent_never_reports(site):
    hook(site, "claude", before(site, "claude", "Write", {"file_path": "a.py", "content": ""}))
    assert "unresolved (Write: a.py)" in stop(site, "claude")
    assert stop(site, "claude") is None


def test_claude_code_is_sent_back_once(site):
    agent = Claude(site)
    site.write("test_app.py", PASSING)
    site.configure({"read": [sys.prefix]}, completion=TESTS)
    done = site.twogate("init", "claude", "--yes")
    assert done.returncode == 0, done.stdout + done.stderr
    edit, never = agent.write("edit", "app.py", "x = 1\n"), agent.shell("never", "touch never")
    told = agent.run(edit, END_TURN, agent.shell("tests", "pytest -q"), END_TURN, never)
    assert "1 passed" in told["tests"]
    ignoring = agent.run(agent.write("more", "more.py", "x = 1\n"), END_TURN, END_TURN, never)
    assert "never" not in told | ignoring
    checks = [
        site.listing("session", "show", each["session_id"])[0]["account"]["checks"]
        for each in site.listing("session", "list")
    ]
    assert [[(c["holds"], c["tells"]) for c in own] for own in checks] == [
        [(False, True), (True, False)],
        [(False, True), (False, False)],
    ]


@needs("bwrap")
def test_the_account_and_the_pairs_before_and_after_erasure(site):
    assert site.twogate("session", "list").stdout == "No sessions are on record.\n"
    assert site.twogate("session", "show", "last").returncode == 2
    site.policy(
        'package twogate.test\n\nallow := true\nask contains "why" if input.args.path == "asked"\n'
        'deny contains "it is frozen" if input.args.path == "frozen"\n'
    )
    site.configure(completion=TESTS)
    calls = [
        ("write_file", {"path": "a\x1b[2J.txt", "content": "x"}),
        ("write_file", {"path": "frozen", "content": "x"}),
        ("write_file", {"path": "asked", "content": "x"}),
        ("read_file", {}),
        ("run_shell_command", {"command": f"echo x > {site.out}/x"}),
    ]
    uses = [
        {"type": "tool_use", "id": f"c{number}", "name": tool, "input": arguments}
        for number, (tool, arguments) in enumerate(calls)
    ]
    with Gateway(site.config, session_id="s1") as gateway:
        results = [gateway.call(use, turn=1, tokens=70, wait=0) for use in uses]
    seen = [b for use, r in zip(uses, results, strict=True) for b in (use, *r.reply["content"])]

    def shown(*flags):
        done = site.twogate("session", "show", "s1", *flags)
        assert done.returncode == 0, done.stderr
        return [*map(json.loads, done.stdout.splitlines())] if flags else done.stdout

    def denied():
        denials = shown("--json")[0]["account"]["denials"]
        return {gate: [each["call_id"] for each in own] for gate, own in denials.items()}

    gates = {"schema": ["c3"], "permission": ["c1"], "isolation": ["c4"], "budget": []}
    assert (shown("--jsonl"), denied()) == (seen, gates)
    [listed] = site.listing("session", "list")
    assert (listed["turns"], listed["tokens"], listed["denied"]) == (1, 70, 3)
    assert listed["pending_approvals"] == [results[2].approval_id]
    assert "it is frozen" in shown()
    assert "\x1b" not in shown()

    erase(site)
    assert denied() == gates
    assert "(erased)" in shown()
    assert [each.get("id") or each["tool_use_id"] for each in shown("--jsonl")] == [
        use["id"] for use in uses for _ in range(2)
    ]
    with Gateway(site.config) as gateway:
        assert not gateway.check_completion("s1").holds


@pytest.mark.parametrize(
    ("requirement", "cause"),
    [
        ({}, "name what must succeed"),
        ({"commands": ["ruff check && pytest"]}, "one command"),
        ({"commands": ["pytest 'a"]}, "every quote closed"),
        ({"command": ["pytest"]}, "did you mean 'commands'"),
    ],
)
def test_a_requirement_that_could_never_hold_is_refused(site, requirement, cause):
    site.configure(completion={"tests": requirement})
    done = site.twogate("check", os.devnull)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
