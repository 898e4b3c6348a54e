"""The interface for running commands, which a sandbox and a plain process both implement."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from twogate.config.settings import Profile
from twogate.isolation.attribution.evidence import Ending, RefusalCollector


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
    in_background: bool = False
    """Whether the agent goes on to other calls while it runs."""
    outside: Mapping[str, str] | None = field(default=None, repr=False)
    """The variables that it would have had with no sandbox, if they are not the gateway's."""


class Executor(Protocol):
    """Runs one command at a time under a profile."""

    profile: Profile
    env: Mapping[str, str]

    async def start(self, command: Command) -> None:
        """Start a command. The caller still owns the descriptors in `command`."""

    async def wait(self) -> Ending:
        """Wait until the command has finished, and return how it ended."""

    async def refresh(self) -> None:
        """Hide the secrets that have appeared since the start, as before each call to a server."""

    async def open_terminal(self) -> tuple[int, int]:
        """Return a new pseudo-terminal's master and slave, which the caller closes."""

    async def send_signal(self, number: int) -> None:
        """Send a signal to the command's process group. It can then leave nothing running."""

    def watch(self, request: str) -> contextlib.AbstractContextManager[RefusalCollector]:
        """Collect the sandbox's refusals in the block. Paths that `request` names weigh more."""

    async def close(self) -> None:
        """End the command, if it is running. No further command can be started."""
