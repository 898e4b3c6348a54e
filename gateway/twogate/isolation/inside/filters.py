"""The seccomp filter and the Landlock rules that every command runs under."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterable

from . import kernel
from .ancestry import MARK
from .features import REFUSALS, Refusal
from .owners import ID_ARGUMENTS, UNCHANGED, Owners
from .syscalls import AFFINITY_CALLS, ALTER_OPEN_FILE, AUDIT_ARCH, CHANGES, GLANCES, LOOKUPS, OPENS

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_ALLOW, _TRACE, _ERRNO, _KILL = 0x7FFF0000, 0x7FF00000, 0x00050000, 0x80000000
_LOAD, _EQUALS, _AT_LEAST, _HAS_BITS, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_X32_BIT = 0x40000000
# FS_IOC_SETFLAGS, FSSETXATTR, ENABLE_VERITY and SETVERSION, and ext4's own number for the last.
_ALTERING_IOCTLS = (0x40086602, 0x401C5820, 0x40806685, 0x40087602, 0x40086604)
_MSG_NOSIGNAL, _LONGEST_QUERY = 0x4000, 320

_AT_SYMLINK_NOFOLLOW = 0x100


_Code = list[tuple[int, int, int, int]]


def _give(action: int) -> _Code:
    return [(_RETURN, 0, 0, action)]


def _when(argument: int, test: int, value: int, action: int) -> _Code:
    """Test the low half of an argument, which is all that the kernel reads of an int."""
    return [(_LOAD, 0, 0, 16 + 8 * argument), (test, 0, 1, value & 0xFFFFFFFF), *_give(action)]


def _when_setting_mark(action: int) -> _Code:
    """For prlimit64, which only reads if both halves of its third argument are zero."""
    halves = [(_LOAD, 0, 0, 32), (_EQUALS, 0, 2, 0), (_LOAD, 0, 0, 36), (_EQUALS, 1, 0, 0)]
    return [(_LOAD, 0, 0, 24), (_EQUALS, 0, len(halves) + 1, MARK), *halves, *_give(action)]


def _refusing(refusal: Refusal, *, observe: bool) -> _Code:
    action = _TRACE if observe else _ERRNO | refusal.error
    if (at := refusal.argument) is None:
        return _give(action)
    if refusal.bits:
        return _when(at, _HAS_BITS, refusal.bits, action)
    return [line for value in refusal.values for line in _when(at, _EQUALS, value, action)]


def _refusals(last_thread: int, *, observe: bool) -> dict[str, _Code]:
    refuse = _ERRNO | errno.EPERM
    return {
        **{name: _refusing(each, observe=observe) for name, each in REFUSALS.items()},
        # It hides its arguments from a filter. Programs fall back to `clone`.
        "clone3": _give(_ERRNO | errno.ENOSYS),
        # The observer's threads have the lowest ids, and its limits are not the command's to set.
        "prlimit64": [
            line for pid in range(1, last_thread + 1) for line in _when(0, _EQUALS, pid, refuse)
        ]
        + _when_setting_mark(refuse),
        "setrlimit": _when(0, _EQUALS, MARK, refuse),
    }


def _unless_own(argument: int, own: int, action: int) -> _Code:
    tests = [(_EQUALS, 2, 0, UNCHANGED), (_EQUALS, 1, 0, own)]
    return [(_LOAD, 0, 0, 16 + 8 * argument), *tests, *_give(action)]


def _other_owners(*, observe: bool) -> dict[str, _Code]:
    """With no observer to look at its result, such a change is answered without being tried."""
    owners = Owners()
    for_user = _TRACE if observe else _ERRNO | owners.error_for_user
    for_group = _TRACE if observe else _ERRNO | owners.error_for_group
    return {
        name: _unless_own(at, owners.user, for_user) + _unless_own(at + 1, owners.group, for_group)
        for name, at in ID_ARGUMENTS.items()
    }


def _traces() -> dict[str, _Code]:
    # A read relative to an open folder is most of a tree walk, and that folder was reachable.
    from_cwd = _when(0, _EQUALS, kernel.AT_FDCWD, _TRACE)
    return {
        **dict.fromkeys((*OPENS, *CHANGES, "connect", "sendmmsg"), _give(_TRACE)),
        **dict.fromkeys(sorted(AFFINITY_CALLS), _give(_TRACE)),
        # The tracer refuses ptrace, and a clone with CLONE_UNTRACED, so that it can tell of them.
        **dict.fromkeys(("ptrace", "clone", "kill"), _give(_TRACE)),
        **{name: _give(_TRACE) if at is None else from_cwd for name, (at, _) in LOOKUPS.items()},
        **dict.fromkeys(sorted(ALTER_OPEN_FILE), _give(_TRACE)),
        "ioctl": [line for each in _ALTERING_IOCTLS for line in _when(1, _EQUALS, each, _TRACE)],
        # Any open of a file may be that of a secret which has no mask yet.
        "openat": from_cwd
        + _when(2, _HAS_BITS, WRITING, _TRACE)
        + _when(2, _HAS_BITS, os.O_DIRECTORY | os.O_PATH, _ALLOW)
        + _give(_TRACE),
        # A datagram with an address, or a packet that is short enough to be a DNS query.
        "sendto": _when(5, _AT_LEAST, 1, _TRACE)
        + _when(2, _AT_LEAST, _LONGEST_QUERY, _ALLOW)
        + _when(3, _EQUALS, _MSG_NOSIGNAL, _TRACE),
    }


def _light_traces() -> dict[str, _Code]:
    """Leave out the looks that compilers and git make by the thousand. FUSE tells of a miss.

    A look that follows links stays, since it is how a program asks for a file in a private folder.
    So does every open, since it may be that of a secret which has no mask yet.
    """
    full = _traces()
    return {name: code for name, code in full.items() if name not in GLANCES} | {
        "newfstatat": _when(3, _HAS_BITS, _AT_SYMLINK_NOFOLLOW, _ALLOW) + full["newfstatat"],
    }


def _by_call(bodies: dict[str, _Code]) -> _Code:
    """Choose among bodies by the call's number, which has been loaded."""
    code: _Code = []
    for name, body in bodies.items():
        if name in kernel.NUMBERS:
            code += [(_EQUALS, 0, len(body) + 1, kernel.NUMBERS[name]), *body, *_give(_ALLOW)]
    return code + _give(_ALLOW)


