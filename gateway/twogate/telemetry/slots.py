"""Limits how many requests run at once, and shares that room fairly among principals.

A request's slot follows it, in a context variable, into the call that it starts.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar


class Pool:
    """A number of slots, and how many of them each principal holds."""

    def __init__(self, size: int) -> None:
        self._size, self.taken = size, 0
        self._held: dict[str, int] = {}

    def has_room(self, principal: str) -> bool:
        """Whether it may take another. Nobody gets over three quarters of what the others leave."""
        return self._held.get(principal, 0) < 3 * (self._size - self.taken)

    def add(self, principal: str, count: int) -> None:
        self.taken += count
        if held := self._held.pop(principal, 0) + count:
            self._held[principal] = held


class Slot:
    """A request's place in a pool, taken while any `with` holds it, as a call may outlive it."""

    def __init__(self, principal: str, pool: Pool, waiting_room: Pool) -> None:
        self.principal, self._pool, self._waiting_room = principal, pool, waiting_room
        self._holders = 0

    def __enter__(self) -> None:
        self._holders += 1
        if self._holders == 1:
            self._pool.add(self.principal, 1)

    def __exit__(self, *_: object) -> None:
        self._holders -= 1
        if not self._holders:
            self._pool.add(self.principal, -1)

    def move(self, pool: Pool) -> bool:
        """Move to another pool, or return False if that has no room."""
        if has_room := pool.has_room(self.principal):
            self._put(pool)
        return has_room

    @contextmanager
    def waiting(self) -> Iterator[bool]:
        """Move to the waiting room for a while. Coming back always works, even to a full pool."""
        before = self._pool
        try:
            yield self.move(self._waiting_room)
        finally:
            self._put(before)

    def _put(self, pool: Pool) -> None:
        if self._holders:
            self._pool.add(self.principal, -1)
            pool.add(self.principal, 1)
        self._pool = pool


SLOT: ContextVar[Slot | None] = ContextVar("slot", default=None)


def slot_released() -> AbstractContextManager[bool]:
    """Free the slot while a call waits for a person. Yields False if too many are waiting."""
    return slot.waiting() if (slot := SLOT.get()) else nullcontext(True)
