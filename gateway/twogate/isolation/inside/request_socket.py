"""Accepts the connections of `request`, and hands them to the gateway."""

import contextlib
import os
import socket
import struct
from collections.abc import Callable, Sequence

from . import ancestry
from .channel import Message
from .request import ADDRESS

_PEER = struct.Struct("3i")


class RequestSocket:
    """It is abstract, so that no command can remove it, and nothing of it outlasts the sandbox."""

    def __init__(self, send: Callable[[Message, Sequence[int]], None]) -> None:
        self._send, self.listener = send, socket.socket(socket.AF_UNIX)
        self.listener.bind("\0" + os.readlink(ADDRESS))
        self.listener.listen()
        self.listener.setblocking(False)

    def accept(self) -> None:
        with contextlib.suppress(OSError), self.listener.accept()[0] as connection:
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
            # With the host's network others can connect too. Their processes have no id here.
            if pid := _PEER.unpack(peer)[0]:
                message = {"type": "connection", "command": ancestry.command_of(pid)}
                self._send(message, [connection.fileno()])
