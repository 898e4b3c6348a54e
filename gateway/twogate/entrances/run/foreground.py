"""Relays the command's streams, and forwards signals to it, while it runs.

None of the user's descriptors enters the sandbox. Through /proc/self/fd, a program can open again
whatever it holds, in another mode and past the sandbox's mounts: it could write to `< file`, read
or empty `>> file`, or add lines to the pipe from which the user's shell is reading a script.
"""

import asyncio
import contextlib
import errno
import os
import signal
import stat
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Self

from twogate.entrances.run.pumps import CHUNK, Pumps
from twogate.entrances.run.terminal import Terminal, on_terminal
from twogate.errors import GatewayError
from twogate.isolation.attribution.evidence import Ending
from twogate.isolation.executor import Command, Executor
from twogate.isolation.sandbox.pipes import write_all

_NAMES = ("standard input", "standard output", "standard error")
_STOPPING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_FORWARDED = (*_STOPPING, signal.SIGUSR1, signal.SIGUSR2)
_HANDLED = (*_FORWARDED, signal.SIGTSTP, signal.SIGCONT, signal.SIGWINCH)


class Streams:
    """The pipes or the terminal that the command gets, and the pumps that serve them."""

    def __init__(self, on_output: Callable[[bytes], None]) -> None:
        self._on_output = on_output
        self._inner: dict[int, int] = {}
        self._pipes: dict[int, int] = {}
        self._faults: dict[int, str] = {}
        self.pumps = Pumps()
        self.terminal: Terminal | None = None
        self.controlling: int | None = None

    @classmethod
    async def open(cls, executor: Executor, on_output: Callable[[bytes], None]) -> Self:
        """Make the command's streams. `on_output` gets a copy of all output."""
        streams = cls(on_output)
        if shown := on_terminal():
            master, slave = await executor.open_terminal()
            streams.terminal = Terminal(shown, master, slave, streams.pumps)
            streams._inner, streams.controlling = dict.fromkeys(shown, slave), shown[0]
        for stream in (0, 1, 2):
            if stream not in shown:
                streams._add_pipe(stream)
        return streams

    def _add_pipe(self, stream: int) -> None:
        if stream == 2 and 1 in self._pipes and os.path.sameopenfile(1, 2):
            self._inner[2] = self._inner[1]  # after `2>&1`, one pipe keeps the order
            return
        reader, writer = os.pipe()
        self._inner[stream], self._pipes[stream] = (writer, reader) if stream else (reader, writer)
        os.set_blocking(self._pipes[stream], False)

    @property
    def stdio(self) -> tuple[int, int, int]:
        return self._inner[0], self._inner[1], self._inner[2]

    @property
    def faults(self) -> list[str]:
        """A message for each stream that lost data."""
        return [f"{_NAMES[stream]} failed: {cause}" for stream, cause in self._faults.items()]

    def relay(self) -> None:
        """Start the pumps. Call this just before the command starts."""
        if self.terminal:
            self.terminal.relay(self._on_output)
        for stream in self._pipes:
            if stream == 0:
                self.pumps.start(self._pass_input)
            else:
                self.pumps.start(self._pass_output, stream)

    def _pass_output(self, stream: int) -> None:
        try:
            for data in self.pumps.output(self._pipes[stream]):
                self._on_output(data)
                write_all(stream, data)
        except ConnectionError:
            pass  # closing our end gives the command its SIGPIPE
        except OSError as error:
            self._faults[stream] = str(error.strerror)
        finally:
            os.close(self._pipes[stream])

    def _pass_input(self) -> None:
        unsent = 0
        try:
            if sys.platform == "linux" and stat.S_ISFIFO(os.fstat(0).st_mode):
                self.pumps.relay_pipe(0, self._pipes[0])
                return
            while self.pumps.readable(0):
                with contextlib.suppress(BlockingIOError):
                    if not (data := os.read(0, CHUNK)):
                        break
                    unsent = self.pumps.feed(self._pipes[0], data)
        except OSError as error:
            # `nohup` leaves an input that cannot be read, and a socket's peer may just go.
            if error.errno not in (errno.EBADF, errno.ECONNRESET):
                self._faults[0] = str(error.strerror)
        finally:
            os.close(self._pipes[0])
        self.pumps.pause(None)
        self._put_back(unsent)

    def _put_back(self, unread: int) -> None:
        """Leave a file where the command stopped reading, for whoever reads next."""
        with contextlib.suppress(OSError):
            os.set_blocking(self._inner[0], False)
            while data := os.read(self._inner[0], CHUNK):
                unread += len(data)
        with contextlib.suppress(OSError):
            os.lseek(0, -unread, os.SEEK_CUR)


async def run_in_foreground(
    executor: Executor, command: Command, on_output: Callable[[bytes], None]
) -> tuple[Ending, list[str]]:
    """Run the command to its end. Also return a message for each stream that failed."""
    try:
        streams = await Streams.open(executor, on_output)
    except OSError as error:
        raise GatewayError(f"the command's streams could not be set up ({error})") from error
    received = _catch_signals()
    try:
        streams.relay()
        await executor.start(replace(command, stdio=streams.stdio, terminal=streams.controlling))
        forwarding = asyncio.create_task(_forward(received, executor, streams.terminal))
        try:
            ending = await executor.wait()
        finally:
            forwarding.cancel()
            streams.pumps.finish()
        # A slow reader gets all of the output, unless the user has had enough.
        while streams.pumps.busy and (received.empty() or received.get_nowait() not in _STOPPING):
            await asyncio.sleep(0.002)
    finally:
        if streams.terminal:
            streams.terminal.release()
    return ending, streams.faults


def _catch_signals() -> asyncio.Queue[int]:
    """Queue signals until the loop closes, so that none cuts short the last record."""
    loop, received = asyncio.get_running_loop(), asyncio.Queue[int]()
    for number in _HANDLED:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under `nohup`
            loop.add_signal_handler(number, received.put_nowait, number)
    return received


async def _forward(
    received: asyncio.Queue[int], executor: Executor, terminal: Terminal | None
) -> None:
    while True:
        number = await received.get()
        if number in _FORWARDED:
            await executor.send_signal(number)
        elif number == signal.SIGTSTP:
            # The kernel drops SIGTSTP for the leader of a session, which the command is.
            await executor.send_signal(signal.SIGSTOP)
            if terminal:
                terminal.release()
            handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, handler)
            if terminal:
                terminal.resume()
            await executor.send_signal(signal.SIGCONT)
        elif terminal and number == signal.SIGWINCH:
            terminal.resize()
        elif terminal:
            # While we were stopped, the user's shell may have put its own settings back.
            terminal.release()
            terminal.resume()
