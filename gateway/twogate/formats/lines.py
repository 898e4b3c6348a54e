"""Newline-delimited messages, cut from a byte stream in bounded memory."""

import json
import re
from dataclasses import dataclass

CHUNK = 1 << 18
_HEAD, _TAIL = 1 << 16, 1 << 11

_ID = rb'"id"\s*:\s*(-?\d{1,19}|"[^"\\]{0,512}")'
_SCALAR = rb'"\w+"\s*:\s*"[^"\\]{0,512}"'
_FIRST_ID = re.compile(rb"\s*\{\s*(?:%s\s*,\s*){0,4}%s\s*[,}]" % (_SCALAR, _ID))
_LAST_ID = re.compile(rb",\s*%s\s*(?:,\s*%s\s*){0,4}\}\s*\Z" % (_ID, _SCALAR))


@dataclass(frozen=True)
class Line:
    data: bytes
    """Without its line end. Only the start, if the line is too long."""
    too_long: bool = False
    end: bytes = b""
    """The last bytes of a line that is too long."""

    def outer_id(self) -> int | str | None:
        """The `id` at either end of an object that cannot be parsed. SDKs put it first or last."""
        ending = self.end or self.data[-_TAIL:]
        found = _FIRST_ID.match(self.data) or _LAST_ID.search(ending)
        try:
            value: int | str | None = json.loads(found[1].decode()) if found else None
        except ValueError:
            return None
        return value


class LineSplitter:
    """Only LF ends a line. Blank lines are dropped."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held = bytearray()
        self._head: bytes | None = None

    def feed(self, chunk: bytes) -> list[Line]:
        *ended, rest = chunk.split(b"\n") if b"\n" in chunk else (chunk,)  # `in` is far quicker
        lines = []
        for piece in ended:
            self._hold(piece)
            lines += self.flush()
        self._hold(rest)
        return lines

    def flush(self) -> list[Line]:
        """End the current line."""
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
