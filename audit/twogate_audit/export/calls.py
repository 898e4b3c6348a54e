"""Calls as the formats with an entry for each call need them."""

from collections.abc import Callable, Iterator

from twogate_audit.export import payloads as checked
from twogate_audit.log.erasures import Erasures
from twogate_audit.log.records import Record
from twogate_audit.read import query
from twogate_audit.read.selection import Selection
from twogate_audit.stores.store import Store, Transaction


def described(
    store: Store,
    selection: Selection | None = None,
    *,
    payloads: bool = False,
    is_running: Callable[[str], bool] = lambda _: False,
) -> Iterator[Record]:
    """Each call's summary, with how it was answered, and with its `arguments` if asked."""
    with store.reading() as transaction:
        erasures = Erasures.of(transaction)
    for call in query.calls(store, is_running, selection=selection):
        call |= {"answer": None, "inferred": False}
        if payloads or call["approver"] is not None:
            with store.reading() as transaction:
                call |= _answer(transaction, call)
                call |= _arguments(transaction, call, erasures) if payloads else {}
        yield call


def _answer(transaction: Transaction, call: Record) -> Record:
    if call["approver"] is None:
        return {}
    asked = query.latest(transaction, "id = ? AND type = 'decision'", call["id"]) or call
    key = "approval_id" if asked.get("approval_id") else "id"
    where = f"{key} = ? AND approval IN ('approved', 'denied')"
    answer = query.latest(transaction, where, asked[key]) or {}
    return {
        "approval_id": answer.get("approval_id"),
        "answer": answer.get("approval"),
        "inferred": answer.get("inferred", False),
    }


def _arguments(transaction: Transaction, call: Record, erasures: Erasures) -> Record:
    (first,) = query.select(transaction, "seq = ?", call["seq"])
    body = checked.body(transaction, first, erasures)
    arguments = None if body is None else checked.parse(body).get("arguments")
    return {"arguments": arguments, "erased": body is None}
