"""Decides whether an operation on a file or the network was blocked by the profile.

It was if it failed, the sandbox explains why, and it would have worked on the host.
"""

import errno
import fnmatch
import os
import re
import socket
import stat
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto
from pathlib import Path

from twogate.isolation import egress, listeners, temporary
from twogate.isolation.git_wishes import with_remote
from twogate.isolation.inside import view
from twogate.isolation.inside.channel import Message
from twogate.isolation.inside.masks import is_packing
from twogate.isolation.paths import real_home, within_any
from twogate.isolation.plan.layout import GIT_COPIES, Layout, SandboxSpec
from twogate.model import Blocked, Circumstance, Resource

PROTECTED = "protected"
ANY_NAME = "a DNS server"

_READS = ("read", "look", "glance", "list", "run")
_SYSTEM_STATE = ("/sys", "/run", "/var/run", "/var/cache", "/var/lib", "/snap", "/boot")
_TRIED_BY_RUNTIMES = ("/sys", "/etc", "/run/systemd", "/var/cache")
_LOOKED_FOR_UPWARDS = re.compile(
    r"/(\.[^/]+|node_modules)(/|$)|/(package\.json|pyproject\.toml|setup\.(cfg|py)|conftest\.py"
    r"|__init__\.py|pyvenv\.cfg|(pytest|tox|mypy)\.(ini|toml)|(ruff|uv|Cargo|rust-toolchain)\.toml"
    r"|go\.(mod|work)|[^/]+\.config\.\w+|tsconfig\.json|pnpm-workspace\.yaml|Gemfile|HEAD)$"
)
_INCIDENTAL_WRITES = re.compile(r"/__pycache__(/|$)|/\.\w+_history$|/\.git/index\.lock$")
_TESTS_A_FOLDER = re.compile(
    r"/(\.?tmp\w{6,8}|[^/]*\.lock|\.[\w-]+-(lock|cache)[\w-]*|[^/]*writ(e|able)[._-]?test[^/]*)$"
)
_TRIED_BY_CONDA = ("/conda-meta/history", "/pkgs/urls.txt", "/envs/.conda_envs_dir_test")
_HOUSEKEEPING = re.compile(r"(-cache(-\w+)?|/CACHEDIR\.TAG|/\.wget-hsts|/\.lesshst)$")
# These look at a path before they change it, and give up if it is not there.
_CHANGE_ALL_OPERANDS = ("chmod", "chown", "mv", "rm", "rmdir", "shred", "touch", "truncate")
_REMOVE_OPERANDS = ("mv", "rm", "rmdir")
_CHANGE_LAST_OPERAND = ("cp", "install", "ln", "rsync")
_CHANGE_IF_TOLD = {
    "sed": r" (-[a-zA-Z]*i|--in-place)",
    "perl": r" -[0-9aplnw]*i",
    "find": r" -delete\b",
    **dict.fromkeys(("gzip", "gunzip", "bzip2", "xz"), r"^(?!.* (-\w*[clt]|--stdout))"),
}
_COPIERS = ("cp", "rsync", "zip", "cpio", "pax", "7z", "7za", "7zz")
_UNPACKS = re.compile(r"^ [a-zA-Z]*x| -[a-zA-Z]*x| --extract")
_TRIED_BY_LIBC = re.compile(r"^(/var)?/run/(nscd|systemd|dbus)/|^/dev/log$|^/run/user/\d+/bus$|^@")


class Weight(IntEnum):
    """How much a refusal says about why a call failed."""

    ROUTINE = 0
    """Programs try this all the time, and carry on when it fails."""
    WEAK = 1
    """Worth a mention if the call failed, but not the blame."""
    QUIET = 2
    """May be the cause of a failure, but is not worth a mention otherwise."""
    STRONG = 3


class Probe(Enum):
    """Why programs look for a path as a matter of routine."""

    SETTINGS = auto()
    """A dotfile in home."""
    UPWARD = auto()
    """The top of a project or a repository, in the folders above."""
    SYSTEM = auto()
    INCIDENTAL = auto()
    """What runtimes try by themselves. It is never worth a word."""


