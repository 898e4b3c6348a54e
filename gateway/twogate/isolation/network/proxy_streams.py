"""Copies bytes between connections, with no more in memory than a chunk or two."""

import asyncio
import contextlib
from collections.abc import Iterator

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]

CHUNK = 64 * 1024


@contextlib.contextmanager
def owning(writer: asyncio.StreamWriter) -> Iterator[None]:
    """Close `writer` at the end, without waiting for a peer that may never read."""
    try:
        if not writer.is_closing():
            # So `drain` leaves nothing behind, and only a failure has anything to discard.
            writer.transport.set_write_buffer_limits(0)
        yield
    finally:
        if writer.transport.get_write_buffer_size():
            writer.transport.abort()
        writer.close()


async def write(writer: asyncio.StreamWriter, data: bytes) -> None:
    if data:
        writer.write(data)
        await writer.drain()


async def relay(a: Stream, b: Stream, from_a: bytes = b"", from_b: bytes = b"") -> None:
    """Copy both ways until both have ended or either breaks, then close both.

    `from_a` and `from_b` are bytes that were already read from each connection.
    """
    with owning(a[1]), owning(b[1]):
        try:
            async with asyncio.TaskGroup() as directions:
                directions.create_task(_copy(a[0], b[1], from_a))
                directions.create_task(_copy(b[0], a[1], from_b))
        except* OSError:
            pass  # closing both is all that a peer can be told


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter, first: bytes) -> None:
    await write(sink, first)
    while data := await source.read(CHUNK):
        await write(sink, data)
    sink.write_eof()
