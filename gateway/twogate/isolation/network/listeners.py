"""Reads from /proc which sockets are listening in a network namespace."""

import ipaddress
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

_LISTENING = re.compile(rb"^ *\d+: (\w+):(\w+) \S+ 0A(?: +\S+){5} +(\d+)", re.M)
_UNIX_PATH = re.compile(rb"^\w+:(?: +\w+){6} (/.*)$", re.M)


def _table(pid: int | str, name: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/net/{name}").read_bytes()
    except OSError:
        return b""


def on_loopback(pid: int | str = "self") -> Iterator[tuple[str, int, int]]:
    """Yield the address, port and inode of each TCP listener that loopback reaches."""
    for name, loopback in (("tcp", "127.0.0.1"), ("tcp6", "::1")):
        for packed, port, inode in _LISTENING.findall(_table(pid, name)):
            words = (int(packed[at : at + 8], 16) for at in range(0, len(packed), 8))
            address = ipaddress.ip_address(b"".join(struct.pack("=I", word) for word in words))
            address = getattr(address, "ipv4_mapped", None) or address
            if address.is_unspecified or address.is_loopback:
                host = loopback if address.is_unspecified else str(address)
                yield host, int(port, 16), int(inode)


def unix_paths() -> set[str]:
    """Return the paths of the host's Unix sockets."""
    return set(map(os.fsdecode, set(_UNIX_PATH.findall(_table("self", "unix")))))