def _compiled(code: _Code) -> bytes:
    return b"".join(struct.pack("HBBI", *op) for op in code)


def additions() -> tuple[bytes, bytes]:
    """Return filters to lay over the light one: for `lstat`, and for all looks."""
    full = _traces()
    statuses = {name: full[name] for name in ("lstat", "newfstatat")}
    looks = statuses | {name: full[name] for name in GLANCES}

    def compiled(bodies: dict[str, _Code]) -> bytes:
        return _compiled([(_LOAD, 0, 0, 0), *_by_call(bodies)])

    return compiled(statuses), compiled(looks)


class Seccomp:
    """A compiled filter that refuses dangerous calls and, if observing, stops those of interest."""

    def __init__(self, last_thread: int, *, observe: bool, light: bool = False) -> None:
        """`last_thread` is the highest id among the observer's threads."""
        code = [
            (_LOAD, 0, 0, 4),
            (_EQUALS, 1, 0, AUDIT_ARCH[kernel.MACHINE]),
            *_give(_KILL),
            (_LOAD, 0, 0, 0),
            (_AT_LEAST, 0, 1, _X32_BIT),
            *_give(_ERRNO | errno.ENOSYS),
        ]
        refusals = _refusals(last_thread, observe=observe) | _other_owners(observe=observe)
        traces = _light_traces() if light else _traces() if observe else {}
        code += _by_call({n: refusals.get(n, []) + traces.get(n, []) for n in refusals | traces})
        self._code = ctypes.create_string_buffer(_compiled(code))
        self._program = struct.pack("HP", len(code), ctypes.addressof(self._code))

    def install(self) -> None:
        kernel.syscall("seccomp", 1, 0, self._program)


_REFER, _RESOLVE_UNIX, _SCOPE_ABSTRACT_UNIX = 1 << 13, 1 << 16, 1
_ABI_ABSTRACT_UNIX, _ABI_RESOLVE_UNIX = 6, 9


def fences_socket_files() -> bool:
    return kernel.landlock_abi() >= _ABI_RESOLVE_UNIX


def fence_unix_sockets(granted: Iterable[str]) -> None:
    """Refuse connections to sockets that were made outside, as far as this kernel can."""
    if (abi := kernel.landlock_abi()) < _ABI_ABSTRACT_UNIX:
        return
    # Handling any file right also forbids moves between folders, unless those are granted.
    handled = _REFER | _RESOLVE_UNIX if abi >= _ABI_RESOLVE_UNIX else 0
    rights = struct.pack("QQQ", handled, 0, _SCOPE_ABSTRACT_UNIX)
    ruleset = kernel.syscall("landlock_create_ruleset", rights, len(rights), 0)
    if handled:
        for path, right in [("/", _REFER), *((path, _RESOLVE_UNIX) for path in granted)]:
            beneath = os.open(path, os.O_PATH)
            kernel.syscall("landlock_add_rule", ruleset, 1, struct.pack("=Qi", right, beneath), 0)
            os.close(beneath)
    kernel.syscall("landlock_restrict_self", ruleset, 0)
    os.close(ruleset)
