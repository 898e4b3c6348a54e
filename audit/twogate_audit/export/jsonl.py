"""JSON Lines: each record as the log holds it, in the log's order."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from twogate_audit.errors import IntegrityError
from twogate_audit.log import parts, records
from twogate_audit.log.erasures import Erasures
from twogate_audit.log.records import Fields
from twogate_audit.read import lookup
from twogate_audit.read.calls import IsRunning
from twogate_audit.read.listing import list_calls
from twogate_audit.read.selection import Selection
from twogate_audit.stores.store import Store, Transaction

_PAGE_RECORDS = 1000
_PAGE_BYTES = 1 << 20
_SESSION_NAMES = ("workspace", "principal", "session_id")
# A retry is released by an answer that was given to an earlier call.
_OF_CALL = """
    SELECT seq FROM records WHERE id = ? UNION ALL
    SELECT seq FROM records WHERE approval IN ('approved', 'denied', 'withdrawn')
    AND approval_id IN (SELECT approval_id FROM records WHERE id = ?)
"""


def lines(
    store: Store,
    selection: Selection | None = None,
    *,
    payloads: bool = False,
    is_running: IsRunning = lambda _: False,
    reached: Callable[[int], None] = lambda _: None,
) -> Iterator[bytes]:
    """Yield a line for each selected record. `reached` is told how far the export has come.

    A period alone selects its records. Any other filter selects calls, each with all its records.
    No snapshot stays open while the caller reads, as that would hold up an erasure.
    """
    selection = selection or Selection()
    with store.reading() as transaction:
        span, erasures = selection.seq_range(transaction), Erasures.of(transaction)
    chosen = None
    if selection != Selection(selection.since, selection.until):
        chosen = _Chosen(store, selection, span, is_running, reached)
        span = chosen.span
    position = span.start
    while position < span.stop:
        page, size, stop = [], 0, min(position + _PAGE_RECORDS, span.stop)
        with store.reading() as transaction:
            for seq, body in lookup.bodies_between(transaction, position, stop):
                position, record = seq + 1, records.parse_fields(seq, body)
                # Where the clock was set back, a period's range holds records of other times too.
                in_period = selection.includes_time(record.get("time", ""))
                if not (in_period if chosen is None else chosen.has(record, in_period)):
                    continue
                if payloads and "payload" in record:
                    body = b"%s,%s}" % (body[:-1], _payload_field(transaction, record, erasures))
                page.append(body + b"\n")
                if (size := size + len(body)) > _PAGE_BYTES:
                    break
        yield from page
        reached(position)


def exported_body(
    transaction: Transaction, seq: int, digest: object, erasures: Erasures
) -> bytes | None:
    """Return the payload's bytes, or None if it was erased.

    Raises `IntegrityError` if it was changed, or is gone with no erasure.
    """
    if seq in erasures:
        return None
    if (body := parts.read(transaction, seq, digest)) is None:
        erasures.reload(transaction)  # it may have been erased since the export began
        if seq not in erasures:
            raise IntegrityError(f"record {seq} has lost its payload")
    return body


def parse_payload(body: bytes) -> dict[str, Any]:
    """Parse a payload. Python writes NaN and Infinity, which JSON lacks, so they become strings."""
    return dict(json.loads(body, parse_constant=str))


def _payload_field(transaction: Transaction, record: Fields, erasures: Erasures) -> bytes:
    body = exported_body(transaction, record["seq"], record["payload"], erasures)
    if body is None:
        return b'"payload_erased":true'
    if b"NaN" in body or b"Infinity" in body:
        body = json.dumps(parse_payload(body), separators=(",", ":")).encode()
    return b'"payload_data":' + body


class _Chosen:
    """The records of the selected calls, at a bit each, and the events of their sessions."""

    def __init__(
        self,
        store: Store,
        selection: Selection,
        period: range,
        is_running: IsRunning,
        reached: Callable[[int], None],
    ) -> None:
        self._bits, self.span = bytearray(), period
        names = {key: name for key in _SESSION_NAMES if (name := getattr(selection, key))}
        whole_sessions = selection == replace(Selection(selection.since, selection.until), **names)
        self._labels = {key: records.label(name) for key, name in names.items() if whole_sessions}
        for call in list_calls(store, is_running, selection, after=period.start - 1):
            with store.reading() as transaction:
                found = list(transaction.rows(_OF_CALL, call.id, call.id))
            for (seq,) in found:
                self._add(seq)
            reached(call.seq)

    def _add(self, seq: int) -> None:
        self._bits.extend(bytes(max(0, seq // 8 + 1 - len(self._bits))))
        self._bits[seq // 8] |= 1 << seq % 8
        self.span = range(min(self.span.start, seq), max(self.span.stop, seq + 1))

    def has(self, record: Fields, in_period: bool) -> bool:
        seq = record["seq"]
        if "id" in record:
            return seq // 8 < len(self._bits) and bool(self._bits[seq // 8] >> seq % 8 & 1)
        named = all(record.get(key) == name for key, name in self._labels.items())
        return bool(self._labels) and named and in_period
