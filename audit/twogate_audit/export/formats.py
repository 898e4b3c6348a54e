"""An export in any of the formats that are a single stream."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from twogate_audit.errors import IntegrityError
from twogate_audit.export import ocsf, tables
from twogate_audit.log import parts, records
from twogate_audit.log.erasures import Erasures
from twogate_audit.log.records import Fields
from twogate_audit.read import lookup
from twogate_audit.read.approvals import list_approvals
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


@dataclass(frozen=True)
class Export:
    """What to export. No snapshot stays open while the caller reads: it would delay an erasure."""

    store: Store
    selection: Selection = field(default_factory=Selection)
    payloads: bool = False
    reached: Callable[[int], None] = lambda _: None
    """Is told the `seq` that the export has come to."""

    def chunks(self, form: str, rows: str = "calls") -> Iterator[bytes]:
        """Yield its bytes as jsonl, csv or ocsf. A CSV's `rows` may be approvals, not calls."""
        match form, rows:
            case "jsonl", "calls":
                return self.records()
            case "ocsf", "calls":
                return ocsf.lines(self.calls())
            case "csv", "calls":
                columns = tables.CALL_COLUMNS + ("arguments", "erased") * self.payloads
                return tables.lines(columns, self.calls())
            case "csv", "approvals":
                columns = tables.APPROVAL_COLUMNS + ("reason",) * self.payloads
                return tables.lines(columns, self._approvals())
        raise ValueError(f"{rows} cannot be exported as {form}")

    def records(self) -> Iterator[bytes]:
        """Yield a line for each selected record, as the log holds it and in the log's order.

        A period alone selects its records. Any other filter selects calls, with all their records.
        """
        selection, chosen = self.selection, None
        with self.store.reading() as transaction:
            span, erasures = selection.seq_range(transaction), Erasures.of(transaction)
        if selection != Selection(selection.since, selection.until):
            chosen = _Chosen(self, span)
            span = chosen.span
        position = span.start
        while position < span.stop:
            page, size, stop = [], 0, min(position + _PAGE_RECORDS, span.stop)
            with self.store.reading() as transaction:
                for seq, body in lookup.bodies_between(transaction, position, stop):
                    position, record = seq + 1, records.parse_fields(seq, body)
                    # Where the clock was set back, the range holds records of other times too.
                    in_period = selection.includes_time(record.get("time", ""))
                    if not (in_period if chosen is None else chosen.has(record, in_period)):
                        continue
                    if self.payloads and "payload" in record:
                        payload = _body(transaction, record["seq"], record["payload"], erasures)
                        body = b"%s,%s}" % (body[:-1], _payload_field(payload))
                    page.append(body + b"\n")
                    if (size := size + len(body)) > _PAGE_BYTES:
                        break
            yield from page
            self.reached(position)

    def calls(self) -> Iterator[dict[str, Any]]:
        """Yield each call as JSON, with how it was answered, and with its `arguments` if asked."""
        with self.store.reading() as transaction:
            erasures = Erasures.of(transaction)
        for call in list_calls(self.store, self.selection):
            row = call.to_json()
            row["answer"] = call.answer.approval if call.answer else None
            row["inferred"] = call.answer is not None and call.answer.inferred
            if self.payloads:
                with self.store.reading() as transaction:
                    body = _body(transaction, call.seq, call.first.payload, erasures)
                row["arguments"] = None if body is None else _parsed(body).get("arguments")
                row["erased"] = body is None
            self.reached(call.seq)
            yield row

    def _approvals(self) -> Iterator[dict[str, Any]]:
        for _, row in list_approvals(self.store, self.selection):
            self.reached(row["seq"])
            yield row


def _body(transaction: Transaction, seq: int, digest: object, erasures: Erasures) -> bytes | None:
    """Return the payload's bytes, or None if it was erased. A changed or lost one raises."""
    if seq in erasures:
        return None
    if (body := parts.read(transaction, seq, digest)) is None:
        erasures.reload(transaction)  # it may have been erased since the export began
        if seq not in erasures:
            raise IntegrityError(f"record {seq} has lost its payload")
    return body


def _parsed(body: bytes) -> dict[str, Any]:
    """Parse a payload. Python writes NaN and Infinity, which JSON lacks, so they become strings."""
    return dict(json.loads(body, parse_constant=str))


def _payload_field(body: bytes | None) -> bytes:
    if body is None:
        return b'"payload_erased":true'
    if b"NaN" in body or b"Infinity" in body:
        body = json.dumps(_parsed(body), separators=(",", ":")).encode()
    return b'"payload_data":' + body


class _Chosen:
    """The records of the selected calls, at a bit each, and the events of their sessions."""

    def __init__(self, export: Export, period: range) -> None:
        self._bits, self.span = bytearray(), period
        store, selection = export.store, export.selection
        names = {key: name for key in _SESSION_NAMES if (name := getattr(selection, key))}
        whole_sessions = selection == replace(Selection(selection.since, selection.until), **names)
        self._labels = {key: records.label(name) for key, name in names.items() if whole_sessions}
        for call in list_calls(store, selection, after=period.start - 1):
            with store.reading() as transaction:
                found = list(transaction.rows(_OF_CALL, call.id, call.id))
            for (seq,) in found:
                self._add(seq)
            export.reached(call.seq)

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
