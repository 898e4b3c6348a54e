"""The command's standard streams. None of the user's descriptors enters the sandbox.

Through /proc/self/fd, a program can open again whatever it holds, in another mode and past the
sandbox's mounts: it could write to `< file`, read or empty `>> file`, or add lines to the pipe
from which the user's shell is reading a script. So every stream is relayed.
"""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Callable
from typing import Self

from twogate.entrances.run.pumps import CHUNK, Pumps
from twogate.entrances.run.terminal import Terminal, on_terminal
from twogate.isolation.executor import Executor
from twogate.isolation.sandbox.pipes import write_all

_NAMES = ("standard input", "standard output", "standard error")


class Streams:
    """The pipes or the terminal that the command gets, and the pumps that serve them."""

    def __init__(self, on_output: Callable[[bytes], None]) -> None:
        self._on_output = on_output
        self._inner: dict[int, int] = {}
        self._pipes: dict[int, int] = {}
        self._faults: dict[int, str] = {}
        self.pumps = Pumps()
        self._terminal: Terminal | None = None
        self.controlling: int | None = None

    @classmethod
    async def open(cls, executor: Executor, on_output: Callable[[bytes], None]) -> Self:
        """Make the command's streams. `on_output` gets a copy of all output."""
        streams = cls(on_output)
        if shown := on_terminal():
            master, slave = await executor.open_terminal()
            streams._terminal = Terminal(shown, master, slave, streams.pumps)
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
        if self._terminal:
            self._terminal.relay(self._on_output)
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
                from twogate.entrances.run.piped_input import relay_pipe

                relay_pipe(0, self._pipes[0], self.pumps)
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

    def resize(self) -> None:
        if self._terminal:
            self._terminal.resize()

    def release(self) -> None:
        if self._terminal:
            self._terminal.release()

    def resume(self) -> None:
        if self._terminal:
            self._terminal.resume()
