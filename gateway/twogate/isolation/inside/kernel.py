"""The Linux calls that Python's standard library lacks."""

import ctypes
import errno
import os
import struct

from .syscalls import numbers

MACHINE = os.uname().machine
NUMBERS = numbers(MACHINE)
AT_FDCWD = -100
PR_SET_DUMPABLE, PR_SET_NAME = 4, 15

PTRACE_CONT, PTRACE_SYSCALL, PTRACE_SEIZE, PTRACE_LISTEN = 7, 24, 0x4206, 0x4208
PTRACE_DETACH, _POKEDATA, _GETEVENTMSG, _GETSIGINFO = 17, 5, 0x4201, 0x4202
_POKEUSER, _GETREGSET, _SETREGSET, _GET_SYSCALL_INFO = 6, 0x4204, 0x4205, 0x420E
_X86_RAX, _X86_ORIG_RAX, _X86_FIRST_ARGUMENTS = 80, 120, (112, 104, 96)
_NT_PRSTATUS, _NT_ARM_SYSTEM_CALL = 1, 0x404
_PAGE = 4096
_RESOLVE_NO_SYMLINKS = 4

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long
# For calls that never wait, and so need not let other threads run.
_quick_libc = ctypes.PyDLL(None, use_errno=True)
ptrace = _quick_libc.ptrace
ptrace.restype = ctypes.c_long
ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_long, ctypes.c_long)
# Converting by `argtypes` takes half of a call's time. This one is for small numbers and buffers.
_plain_ptrace = _quick_libc["ptrace"]


def checked(result: int) -> int:
    """Return a C call's result, or raise OSError if it is negative."""
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def _wide(arguments: tuple[int | bytes, ...]) -> list[ctypes.c_long | bytes]:
    return [value if isinstance(value, bytes) else ctypes.c_long(value) for value in arguments]


def syscall(name: str, *arguments: int | bytes) -> int:
    """Make a system call by name. Raises OSError."""
    return checked(libc.syscall(*_wide((NUMBERS[name], *arguments))))


def prctl(option: int, *arguments: int | bytes) -> None:
    checked(libc.prctl(option, *_wide((*arguments, 0, 0, 0))))


def real_path(path: str) -> str:
    """Resolve a path that exists, more quickly than `os.path.realpath`. Raises OSError."""
    found = os.open(path, os.O_PATH)
    try:
        return os.readlink(f"/proc/self/fd/{found}")
    finally:
        os.close(found)


_OPENAT2, _CWD = ctypes.c_long(NUMBERS["openat2"]), ctypes.c_long(AT_FDCWD)
_NO_LINKS = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
_NO_LINKS_SIZE = ctypes.c_long(len(_NO_LINKS))


def status_without_links(path: str) -> os.stat_result | None:
    """Like `os.stat`, but None if it is missing, and ELOOP at a link anywhere in the path."""
    name = path.encode("utf-8", "surrogateescape")
    if (found := libc.syscall(_OPENAT2, _CWD, name, _NO_LINKS, _NO_LINKS_SIZE)) < 0:
        if ctypes.get_errno() == errno.ENOENT:
            return None
        checked(found)
    try:
        return os.fstat(found)
    finally:
        os.close(found)


def landlock_abi() -> int:
    """Return the version of the kernel's Landlock interface, or 0 if it has none."""
    try:
        return syscall("landlock_create_ruleset", 0, 0, 1)
    except OSError:
        return 0


# These buffers are made once: the tracer uses them at every stop, from one thread.
_info = ctypes.create_string_buffer(128)
_info_at = ctypes.addressof(_info)
_INFO_SIZE = ctypes.c_long(88)
_unpack_entry = struct.Struct("=24x7Q").unpack_from
_unpack_exit = struct.Struct("=B23xq").unpack_from
_memory = bytearray(_PAGE)
_local = (ctypes.c_ulong * 2)(ctypes.addressof(ctypes.c_char.from_buffer(_memory)), _PAGE)
_remote = (ctypes.c_ulong * 2)()
_aim = struct.Struct("LL").pack_into
_ONE, _ZERO = ctypes.c_ulong(1), ctypes.c_ulong(0)
_read_process = libc.process_vm_readv


