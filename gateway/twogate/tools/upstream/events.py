"""Server-sent events, cut from a byte stream in bounded memory."""

import codecs
from collections.abc import Iterator

from twogate.tools.upstream.stdio import UpstreamLost, too_large


class EventReader:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.last_id = ""
        self.skipped = False
        """Set by whoever found an event unreadable."""
        self.pause = 1.0
        """Seconds to wait before asking for the rest of a stream."""
        self.restart()

    def restart(self) -> None:
        """Drop the part of an event that a closed stream has left."""
        self._line, self._data, self._id = bytearray(), bytearray(), self.last_id
        self._after_cr = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The data of each event that this completes."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        for piece in chunk.splitlines(keepends=True):
            self._line += piece.rstrip(b"\r\n")
            if len(self._line) + len(self._data) > self._max_bytes + len("data: "):
                raise UpstreamLost(too_large(self._max_bytes))
            if not piece.endswith((b"\r", b"\n")):
                continue
            line, self._line = self._line, bytearray()
            if line:
                self._take_field(line)
                continue
            data, self._data, self.last_id = bytes(self._data), bytearray(), self._id
            if data and not data.isspace():
                yield data

    def _take_field(self, line: bytearray) -> None:
        name, _, value = line.partition(b":")
        name, value = name.removeprefix(codecs.BOM_UTF8), value.removeprefix(b" ")
        if name == b"data":
            self._data += value + b"\n"
        elif name == b"id" and value.isascii() and value.decode().isprintable():
            self._id = value.decode().strip()
        elif name == b"retry" and value.isdigit():
            self.pause = min(max(int(value[:9]) / 1000, 0.05), 30)
