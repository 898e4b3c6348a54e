"""Turns facts about a machine into a cause and a remedy. It does no I/O."""

import re
import shlex
from dataclasses import dataclass

from twogate.isolation.diagnosis.facts import MachineFacts
from twogate.isolation.inside.syscalls import AUDIT_ARCH
from twogate.isolation.isolator import WITHOUT_ISOLATION

_WITHOUT_ISOLATION = f"To go without isolation, {WITHOUT_ISOLATION}."
_WITHOUT_OBSERVER = (
    "Or set `observe: false` in each profile in use: it is still enforced, but a block then "
    "looks like any other failure."
)
_CONTAINER_FLAGS = (
    "Start the container with these options. They loosen its own confinement.\n"
    "  docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined ...\n"
    "  podman run --security-opt seccomp=unconfined --security-opt label=disable "
    "--security-opt unmask=ALL ..."
)
# gVisor gives this date for its kernel, whatever the host runs.
_GVISOR_BUILD = "Sun Jan 10 15:06:54 PST 2016"
_APPARMOR_FILE = "/etc/apparmor.d/twogate-bwrap"
# The same text as deploy/apparmor/twogate-bwrap, which an installed wheel does not have.
APPARMOR_PROFILE = """\
# Lets bubblewrap build a sandbox where AppArmor restricts user namespaces.
# What it starts gets no capability, so the restriction holds for all else.
abi <abi/4.0>,

# A later profile of this name replaces it. Under two names, neither would attach.
profile bwrap /usr/bin/bwrap flags=(attach_disconnected, mediate_deleted) {
  userns, capability, mount, umount, pivot_root,
  network, unix, dbus, mqueue, io_uring, ptrace, signal,
  /{,**} rwlkm,
  # After no_new_privs, a process can only add a profile to the one it has.
  /** px -> bwrap//&twogate-sandboxed,
}

profile twogate-sandboxed flags=(attach_disconnected, mediate_deleted) {
  deny capability,
  network, unix, dbus, mqueue, io_uring,
  # The observer traces and ends the other processes in its sandbox.
  ptrace, signal,
  /{,**} rwlkm,
  /** ix,
}
"""


@dataclass(frozen=True)
class Cause:
    """A reason why isolation fails, under the name by which docs/doctor.md lists it."""

    name: str
    explanation: str
    remedy: str


def why_no_bwrap(facts: MachineFacts) -> Cause | None:
    """Return what rules out a sandbox before one is tried, if anything does."""
    if facts.system != "linux" or facts.machine not in AUDIT_ARCH:
        system = {"darwin": "macOS", "win32": "Windows"}.get(facts.system, facts.system)
        return Cause(
            "platform",
            f"the sandbox needs Linux on x86-64 or aarch64; this is {system} on {facts.machine}",
            f"Run Twogate in a Linux virtual machine, or WSL 2.\n{_WITHOUT_ISOLATION}",
        )
    if facts.bwrap:
        return None
    install = (
        "Install the system's package, with one of:\n  sudo apt-get install bubblewrap\n"
        "  sudo dnf install bubblewrap\n  sudo pacman -S bubblewrap"
    )
    if facts.untrusted_bwrap:
        where = f"the only bwrap on PATH, {facts.untrusted_bwrap}, is one the agent could replace"
        return Cause("bwrap_untrusted", where, install)
    return Cause("bwrap_missing", "bwrap is not on PATH", install)


def why_no_sandbox(facts: MachineFacts) -> Cause | None:
    """Return why bubblewrap failed, or None if it worked, whatever the settings suggest."""
    if facts.refusal is None:
        return None
    return (
        _emulated_kernel(facts)
        or _switched_off(facts)
        or _confined(facts)
        or Cause(
            "unknown",
            f"bubblewrap cannot make a sandbox ({facts.refusal})",
            f"Look for a denial in the kernel's log: sudo dmesg | tail\n{_WITHOUT_ISOLATION}",
        )
    )


