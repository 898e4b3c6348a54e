"""Pipes to a command. Windows' event loop cannot watch a pipe, so there a thread does."""

import asyncio
import contextlib
import os
import select
import socket
import sys
import threading
import time
from collections.abc import Callable

_READ_BUFFER = 1 << 18
_CHUNK = 1 << 20


def write_all(target: int, data: bytes) -> None:
    """Write all of the data, also if another program has made the descriptor non-blocking."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(target, rest) :]
        except BlockingIOError:
            select.select([], [target], [])


def _pump(
    read: Callable[[], bytes], write: Callable[[bytes], object], done: Callable[[], None]
) -> threading.Thread:
    def run() -> None:
        with contextlib.suppress(OSError):
            while data := read():
                write(data)
        done()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def let_go(source: int) -> None:
    """Close the reading end of a pipe or terminal, once every writer has.

    Until then a thread drops what comes, so that a process which a command left running neither
    blocks nor gets SIGPIPE.
    """

    def drop() -> None:
        with contextlib.suppress(OSError):
            os.set_blocking(source, True)
            while os.read(source, _CHUNK):
                time.sleep(0.001)  # or `yes &` would keep a processor of the gateway's busy
        os.close(source)

    waiting = select.poll()
    waiting.register(source, select.POLLIN)
    if any(events & select.POLLHUP for _, events in waiting.poll(0)):
        os.close(source)
    else:
        threading.Thread(target=drop, daemon=True).start()


class OutputPipe:
    """A pipe whose content goes to `sink` as it comes, so that its writer never blocks."""

    def __init__(self, sink: Callable[[bytes], None]) -> None:
        self._sink = sink
        self._reader, self.writer = os.pipe()
        self._thread: threading.Thread | None = None
        if sys.platform == "win32":
            self._thread = _pump(
                lambda: os.read(self._reader, _CHUNK), sink, lambda: os.close(self._reader)
            )
        else:
            os.set_blocking(self._reader, False)
            asyncio.get_running_loop().add_reader(self._reader, self.read)

    def read(self) -> None:
        """Pass on whatever is waiting in the pipe."""
        if self._thread is None:
            with contextlib.suppress(BlockingIOError):
                self._sink(os.read(self._reader, _CHUNK))

    def close(self) -> None:
        """Close both ends, after passing on the remaining content."""
        os.close(self.writer)
        if self._thread is not None:
            self._thread.join(1)
            return
        asyncio.get_running_loop().remove_reader(self._reader)
        self.read()
        let_go(self._reader)


async def streams(source: int, target: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Return streams that read the descriptor `source` and write `target`, and own both."""
    incoming, outgoing = os.fdopen(source, "rb", 0), os.fdopen(target, "wb", 0)
    if sys.platform == "win32":
        ours, theirs = socket.socketpair()
        _pump(
            lambda: incoming.read(_CHUNK), theirs.sendall, lambda: theirs.shutdown(socket.SHUT_WR)
        )
        _pump(lambda: theirs.recv(_CHUNK), outgoing.write, outgoing.close)
        return await asyncio.open_connection(sock=ours)
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(_READ_BUFFER)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), incoming)
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), outgoing
    )
    return reader, asyncio.StreamWriter(transport, protocol, None, loop)