@dataclass(frozen=True)
class Observation:
    """One operation that the sandbox refused, or that met a stand-in for the host's file."""

    block: Blocked
    weight: Weight
    error: int = 0
    """Zero if the operation seemed to work."""
    pid: int | None = None
    cwd: str = "/"
    operands: tuple[str, ...] = ()
    """The arguments of the process, as paths."""
    indirect: bool = False
    """The process asked for another path, so its error message will name that one."""
    probe: Probe | None = None
    meant: str | None = None
    """The path below the target that the process was on its way to."""


def _could_change(operation: str, path: str) -> bool:
    if operation in ("write", "alter") and os.path.exists(path):
        return os.access(path, os.W_OK) and not (operation == "write" and os.path.isdir(path))
    if operation in ("remove", "alter") and not os.path.lexists(path):
        return False
    if operation == "mkdir":
        # `mkdir -p` and its like try the levels in either order.
        while not os.path.lexists(path):
            path = os.path.dirname(path)
        return os.path.isdir(path) and os.access(path, os.W_OK)
    folder = os.path.dirname(path)
    return os.path.isdir(folder) and os.access(folder, os.W_OK)


def _means_to_change(argv: list[str], operands: tuple[str, ...], path: str) -> bool:
    program = os.path.basename(argv[0]) if argv else ""
    options = "".join(f" {word}" for word in argv[1:])
    if program == "tar" and _UNPACKS.search(options):
        return os.path.isdir(path)
    if program in _CHANGE_LAST_OPERAND:
        return path in (operands[argv.index("-t") :][:1] if "-t" in argv else operands[-1:])
    listed = program in _CHANGE_IF_TOLD and re.search(_CHANGE_IF_TOLD[program], options)
    return bool(listed or program in _CHANGE_ALL_OPERANDS) and path in operands


def _is_dotted(path: str) -> bool:
    """Return whether a path is among the dotfiles that programs keep in home."""
    return path.startswith(real_home().rstrip("/") + "/.")


def _probe(spec: SandboxSpec, path: str, cwd: str) -> Probe | None:
    """Return why a read of this path is routine, if it is."""
    if spec.layout.kind_at(path) == view.SECRET:
        return Probe.INCIDENTAL if view.within(path, "/etc") else None
    if within_any(path, _TRIED_BY_RUNTIMES) or path.startswith("/tmp/hsperfdata_"):
        return Probe.INCIDENTAL
    for start in (spec.workspace, cwd):
        below_shared = "/" + path.removeprefix(os.path.commonpath((path, start))).lstrip("/")
        if _LOOKED_FOR_UPWARDS.match(below_shared) and (
            not _is_dotted(path) or below_shared.split("/")[1] == ".git"
        ):
            return Probe.UPWARD
    if _is_dotted(path):
        return Probe.SETTINGS
    below_shared = path.removeprefix(os.path.commonpath((path, spec.workspace)))
    is_system = within_any(path, _SYSTEM_STATE) or (
        os.path.dirname(path) == "/tmp" and os.path.isdir(path)
    )
    is_beside = _LOOKED_FOR_UPWARDS.search("/" + below_shared.lstrip("/"))
    return Probe.SYSTEM if is_system else Probe.SETTINGS if is_beside else None


def _read_weight(operation: str, path: str) -> Weight:
    if os.path.isdir(path):
        return Weight.WEAK
    return Weight.STRONG if operation == "read" else Weight.QUIET


def is_housekeeping(observation: Observation) -> bool:
    """Return whether a write is a tool's own, to its state or to test whether a folder is open."""
    block = observation.block
    is_own = _is_dotted(block.target) or bool(_TESTS_A_FOLDER.search(block.target))
    return is_own and block.rule == "write" and block.circumstance in (None, "new", "entry")


def _change_weight(spec: SandboxSpec, operation: str, path: str) -> Weight:
    if _INCIDENTAL_WRITES.search(path) or (
        spec.layout.kind_at(path) == view.PRIVATE
        and (operation == "mkdir" or not path.startswith("/tmp/") or path.count("/") < 3)
    ):
        return Weight.ROUTINE
    # bun opens each package.json above a project for writing, and conda so tests its own folders.
    is_above = view.within(os.path.dirname(spec.workspace), os.path.dirname(path))
    if (is_above and path.endswith("/package.json")) or path.endswith(_TRIED_BY_CONDA):
        return Weight.ROUTINE if is_above else Weight.QUIET
    # git clears away folders by trying to remove each, and expects a full one to stay.
    if operation == "remove" and spec.layout.kinds.get(path) == view.PINNED:
        return Weight.QUIET
    if _is_dotted(path) and spec.layout.kind_at(path) not in view.WRITABLE:
        if _HOUSEKEEPING.search(path):
            return Weight.ROUTINE
        if operation == "mkdir":
            return Weight.QUIET
    return Weight.STRONG


