"""The kernel features that no command may use. The filter, the tracer and the gateway share this.

With an observer the filter stops such a call, and the tracer refuses it and tells of it. Without
one the filter refuses it.
"""

import errno
from typing import NamedTuple

NAMESPACES, PERF, BPF = "namespaces of its own", "perf events", "BPF"
USERFAULTFD, IO_URING, KEYRINGS = "userfaultfd", "io_uring", "the kernel's keyrings"
TERMINAL_INPUT, LISTENER, VSOCK = "faked terminal input", "a seccomp listener", "vsock"

_CLONE_NEWUSER = 0x10000000
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
_SECCOMP_NEW_LISTENER = 8
_AF_VSOCK = 40


class Refusal(NamedTuple):
    """What a call is refused with: always, or if an argument has some `bits` or one of `values`."""

    feature: str
    error: int = errno.EPERM
    argument: int | None = None
    bits: int = 0
    values: tuple[int, ...] = ()


REFUSALS = {
    **dict.fromkeys(("clone", "unshare"), Refusal(NAMESPACES, argument=0, bits=_CLONE_NEWUSER)),
    "setns": Refusal(NAMESPACES),
    "perf_event_open": Refusal(PERF),
    "bpf": Refusal(BPF),
    "userfaultfd": Refusal(USERFAULTFD),
    # It hides its arguments from a filter. Programs fall back when it is absent.
    "io_uring_setup": Refusal(IO_URING, errno.ENOSYS),
    # The keyrings hold the user's credentials, and no namespace divides them.
    **dict.fromkeys(("add_key", "keyctl", "request_key"), Refusal(KEYRINGS, errno.ENOSYS)),
    "ioctl": Refusal(TERMINAL_INPUT, argument=1, values=(_TIOCSTI, _TIOCLINUX)),
    # A listener outranks the tracer, and could wave calls past it.
    "seccomp": Refusal(LISTENER, argument=1, bits=_SECCOMP_NEW_LISTENER),
    # A virtual machine's sockets to its host ignore the network namespace.
    "socket": Refusal(VSOCK, errno.EAFNOSUPPORT, argument=0, values=(_AF_VSOCK,)),
}


def refusal_of(name: str, arguments: tuple[int, ...]) -> Refusal | None:
    """Return the refusal that a call meets. Like the filter, this reads an argument's low half."""
    refusal = REFUSALS.get(name)
    if refusal is None or refusal.argument is None:
        return refusal
    value = arguments[refusal.argument] & 0xFFFFFFFF
    return refusal if value & refusal.bits or value in refusal.values else None
