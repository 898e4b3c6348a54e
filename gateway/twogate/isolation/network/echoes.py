"""Keeps a secret that was sent to a host out of that host's replies."""

import zlib
from collections.abc import AsyncIterator, Iterator

from twogate.isolation import egress
from twogate.isolation.network.peers import CHUNK
from twogate.masking import finder

READABLE_ENCODINGS = ("gzip", "x-gzip", "deflate")


class Echoes:
    """The spellings of the secrets that one host has been sent."""

    def __init__(self) -> None:
        self._values: set[bytes] = set()
        self._spellings: list[bytes] = []

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def add(self, value: bytes) -> None:
        if value not in self._values:
            self._values.add(value)
            hexadecimal = value.hex().encode() if value[finder.SHORTEST - 1 :] else b""
            new = {*finder.spellings_of(value), hexadecimal, hexadecimal.upper()} - {b""}
            self._spellings = sorted({*self._spellings, *new}, key=len, reverse=True)

    def masked(self, data: bytes) -> bytes:
        """The length stays, so Content-Length and a format's own lengths still hold."""
        for spelling in self._spellings:
            data = data.replace(spelling, b"*" * len(spelling))
        return data

    def _open_end(self, data: bytes) -> int:
        """Return where an end begins that the next chunk could make a secret of."""
        earliest = len(data)
        for spelling in self._spellings:
            at = max(len(data) - len(spelling), -1)
            while (at := data.find(spelling[:1], at + 1, earliest)) >= 0:
                if spelling.startswith(data[at:]):
                    earliest = at
        return earliest

    async def masking(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        held = b""
        async for chunk in chunks:
            data = self.masked(held + chunk)
            end = self._open_end(data)
            held = data[end:]
            yield data[:end]
        yield held

    async def watching(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Pass on compressed bytes that must stay as they are, and break off before a secret."""
        inflater, held, tail = _Inflater(), b"", b""
        async for chunk in chunks:
            for piece in inflater.feed(chunk):
                if self.masked(data := tail + piece) != data:
                    raise ConnectionAbortedError("the reply holds a credential")
                tail = data[self._open_end(data) :]
            held += chunk
            if not tail:
                yield held
                held = b""
        yield held


class _Inflater:
    def __init__(self) -> None:
        self._stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip or zlib, by its header
        self.is_midway = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yield small pieces, since a few bytes can stand for gigabytes."""
        piece = b""
        while data or (len(piece) == CHUNK and self.is_midway):
            try:
                yield (piece := self._stream.decompress(data, CHUNK))
            except zlib.error as error:
                raise ConnectionAbortedError("the reply cannot be decompressed") from error
            data, self.is_midway = self._stream.unconsumed_tail, not self._stream.eof
            if self._stream.eof:
                data = self._stream.unused_data
                self._stream = zlib.decompressobj(zlib.MAX_WBITS | 32)


async def inflated(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Undo gzip or deflate. Raises OSError."""
    inflater = _Inflater()
    async for chunk in chunks:
        for piece in inflater.feed(chunk):
            yield piece
    if inflater.is_midway:
        raise ConnectionAbortedError("the reply was cut short")


_by_host: dict[str, Echoes] = {}


def of_host(host: str) -> Echoes:
    """They last as long as the process: a host may show a later sandbox what it was sent."""
    return _by_host.get(_key(host)) or Echoes()


def _key(host: str) -> str:
    return "localhost" if egress.is_loopback(host) else host


def add(host: str, name: str, value: bytes) -> None:
    """Mask a value in this host's replies, and in all results and the log."""
    _by_host.setdefault(_key(host), Echoes()).add(value)
    finder.learn([(name, value)])
