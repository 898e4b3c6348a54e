"""Bringing a store's schema up to date. A schema's version is the number of steps it has had."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from twogate_audit.errors import StorageError
from twogate_audit.stores.store import Transaction

Step: TypeAlias = str | Callable[[Transaction], None]
"""SQL, or a function. A released step never changes, and no step changes a record's bytes."""


def refuse_newer(steps: Sequence[Step], version: int, source: str) -> None:
    if not 0 <= version <= len(steps):
        raise StorageError(
            f"{source} has schema version {version}, but this release reads up to version"
            f" {len(steps)}; upgrade Twogate"
        )


def apply(steps: Sequence[Step], transaction: Transaction) -> None:
    for step in steps:
        if isinstance(step, str):
            transaction.run(step)
        else:
            step(transaction)
