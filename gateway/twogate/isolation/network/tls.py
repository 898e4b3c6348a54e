"""TLS over an open stream. asyncio's own cannot start once some of the handshake has been read."""

import asyncio
import contextlib
import ssl

from twogate.isolation.network.peers import CHUNK, Stream

_HANDSHAKE_WITHIN = 30.0


async def secured(
    stream: Stream, context: ssl.SSLContext, *, server: str | None = None, first: bytes = b""
) -> Stream:
    """Shake hands with `server`, or with a client that has sent `first`. Raises OSError."""
    tls = _Tls(stream, context, server, first)
    async with asyncio.timeout(_HANDSHAKE_WITHIN):
        await tls.shake_hands()
    return tls, tls


class _Tls:
    def __init__(
        self, stream: Stream, context: ssl.SSLContext, server: str | None, first: bytes
    ) -> None:
        self._reader, self._writer = stream
        self._in, self._out = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._in.write(first)
        self._tls = context.wrap_bio(self._in, self._out, server is None, server)
        self.transport, self.drain = self._writer.transport, self._writer.drain
        self.is_closing = self._writer.is_closing

    def _flush(self) -> None:
        if (data := self._out.read()) and not self.is_closing():
            self._writer.write(data)

    async def _fill(self) -> bool:
        self._flush()
        return bool(self._in.write(await self._reader.read(CHUNK)))

    async def shake_hands(self) -> None:
        try:
            while True:
                with contextlib.suppress(ssl.SSLWantReadError):
                    return self._tls.do_handshake()
                if not await self._fill():
                    raise ConnectionResetError
        finally:
            self._flush()

    async def read(self, most: int) -> bytes:
        while True:
            try:
                return self._tls.read(most)
            except ssl.SSLZeroReturnError:
                return b""
            except ssl.SSLWantReadError:
                # Many peers close without a word. HTTP's own framing shows what was cut short.
                if not await self._fill():
                    return b""

    def write(self, data: bytes) -> None:
        self._tls.write(data)
        self._flush()

    def write_eof(self) -> None:
        with contextlib.suppress(ssl.SSLError):
            self._tls.unwrap()
        self._flush()

    def close(self) -> None:
        self._writer.close()
