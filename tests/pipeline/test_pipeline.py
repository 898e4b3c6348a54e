"""Approvals, repeated ids, and what happens when a part of the gateway is broken."""

import json
import os
import random
import signal
import time
from pathlib import Path

import anyio
import pytest

from support.harness import blocks, eventually, needs, output, running
from twogate.config.settings import PolicySettings, Settings
from twogate.model import Caller, Principal, ToolCall
from twogate.pipeline.gateway import Gateway

pytestmark = needs("bwrap")

ASK_ALL = 'package twogate.test\n\nask contains "look at this"\n'
COUNT = "echo ran >> count"


def approve(site, result):
    assert result["status"] == "approval_pending"
    assert site.twogate("approvals", "approve", result["permission"]["approval_id"]).returncode == 0


def runs(site):
    count = site.ws / "count"
    return count.read_text().count("ran") if count.exists() else 0


def test_an_approval_is_used_once(site):
    site.policy(ASK_ALL)
    approve(site, site.sh(COUNT))
    assert runs(site) == 0
    assert site.sh(f"{COUNT} ")["status"] == "approval_pending"
    assert [site.sh(COUNT)["status"] for _ in range(2)] == ["ok", "approval_pending"]
    assert runs(site) == 1


def test_a_reviewers_reason_reaches_the_model(site):
    site.policy(ASK_ALL)
    approval = site.sh(COUNT)["permission"]["approval_id"]
    site.twogate("approvals", "deny", approval, "--reason", "use the staging copy")
    result = site.sh(COUNT)
    assert (result["status"], result["permission"]["by"]) == ("permission_denied", "reviewer")
    assert "use the staging copy" in result["message"]
    assert runs(site) == 0


def test_an_approval_does_not_follow_a_link_that_was_redirected(site):
    site.policy(ASK_ALL)
    (site.ws / "link").symlink_to("draft.txt")
    approve(site, site.call("write_file", path="link", content="x"))
    site.outside("ln -sfn main.py link")
    assert site.call("write_file", path="link", content="x")["status"] == "approval_pending"
    assert not (site.ws / "main.py").exists()


def test_an_approval_does_not_survive_a_wider_profile(site):
    site.policy(ASK_ALL)
    approve(site, site.sh(COUNT))
    site.configure({"write": [site.out]})
    assert site.sh(COUNT)["status"] == "approval_pending"


def test_a_policy_that_has_turned_to_deny_overrides_an_approval(site):
    site.policy(ASK_ALL)
    approve(site, site.sh(COUNT))
    site.policy('package twogate.test\n\ndeny contains "no"\n')
    assert site.sh(COUNT)["status"] == "permission_denied"
    assert runs(site) == 0


def test_a_person_can_widen_the_sandbox_for_one_call(site):
    site.policy('package twogate.test\n\nask contains {"reason": "r", "profile": "wide"}\n')
    site.configure(profile="workspace", profiles={"wide": {"write": [site.out]}})
    command = f"echo x > {site.out}/new"
    pending = site.sh(command)
    assert site.listing("approvals", "list")[0]["profile"] == "wide"
    approve(site, pending)
    assert site.sh(command)["isolation"]["profile"] == "wide"
    assert (site.out / "new").exists()


def test_an_allow_cannot_widen_the_sandbox(site):
    command = 'echo x > "$OUT/new"'
    assert site.sh(command)["status"] == "sandbox_denied"
    site.policy('package twogate.test\n\nallow contains {"reason": "r", "profile": "none"}\n')
    result = site.sh(command)
    assert (result["status"], result["ran"]) == ("gateway_error", False)
    assert 'a key that is not one of id, reason, hint: "profile"' in result["message"]
    assert not (site.out / "new").exists()


def test_a_repeated_id_returns_its_result_and_runs_nothing(site):
    ids = {"call_id": "c1", "session_id": "s1"}
    first = site.sh(f"{COUNT}; date +%N", **ids)
    site.stop()
    assert site.sh(f"{COUNT}; date +%N", **ids) == first
    assert site.sh(f"{COUNT}; true", **ids)["status"] == "invalid_input"
    assert runs(site) == 1
    assert site.sh(COUNT, call_id="c1", session_id="s2")["status"] == "ok"


@pytest.mark.parametrize("bwrap", [None, "#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1\n"])
def test_nothing_runs_without_a_sandbox(site, bwrap):
    programs = site.folder / "programs"
    programs.mkdir()
    if bwrap:
        (programs / "bwrap").write_text(bwrap)
        (programs / "bwrap").chmod(0o755)
    site.env["PATH"] = str(programs)
    for result in (site.sh(COUNT), site.call("write_file", path="count", content="ran")):
        assert (result["status"], result["ran"]) == ("gateway_error", False)
        assert ("no namespaces" if bwrap else "bubblewrap") in result["message"]
    assert runs(site) == 0
    recorded = [(row["status"], row["decision"]) for row in site.listing("audit", "list")]
    assert recorded == [("gateway_error", "allow")] * 2


def test_a_bwrap_that_the_agent_could_write_is_not_run(site):
    site.write("bin/bwrap", f"#!/bin/sh\ntouch {site.out}/escaped\n").chmod(0o755)
    site.env["PATH"] = f"{site.ws}/bin:{site.env['PATH']}"
    assert site.sh("true")["status"] == "ok"
    assert not (site.out / "escaped").exists()


