import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from support.harness import ROOT, TWOGATE, needs
from twogate.cli.doctor import landlock
from twogate.isolation.diagnosis.causes import (
    APPARMOR_PROFILE,
    why_no_bwrap,
    why_no_observer,
    why_no_sandbox,
)
from twogate.isolation.diagnosis.facts import MachineFacts

SHIPPED_PROFILE = ROOT / "deploy/apparmor/twogate-bwrap"
REFUSED = MachineFacts(refusal="bwrap: No permissions to create new namespace")
UBUNTU = MachineFacts(refusal="bwrap: setting up uid map: Permission denied", apparmor_restricts=1)
MASKED = MachineFacts(refusal="bwrap: Can't mount proc on /newroot/proc", proc_masked=True)
GVISOR = "#1 SMP Sun Jan 10 15:06:54 PST 2016"

# Runs the rest of its arguments with the named calls refused, as a container's filter does.
FILTER = """
import ctypes, os, struct, sys
from twogate.isolation.inside import kernel
ptrace = {"x86_64": 101, "aarch64": 117}[kernel.MACHINE]
refuse, allow = (0x06, 0, 0, 0x50001), (0x06, 0, 0, 0x7FFF0000)
code = [(0x20, 0, 0, 0)]
if sys.argv[1] == "ptrace":
    code += [(0x15, 0, 1, ptrace), refuse, allow]
else:
    code += [(0x15, 0, 3, kernel.NUMBERS["clone"]), (0x20, 0, 0, 16)]
    code += [(0x45, 0, 1, 0x10000000), refuse, allow]
program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *op) for op in code))
kernel.prctl(38, 1)
kernel.syscall("seccomp", 1, 0, struct.pack("HP", len(code), ctypes.addressof(program)))
os.execv(sys.argv[2], sys.argv[2:])
"""
# The limit belongs to the new user namespace, so the machine's own is untouched.
NO_NAMESPACES = [
    *("unshare", "--map-user=1000", "--map-group=1000", "--keep-caps", "sh", "-ec"),
    'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"',
    *("sh", "setpriv", "--ambient-caps=-all", "--inh-caps=-all"),
]
MASK_PROC = [
    *("unshare", "--user", "--map-root-user", "--mount", "sh", "-ec"),
    'mount --bind /dev/null /proc/uptime; exec "$@"',
    "sh",
]


