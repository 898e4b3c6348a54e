"""Gathers the facts about this machine that the diagnosis needs."""

import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from twogate.isolation.paths import WritableFolders

# The kernel lets a new /proc be mounted even if something covers these, as they are empty.
_EMPTY_IN_PROC = ("/proc/sys/fs/binfmt_misc", "/proc/fs/nfsd", "/proc/xen", "/proc/openprom")


@dataclass(frozen=True)
class MachineFacts:
    """What bears on whether a machine can isolate. The defaults describe one that can."""

    system: str = "linux"
    machine: str = "x86_64"
    release: str = "6.1"
    version: str = ""
    bwrap: str | None = "/usr/bin/bwrap"
    untrusted_bwrap: str | None = None
    """One on PATH that the agent could have written."""
    refusal: str | None = None
    """What bubblewrap said, if it cannot make even the simplest sandbox."""
    root: bool = False
    container: bool = False
    seccomp: bool = False
    proc_masked: bool = False
    traced: bool = False
    max_user_namespaces: int | None = None
    unprivileged_userns_clone: int | None = None
    apparmor_restricts: int | None = None
    ptrace_scope: int | None = None


def gather(writable: WritableFolders) -> MachineFacts:
    """Read this machine's settings, and try the simplest sandbox."""
    facts = MachineFacts(sys.platform, platform.machine(), platform.release(), platform.version())
    if sys.platform != "linux":
        return replace(facts, bwrap=None)
    bwrap = writable.find_program("bwrap")
    lines = (line.partition(":") for line in _read("/proc/self/status").splitlines())
    status = {name: value.strip() for name, _, value in lines}
    return replace(
        facts,
        bwrap=bwrap,
        untrusted_bwrap=None if bwrap else shutil.which("bwrap"),
        refusal=_refusal(bwrap) if bwrap else None,
        root=os.geteuid() == 0,
        container=_in_container(),
        seccomp=status.get("Seccomp") == "2",
        proc_masked=_proc_is_masked(),
        traced=status.get("TracerPid", "0") != "0",
        max_user_namespaces=_setting("user/max_user_namespaces"),
        unprivileged_userns_clone=_setting("kernel/unprivileged_userns_clone"),
        apparmor_restricts=_setting("kernel/apparmor_restrict_unprivileged_userns"),
        ptrace_scope=_setting("kernel/yama/ptrace_scope"),
    )


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def _setting(name: str) -> int | None:
    text = _read(f"/proc/sys/{name}").strip()
    return int(text) if text.isdigit() else None


def _in_container() -> bool:
    marks = ("/.dockerenv", "/run/.containerenv", "/run/systemd/container")
    return any(map(os.path.exists, marks)) or "KUBERNETES_SERVICE_HOST" in os.environ


def _proc_is_masked() -> bool:
    points = (line.split(" ")[4] for line in _read("/proc/self/mountinfo").split("\n") if line)
    return any(point.startswith("/proc/") and point not in _EMPTY_IN_PROC for point in points)


def _refusal(bwrap: str) -> str | None:
    """Return bubblewrap's error for the simplest sandbox, which no profile can have caused."""
    mounts = ("--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")
    options = ("--unshare-all", "--unshare-user", "--die-with-parent")
    argv = [bwrap, *options, *mounts, "--", bwrap, "--version"]
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, env={}, timeout=20
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode == 0:
        return None
    return done.stderr.decode(errors="replace").strip() or f"exit status {done.returncode}"
