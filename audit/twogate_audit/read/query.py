"""Reading calls out of the log. Finding one call never scans."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import itemgetter
from typing import Any

from twogate_audit import large_json
from twogate_audit.errors import IntegrityError
from twogate_audit.log import parts, records
from twogate_audit.log.records import Record
from twogate_audit.read.selection import Selection
from twogate_audit.stores.store import Store, Transaction, Value

_PAGE = 500
_NAMES = ("principal", "session_id", "call_id", "tool", "workspace")
_ANSWERS = ("approved", "denied")
# All the records of each call that begins on the page.
_PAGE_OF_CALLS = """
    SELECT firsts.seq, own.seq, own.body FROM (
        SELECT seq, id FROM records
        WHERE {within} seq >= ? AND seq < ? AND type = 'decision'
        AND seq = (SELECT min(seq) FROM records AS same WHERE same.id = records.id)
        ORDER BY seq {order} LIMIT {size}
    ) AS firsts JOIN records AS own ON own.id = firsts.id
"""


def select(transaction: Transaction, where: str, *values: Value) -> list[Record]:
    """The records that meet a condition. `where` is SQL, and never holds outside text."""
    rows = transaction.rows(f"SELECT seq, body FROM records WHERE {where}", *values)
    return [records.parse_record(seq, body) for seq, body in rows]


def latest(transaction: Transaction, where: str, *values: Value) -> Record | None:
    found = select(transaction, f"{where} ORDER BY seq DESC LIMIT 1", *values)
    return found[0] if found else None


def payload(transaction: Transaction, record: Record) -> dict[str, Any] | None:
    """A record's payload, checked against its hash. None if it has none, or no longer."""
    row = transaction.first("SELECT salt, body FROM payloads WHERE seq = ?", record["seq"])
    if row is None:
        return None
    return dict(
        large_json.loads(parts.checked(transaction, record["seq"], record.get("payload"), *row))
    )


def names(transaction: Transaction, record: Record) -> dict[str, str]:
    """The names in a call's record, with those that it holds as digests spelled out."""
    held = {key: record[key] for key in _NAMES}
    if any(name.startswith(records.STAND_IN) for name in held.values()):
        held |= (payload(transaction, record) or {}).get("names", {})
    return held


def sessions(transaction: Transaction, session_id: str | None = None) -> Iterator[str]:
    """The key of each session, or of each with this id, whoever its principal."""
    prefix = "" if session_id is None else records.session_key("", records.label(session_id))
    return _sessions(transaction, prefix)


def _sessions(transaction: Transaction, prefix: str) -> Iterator[str]:
    following = "SELECT min(session) FROM records WHERE session > ?"
    (key,) = transaction.first(following, prefix) or (None,)
    while key is not None and key.startswith(prefix):
        yield key
        (key,) = transaction.first(following, key) or (None,)


