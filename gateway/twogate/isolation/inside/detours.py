"""Leads connections for a brokered port on loopback to the proxy, under the host's network.

The port itself is taken by its server there, and many programs ignore a proxy for loopback. This
is no guard: a connection that goes straight carries only a placeholder.
"""

import socket

from . import kernel
from .file_calls import AfterCall

ports: dict[str, int] = {}
"""The proxy's port for each "ADDRESS PORT". The gateway sets them."""


def take(pid: int, at: int, address: bytes) -> AfterCall | None:
    """Change the port that `connect` is about to read at `at`, until the call has ended."""
    family = int.from_bytes(address[:2], "little")
    if family not in (socket.AF_INET, socket.AF_INET6):
        return None
    host = socket.inet_ntop(family, address[4:8] if family == socket.AF_INET else address[8:24])
    port = ports.get(f"{host.removeprefix('::ffff:')} {int.from_bytes(address[2:4], 'big')}")
    if port is None:
        return None
    kernel.write_word(pid, at, address[:2] + port.to_bytes(2, "big") + address[4:8])
    return lambda _: kernel.write_word(pid, at, address[:8])
