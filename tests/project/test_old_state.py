"""Every release must go on with the state of earlier ones. `support/old_state.py` made these.

Old logs are tested in audit/test_old_logs.py, and old snapshots in sessions/snapshots.
"""

import json
import socket
import subprocess
import tarfile
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest

from support.harness import ROOT, eventually, needs
from support.old_state import AGENTS, BEFORE_INIT, Machine

pytestmark = needs("bwrap")
ARCHIVES = sorted((ROOT / "tests/cases/state").glob("*.tar.gz"))


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name)
def machine(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="tar")
    return Machine(tmp_path)


@contextmanager
def served(machine):
    """Yields a function from a token to the status with which the service answers it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def status(token):
        headers = {"Authorization": f"Bearer {token}"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}/v1/tools", headers=headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request
            ) as reply:
                return reply.status
        except urllib.error.HTTPError as error:
            with error:
                return error.code
        except OSError:
            return None

    argv = machine.argv("work", "python", "-m", "twogate", "serve", "--port", str(port))
    with subprocess.Popen(argv) as service:
        try:
            eventually(lambda: status("none"), 120)
            yield status
        finally:
            service.terminate()


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_trust_pins_approvals_and_tokens_still_hold(machine, store, request):
    made = json.loads((machine.folder / "made.json").read_text())
    if store == "postgres":
        postgres = request.getfixturevalue("postgres")
        postgres.run((machine.folder / "postgres.sql").read_text())
        (machine.folder / "state/log.sqlite").unlink()
        machine.use_database(postgres.url)

    # No command names the config, so each depends on the trust in it and in its tracked overrides.
    machine.write({"work/about.txt": "Does something else."})
    tools = {each["name"]: each["status"] for each in machine.listing("work", "tools", "list")}
    assert tools["look"] == "changed"

    assert [each["id"] for each in machine.listing("work", "approvals", "list")] == [
        made["pending"]
    ]
    machine.twogate("work", "approvals", "approve", made["pending"])
    results = machine.write_calls("pending", "approved", "denied", "approved")
    statuses = [result["status"] for result in results]
    assert statuses == ["ok", "ok", "permission_denied", "approval_pending"]
    written = {path.name for path in (machine.folder / "work").iterdir()}
    assert written & {"pending", "approved", "denied"} == {"pending", "approved"}

    with served(machine) as status:
        assert {name: status(token) for name, token in made["tokens"].items()} == {
            "valid": 200,
            "revoked": 401,
        }
    (verified,) = machine.listing("work", "audit", "verify")
    assert verified["size"] > len(results)


def causes(machine):
    """Why `doctor` finds fault with the agents' hooks. None stands for one that passes."""
    checks = machine.listing("hooked", "doctor", check=False)
    assert {each["check"] for each in checks} >= set(AGENTS)
    return {each["cause"] for each in checks if each["check"] in AGENTS}


@pytest.mark.parametrize("runs_init_again", [False, True])
def test_hooks_still_run_and_are_removed_cleanly(machine, runs_init_again):
    # The first release hooked fewer events, and had no hooks in the home folder.
    assert causes(machine) <= {None, "hooks_outdated", "hooks_elsewhere"}
    if runs_init_again:
        for agent in AGENTS:
            machine.twogate("hooked", "init", agent, "--yes")
        assert causes(machine) == {None}

    settings = json.loads((machine.folder / "hooked/.claude/settings.local.json").read_text())
    command = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": "/mnt/hooked"}
    event |= {"tool_use_id": "t", "tool_name": "Read", "tool_input": {"file_path": ".env"}}
    answer = json.loads(machine.run("hooked", "sh", "-c", command, stdin=json.dumps(event)))
    assert answer["hookSpecificOutput"]["permissionDecision"] == "deny"
    last = machine.listing("hooked", "audit", "list")[-1]
    assert (last["tool"], last["status"]) == ("Read", "permission_denied")

    machine.twogate("hooked", "init", "--remove", "--yes")
    left = {
        str(path.relative_to(machine.folder)): path.read_text()
        for top in ("hooked", "home")
        for path in (machine.folder / top).rglob("*")
        if path.is_file() and ".git" not in path.parts
    }
    assert left == BEFORE_INIT
    assert not list((machine.folder / "state/setup").iterdir())
