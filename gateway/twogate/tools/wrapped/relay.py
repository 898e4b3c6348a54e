"""Carries a wrapped command's streams to and from the agent's.

The command never holds the agent's own descriptors, and its output is read as evidence. Those
descriptors are shared and cannot be made non-blocking, so each direction has a thread.
"""

import asyncio
import contextlib
import fcntl
import os
import select
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from twogate.isolation.executor import Executor
from twogate.isolation.sandbox.pipes import let_go, write_all
from twogate.masking import NO_KINDS, Kinds, MaskedStream
from twogate.masking.env_files import LoadedValues

# More than a pipe holds, so that one small write is never read in two parts.
_CHUNK = 1 << 20
_TERMINAL_HOLDS = 1 << 17

Filter = Callable[[bytes], bytes]


class Relay:
    """The pipes or the terminal between one command and the wrapper's three streams."""

    def __init__(
        self,
        outer: tuple[int, ...],
        on_output: Filter,
        loaded: LoadedValues | None = None,
        kinds: Kinds = NO_KINDS,
    ) -> None:
        """`on_output` is given each piece of output, and returns what the agent is to see."""
        self._outer, self._on_output, self._loaded = outer, on_output, loaded
        self._kinds = kinds
        self._readers: list[Future[None]] = []
        self._inner = contextlib.ExitStack()
        self._rest = contextlib.ExitStack()
        self._running = contextlib.ExitStack()
        self._output_lock = threading.Lock()
        self.stdio = (0, 0, 0)
        self.terminal: int | None = None
        self.has_masked = False

    async def open(self, executor: Executor) -> None:
        source, out, err = self._outer
        if all(map(os.isatty, self._outer)):
            await self._open_terminal(executor)
            return
        same = os.path.samestat(os.fstat(out), os.fstat(err))
        output = self._output(out)
        self.stdio = (self._input(source), output, output if same else self._output(err))

    async def _open_terminal(self, executor: Executor) -> None:
        source, out, _ = self._outer
        master, slave = await executor.open_terminal()
        self._inner.callback(os.close, slave)
        self._rest.callback(os.close, master)
        with contextlib.suppress(termios.error):
            modes = termios.tcgetattr(source)
            termios.tcsetattr(slave, termios.TCSANOW, modes)
            termios.tcsetwinsize(slave, termios.tcgetwinsize(source))
            tty.setraw(source, termios.TCSANOW)
            self._rest.callback(_restore, source, modes)
        os.set_blocking(master, True)
        self._feed(source, os.dup(master))
        self._drain(os.dup(master), out)
        self.stdio, self.terminal = (slave, slave, slave), 0

    def _input(self, source: int) -> int:
        # Given a pipe, ripgrep would search that and not the folder.
        if os.isatty(source) or os.path.samestat(os.fstat(source), os.stat(os.devnull)):
            reader = os.open(os.devnull, os.O_RDONLY)
        else:
            reader, writer = os.pipe()
            self._feed(source, writer)
        self._inner.callback(os.close, reader)
        return reader

    def _output(self, target: int) -> int:
        reader, writer = os.pipe()
        self._inner.callback(os.close, writer)
        self._drain(reader, target)
        return writer

    def _feed(self, source: int, target: int) -> None:
        over, announce = os.pipe()
        self._rest.callback(os.close, announce)
        _thread(_pass_input, os.dup(source), target, over)

    def _drain(self, source: int, target: int) -> None:
        over, announce = os.pipe()
        self._running.callback(os.close, announce)
        self._readers.append(_thread(self._pass_output, source, os.dup(target), over))

    def _pass_output(self, source: int, target: int, over: int) -> None:
        stream, loaded, held = MaskedStream(self._kinds), self._loaded, b""
        try:
            for data in _output_until(source, over):
                with self._output_lock:
                    data = self._on_output(data)
                if data:
                    data = stream.feed(data)
                    data, held = loaded.split(held + data) if loaded else (data, b"")
                    write_all(target, data)
        finally:  # a terminal ends with an error
            rest = stream.feed(b"")
            if stream.has_masked:
                self.has_masked = True
            write_all(target, loaded.masked(held + rest) if loaded else rest)

    def handed_over(self) -> None:
        """Close our copies of the command's ends, so that output ends with its last process."""
        self._inner.close()

    async def flush(self) -> None:
        """Pass on what the command has written. What it left running is not waited for."""
        self._running.close()
        for reader in self._readers:
            await asyncio.wrap_future(reader)

    def close(self) -> None:
        self._inner.close()
        self._running.close()
        self._rest.close()


def _output_until(source: int, over: int) -> Iterator[bytes]:
    """Yield output until it ends, or `over` is closed and what was waiting then has been read."""
    either, rest = select.poll(), _CHUNK
    for descriptor in (source, over):
        either.register(descriptor, select.POLLIN)
    while rest > 0 and source in (ready := dict(either.poll())):
        if not (data := os.read(source, min(rest, _CHUNK))):
            return
        if over in ready:
            rest = min(rest, _waiting(source) + len(data)) - len(data)
        yield data
    let_go(os.dup(source))


def _waiting(source: int) -> int:
    """Return how many bytes a pipe holds, or the most that a terminal can."""
    if os.isatty(source):
        return _TERMINAL_HOLDS
    return int.from_bytes(fcntl.ioctl(source, termios.FIONREAD, bytes(4)), sys.byteorder)


def _restore(terminal: int, modes: list[Any]) -> None:
    with contextlib.suppress(termios.error):
        termios.tcsetattr(terminal, termios.TCSANOW, modes)


def _pass_input(source: int, target: int, over: int) -> None:
    either = select.poll()
    for descriptor in (source, over):
        either.register(descriptor, select.POLLIN)
    while over not in dict(either.poll()) and (data := os.read(source, 1 << 16)):
        write_all(target, data)


def _thread(work: Callable[..., None], *descriptors: int) -> Future[None]:
    """The thread owns the descriptors. An error means that one side has gone."""
    ended: Future[None] = Future()
    ended.set_running_or_notify_cancel()

    def run() -> None:
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            stack.callback(ended.set_result, None)
            for descriptor in descriptors:
                stack.callback(os.close, descriptor)
            work(*descriptors)

    threading.Thread(target=run, daemon=True).start()
    return ended
