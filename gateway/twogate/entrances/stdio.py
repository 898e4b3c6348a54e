"""Standard input and output for a command that speaks JSON Lines, and the signals that end it."""

import asyncio
import codecs
import contextlib
import json
import os
import queue
import select
import signal
import stat
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Generic, TypeVar

import webencodings

from twogate.errors import UsageError
from twogate.formats.lines import CHUNK, Line, LineSplitter
from twogate.formats.strict_json import quick_ascii
from twogate.formats.text import without_surrogates
from twogate.isolation.sandbox.pipes import write_all
from twogate_audit import large_json

_T = TypeVar("_T")

OUTPUT_CLOSED = 141
"""The status that a shell reports for a program ended by SIGPIPE."""

_UNICODE = json.JSONEncoder(ensure_ascii=False)
_KEEP_INVALID = "twogate.keep_invalid"


def _keep_invalid(error: UnicodeError) -> tuple[str, int]:
    """Pass bad input on as bad UTF-8, so that its line is refused. U+FFFD would go unnoticed."""
    assert isinstance(error, UnicodeDecodeError)
    byte = error.object[error.start] if error.encoding == "utf-8" else 0xFF
    return chr(0xDC00 + byte), error.end


codecs.register_error(_KEEP_INVALID, _keep_invalid)


class _Worker(Generic[_T]):
    """Blocking I/O on a daemon thread. Unlike an executor's, it cannot hold up the exit."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], _T], Future[_T]]] = queue.SimpleQueue()
        self._given = self._done = 0
        threading.Thread(target=self._serve, daemon=True).start()

    @property
    def is_idle(self) -> bool:
        return self._given == self._done

    async def run(self, job: Callable[[], _T]) -> _T:
        future: Future[_T] = Future()
        self._given += 1
        self._jobs.put((job, future))
        return await asyncio.wrap_future(future)

    def _serve(self) -> None:
        while True:
            job, future = self._jobs.get()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except OSError as error:
                    future.set_exception(error)
            self._done += 1


def _readiness(fd: int, *, writing: bool) -> Callable[[], bool] | None:
    """Return a test that a pipe or socket would not block, so small lines need no thread."""
    if sys.platform != "linux":
        return None
    if stat.S_IFMT(os.fstat(fd).st_mode) not in (stat.S_IFIFO, stat.S_IFSOCK):
        return None
    poll = select.poll()
    poll.register(fd, select.POLLOUT if writing else select.POLLIN)
    return lambda: bool(poll.poll(0))


class Input:
    """Reads a file or stdin. Stdin is moved to another descriptor, so that no child reads it."""

    def __init__(self, file: Path | None = None) -> None:
        self._name = str(file or "standard input")
        if file is None and sys.stdin is None:
            raise UsageError("standard input is closed")
        try:
            self._fd = _take(file)
        except OSError as error:
            raise self._unreadable(error) from error
        self._worker = _Worker[bytes]()
        self._readable = _readiness(self._fd, writing=False)
        self._wanted: asyncio.Future[bytes] | None = None
        """The chunk that was last waited for, while the event loop watches the descriptor."""

    async def lines(self, max_bytes: int) -> AsyncIterator[Line]:
        """Yield each line that is not blank, as UTF-8, as soon as it is complete."""
        decoder = webencodings.IncrementalDecoder("utf-8", _KEEP_INVALID)
        splitter = LineSplitter(max_bytes)
        while True:
            chunk = await self._read()
            text = decoder.decode(chunk, final=not chunk)
            lines = splitter.feed(text.encode(errors="surrogateescape"))
            for line in lines if chunk else lines + splitter.flush():
                if line.too_long or line.data.removeprefix(codecs.BOM_UTF8).strip():
                    yield line
            if not chunk:
                return

    async def _read(self) -> bytes:
        try:
            if self._readable is None:
                return await self._worker.run(self._read_blocking)
            return await self._read_when_ready(self._readable)
        except ConnectionError:
            return b""
        except OSError as error:
            raise self._unreadable(error) from error

    async def _read_when_ready(self, readable: Callable[[], bool]) -> bytes:
        """Wait and then read. The descriptor stays blocking, since the parent may share it."""
        loop = asyncio.get_running_loop()
        if self._wanted is None:
            loop.add_reader(self._fd, self._take_chunk, readable)
        self._wanted = loop.create_future()
        return await self._wanted

    def _take_chunk(self, readable: Callable[[], bool]) -> None:
        if self._wanted is None or self._wanted.done():
            self._wanted = None
            asyncio.get_running_loop().remove_reader(self._fd)
        elif readable():
            try:
                self._wanted.set_result(self._read_blocking())
            except OSError as error:
                self._wanted.set_exception(error)

    def _read_blocking(self) -> bytes:
        while True:
            try:
                return os.read(self._fd, CHUNK)
            except BlockingIOError:
                select.select([self._fd], [], [])

    def _unreadable(self, error: OSError) -> UsageError:
        return UsageError(f"{self._name}: cannot be read: {error.strerror}")


class Output:
    """Writes to stdout. Whatever else writes there from now on reaches stderr instead."""

    def __init__(self) -> None:
        if sys.stdout is None:
            raise UsageError("standard output is closed")
        self._fd = os.dup(1)
        os.dup2(os.open(os.devnull, os.O_WRONLY) if sys.stderr is None else 2, 1)
        self._worker = _Worker[None]()
        self._writable = _readiness(self._fd, writing=True)

    async def write(self, value: object) -> None:
        """Write one whole line. Raises ConnectionError if nobody is reading any more."""
        line = encode(value) + b"\n"
        try:
            fits = self._writable and len(line) <= select.PIPE_BUF and self._writable()
            if fits and self._worker.is_idle:
                write_all(self._fd, line)
            else:
                await self._worker.run(lambda: write_all(self._fd, line))
        except ConnectionError:
            raise
        except OSError as error:
            raise UsageError(f"standard output cannot be written: {error.strerror}") from error


def run(work: Coroutine[Any, Any, None]) -> int:
    """Run `work` to its end, and give the exit status. A signal cancels it, so it can tidy up."""
    return asyncio.run(_until_stopped(work))


async def _until_stopped(work: Coroutine[Any, Any, None]) -> int:
    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)
    received: list[int] = []

    def stop(number: int) -> None:
        # Only once: a second cancellation would cut short the records that the first one causes.
        if not received:
            received.append(number)
            task.cancel()

    numbers: list[int] = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    for number in numbers:
        with contextlib.suppress(NotImplementedError):  # on Windows, asyncio handles Ctrl-C itself
            loop.add_signal_handler(number, stop, number)
    try:
        await task
    except ConnectionError:
        return OUTPUT_CLOSED
    except asyncio.CancelledError:
        if not received:
            raise
    return 128 + received[0] if received else 0


def _take(file: Path | None) -> int:
    """Return a descriptor of the file, or else of stdin, which is left empty."""
    with open(file or os.devnull, "rb", buffering=0) as opened:
        private = os.dup(opened.fileno() if file else 0)
        if file is None:
            os.dup2(opened.fileno(), 0)
    return private


def encode(value: object) -> bytes:
    """Return JSON in ASCII, so that no reader finds a line end in it.

    Lone surrogates are replaced: file names that are not UTF-8 hold them, and strict readers reject
    a line that has one.
    """
    large_json.before_walking(value)
    if quick := quick_ascii(value):
        return quick
    text = large_json.dumps(value)
    if "\\ud" in text:
        mended = without_surrogates(large_json.dumps(value, _UNICODE))
        text = large_json.dumps(large_json.loads(mended))
    return text.encode()
