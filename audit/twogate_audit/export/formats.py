"""An export in any of the formats that are a single stream."""

from collections.abc import Callable, Iterator
from typing import Any

from twogate_audit.export import jsonl, ocsf, tables
from twogate_audit.log.erasures import Erasures
from twogate_audit.read.approvals import list_approvals
from twogate_audit.read.calls import IsRunning
from twogate_audit.read.listing import list_calls
from twogate_audit.read.selection import Selection
from twogate_audit.stores.store import Store


def chunks(
    store: Store,
    selection: Selection,
    form: str,
    rows: str = "calls",
    *,
    payloads: bool = False,
    is_running: IsRunning = lambda _: False,
    reached: Callable[[int], None] = lambda _: None,
) -> Iterator[bytes]:
    """Yield the bytes of an export. `reached` is told the `seq` that it has come to.

    `form` is jsonl, csv or ocsf. A CSV's `rows` may be approvals in place of calls.
    """

    def reporting(found: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        for row in found:
            reached(row["seq"])
            yield row

    match form, rows:
        case "jsonl", "calls":
            return jsonl.lines(
                store, selection, payloads=payloads, is_running=is_running, reached=reached
            )
        case "csv" | "ocsf", "calls":
            calls = reporting(call_rows(store, selection, payloads=payloads, is_running=is_running))
            return tables.of_calls(calls, payloads=payloads) if form == "csv" else ocsf.lines(calls)
        case "csv", "approvals":
            approvals = reporting(row for _, row in list_approvals(store, selection, is_running))
            return tables.of_approvals(approvals, payloads=payloads)
    raise ValueError(f"{rows} cannot be exported as {form}")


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
                body = jsonl.exported_body(transaction, call.seq, call.first.payload, erasures)
            row["arguments"] = None if body is None else jsonl.parse_payload(body).get("arguments")
            row["erased"] = body is None
        yield row