def _is_blocked_change(spec: SandboxSpec, operation: str, path: str, error: int) -> bool:
    layout = spec.layout
    if path in layout.mounts and error == errno.EBUSY:
        return True
    if layout.kind_at(path) == view.SHADOW:
        return False
    if path in layout.guarded:
        return True
    if layout.kinds.get(path) == view.WRITE and error == errno.EROFS:
        # What was granted by itself stands in a folder that was not.
        return _could_change(operation, path)
    if layout.kind_at(path) in (*view.WRITABLE, view.OWN):
        return False
    # In a private folder, only something missing can be the sandbox's doing.
    if layout.kind_at(path) == view.PRIVATE and error != errno.ENOENT:
        return False
    return _could_change(operation, path)


def _rule(spec: SandboxSpec, resource: Resource, path: str) -> str:
    layout = spec.layout
    if view.within(path, spec.state) or path in layout.guarded:
        return PROTECTED
    if resource == "fs_read":
        return "read"
    if layout.kinds.get(path) == view.WRITE and not _holds_fixed(layout, path):
        return "write"
    return (
        PROTECTED
        if layout.kind_at(path) in (view.PROTECTED, view.SHADOW, *view.WRITABLE)
        else "write"
    )


def _is_copying(argv: list[str]) -> bool:
    return is_packing(argv) or (bool(argv) and os.path.basename(argv[0]) in _COPIERS)


def file_observations(spec: SandboxSpec, event: Message) -> list[Observation]:
    """Return the blocks that one of the observer's file events shows."""
    error, pid, cwd = event["error"], event["pid"], event["cwd"]
    words = (word.rpartition("=")[2] for word in event["argv"][1:])
    operands = tuple(os.path.normpath(os.path.join(cwd, word)) for word in words if word)
    path = event["target"]
    is_hidden = event["operation"] == "read" and spec.layout.kinds.get(path) == view.SECRET
    if is_hidden and _is_copying(event["argv"]):
        block = Blocked("fs_read", path, "read", circumstance="copied")
        return [Observation(block, Weight.STRONG, error, pid, cwd, indirect=True)]
    observation = _file_observation(spec, event, operands)
    is_gits = is_hidden and os.path.basename("".join(event["argv"][:1])) == "git"
    if observation and is_gits and view.within(path, cwd):
        observation = replace(observation, block=replace(observation.block, circumstance="tracked"))
    return [observation] if observation else []


def _file_observation(
    spec: SandboxSpec, event: Message, operands: tuple[str, ...]
) -> Observation | None:
    operation, path, error, cwd = (event[key] for key in ("operation", "target", "error", "cwd"))
    resource: Resource = "fs_write"
    probe = None
    if operation not in _READS and path.startswith(GIT_COPIES + "/"):
        path = path.removeprefix(GIT_COPIES)  # a link led there from the user's own file
    if operation == "glance" and not error:
        return None
    if spec.layout.kind_at(path) == view.PRIVATE and temporary.is_only_lent(path):
        return None
    if operation in _READS:
        if not os.access(path, os.R_OK if operation in ("read", "list") else os.F_OK):
            return None
        weight = Weight.STRONG
        if not (error and (operation == "run" or path in spec.layout.wanted)):
            probe = _probe(spec, path, cwd) if error else Probe.INCIDENTAL
            weight = Weight.ROUTINE if probe else _read_weight(operation, path)
        if not (error and _means_to_change(event["argv"], operands, path)):
            resource = "fs_read"
        elif os.path.basename(event["argv"][0]) in _REMOVE_OPERANDS and not os.path.isdir(path):
            operation = "remove"
    elif _is_blocked_change(spec, operation, path, error):
        weight = _change_weight(spec, operation, path)
    else:
        return None
    block = Blocked(resource, path, _rule(spec, resource, path), argv=tuple(event["argv"]), cwd=cwd)
    block = replace(block, circumstance=_circumstance(spec.layout, block, operation))
    if probe is Probe.UPWARD and os.path.basename(path) == ".git":
        block = replace(block, circumstance="above")
    return Observation(block, weight, error, event["pid"], cwd, operands, operation == "run", probe)


