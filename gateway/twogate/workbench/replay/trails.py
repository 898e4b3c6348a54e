"""Reads recorded decisions and policies from a log or from a bundle."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from twogate.model import JsonObject
from twogate.workbench.replay.stored import Unchecked
from twogate_audit.bundle.reader import Bundle
from twogate_audit.bundle.verify import verify_bundle
from twogate_audit.log.erasures import Erasures
from twogate_audit.log.records import Record, label
from twogate_audit.read import query
from twogate_audit.read.selection import Selection
from twogate_audit.stores.store import Store, Transaction

_PAGE = 200


@dataclass(frozen=True)
class Entry:
    record: Record
    payload: JsonObject | None
    erased: bool


class Trail(Protocol):
    """A source of recorded decisions."""

    is_foreign: bool
    """Whether it comes from outside, so that anyone could have made it."""

    def decisions(self, selection: Selection) -> Iterator[Entry]:
        """Yield the decisions of the selection's period, session and workspace, oldest first."""

    def policy(self, digest: str) -> JsonObject | Unchecked:
        """Return the `files` and `options` that are stored under this digest."""


class LogTrail:
    """Reads a log in pages, so that no transaction stays open while a policy is evaluated."""

    is_foreign = False

    def __init__(self, store: Store) -> None:
        self._store, self._erasures = store, Erasures()

    def decisions(self, selection: Selection) -> Iterator[Entry]:
        with self._store.reading() as transaction:
            period = selection.seq_range(transaction)
        for start in period[::_PAGE]:
            end = min(start + _PAGE, period.stop)
            with self._store.reading() as transaction:
                page = query.select(transaction, "seq >= ? AND seq < ? ORDER BY seq", start, end)
            for record in page:
                if _is_selected(record, selection):
                    with self._store.reading() as transaction:
                        entry = self._entry(transaction, record)
                    yield entry

    def policy(self, digest: str) -> JsonObject | Unchecked:
        with self._store.reading() as transaction:
            if (record := query.latest(transaction, "sources = ?", label(digest))) is None:
                return Unchecked.MISSING_POLICY
            entry = self._entry(transaction, record)
        return entry.payload or (
            Unchecked.ERASED_POLICY if entry.erased else Unchecked.MISSING_POLICY
        )

    def _entry(self, transaction: Transaction, record: Record) -> Entry:
        payload = query.payload(transaction, record)
        if payload is None and record["seq"] not in self._erasures:
            self._erasures = Erasures.of(transaction)
        return Entry(record, payload, record["seq"] in self._erasures)


class BundleTrail:
    """Reads an exported bundle."""

    is_foreign = True

    def __init__(self, path: Path) -> None:
        """Raises AuditError unless the whole bundle verifies."""
        verify_bundle(path)
        self._bundle = Bundle(path)

    def decisions(self, selection: Selection) -> Iterator[Entry]:
        for entry in self._bundle.entries():
            if _is_selected(entry.record, selection):
                yield Entry(entry.record, entry.payload, entry.erased)

    def policy(self, digest: str) -> JsonObject | Unchecked:
        return self._bundle.policy(digest) or Unchecked.MISSING_POLICY


def _is_selected(record: Record, selection: Selection) -> bool:
    names = defaultdict(str, {key: str(value) for key, value in record.items()})
    return record.get("type") == "decision" and selection.admits(names)