def calls(
    store: Store,
    is_running: Callable[[str], bool],
    after: int = -1,
    selection: Selection | None = None,
    *,
    before: int | None = None,
    newest_first: bool = False,
) -> Iterator[Record]:
    """A summary of each call whose `seq` lies between `after` and `before`, and that began
    before this was asked. No snapshot stays open while the caller reads."""
    selection = selection or Selection()
    with store.reading() as transaction:
        span = selection.seq_range(transaction)
        keys = session_keys(transaction, selection)
    stop = span.stop if before is None else min(span.stop, before)
    span = range(max(span.start, after + 1), stop)
    size = max(_PAGE // max(len(keys), 1), 1)
    streams = [_paged(store, is_running, selection, span, key, size, newest_first) for key in keys]
    yield from heapq.merge(*streams, key=itemgetter("seq"), reverse=newest_first)


def session_keys(transaction: Transaction, selection: Selection) -> list[str | None]:
    """The sessions to look in. None is the whole log."""
    if (wanted := selection.session_id) is None:
        return [None]
    labels = {records.label(wanted), *([wanted] if wanted.isprintable() else [])}
    return [key for one in labels for key in _sessions(transaction, records.session_key("", one))]


def _paged(
    store: Store,
    is_running: Callable[[str], bool],
    selection: Selection,
    span: range,
    session: str | None,
    size: int,
    newest_first: bool,
) -> Iterator[Record]:
    within, values = ("", ()) if session is None else ("session = ? AND", (session,))
    sql = _PAGE_OF_CALLS.format(within=within, order="DESC" if newest_first else "", size=size)
    while span:
        page: dict[int, list[Record]] = {}
        with store.reading() as transaction:
            for first, seq, body in transaction.rows(sql, *values, span.start, span.stop):
                page.setdefault(first, []).append(records.parse_record(seq, body))
            found = [
                _summary(transaction, sorted(page[first], key=itemgetter("seq")), selection)
                for first in sorted(page, reverse=newest_first)
            ]
        for call in filter(None, found):
            if call["status"] is not None:
                yield call
            elif settled := summary(store, call["id"], is_running, selection):
                yield settled
        if len(page) < size:
            return
        span = range(span.start, min(page)) if newest_first else range(max(page) + 1, span.stop)


def summary(
    store: Store, call: str, is_running: Callable[[str], bool], selection: Selection | None = None
) -> Record | None:
    """The call with this gateway id as it stands, if the selection admits it."""
    # Asked before the log is read, or a call that ends just now would seem lost.
    running = is_running(call)
    with store.reading() as transaction:
        return _summary(transaction, _own(transaction, call), selection or Selection(), running)


def stories(store: Store, name: str, is_running: Callable[[str], bool]) -> Iterator[Record]:
    """Each call with this gateway id, or else this call id, with its records and payloads."""
    with store.reading() as transaction:
        found = _own(transaction, records.label(name))
        for held in (records.label(name), *([name] if name.isprintable() else [])):
            found = found or select(transaction, "call_id = ? ORDER BY seq", held)
    for call in dict.fromkeys(record["id"] for record in found if "id" in record):
        running = is_running(call)
        with store.reading() as transaction:
            story = _story(transaction, call, running)
        if story:
            yield story


def _own(transaction: Transaction, call: str) -> list[Record]:
    return select(transaction, "id = ? ORDER BY seq", call)


def _story(transaction: Transaction, call: str, running: bool) -> Record | None:
    own = _own(transaction, call)
    if (told := _summary(transaction, own, Selection(), running)) is None:
        return None
    by_seq = {record["seq"]: record for record in own}
    # A retry is released by an answer that was given to an earlier call.
    asked = {}
    for approval_id in {record["approval_id"] for record in own if "approval_id" in record}:
        steps = "approval_id = ? AND approval IN ('requested', 'approved', 'denied', 'withdrawn')"
        for record in select(transaction, steps, approval_id):
            if record["approval"] == "requested":
                asked[approval_id] = record["time"]
            else:
                by_seq[record["seq"]] = record
    entries = []
    for _, record in sorted(by_seq.items()):
        entry: Record = {"record": record, "payload": payload(transaction, record)}
        if entry["payload"] is None and "payload" in record:
            eraser = _eraser(transaction, record["seq"])
            entry |= {"missing": True} if eraser is None else {"erased_by": eraser}
        if record.get("approval") in _ANSWERS and record.get("approval_id") in asked:
            entry["asked"] = asked[record["approval_id"]]
        entries.append(entry)
    return {**told, "records": entries}


def _eraser(transaction: Transaction, seq: int) -> int | None:
    """The first erasure record that covers this one."""
    for at, body in transaction.rows(
        "SELECT seq, body FROM records WHERE type = 'erasure' ORDER BY seq"
    ):
        runs = records.parse_record(at, body)["erased"] if at > seq else ()
        if any(first <= seq <= last for first, last in runs):
            return int(at)
    return None


def _summary(
    transaction: Transaction, own: list[Record], selection: Selection, running: bool | None = None
) -> Record | None:
    """None if the selection leaves the call out. Without `running`, an open call has no status."""
    if not own or own[0]["type"] != "decision":
        return None
    try:
        call, answer = as_held(transaction, own)
    except KeyError as error:
        raise IntegrityError(f"the call of record {own[0]['seq']} lacks {error}") from error
    if call["status"] is None:
        if running is None:
            return call if replace(selection, status=None).admits(call) else None
        call["status"] = open_status(own, running)
    # Names are matched as digests, since their payload may be masked or erased.
    if not selection.admits(call):
        return None
    call |= names(transaction, own[0])
    if (call["approver"] or "").startswith(records.STAND_IN):
        spelled = (payload(transaction, answer) or {}).get("names", {})
        call["approver"] = spelled.get("approver", call["approver"])
    return call


def open_status(own: list[Record], running: bool) -> str:
    """The status of a call whose records give it none."""
    # A wrapped call cannot start without a further record.
    waits = next(one for one in reversed(own) if one["type"] != "approval").get("wrapped")
    return "not_started" if waits else "running" if running else "unresolved"


def as_held(transaction: Transaction, own: list[Record]) -> tuple[Record, Record]:
    """A call's summary from its records alone, and the record of any answer to it."""
    first = last = decided = own[0]
    answer: Record = {}
    for record in own:
        if record["type"] == "approval":
            answer = answer if record["approval"] == "withdrawn" else record
        else:
            last = record
            decided = record if record["type"] == "decision" else decided
    if (approval_id := decided.get("approval_id")) not in (None, answer.get("approval_id")):
        answers = "approval_id = ? AND approval IN ('approved', 'denied')"
        answer = latest(transaction, answers, approval_id) or {}
    call = {
        "id": first["id"],
        "seq": first["seq"],
        "time": first["time"],
        **{key: first[key] for key in _NAMES},
        "decision": last["decision"],
        "status": last.get("status"),
        "approval_id": last.get("approval_id"),
        "approver": answer.get("approver"),
        "agent": first.get("agent"),
        "by": last.get("by", decided.get("by")),
        "rules": decided.get("rules", []),
        "policy": decided.get("policy"),
        "profile": last.get("profile", decided.get("profile")),
        "enforced": last.get("enforced", decided.get("enforced")),
        "started": decided.get("started", False),
        "blocked": last.get("blocked", []),
        "exit_code": last.get("exit_code"),
        "ended": last["time"] if "status" in last else None,
        "mode": last.get("mode", "enforce"),
        "last_seq": own[-1]["seq"],
    }
    return call, answer
