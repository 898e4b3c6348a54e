"""Limits on the work of following a call, and the action for what was not followed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from twogate.formats.text import shorten
from twogate.model import Action
from twogate_audit.event_loop import before_slow_step

_BATCH = 64


class TooLargeError(Exception):
    """A `WorkLimit` is spent."""


class WorkLimit:
    """A limit on work that a short call can multiply. `why` is the message of its error."""

    def __init__(self, amount: int, why: str = "") -> None:
        self.left, self._why, self._quick_until = amount, why, amount - amount // 200

    def spend(self, amount: int = 1) -> bool:
        """Count this work, and return whether it is within the limit."""
        self.left -= amount
        if self.left < self._quick_until:
            before_slow_step()
        return self.left >= 0

    def spend_or_raise(self, amount: int = 1) -> None:
        if not self.spend(amount):
            raise TooLargeError(self._why)

    def entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        """Yield a folder's entries, if it can be listed, and count each as work."""
        with suppress(OSError, ValueError), os.scandir(folder) as listed:
            while batch := list(islice(listed, _BATCH)):
                self.spend_or_raise(len(batch))
                yield from batch


def unfollowed(why: str) -> Action:
    """Return an `opaque` action that may hide anything, and so no rule can allow."""
    return Action("opaque", {"why": shorten(why, 300), "unfollowed": True})


def unfollowed_sql(why: str) -> Action:
    """Return the same for SQL that could not be followed. `why` completes "the SQL …"."""
    return Action("opaque", {**unfollowed(f"the SQL {why}").facts, "sql": True})
