"""The interface for running commands, which a sandbox and a plain process both implement."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from twogate.config.settings import Profile
from twogate.isolation.attribution.evidence import Ending, Witness
from twogate.masking import MARGIN, trim_head, trim_tail


@dataclass(frozen=True)
class Command:
    """A program to start, with its folder, variables and standard streams."""

    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    stdio: tuple[int, int, int]
    time_limit: float | None = None
    terminal: int | None = None
    """Which of `stdio` becomes the controlling terminal."""
    serves: bool = False
    """Whether it serves many calls, so that the observer must report changes without delay."""


class Cell(Protocol):
    """Runs one command at a time under a profile."""

    profile: Profile
    env: Mapping[str, str]

    async def start(self, command: Command) -> None:
        """Start a command. The caller still owns the descriptors in `command`."""

    async def wait(self) -> Ending:
        """Wait until none of the command's processes is left, and return how it ended."""

    async def refresh(self) -> None:
        """Hide the secrets that have appeared since the start, as before each call to a server."""

    async def open_terminal(self) -> tuple[int, int]:
        """Return a new pseudo-terminal's master and slave, which the caller closes."""

    async def send_signal(self, number: int) -> None:
        """Send a signal to the command's process group."""

    def watch(self, request: str) -> contextlib.AbstractContextManager[Witness]:
        """Collect the sandbox's refusals in the block. Paths that `request` names weigh more."""

    async def close(self) -> None:
        """End whatever is running. No further command can be started."""


class Clip:
    """Keeps the first and last part of a stream, `most` bytes in all."""

    def __init__(self, most: int) -> None:
        self._half = most // 2
        self._head = self._tail = b""
        """Both keep a margin, which shows whether a cut would split a secret."""
        self._total = 0

    def add(self, data: bytes) -> None:
        """Append the stream's next bytes."""
        self._total += len(data)
        kept = self._half + MARGIN
        self._head += data[: kept - len(self._head)]
        self._tail = (self._tail + data[-kept:])[-kept:]

    def text(self) -> str:
        """Return what was kept, with a note where the middle was cut out."""
        half, rest = self._half, self._total - len(self._head)
        if self._total <= 2 * half:
            return (self._head + self._tail[len(self._tail) - rest :]).decode(errors="replace")
        head = trim_head(self._head[:half], self._head[half:])
        start = len(self._tail) - half
        tail = trim_tail(self._tail[:start], self._tail[start:])
        cut = self._total - len(head) - len(tail)
        gap = f"\n[{cut:,} bytes of {self._total:,} were cut here]\n".encode()
        return (head + gap + tail).decode(errors="replace")
