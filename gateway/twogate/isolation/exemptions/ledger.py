"""Keeps what is known of where files with a secret's name came from.

Each fact is an empty file in the state folder, so gateways share them with no lock, and testing
one costs a single look-up.
"""

import contextlib
import os
from enum import StrEnum

_VERSION = 1


class Fact(StrEnum):
    WRITTEN = "written"
    """The agent wrote these bytes, and could read no secret at the time."""
    INSTALLED = "installed"
    """These bytes were first seen among installed dependencies."""
    OCCUPIED = "occupied"
    """A dependency has had a file in this place, so other bytes there are an edit."""
    HIDDEN = "hidden"
    """These bytes have been kept from the agent."""
    CONTESTED = "contested"
    """They were hidden, and it may be the agent that made them look exempt."""


class Ledger:
    """A set of facts, each about a key that is fit for a file's name."""

    def __init__(self, state: str) -> None:
        self._state, self._folder = state, os.path.join(state, f"exemptions-{_VERSION}")

    def _path(self, fact: Fact, key: str) -> str:
        return f"{self._folder}{os.sep}{fact}-{key}"

    def has(self, fact: Fact, key: str) -> bool:
        return os.access(self._path(fact, key), os.F_OK)

    def add(self, fact: Fact, key: str) -> bool:
        """Record a fact, and return whether one may go on as if that had worked."""
        if self.has(fact, key):
            return True
        try:
            with contextlib.suppress(FileExistsError):
                os.mkdir(self._folder, 0o700)
            os.close(os.open(self._path(fact, key), os.O_WRONLY | os.O_CREAT, 0o600))
        except OSError:
            # A dry run makes no state folder, and no call runs without one.
            return not os.path.lexists(self._state)
        return True

    def remove(self, fact: Fact, key: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._path(fact, key))
