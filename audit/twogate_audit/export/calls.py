"""Calls as rows, for the formats that have an entry for each call."""

from collections.abc import Iterator
from typing import Any

from twogate_audit.export.payloads import exported_body, parse_payload
from twogate_audit.log.erasures import Erasures
from twogate_audit.read.calls import IsRunning
from twogate_audit.read.listing import list_calls
from twogate_audit.read.selection import Selection
from twogate_audit.stores.store import Store


def call_rows(
    store: Store,
    selection: Selection | None = None,
    *,
    payloads: bool = False,
    is_running: IsRunning = lambda _: False,
) -> Iterator[dict[str, Any]]:
    """Yield each call as JSON, with how it was answered, and with its `arguments` if asked."""
    with store.reading() as transaction:
        erasures = Erasures.of(transaction)
    for call in list_calls(store, is_running, selection):
        row = call.to_json()
        row["answer"] = call.answer.approval if call.answer else None
        row["inferred"] = call.answer is not None and call.answer.inferred
        if payloads:
            with store.reading() as transaction:
                body = exported_body(transaction, call.seq, call.first.payload, erasures)
            row["arguments"] = None if body is None else parse_payload(body).get("arguments")
            row["erased"] = body is None
        yield row
