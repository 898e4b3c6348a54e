"""Tells the sandbox's own Unix sockets from others, on kernels whose Landlock cannot."""

import socket
import struct
from collections.abc import Iterator

_SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST = 4, 20, 0x301
_ALL_STATES, _SHOW_FILE, _FILE = 0xFFFFFFFF, 2, 1
_HEADER, _SOCKET = 16, 16


def is_bound_here(inode: int) -> bool:
    """Return whether a socket of this network namespace has that file. Raises OSError."""
    query = struct.pack("=BBHIII8x", socket.AF_UNIX, 0, 0, _ALL_STATES, 0, _SHOW_FILE)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as link:
        link.send(struct.pack("=IHH8x", _HEADER + len(query), _BY_FAMILY, _DUMP_REQUEST) + query)
        return inode & 0xFFFFFFFF in _files(link)


def _files(link: socket.socket) -> Iterator[int]:
    while data := link.recv(1 << 16):
        while data:
            size, kind = struct.unpack_from("=IH", data)
            if kind != _BY_FAMILY:
                if error := struct.unpack_from("=i", data, _HEADER)[0]:
                    raise OSError(-error, "the kernel lists no Unix sockets")
                return
            at = _HEADER + _SOCKET
            while at < size:
                length, name = struct.unpack_from("=HH", data, at)
                if name == _FILE:
                    yield struct.unpack_from("=I", data, at + 4)[0]
                at += (length + 3) & ~3
            data = data[(size + 3) & ~3 :]
