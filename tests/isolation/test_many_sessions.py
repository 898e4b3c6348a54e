"""A gateway that stays up holds no more for many sessions than for a few."""

import os
import resource
import time

import pytest

from support.harness import eventually, needs, output
from support.serving import Service

pytestmark = needs("bwrap")


def run(service, session, command):
    call = {"name": "run_shell_command", "arguments": {"command": command}, "session_id": session}
    return service.post("agent", "/v1/calls", call)


def limit_descriptors(service, most):
    pid = service.process.pid
    _, ceiling = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (most, ceiling))


def descriptors(service):
    return len(os.listdir(f"/proc/{service.process.pid}/fd"))


@pytest.mark.slow
def test_sessions_leave_nothing_but_their_files_and_those_for_a_day(site):
    service, folders = Service(site), site.state / "private" / "sessions"
    run(service, "old", "echo x > /tmp/old")
    run(service, "returns", "echo kept > /tmp/note; mkdir /tmp/empty ~/.cache/empty")
    for number in range(9):
        run(service, f"early{number}", "true")
    [old] = folders.glob("*/tmp/old")
    os.utime(old.parents[1], (time.time() - 25 * 3600,) * 2)
    limit_descriptors(service, descriptors(service) + 24)
    assert {run(service, f"late{number}", "true")["status"] for number in range(30)} == {"ok"}
    eventually(lambda: not old.exists())
    # Those of the eight sandboxes that are kept waiting, and of the session that left files.
    eventually(lambda: len(os.listdir(folders)) == 9)
    back = run(service, "returns", "cat /tmp/note && rmdir /tmp/empty ~/.cache/empty")
    assert (back["status"], output(back)) == ("ok", "kept\n")


def test_the_service_is_unready_while_commands_cannot_start(site):
    def failing():
        return service.send(None, "GET", "/readyz").json().get("failing", [])

    service = Service(site)
    eventually(lambda: not failing())
    held = descriptors(service)
    limit_descriptors(service, held + 7)
    eventually(lambda: failing() == ["sandbox"])
    assert run(service, "a", "true")["status"] == "gateway_error"
    limit_descriptors(service, 1024)
    eventually(lambda: not failing())
    assert run(service, "a", "true")["status"] == "ok"


def test_a_service_without_such_tools_is_ready_without_a_sandbox(site):
    site.env["PATH"] = str(site.out)
    for tools, status in ((["read_file"], 503), (["fetch_url"], 200)):
        site.configure(builtin_tools=tools)
        assert Service(site).send(None, "GET", "/readyz").status_code == status