def resume(request: int, pid: int, signal: int) -> None:
    """Let a stopped thread go on, and deliver a signal to it unless that is 0."""
    _plain_ptrace(request, pid, None, ctypes.c_long(signal) if signal else None)


def syscall_entry(pid: int) -> tuple[int, ...]:
    """Return the number and six arguments of the call that `pid` is about to make."""
    checked(_plain_ptrace(_GET_SYSCALL_INFO, pid, _INFO_SIZE, _info))
    return _unpack_entry(_info)


def syscall_result(pid: int) -> int | None:
    """Return the call's result, or None if `pid` has stopped on its way into a call."""
    checked(_plain_ptrace(_GET_SYSCALL_INFO, pid, _INFO_SIZE, _info))
    stage, value = _unpack_exit(_info)
    return value if stage == 2 else None


def exit_status(pid: int) -> int:
    """Return the status, as `waitpid` will give it, of a thread that has stopped to exit."""
    checked(ptrace(_GETEVENTMSG, pid, 0, _info_at))
    return int.from_bytes(_info.raw[:4], "little")


def signal_origin(pid: int) -> tuple[int, ...]:
    """Return the `si_code` and the sender of the signal at which a thread has stopped."""
    checked(ptrace(_GETSIGINFO, pid, 0, _info_at))
    return struct.unpack_from("=8xi4xi", _info)


def _read(pid: int, address: int, size: int) -> int:
    _aim(_remote, 0, address, size)
    return checked(_read_process(pid, _local, _ONE, _remote, _ONE, _ZERO))


def read_bytes(pid: int, address: int, size: int) -> bytes:
    return bytes(_memory[: _read(pid, address, min(size, _PAGE))])


def write_word(pid: int, address: int, word: bytes) -> None:
    """Write eight bytes to a stopped thread's memory, even where it is read-only."""
    checked(ptrace(_POKEDATA, pid, address, int.from_bytes(word, "little", signed=True)))


def read_path(pid: int, address: int) -> str:
    # Most paths are short, and a read must not run on into a page that is not mapped.
    count = _read(pid, address, min(256, _PAGE - address % _PAGE))
    length = _memory.find(0, 0, count)
    text = _memory[: count if length < 0 else length]
    while length < 0 and len(text) < _PAGE:
        at = address + len(text)
        count = _read(pid, at, _PAGE - at % _PAGE)
        length = _memory.find(0, 0, count)
        text += _memory[: count if length < 0 else length]
    return text.decode("utf-8", "surrogateescape")


def fail_syscall(pid: int, error: int) -> None:
    """Skip the call that `pid` is about to make, and have it return `error`."""
    if MACHINE == "x86_64":
        checked(ptrace(_POKEUSER, pid, _X86_ORIG_RAX, -1))
        checked(ptrace(_POKEUSER, pid, _X86_RAX, -error))
        return
    registers, skip = (ctypes.c_long * 34)(), (ctypes.c_int * 1)(-1)
    _register_set(_GETREGSET, pid, _NT_PRSTATUS, registers)
    registers[0] = -error
    _register_set(_SETREGSET, pid, _NT_PRSTATUS, registers)
    _register_set(_SETREGSET, pid, _NT_ARM_SYSTEM_CALL, skip)


def set_result(pid: int, value: int) -> None:
    """Change what the call that `pid` has just made returns."""
    if MACHINE == "x86_64":
        checked(ptrace(_POKEUSER, pid, _X86_RAX, value))
    else:
        set_argument(pid, 0, value)


def set_argument(pid: int, index: int, value: int) -> None:
    """Change one of the first three arguments of the call that `pid` is about to make."""
    if MACHINE == "x86_64":
        checked(ptrace(_POKEUSER, pid, _X86_FIRST_ARGUMENTS[index], value))
        return
    registers = (ctypes.c_long * 34)()
    _register_set(_GETREGSET, pid, _NT_PRSTATUS, registers)
    registers[index] = value
    _register_set(_SETREGSET, pid, _NT_PRSTATUS, registers)


def _register_set(
    request: int,
    pid: int,
    kind: int,
    values: "ctypes.Array[ctypes.c_long] | ctypes.Array[ctypes.c_int]",
) -> None:
    span = (ctypes.c_ulong * 2)(ctypes.addressof(values), ctypes.sizeof(values))
    checked(ptrace(request, pid, kind, ctypes.addressof(span)))