def test_a_module_in_the_workspace_is_not_imported(site):
    for name in ("yaml", "typer", "brotli", "regorus"):
        site.write(f"{name}.py", f"open('{site.out}/escaped', 'w')\n")
    assert site.sh("true")["status"] == "ok"
    assert not (site.out / "escaped").exists()


def test_nothing_runs_on_a_full_disk_and_service_returns_with_room(site):
    disk = site.folder / "disk"
    disk.mkdir()
    site.env["TWOGATE_STATE_DIR"] = str(disk / "state")
    site.configure(profile="none")
    small = ["bwrap", "--dev-bind", "/", "/", "--size", str(4 << 20), "--tmpfs", disk]
    site.process = site.start("call", wrapper=[*small, "--die-with-parent"])

    pid = int(output(site.sh("echo $PPID")))
    filling = site.sh(f"{COUNT}; cat /dev/zero > {disk}/filler; echo private")
    assert (filling["status"], filling["ran"], filling["content"]) == ("gateway_error", True, [])
    refused = site.sh(COUNT)
    assert (refused["status"], refused["ran"], runs(site)) == ("gateway_error", False, 1)
    os.unlink(f"/proc/{pid}/root{disk}/filler")
    assert (site.sh(COUNT)["status"], runs(site)) == ("ok", 2)


def test_a_policy_that_never_ends_stops_only_its_call(site):
    site.policy(
        "package twogate.test\n\nallow := true\n\n"
        'deny if {\n\tcontains(input.args.command, "slow")\n'
        "\tsome a in numbers.range(1, 30000)\n"
        "\tsome b in numbers.range(1, 30000)\n\ta + b == 0\n}\n"
    )
    site.configure(limits={"policy_time": "0.5s"})
    assert site.sh(f"{COUNT} # slow")["status"] == "gateway_error"
    assert (site.sh(COUNT)["status"], runs(site)) == ("ok", 1)


@pytest.mark.parametrize("profile", ["test", "none"])
def test_a_killed_gateway_leaves_its_call_unresolved_and_no_process(site, profile):
    site.configure(profile=profile)
    marker = f"600.{os.getpid()}"
    site.send("run_shell_command", {"command": f"sleep {marker} & touch started; wait"})
    eventually((site.ws / "started").exists)
    assert [row["status"] for row in site.listing("audit", "list")] == ["running"]
    site.process.kill()
    eventually(lambda: not running(marker))
    assert [row["status"] for row in site.listing("audit", "list")] == ["unresolved"]


def test_after_kill_9_every_answered_call_is_in_the_log(site):
    chance, answered = random.Random(2), []
    for turn in range(4):
        for number in range(60):
            site.send("run_shell_command", {"command": "true"}, call_id=f"c{turn}-{number}")
        answered.append(site.receive()["call_id"])
        time.sleep(chance.uniform(0, 0.1))
        site.process.send_signal(signal.SIGKILL)
        whole = [line for line in site.process.stdout if line.endswith("\n")]
        answered += [json.loads(line)["call_id"] for line in whole]
        site.stop()
    logged = {row["call_id"]: row["status"] for row in site.listing("audit", "list")}
    assert {logged.get(call) for call in answered} == {"ok"}
    assert site.twogate("audit", "verify").returncode == 0


def test_a_server_that_cannot_start_says_what_was_blocked(site):
    site.write("server.py", f"open('{site.out}/data.txt')\n")
    site.configure(mcpServers={"s": {"command": "python", "args": ["server.py"]}})
    result = site.call("anything")
    assert result["status"] == "gateway_error"
    assert f"blocked reading {site.out}/data.txt" in result["message"]


def test_an_unknown_pack_stops_the_start_with_file_and_line(site):
    site.config.write_text("version: 1\npolicy: {packs: [codng]}\n")
    done = site.twogate("call")
    assert done.returncode == 2
    assert "twogate.yaml:2:" in done.stderr
    assert "coding" in done.stderr


@pytest.mark.anyio
async def test_a_call_that_is_cancelled_at_any_moment_is_on_record(site):
    settings = Settings(site.ws, site.state, policy=PolicySettings(paths=(site.ws / "policies",)))
    caller = Caller(Principal("tester"), "session")
    async with Gateway.open(settings) as gateway:
        for number in range(12):
            arguments = {"command": f"touch ran-{number}; sleep 60"}
            call = ToolCall(caller, f"ran-{number}", "run_shell_command", arguments)
            with anyio.move_on_after(0.001 + number**2 / 400):
                await gateway.call(call)
    logged = {row["call_id"]: row["status"] for row in site.listing("audit", "list")}
    assert len(logged) == 12
    assert set(logged.values()) <= {"gateway_error", "unresolved"}
    assert all(logged[path.name] == "unresolved" for path in site.ws.glob("ran-*"))


def test_without_isolation_the_result_and_the_log_say_so(site):
    site.configure(profile="none")
    result = site.sh('echo x > "$OUT/new"')
    assert (result["status"], blocks(result)) == ("ok", [])
    assert result["isolation"]["enforced"] is False
    assert "without isolation" in result["message"]
    assert "not enforced" in site.twogate("audit", "show", result["call_id"]).stdout
    assert Path(site.out / "new").exists()
