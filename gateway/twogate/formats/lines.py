"""Newline-delimited messages, cut from a byte stream in bounded memory."""

from typing import Any

import msgspec

from twogate.formats import lenient_json

CHUNK = 1 << 18
_HEAD, _TAIL = 1 << 16, 1 << 11


class Line(msgspec.Struct, frozen=True):
    """One line of a stream, or the two ends of a line that was too long to hold."""

    data: bytes
    """Without its line end. Only the start, if the line is too long."""
    too_long: bool = False
    end: bytes = b""
    """The last bytes of a line that is too long."""

    def salvage(self) -> dict[str, Any]:
        """Return what can be read of a JSON object that could not be parsed."""
        return lenient_json.salvage(self.data, self.end or self.data[-_TAIL:])


class LineSplitter:
    """Cuts chunks into lines. Only LF ends a line, and blank lines are dropped."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held = bytearray()
        self._head: bytes | None = None

    def feed(self, chunk: bytes) -> list[Line]:
        """Return the lines that this chunk completes."""
        *ended, rest = chunk.split(b"\n") if b"\n" in chunk else (chunk,)  # `in` is far quicker
        lines = []
        for piece in ended:
            self._hold(piece)
            lines += self.flush()
        self._hold(rest)
        return lines

    def flush(self) -> list[Line]:
        """End the current line, and return it unless it is blank."""
        held, head = bytes(self._held).removesuffix(b"\r"), self._head
        self._held, self._head = bytearray(), None
        if head is not None:
            return [Line(head, too_long=True, end=held)]
        if len(held) > self._max_bytes:
            return [Line(held[:_HEAD], too_long=True, end=held[-_TAIL:])]
        return [Line(held)] if held.strip() else []

    def _hold(self, piece: bytes) -> None:
        self._held += piece
        # One byte is spared for the CR of a CRLF.
        if self._head is None and len(self._held) > self._max_bytes + 1:
            self._head = bytes(self._held[:_HEAD])
        if self._head is not None:
            self._held = self._held[-_TAIL:]
