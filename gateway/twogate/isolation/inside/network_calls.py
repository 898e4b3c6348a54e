"""Decides which connections and name look-ups are reported."""

import contextlib
import errno
import os
import socket
import stat
import struct
from collections.abc import Container

from . import detours, kernel, view
from .file_calls import AfterCall, Report
from .filters import fences_socket_files
from .own_sockets import is_bound_here

NAMES = ("connect", "sendmmsg", "sendto")

_KINDS = (socket.SOCK_STREAM, socket.SOCK_DGRAM)
_DNS = 53
_DNS_HEADER = 12


def _question(packet: bytes) -> str | None:
    """Return the name that a DNS query asks for."""
    if len(packet) <= _DNS_HEADER or packet[2] & 0xF8 or packet[4:8] != b"\0\1\0\0":
        return None
    labels, at = [], _DNS_HEADER
    while at < len(packet) and (length := packet[at]):
        labels.append(packet[at + 1 : at + 1 + length].decode("ascii", "replace"))
        at += 1 + length
    return ".".join(labels).lower() if at < len(packet) else None


def _is_served(family: int, host: str, port: int, kind: int = socket.SOCK_STREAM) -> bool:
    """Test for a listener by binding its port, since a non-blocking connect reveals no result."""
    with socket.socket(family, kind) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM)
        try:
            probe.bind((host, port))
        except OSError as error:
            return error.errno == errno.EADDRINUSE
    return False


def _has_listener(path: str) -> bool:
    """A datagram socket learns that without connecting to a server of streams."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(path) != errno.ECONNREFUSED


def _is_loopback(host: str) -> bool:
    return host.removeprefix("::ffff:").startswith(("127.", "0.0.0.0")) or host in ("::1", "::")


class NetworkCalls:
    """Inspects the network calls of traced threads."""

    def __init__(self, report: Report, granted: Container[str], *, host_network: bool) -> None:
        self._granted, self._is_fenced = granted, fences_socket_files()
        self._report, self._host_network = report, host_network
        self._resolvers: set[int] = set()
        self._refused: set[int] = set()

    def enter(self, pid: int, name: str, arguments: tuple[int, ...]) -> AfterCall | None:
        descriptor = arguments[0]
        if name == "connect":
            place = kernel.read_bytes(pid, arguments[1], arguments[2])
            detour = detours.take(pid, arguments[1], place) if detours.ports else None
            return detour or self._reach(pid, descriptor, place)
        after, (address, size) = None, arguments[1:3]
        if name == "sendto" and arguments[4]:
            after = self._reach(pid, descriptor, kernel.read_bytes(pid, *arguments[4:6]))
        if descriptor in self._resolvers:
            if name == "sendmmsg":
                (parts,) = struct.unpack("16xQ", kernel.read_bytes(pid, address, 24))
                address, size = struct.unpack("QQ", kernel.read_bytes(pid, parts, 16))
            if question := _question(kernel.read_bytes(pid, address, size)):
                self._report(pid, "resolve", question, errno.ENETUNREACH)
        return after

    def _reach(self, pid: int, descriptor: int, address: bytes) -> AfterCall | None:
        family = int.from_bytes(address[:2], "little")
        if family == socket.AF_UNIX:
            return self._unix(pid, address[2:])
        if self._host_network or family not in (socket.AF_INET, socket.AF_INET6):
            return None
        port = int.from_bytes(address[2:4], "big")
        host = socket.inet_ntop(family, address[4:8] if family == socket.AF_INET else address[8:24])
        if port == _DNS:
            self._resolvers.add(descriptor)
            self._report(pid, "resolve", "", errno.ENETUNREACH)
            return None

        def after(result: int) -> None:
            target = f"{host} {port}"
            if -result in (errno.ENETUNREACH, errno.EADDRNOTAVAIL) and not _is_loopback(host):
                self._report(pid, "connect", target, errno.ENETUNREACH)
            elif -result == errno.ECONNREFUSED or (
                -result == errno.EINPROGRESS and not _is_served(family, host, port)
            ):
                self._refused.add(port)
                self._report(pid, "connect", target, errno.ECONNREFUSED)
            elif port in self._refused and -result in (0, errno.EINPROGRESS):
                # It was only waiting for a server of its own.
                self._refused.remove(port)
                self._report(pid, "connect", target, 0)
            elif result >= 0 and not any(_is_served(family, host, port, kind) for kind in _KINDS):
                # A datagram counts as sent even if nothing is there to receive it.
                self._report(pid, "connect", target, errno.EHOSTUNREACH)

        return after

    def _foreign_socket(self, pid: int, name: bytes) -> str | None:
        """Return the path of a socket that was made outside, as by a call with wider access."""
        with contextlib.suppress(OSError):
            named = os.fsdecode(name.partition(b"\0")[0])
            path = os.path.realpath(os.path.join(os.readlink(f"/proc/{pid}/cwd"), named))
            found = os.stat(path)
            is_closed = stat.S_ISSOCK(found.st_mode) and not view.covering(self._granted, path)
            # A file that nothing listens on must still fail as it would, or it is never replaced.
            if is_closed and not is_bound_here(found.st_ino) and _has_listener(path):
                return path
        return None

    def _unix(self, pid: int, name: bytes) -> AfterCall | None:
        if not self._is_fenced and (foreign := self._foreign_socket(pid, name)):
            kernel.fail_syscall(pid, errno.EACCES)
            self._report(pid, "socket", foreign, errno.EACCES)
            return None

        def after(result: int) -> None:
            if name.startswith(b"\0") and -result == errno.EPERM:
                self._report(pid, "socket", "@" + os.fsdecode(name.strip(b"\0")), -result)
            elif result < 0 and (path := os.fsdecode(name.partition(b"\0")[0])):
                path = os.path.join(os.readlink(f"/proc/{pid}/cwd"), path)
                self._report(pid, "socket", os.path.realpath(path), -result)

        return after
