"""Reads recorded decisions and policies from a log or from a bundle."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeGuard

from twogate.model import JsonObject
from twogate.workbench.replay.stored import Unchecked
from twogate_audit.bundle.reader import Bundle
from twogate_audit.bundle.verify import verify_bundle
from twogate_audit.log.erasures import Erasures
from twogate_audit.log.record_types import DecisionRecord, Record, from_fields
from twogate_audit.read import lookup
from twogate_audit.read.payloads import payload_of
from twogate_audit.read.selection import Selection, matches_name
from twogate_audit.stores.store import Store, Transaction

_PAGE = 200


@dataclass(frozen=True)
class Entry:
    """A recorded decision, with its payload unless that is gone."""

    record: DecisionRecord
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
                page = lookup.records_between(transaction, start, end)
            for record in page:
                if _is_selected(record, selection):
                    with self._store.reading() as transaction:
                        entry = Entry(record, *self._payload(transaction, record))
                    yield entry

    def policy(self, digest: str) -> JsonObject | Unchecked:
        with self._store.reading() as transaction:
            if (record := lookup.policy_sources(transaction, digest)) is None:
                return Unchecked.MISSING_POLICY
            payload, erased = self._payload(transaction, record)
        return payload or (Unchecked.ERASED_POLICY if erased else Unchecked.MISSING_POLICY)

    def _payload(self, transaction: Transaction, record: Record) -> tuple[JsonObject | None, bool]:
        """Return the record's payload, and whether the log says that it was erased."""
        payload = payload_of(transaction, record)
        if payload is None and record.seq not in self._erasures:
            self._erasures = Erasures.of(transaction)
        return payload, record.seq in self._erasures


class BundleTrail:
    is_foreign = True

    def __init__(self, path: Path) -> None:
        """Raises AuditError unless the whole bundle verifies."""
        verify_bundle(path)
        self._bundle = Bundle(path)

    def decisions(self, selection: Selection) -> Iterator[Entry]:
        for entry in self._bundle.entries():
            record = from_fields(entry.record["seq"], entry.record)
            if _is_selected(record, selection):
                yield Entry(record, entry.payload, entry.erased)

    def policy(self, digest: str) -> JsonObject | Unchecked:
        return self._bundle.policy(digest) or Unchecked.MISSING_POLICY


def _is_selected(record: Record, selection: Selection) -> TypeGuard[DecisionRecord]:
    return (
        isinstance(record, DecisionRecord)
        and selection.includes_time(record.time)
        and matches_name(selection.session_id, record.session_id)
        and matches_name(selection.workspace, record.workspace)
    )