def why_no_observer(facts: MachineFacts) -> Cause:
    """Return why a sandbox works only without its observer."""
    if emulated := _emulated_kernel(facts):
        return emulated
    if facts.traced:
        name, explanation = "traced", "Twogate is itself being traced, so its observer cannot trace"
        remedy = "Run it without strace or a debugger."
    elif (facts.ptrace_scope or 0) >= 2:
        name, explanation = "yama", f"kernel.yama.ptrace_scope={facts.ptrace_scope} forbids ptrace"
        remedy = _sysctl("kernel.yama.ptrace_scope", 1, now=facts.ptrace_scope == 2)
    elif tuple(map(int, re.findall(r"\d+", facts.release)[:2])) < (5, 3):
        name, explanation = "old_kernel", f"the observer needs Linux 5.3; this is {facts.release}"
        remedy = "Upgrade the kernel."
    elif facts.seccomp:
        name, explanation = "seccomp", "a seccomp filter on Twogate keeps its observer from tracing"
        remedy = "Allow ptrace and process_vm_readv in the container's or the service's filter."
    else:
        name, explanation = "unknown", "the sandbox works, but not with its observer"
        remedy = "Look for a denial of ptrace in the kernel's log: sudo dmesg | tail"
    return Cause(name, explanation, f"{remedy}\n{_WITHOUT_OBSERVER}")


def _emulated_kernel(facts: MachineFacts) -> Cause | None:
    if facts.release.endswith("-Microsoft"):
        return Cause(
            "wsl1",
            "WSL 1 has no Linux kernel to make the sandbox with",
            "Move to WSL 2. In PowerShell, with the name that `wsl --list` gives:\n"
            "  wsl --set-version NAME 2",
        )
    if _GVISOR_BUILD in facts.version or "gvisor" in facts.release:
        return Cause(
            "gvisor",
            "gVisor's kernel lacks something that the sandbox needs",
            f"Use another runtime: docker run --runtime=runc ...\n{_WITHOUT_ISOLATION}",
        )
    return None


def _switched_off(facts: MachineFacts) -> Cause | None:
    if facts.max_user_namespaces == 0:
        return Cause(
            "max_user_namespaces",
            "user.max_user_namespaces=0 turns user namespaces off",
            _sysctl("user.max_user_namespaces", 15000),
        )
    if facts.unprivileged_userns_clone == 0 and (facts.container or not facts.root):
        return Cause(
            "unprivileged_userns_clone",
            "kernel.unprivileged_userns_clone=0 keeps user namespaces for root",
            _sysctl("kernel.unprivileged_userns_clone", 1),
        )
    return None


def _confined(facts: MachineFacts) -> Cause | None:
    # A container shows its host's AppArmor setting too, so its own confinement comes first.
    if facts.proc_masked and "proc" in str(facts.refusal):
        explanation = "parts of /proc are masked, so the kernel will not mount the sandbox's own"
        service = "In a systemd service, turn off ProtectKernelTunables and ProtectKernelLogs."
        return Cause("proc_masked", explanation, f"{_CONTAINER_FLAGS}\n{service}")
    restricted = facts.apparmor_restricts and (facts.container or not facts.root)
    if facts.seccomp and (facts.container or not restricted):
        explanation = f"a seccomp filter, such as a container's, is in the way ({facts.refusal})"
        service = "In a systemd service, remove RestrictNamespaces and SystemCallFilter."
        return Cause("seccomp", explanation, f"{_CONTAINER_FLAGS}\n{service}")
    if facts.container:
        explanation = f"the container does not let bubblewrap work ({facts.refusal})"
        host = "\nThe host's AppArmor restricts user namespaces too: run `twogate doctor` there."
        return Cause("container", explanation, _CONTAINER_FLAGS + (host if restricted else ""))
    if restricted:
        return Cause(
            "apparmor",
            "AppArmor restricts user namespaces (kernel.apparmor_restrict_unprivileged_userns=1), "
            "and no profile lets bubblewrap use them",
            _apparmor_remedy(str(facts.bwrap)),
        )
    return None


def _apparmor_remedy(bwrap: str) -> str:
    # A profile for a copy that the user can replace would lift the restriction for any program.
    first = (
        ""
        if bwrap in ("/usr/bin/bwrap", "/bin/bwrap")
        else f"Install the system's bubblewrap, and put /usr/bin before {bwrap} on PATH.\n"
    )
    return (
        f"{first}Install this profile:\n"
        f"  echo {shlex.quote(APPARMOR_PROFILE.strip())} | sudo tee {_APPARMOR_FILE} >/dev/null\n"
        f"  sudo apparmor_parser --replace {_APPARMOR_FILE}"
    )


def _sysctl(name: str, value: int, *, now: bool = True) -> str:
    file = "/etc/sysctl.d/99-twogate.conf"
    then = (
        f"  sudo sysctl -p {file}" if now else "Then restart: the kernel locks the present value."
    )
    return f"On the host, run:\n  echo {name}={value} | sudo tee -a {file}\n{then}"
