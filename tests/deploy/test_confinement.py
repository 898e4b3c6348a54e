"""The sandbox works under each deployment's restrictions, and needs what they leave open."""

import errno
import json
import socket
import subprocess
import sys

import pytest

from support.deployments import DEPLOY, Confined, container_filter, said, tool, unit
from support.harness import blocks, needs

pytestmark = [needs("bwrap"), pytest.mark.slow]


def system_calls(name):
    if not name.startswith("@"):
        return [name]
    lines = said(tool("systemd-analyze", "syscall-filter", name)).splitlines()[1:]
    members = [line.strip() for line in lines if line.strip() and "#" not in line]
    return [call for member in members for call in system_calls(member)]


def unit_filter():
    names = {call for name in unit("SystemCallFilter") for call in system_calls(name)} - {"socket"}
    rules = [{"names": sorted(names), "action": "SCMP_ACT_ALLOW"}]
    for family in unit("RestrictAddressFamilies"):
        test = {"index": 0, "op": "SCMP_CMP_EQ", "value": getattr(socket, family)}
        rules.append({"names": ["socket"], "action": "SCMP_ACT_ALLOW", "args": [test]})
    refusal = getattr(errno, *unit("SystemCallErrorNumber"))
    return {"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": refusal, "syscalls": rules}


@pytest.fixture
def confined(tmp_path):
    """Gives the unit's folders, variables and config under a filter."""

    def make(profile):
        for name in unit("StateDirectory"):
            (tmp_path / name).mkdir(exist_ok=True)
        env = dict(pair.split("=") for pair in unit("Environment"))
        (tmp_path / "local.yaml").write_text("policy: {packs: [autonomous]}")
        mounts = [
            (tmp_path / "local.yaml", "/etc/twogate/twogate.local.yaml", True),
            (tmp_path / "twogate", "/var/lib/twogate", False),
            (DEPLOY / "systemd/twogate.yaml", env["TWOGATE_CONFIG"], True),
        ]
        return Confined(profile, mounts, env, *unit("WorkingDirectory"))

    return make


def failures(confinement):
    lines = confinement.run("twogate", "doctor", "--json").stdout.splitlines()
    checks = [json.loads(line) for line in lines]
    assert "sandbox" in {each["check"] for each in checks}
    return {each["check"]: each["cause"] for each in checks if each["status"] == "fail"}


@pytest.mark.parametrize("profile", [container_filter, unit_filter])
def test_a_command_runs_and_is_confined_under_the_filter(confined, tmp_path, profile):
    confinement, workspace = confined(profile()), tmp_path / "twogate/workspace"
    (workspace / "Makefile").write_text("test:\n\tgit init -q new; echo x > /var/lib/twogate/out\n")
    calls = [
        {"name": "run_shell_command", "arguments": {"command": "echo made > made.txt"}},
        {"name": "run_shell_command", "arguments": {"command": "make test"}},
    ]
    done = confinement.run("twogate", "call", stdin="\n".join(map(json.dumps, calls)))
    made, stopped = map(json.loads, said(done).splitlines())
    assert (made["status"], stopped["status"]) == ("ok", "sandbox_denied")
    assert ("fs_write", "/var/lib/twogate/out", "write") in blocks(stopped)
    assert (workspace / "made.txt").read_text() == "made\n"
    assert (workspace / "new/.git/HEAD").exists()
    assert not (tmp_path / "twogate/out").exists()
    assert failures(confinement) == {}


@pytest.mark.parametrize(("call", "check"), [("mount", "sandbox"), ("ptrace", "observer")])
def test_a_filter_without_the_sandboxs_calls_is_noticed(confined, call, check):
    profile = container_filter()
    profile["syscalls"][0]["names"].remove(call)
    assert check in failures(confined(profile))


def test_covering_a_part_of_proc_breaks_the_sandbox(confined):
    confinement = confined(container_filter())
    confinement.mounts.append(("/proc/sys", "/proc/sys", True))
    assert failures(confinement) == {"sandbox": "proc_masked"}


def test_the_containers_filter_refuses_what_it_does_not_list(confined):
    attempt = "import socket; socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, {})".format
    confinement, routing, netfilter = confined(container_filter()), 0, 12
    said(confinement.run("python", "-c", attempt(routing)))
    assert "not implemented" in confinement.run("python", "-c", attempt(netfilter)).stderr


MARK_A_FILE = """
from twogate.isolation.inside.kernel import libc
from twogate.sessions.snapshots.file_marks import FileMarks
from twogate.sessions.snapshots.folders import open_folder
open("file", "w").close()
with open_folder(".", "") as place:
    (marks := FileMarks()).add(("", "file"), place)
open("file", "w").close()
print(list(marks.changed()), libc.fanotify_init(0x200, 0) >= 0)
"""


def test_the_containers_filter_lets_snapshots_mark_files_and_no_more(confined, tmp_path):
    argv = [sys.executable, "-c", MARK_A_FILE]
    heard, _ = said(subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)).rsplit(
        " ", 1
    )
    inside = said(confined(container_filter()).run("python", "-c", MARK_A_FILE))
    assert inside.strip() == f"{heard} False"
