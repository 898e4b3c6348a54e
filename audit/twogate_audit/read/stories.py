"""A call's story: the call, with each record and payload that bears on it."""

from collections.abc import Iterator
from typing import Any

import msgspec

from twogate_audit.log import records
from twogate_audit.log.record_types import ANSWERS, Record
from twogate_audit.read import lookup
from twogate_audit.read.calls import Call, read_call
from twogate_audit.read.payloads import payload_of
from twogate_audit.stores.store import Store, Transaction


class Entry(msgspec.Struct, frozen=True):
    """One record of a story."""

    record: Record
    fields: records.Fields
    """The same record as it is signed, with any fields that this release does not know."""
    payload: dict[str, Any] | None
    erased_by: int | None
    """The erasure record that explains why the payload is gone."""
    asked: str | None
    """When the approval was requested, if this record answers one."""

    @property
    def missing(self) -> bool:
        """Whether the payload is gone and no erasure explains it."""
        return self.payload is None and self.record.payload is not None and self.erased_by is None

    def to_json(self) -> dict[str, Any]:
        notes = {"missing": self.missing or None, "erased_by": self.erased_by, "asked": self.asked}
        given = {key: value for key, value in notes.items() if value is not None}
        return {"record": self.fields, "payload": self.payload, **given}


class Story(msgspec.Struct, frozen=True):
    """All that the log holds about one call."""

    call: Call
    entries: list[Entry]
    """Oldest first. An answer that was given to an earlier call may come before the call's own."""

    def to_json(self) -> dict[str, Any]:
        """Return the story as `audit show --json` and the HTTP API give it."""
        return {**self.call.to_json(), "records": [entry.to_json() for entry in self.entries]}


def find_stories(store: Store, name: str) -> Iterator[Story]:
    """Yield the story of the call with this gateway id, or else of each with this call id."""
    with store.reading() as transaction:
        found = lookup.records_of_call(transaction, records.label(name))
        for held in records.possible_labels(name):
            found = found or lookup.select(transaction, Record, "call_id = ? ORDER BY seq", held)
    for call_id in dict.fromkeys(record.id for record in found if record.id is not None):
        running = store.running.includes(call_id)
        with store.reading() as transaction:
            call = read_call(transaction, call_id, running=running)
            story = call and _story(transaction, call)
        if story:
            yield story


def _story(transaction: Transaction, call: Call) -> Story:
    by_seq, asked = {record.seq: record for record in call.records}, {}
    steps = "approval_id = ? AND approval IN ('requested', 'approved', 'denied', 'withdrawn')"
    for approval_id in {record.approval_id for record in call.records} - {None}:
        for record in lookup.select(transaction, Record, steps, approval_id):
            if record.approval == "requested":
                asked[approval_id] = record.time
            else:
                by_seq[record.seq] = record
    return Story(call, [_entry(transaction, by_seq[seq], asked) for seq in sorted(by_seq)])


def _entry(transaction: Transaction, record: Record, asked: dict[str | None, str]) -> Entry:
    payload = payload_of(transaction, record)
    is_gone = payload is None and record.payload is not None
    return Entry(
        record,
        records.parse_fields(record.seq, lookup.body_at(transaction, record.seq)),
        payload,
        _first_erasure(transaction, record.seq) if is_gone else None,
        asked.get(record.approval_id) if record.approval in ANSWERS else None,
    )


def _first_erasure(transaction: Transaction, seq: int) -> int | None:
    for erasure in lookup.erasure_records(transaction):
        if erasure.seq > seq and any(first <= seq <= last for first, last in erasure.erased):
            return erasure.seq
    return None
