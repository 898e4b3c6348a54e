"""JSON messages over a Unix socket, with file descriptors beside them."""

import json
import os
import socket
from collections import deque
from collections.abc import Sequence
from typing import Any

Message = dict[str, Any]

_LONGEST = 8 << 20


class Channel:
    """One end of a socket that carries a JSON object on each line."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._partial = b""
        self._lines: deque[bytes] = deque()
        self._fds: deque[int] = deque()

    def send(self, message: Message, fds: Sequence[int] = ()) -> None:
        line = json.dumps({**message, "fds": len(fds)}).encode() + b"\n"
        sent = socket.send_fds(self.connection, [line], fds) if fds else 0
        if sent < len(line):
            self.connection.sendall(line[sent:])

    def has_message(self) -> bool:
        """Return whether a message has been read from the socket and not yet received."""
        return bool(self._lines)

    def receive(self, *, wait: bool = True) -> Message:
        """Return the next message. Raises EOFError, or BlockingIOError if told not to wait."""
        while not self._lines:
            self._fill(0 if wait else socket.MSG_DONTWAIT)
        message: Message = json.loads(self._lines.popleft())
        message["fds"] = [self._fds.popleft() for _ in range(message["fds"])]
        return message

    def _fill(self, flags: int) -> None:
        try:
            data, extras, _, _ = self.connection.recvmsg(
                1 << 16, socket.CMSG_SPACE(256), flags | socket.MSG_CMSG_CLOEXEC
            )
        except ConnectionError as error:
            raise EOFError from error
        for _, _, packed in extras:
            self._fds.extend(memoryview(packed).cast("i"))
        if not data or len(self._partial) > _LONGEST:
            raise EOFError
        *lines, self._partial = (self._partial + data).split(b"\n")
        self._lines.extend(lines)

    def close(self) -> None:
        self.connection.close()
        while self._fds:
            os.close(self._fds.pop())