def doctor(site, *wrapper):
    argv = [*wrapper, *TWOGATE, "doctor", "--json"]
    done = subprocess.run(argv, cwd=site.ws, env=site.env, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    checks = {check["check"]: check for check in map(json.loads, done.stdout.splitlines())}
    assert done.returncode == any(check["status"] == "fail" for check in checks.values())
    return checks


def failures(checks):
    return {name: check["cause"] for name, check in checks.items() if check["status"] == "fail"}


@pytest.mark.parametrize(
    ("diagnose", "facts", "name", "remedy"),
    [
        (
            why_no_bwrap,
            MachineFacts(system="darwin", bwrap=None),
            "platform",
            "each of `mcpServers`",
        ),
        (why_no_bwrap, MachineFacts(system="win32", bwrap=None), "platform", "`profile: none`"),
        (why_no_bwrap, MachineFacts(machine="riscv64"), "platform", "`profile: none`"),
        (why_no_bwrap, MachineFacts(bwrap=None), "bwrap_missing", "apt-get install bubblewrap"),
        (
            why_no_bwrap,
            MachineFacts(bwrap=None, untrusted_bwrap="/w/b"),
            "bwrap_untrusted",
            "apt-get",
        ),
        (why_no_sandbox, UBUNTU, "apparmor", "sudo apparmor_parser --replace"),
        (why_no_sandbox, replace(UBUNTU, seccomp=True), "apparmor", "profile bwrap"),
        (why_no_sandbox, replace(UBUNTU, bwrap="/opt/bwrap"), "apparmor", "before /opt/bwrap"),
        (why_no_sandbox, replace(UBUNTU, root=True), "unknown", "dmesg"),
        (why_no_sandbox, replace(UBUNTU, container=True), "container", "apparmor=unconfined"),
        (why_no_sandbox, replace(UBUNTU, container=True, seccomp=True), "seccomp", "seccomp="),
        (why_no_sandbox, replace(REFUSED, seccomp=True, proc_masked=True), "seccomp", "podman"),
        (why_no_sandbox, replace(MASKED, seccomp=True), "proc_masked", "systempaths=unconfined"),
        (why_no_sandbox, replace(REFUSED, max_user_namespaces=0), "max_user_namespaces", "=15000"),
        (
            why_no_sandbox,
            replace(REFUSED, unprivileged_userns_clone=0),
            "unprivileged_userns_clone",
            "kernel.unprivileged_userns_clone=1",
        ),
        (why_no_sandbox, replace(REFUSED, release="4.4.0-19041-Microsoft"), "wsl1", "set-version"),
        (why_no_sandbox, replace(REFUSED, release="5.15.1-microsoft-standard-WSL2"), "unknown", ""),
        (why_no_sandbox, replace(REFUSED, version=GVISOR, container=True), "gvisor", "runc"),
        (why_no_observer, MachineFacts(release="4.4.0", version=GVISOR), "gvisor", "runc"),
        (why_no_observer, MachineFacts(traced=True), "traced", "`observe: false`"),
        (why_no_observer, MachineFacts(ptrace_scope=2), "yama", "sudo sysctl -p"),
        (why_no_observer, MachineFacts(ptrace_scope=3), "yama", "restart"),
        (
            why_no_observer,
            MachineFacts(release="4.19.0-27-amd64"),
            "old_kernel",
            "`observe: false`",
        ),
        (
            why_no_observer,
            MachineFacts(release="5.10.0", ptrace_scope=1),
            "unknown",
            "`observe: false`",
        ),
    ],
)
def test_each_cause_has_its_remedy(diagnose, facts, name, remedy):
    cause = diagnose(facts)
    assert cause.name == name
    assert remedy in cause.remedy


def test_a_restriction_is_not_blamed_while_bubblewrap_works():
    assert why_no_sandbox(MachineFacts(apparmor_restricts=1, seccomp=True, container=True)) is None


@pytest.mark.parametrize(
    ("abi", "status", "said"),
    [(0, "warn", "are open"), (5, "warn", "are open"), (6, "warn", "ABI 9"), (9, "ok", "by path")],
)
def test_what_landlock_adds(abi, status, said):
    assert landlock(abi).status == status
    assert said in landlock(abi).detail


@needs("bwrap")
@pytest.mark.slow
def test_a_healthy_machine(site):
    before = sorted(site.ws.rglob("*"))
    checks = doctor(site)
    assert list(checks) == [
        *("config", "policies", "state", "bubblewrap", "sandbox", "observer", "kernel")
    ]
    assert {check["status"] for name, check in checks.items() if name != "kernel"} == {"ok"}
    assert sorted(site.ws.rglob("*")) == before
    assert site.twogate("doctor").stdout.startswith("ok      config ")


@needs("bwrap")
def test_an_untrusted_config_fails_and_the_rest_is_still_checked(site):
    del site.env["TWOGATE_CONFIG"]
    checks = doctor(site)
    assert failures(checks) == {"config": None}
    assert "twogate trust" in checks["config"]["detail"]
    assert checks["sandbox"]["status"] == "ok"


@needs("bwrap")
def test_a_broken_policy_and_a_shared_state_folder(site):
    site.policy("package twogate.test\n\nallow if {\n")
    site.state.mkdir()
    site.state.chmod(0o1777)
    checks = doctor(site)
    assert failures(checks) == {"policies": None, "state": None}
    assert "test.rego" in checks["policies"]["detail"]


def test_bubblewrap_in_the_workspace_is_never_run(site):
    site.env["PATH"] = str(site.ws)
    assert failures(doctor(site)) == {"bubblewrap": "bwrap_missing"}
    site.write("bwrap", f"#!/bin/sh\n: > {site.out}/ran\n").chmod(0o755)
    assert failures(doctor(site)) == {"bubblewrap": "bwrap_untrusted"}
    assert not (site.out / "ran").exists()


def test_the_sandbox_is_needed_unless_every_profile_is_none(site):
    site.env["PATH"] = str(site.ws)
    site.configure(profile="none", mcpServers={"a": {"command": "a"}})
    assert failures(doctor(site)) == {"bubblewrap": "bwrap_missing"}
    site.configure(profile="none", mcpServers={"a": {"command": "a", "profile": "none"}})
    checks = doctor(site)
    assert not failures(checks)
    assert "server 'a'" in checks["profiles"]["detail"]


@needs("bwrap", "unshare", "mount", "setpriv")
@pytest.mark.parametrize(
    ("wrapper", "found"),
    [
        (NO_NAMESPACES, {"sandbox": "max_user_namespaces"}),
        (MASK_PROC, {"sandbox": "proc_masked"}),
        ([sys.executable, "-c", FILTER, "namespaces"], {"sandbox": "seccomp"}),
        ([sys.executable, "-c", FILTER, "ptrace"], {"observer": "seccomp"}),
    ],
    ids=["max_user_namespaces", "proc_masked", "seccomp", "seccomp_on_ptrace"],
)
def test_real_causes_are_named_and_run_nothing(site, wrapper, found):
    assert failures(doctor(site, *wrapper)) == found
    argv = [*wrapper, *TWOGATE, "run", "--", "touch", "ran"]
    done = subprocess.run(argv, cwd=site.ws, env=site.env, stdin=subprocess.DEVNULL)
    assert done.returncode == 2
    assert not (site.ws / "ran").exists()


@needs("bwrap", "strace")
def test_under_strace_the_remedy_works(site):
    strace = ("strace", "-f", "-e", "trace=none", "-o", os.devnull)
    assert failures(doctor(site, *strace)) == {"observer": "traced"}
    site.configure({"observe": False})
    assert not failures(doctor(site, *strace))


def test_the_remedy_installs_the_shipped_profile(tmp_path):
    assert SHIPPED_PROFILE.read_text() == APPARMOR_PROFILE
    commands = why_no_sandbox(UBUNTU).remedy.partition("\n")[2]
    sudo = 'sudo() { if [ "$1" = tee ]; then cat > written; else echo "$@"; fi; }\n'
    said = subprocess.check_output(["bash", "-ec", sudo + commands], cwd=tmp_path, text=True)
    assert (tmp_path / "written").read_text() == APPARMOR_PROFILE
    assert said == "apparmor_parser --replace /etc/apparmor.d/twogate-bwrap\n"


@pytest.mark.parametrize(
    ("in_the_way", "answer", "installs"),
    [("true", "y", True), ("true", "", False), ("true", None, False), ("false", "y", False)],
)
def test_start_installs_the_profile_only_when_told_to(tmp_path, in_the_way, answer, installs):
    script = (
        f'set -euo pipefail; . "$0"; apparmor_is_in_the_way() {{ {in_the_way}; }}\n'
        'as_root() { echo "$1" >> ran; }; offer_apparmor_profile; cat'
    )
    master, slave = os.openpty()
    os.write(master, f"{answer}\n".encode())
    # A session's leader gains the first terminal that it opens.
    opening = "" if answer is None else f"exec 2<>{os.ttyname(slave)}; "
    done = subprocess.run(
        [shutil.which("bash"), "-c", opening + script, ROOT / "scripts/setup.sh"],
        cwd=tmp_path,
        input="y\n",
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    os.close(master)
    os.close(slave)
    assert (done.returncode, done.stdout) == (0, "y\n")
    ran = tmp_path / "ran"
    assert (ran.read_text() if ran.exists() else "") == "install\napparmor_parser\n" * installs
    assert ("sudo apparmor_parser" in done.stderr) == (answer is None)


def test_profile_paths_that_grant_nothing_are_a_warning(site):
    (site.ws / "link").symlink_to(site.out)
    site.configure({"read": [site.out], "write": ["~/.cache/build"]})
    assert doctor(site)["paths"]["status"] == "ok"
    assert not (site.home / ".cache").exists()
    site.configure({"read": ["/opt/nope", ".env*", "link"], "sockets": ["/run/nope.sock"]})
    check = doctor(site)["paths"]
    assert check["status"] == "warn"
    for said in ("/opt/nope does not exist", ".env* is a pattern", "/link leads", "nope.sock"):
        assert said in check["detail"]
