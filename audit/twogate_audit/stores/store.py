"""The interface between the log and a database.

A store supplies transactions over the tables `records`, `payloads`, `parts`, `part_uses`,
`checkpoints` and `handovers`, which are the log, over the summary's tables, and over `kept`, which
holds the gateway's tokens, pins and other values.

All SQL outside a store is standard, with `?` for parameters. Whatever fails in the database is
raised as `StorageError`, and leaves the store usable. Any thread may call a store.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

from twogate_audit.errors import StorageError

Value: TypeAlias = str | bytes | int | None
Row: TypeAlias = tuple[Any, ...]

SUMMARY_TABLES = ("summary_counts", "summary_bitmaps", "summary_sessions")
"""These are derived from the records, by `twogate_audit.summary`, and can be rebuilt."""
MOST_READERS = 8
"""The most reads that a gateway sends a database server at once, and keeps connections for."""


class Transaction(Protocol):
    """Runs SQL within one transaction."""

    def run(self, sql: str, *values: Value) -> None: ...

    def first(self, sql: str, *values: Value) -> Row | None: ...

    def rows(self, sql: str, *values: Value) -> Iterator[Row]:
        """Stream the rows, which can be read until the transaction ends."""


class Running(Protocol):
    """Which calls are running now, in any process that shares the store."""

    def hold(self, call: str) -> bool:
        """Mark a call as running until it is released or this process ends. False if it was.

        Other processes see the mark no later than this store's next write.
        """

    def release(self, call: str) -> None: ...

    def release_all(self) -> None: ...

    def includes(self, call: str) -> bool: ...


class Store(Protocol):
    """A database that holds one log."""

    @property
    def running(self) -> Running: ...

    @property
    def warnings(self) -> Sequence[str]:
        """Warnings for whoever opened it for writing."""

    def scrub(self) -> None:
        """Clear what is left of deleted payloads, as far as the database allows."""

    def damage(self) -> str | None:
        """Return the first fault in the database's own structures, its indexes included."""

    def refuse_altered(self, transaction: Transaction) -> None:
        """Raise if the schema was changed. A view or a trigger could hide, drop or copy rows."""

    def reading(self) -> AbstractContextManager[Transaction]:
        """Give a snapshot of committed state. It neither waits for writers nor holds them up."""

    def writing(self) -> AbstractContextManager[Transaction]:
        """Give the only write transaction of all processes. A clean exit makes it durable."""

    def close(self) -> None: ...


Step: TypeAlias = str | Callable[[Transaction], None]
"""SQL, or a function, that upgrades a schema. A schema's version is the number of steps it has had.

A released step never changes, and no step changes a record's bytes.
"""


def refuse_newer(steps: Sequence[Step], version: int, source: str) -> None:
    if not 0 <= version <= len(steps):
        raise StorageError(
            f"{source} has schema version {version}, but this release reads up to version"
            f" {len(steps)}; upgrade Twogate"
        )


def apply_steps(steps: Sequence[Step], transaction: Transaction) -> None:
    for step in steps:
        if isinstance(step, str):
            transaction.run(step)
        else:
            step(transaction)


def drop_summary(transaction: Transaction) -> None:
    """Drop what is left of the summary once one of its tables is gone, so that it can be remade."""
    for table in SUMMARY_TABLES:
        transaction.run(f"DROP TABLE IF EXISTS {table}")
