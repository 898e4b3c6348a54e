"""Carries a wrapped command's streams to and from the agent's.

The command never holds the agent's own descriptors, and its output is read as evidence. Those
descriptors are shared and cannot be made non-blocking, so each direction has a thread.
"""

import asyncio
import contextlib
import os
import select
import termios
import threading
import tty
from collections.abc import Callable
from typing import Any

from twogate.isolation.executor import Executor
from twogate.isolation.sandbox.pipes import write_all
from twogate.masking import MaskedStream

# More than a pipe holds, so that one small write is never read in two parts.
_CHUNK = 1 << 20

Filter = Callable[[bytes], bytes]


class Relay:
    """The pipes or the terminal between one command and the wrapper's three streams."""

    def __init__(self, outer: tuple[int, ...], on_output: Filter) -> None:
        """`on_output` is given each piece of output, and returns what the agent is to see."""
        self._outer, self._on_output = outer, on_output
        self._readers: list[threading.Thread] = []
        self._inner = contextlib.ExitStack()
        self._rest = contextlib.ExitStack()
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
        self._readers.append(_thread(self._pass_output, source, os.dup(target)))

    def _pass_output(self, source: int, target: int) -> None:
        stream = MaskedStream()
        try:
            while data := os.read(source, _CHUNK):
                with self._output_lock:
                    data = self._on_output(data)
                if data:
                    write_all(target, stream.feed(data))
        finally:  # a terminal ends with an error
            rest = stream.feed(b"")
            if stream.has_masked:
                self.has_masked = True
            write_all(target, rest)

    def handed_over(self) -> None:
        """Close our copies of the command's ends, so that output ends with its last process."""
        self._inner.close()

    async def flush(self) -> None:
        for reader in self._readers:
            while reader.is_alive():
                await asyncio.sleep(0.001)

    def close(self) -> None:
        self._inner.close()
        self._rest.close()


def _restore(terminal: int, modes: list[Any]) -> None:
    with contextlib.suppress(termios.error):
        termios.tcsetattr(terminal, termios.TCSANOW, modes)


def _pass_input(source: int, target: int, over: int) -> None:
    either = select.poll()
    for descriptor in (source, over):
        either.register(descriptor, select.POLLIN)
    while over not in dict(either.poll()) and (data := os.read(source, 1 << 16)):
        write_all(target, data)


def _thread(work: Callable[..., None], *descriptors: int) -> threading.Thread:
    """The thread owns the descriptors. An error means that one side has gone."""

    def run() -> None:
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            for descriptor in descriptors:
                stack.callback(os.close, descriptor)
            work(*descriptors)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread
