"""A place where one command at a time can run under a profile."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from twogate.config.settings import Profile
from twogate.isolation.attribution.evidence import Ending, Witness
from twogate.masking import MARGIN, head_without_half, tail_without_half


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    stdio: tuple[int, int, int]
    time_limit: float | None = None
    terminal: int | None = None
    """Which of `stdio` becomes the controlling terminal."""
    serves: bool = False
    """It answers many calls, so what it does must be heard at once and not by its end."""


class Cell(Protocol):
    profile: Profile
    env: Mapping[str, str]

    async def start(self, command: Command) -> None:
        """The caller still owns the descriptors in `command`."""

    async def wait(self) -> Ending:
        """Returns once none of the command's processes is left."""

    async def refresh(self) -> None:
        """For a command that serves many calls: cover the secrets that have appeared since."""

    async def open_terminal(self) -> tuple[int, int]:
        """A new pseudo-terminal's master and slave, which the caller closes."""

    async def send_signal(self, number: int) -> None:
        """To the command's process group."""

    def watch(self, request: str) -> contextlib.AbstractContextManager[Witness]:
        """Gather what is refused meanwhile. Paths that `request` names weigh more."""

    async def close(self) -> None:
        """End whatever is running. The cell cannot be used again."""


class Clip:
    """The first and last part of a stream."""

    def __init__(self, most: int) -> None:
        self._half = most // 2
        self._head = self._tail = b""
        """Each with a margin, to see whether a cut would split a secret."""
        self._total = 0

    def add(self, data: bytes) -> None:
        self._total += len(data)
        kept = self._half + MARGIN
        self._head += data[: kept - len(self._head)]
        self._tail = (self._tail + data[-kept:])[-kept:]

    def text(self) -> str:
        half, rest = self._half, self._total - len(self._head)
        if self._total <= 2 * half:
            return (self._head + self._tail[len(self._tail) - rest :]).decode(errors="replace")
        head = head_without_half(self._head[:half], self._head[half:])
        start = len(self._tail) - half
        tail = tail_without_half(self._tail[:start], self._tail[start:])
        cut = self._total - len(head) - len(tail)
        gap = f"\n[{cut:,} bytes of {self._total:,} were cut here]\n".encode()
        return (head + gap + tail).decode(errors="replace")
