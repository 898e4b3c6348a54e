"""Reads from /proc which sockets are listening or connected in a network namespace."""

import ipaddress
import re
import struct
from collections.abc import Iterator
from pathlib import Path

Ends = tuple[tuple[str, int], tuple[str, int]]
"""The address and port of a connection's client, and of its server."""

_LISTENING = re.compile(rb"^ *\d+: (\w+):(\w+) \S+ 0A(?: +\S+){5} +(\d+)", re.M)


def _table(pid: int | str, name: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/net/{name}").read_bytes()
    except OSError:
        return b""


def _address(packed: bytes) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    words = (int(packed[at : at + 8], 16) for at in range(0, len(packed), 8))
    address = ipaddress.ip_address(b"".join(struct.pack("=I", word) for word in words))
    return getattr(address, "ipv4_mapped", None) or address


def connected(pid: int, ends: Ends) -> Iterator[int]:
    """Yield the inode of the client's socket in a TCP connection."""
    (client, client_port), (server, server_port) = ends
    line = rb"^ *\d+: (\w+):%04X (\w+):%04X \w\w(?: +\S+){5} +(\d+)" % (client_port, server_port)
    for name in ("tcp", "tcp6"):
        for near, far, inode in re.findall(line, _table(pid, name), re.M):
            if (str(_address(near)), str(_address(far))) == (client, server):
                yield int(inode)


def on_loopback(pid: int | str = "self") -> Iterator[tuple[str, int, int]]:
    """Yield the address, port and inode of each TCP listener that loopback reaches."""
    for name, loopback in (("tcp", "127.0.0.1"), ("tcp6", "::1")):
        for packed, port, inode in _LISTENING.findall(_table(pid, name)):
            address = _address(packed)
            if address.is_unspecified or address.is_loopback:
                host = loopback if address.is_unspecified else str(address)
                yield host, int(port, 16), int(inode)