def _holds_fixed(layout: Layout, folder: str) -> bool:
    """Return whether something at or below a folder is protected under every profile."""
    fixed = (*layout.guarded, *layout.of_kind(view.PROTECTED, view.PINNED))
    return any(view.within(path, folder) for path in fixed)


def _is_installed(program: str) -> bool:
    folder = os.path.dirname(program)
    prefix, home = os.path.dirname(folder), real_home()
    # Nobody should be advised to open all of home for one program.
    is_wide = view.within(home, prefix) or prefix == f"{home}/.local"
    return os.path.basename(folder) == "bin" and os.path.isdir(f"{prefix}/lib") and not is_wide


def _circumstance(layout: Layout, block: Blocked, operation: str) -> Circumstance | None:
    """Return the special case, if any, in which granting the path is not the whole remedy."""
    path = block.target
    kind = layout.kind_at(path)
    if block.rule == PROTECTED:
        return "holding" if layout.kinds.get(path) == view.PINNED else None
    for key, named in layout.unavailable:
        if key in (block.rule, "write"):
            if view.within(path, named):
                return "absent"
            if fnmatch.fnmatchcase(path, named) or fnmatch.fnmatchcase(path, f"{named}/*"):
                return "pattern"
    if block.rule == "read":
        return "installed" if operation == "run" and _is_installed(path) else None
    in_open_folder = layout.kind_at(os.path.dirname(path)) in view.WRITABLE
    if kind == view.SECRET and (in_open_folder or operation != "remove"):
        return "secret" if path in layout.mounts else None
    if kind == view.WRITE or (operation == "remove" and not in_open_folder):
        return "entry"
    is_new_file = operation in ("write", "create") and not os.path.lexists(path)
    return "new" if is_new_file and not within_any(path, layout.of_kind(view.SECRET)) else None


def _is_local_name(name: str) -> bool:
    own = socket.gethostname().lower().partition(".")[0]
    return name.endswith((".arpa", ".localhost")) or name.partition(".")[0] in (own, "localhost")


def _is_host_socket(spec: SandboxSpec, path: str) -> bool:
    if within_any(path, spec.layout.sockets):
        return False
    try:
        return stat.S_ISSOCK(os.stat(path).st_mode) and os.access(path, os.W_OK)
    except OSError:
        return False


def _host_serves(port: int, error: int) -> bool:
    if error == errno.ECONNREFUSED:
        return any(port == at for _, at, _ in listeners.on_loopback())
    tables = (table.read_text() for table in Path("/proc/self/net").glob("udp*"))
    return any(re.search(rf"^ *\d+: \w+:{port:04X} 0+:0000 ", table, re.M) for table in tables)


def endpoint_of(event: Message) -> tuple[egress.Address, int]:
    host, port = event["target"].split()
    address = egress.as_address(host)
    assert address is not None
    return address, int(port)


def network_observation(spec: SandboxSpec, event: Message) -> Observation | None:
    """Return the block that one of the observer's network events shows, if any."""
    operation, target, error = event["operation"], event["target"], event["error"]
    rule, weight = "network", Weight.STRONG
    if operation == "resolve":
        weight = Weight.ROUTINE if target and _is_local_name(target) else weight
        target = target or ANY_NAME
    elif operation == "socket":
        shown = spec.layout.kind_at(target) in view.SHOWN
        if not target.startswith("@") and (
            not _is_host_socket(spec, target) or (shown and error != errno.EACCES)
        ):
            return None
        rule = PROTECTED if target.startswith("@") else "sockets"
        weight = Weight.ROUTINE if _TRIED_BY_LIBC.search(target) else weight
    else:
        address, port = endpoint_of(event)
        # The observer says EHOSTUNREACH of a datagram that nothing in the sandbox receives.
        if error in (errno.ECONNREFUSED, errno.EHOSTUNREACH) and not _host_serves(port, error):
            return None
        # The C library connects to port 0 only to learn its own address.
        weight = weight if port else Weight.ROUTINE
        target = egress.endpoint(address, port)
    block = Blocked("network", target, rule, argv=tuple(event["argv"]))
    block = with_remote(block, event.get("git", ()), spec)
    return Observation(block, weight, error, event["pid"], event["cwd"])
