"""An export in any of the formats that are a single stream."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from twogate_audit.export import calls, jsonl, ocsf, tables
from twogate_audit.read.approvals import approvals
from twogate_audit.read.selection import Selection
from twogate_audit.stores.store import Store

T = TypeVar("T")


def chunks(
    store: Store,
    selection: Selection,
    form: str,
    rows: str = "calls",
    *,
    payloads: bool = False,
    is_running: Callable[[str], bool] = lambda _: False,
    reached: Callable[[int], None] = lambda _: None,
) -> Iterator[bytes]:
    """`form` is jsonl, csv or ocsf. A CSV's `rows` may be approvals in place of calls."""
    if (form, rows) == ("csv", "approvals"):
        found = approvals(store, selection, is_running)
        return tables.of_approvals(_told(found, lambda one: reached(one.seq)), payloads=payloads)
    if rows != "calls" or form not in ("jsonl", "csv", "ocsf"):
        raise ValueError(f"{rows} cannot be exported as {form}")
    if form == "jsonl":
        return jsonl.lines(
            store, selection, payloads=payloads, is_running=is_running, reached=reached
        )
    described = calls.described(store, selection, payloads=payloads, is_running=is_running)
    described = _told(described, lambda call: reached(call["seq"]))
    return tables.of_calls(described, payloads=payloads) if form == "csv" else ocsf.lines(described)


def _told(items: Iterator[T], tell: Callable[[T], None]) -> Iterator[T]:
    for item in items:
        tell(item)
        yield item
