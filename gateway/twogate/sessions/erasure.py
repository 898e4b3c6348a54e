"""Erasing what sessions said: from the log, and wherever else in the state folder it was copied."""

import sys
import time
from array import array
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime

from twogate.errors import GatewayError
from twogate.model import JsonObject
from twogate.sessions.account import CHECKED
from twogate.sessions.snapshots.store import UNDO, forget
from twogate.sessions.snapshots.stores import stores_with
from twogate.state import approvals
from twogate_audit.errors import AuditError, IntegrityError
from twogate_audit.log import erasures, records
from twogate_audit.log.log import Log
from twogate_audit.log.records import Record, label
from twogate_audit.read import query
from twogate_audit.stores.sqlite.scrub import PAUSE_SECONDS
from twogate_audit.stores.store import Store, Transaction, Value
from twogate_audit.transfer import erase_from_retired

_PAGE = 500
_LOOKING_BACK = (CHECKED, "stop_handlers", "undone")
"""Events that quote a session's earlier calls."""


@dataclass(frozen=True)
class Target:
    """A principal, one session of a principal, or all that is older than a time."""

    principal: str | None = None
    session_id: str | None = None
    before: str | None = None

    def to_json(self) -> JsonObject:
        return {key: label(value) for key, value in vars(self).items() if value is not None}


@dataclass
class Plan:
    seqs: "array[int]" = field(default_factory=lambda: array("q"))
    """The records whose payloads go, in order."""
    calls: int = 0
    copies: int = 0
    """How many of the payloads are not the target's own, but quote it."""
    approvals: int = 0
    """Those that are pending, or given and not yet used."""
    unfinished: int = 0
    sessions: set[str] = field(default_factory=set)
    """The keys of those that go whole, even if their payloads have gone already."""
    places: set[tuple[str, str, str]] = field(default_factory=set)
    """The workspace, principal and id of each of those."""
    undone: set[str] = field(default_factory=set)
    """The sessions with a later undo, whose snapshots hold what it took back."""


def plan(store: Store, target: Target) -> Plan:
    found = Plan()
    chosen = _older(store, target.before, found) if target.before else _own(store, target, found)
    try:
        with closing(chosen):  # left half read, it would hold the store, which then never closes
            for transaction, record, is_copy in chosen:
                if transaction.first("SELECT 1 FROM payloads WHERE seq = ?", record["seq"]):
                    found.seqs.append(record["seq"])
                    found.copies += is_copy
                    _count(transaction, record, found)
    except (LookupError, TypeError) as error:
        raise IntegrityError("a record is damaged; run `twogate audit verify`") from error
    if not target.before:
        found.seqs = array("q", sorted(found.seqs))
    return found


def damaged(store: Store, found: Plan) -> Iterator[int]:
    for start in range(0, len(found.seqs), _PAGE):
        with store.reading() as transaction:
            page = found.seqs[start : start + _PAGE]
            bad = [seq for seq in page if erasures.is_damaged(transaction, seq)]
        yield from bad


def erase(log: Log, target: Target, who: JsonObject, reason: str | None) -> tuple[int, list[str]]:
    """Returns how many payloads went, and what kept any copy on the disk. A rerun goes on."""
    with log.store.writing() as transaction:  # a role that may not erase is refused at the start
        transaction.run("DELETE FROM payloads WHERE 1 = 0")
    first = plan(log.store, target)
    faults = list(_empty_private_folders(log, first))
    fields = {**who, "of": target.to_json()}
    count = _delete(log, first, fields, reason)
    # Meanwhile a gateway may have recorded an outcome, or quoted a payload that was still there.
    count += _delete(log, plan(log.store, target), fields, reason)
    log.checkpoint()
    before = datetime.fromisoformat(target.before).timestamp() if target.before else 0.0
    try:
        forget(log.folder.path, first.sessions, _undos(log, first.undone), before)
    except GatewayError as error:
        faults.append(str(error))
    try:
        log.store.scrub()
        erase_from_retired(log)
    except AuditError as error:
        faults.append(str(error))
    return count, faults


def _delete(log: Log, found: Plan, fields: JsonObject, reason: str | None) -> int:
    seqs, total = iter(found.seqs), 0
    while total < len(found.seqs):
        if total:
            time.sleep(PAUSE_SECONDS)
        with log.appending() as appender:
            count = erasures.erase_some(appender, seqs, fields, reason)
        if not count:
            break
        total += count
    return total


def _undos(log: Log, sessions: set[str]) -> list[str]:
    ids: list[str] = []
    for key in sessions:
        for store in stores_with(log.folder.path, key):
            with closing(store):
                ids += (span.id for span in store.spans("session = ?", key))
    return [id_ for id_ in ids if id_.startswith(UNDO)]


def _empty_private_folders(log: Log, found: Plan) -> Iterator[str]:
    """Yields each failure. One session's must not keep the others' files."""
    if sys.platform != "win32":
        from twogate.isolation.plan.private_folders import empty_session

        for place in found.places:
            try:
                empty_session(log.folder.path, *place)
            except OSError as error:
                yield str(error)


_Chosen = Generator[tuple[Transaction, Record, bool], None, None]
"""Each record to erase, and whether that is only because it quotes another."""


def _own(store: Store, target: Target, found: Plan) -> _Chosen:
    principal = label(target.principal or "")
    with store.reading() as transaction:
        keys = query.sessions(transaction, target.session_id)
        found.sessions = {key for key in keys if key.endswith(f"\n{principal}")}
    answered = set()
    for key in found.sessions:
        for transaction, record in _paged(store, "session = ?", key):
            _note_place(transaction, record, found)
            if record.get("approval") == "denied":
                answered.add(record["approval_id"])
            yield transaction, record, False
    if target.session_id is None:  # the reasons that they gave to others
        for transaction, record in _paged(store, "type = 'approval'"):
            if record["approver"] == principal != record["principal"]:
                answered.add(record.get("approval_id"))
                yield transaction, record, False
    # A denial's reason is told to whichever session makes the call next.
    for name in answered:
        for transaction, record in _paged(store, "approval_id = ? AND approval = 'reported'", name):
            if records.index_of(record).session not in found.sessions:
                yield transaction, record, True


def _older(store: Store, before: str, found: Plan) -> _Chosen:
    old: set[str | None] = set()
    """The sessions that have an old record."""
    old_context: set[str | None] = set()
    for transaction, record in _paged(store, "type <> 'policy'"):
        key = records.index_of(record).session
        if record["time"] < before:
            if key is not None:
                old.add(key)
                if record.get("context"):
                    old_context.add(key)
                last = query.latest(transaction, "session = ?", key)
                if last and last["time"] < before:
                    found.sessions.add(key)
                    _note_place(transaction, record, found)
            yield transaction, record, False
            continue
        if record.get("context") and not record.get("context_inherited"):
            old_context.discard(key)
        inherits = key in old_context and record.get("context_inherited")
        if inherits or _quotes_older(transaction, record, before, key in old):
            if key and record.get("event") == "undone":
                found.undone.add(key)
            yield transaction, record, True


def _quotes_older(transaction: Transaction, record: Record, before: str, has_past: bool) -> bool:
    if record.get("approval") == "reported":
        denial = approvals.find(transaction, record["approval_id"])
        if denial and denial.answer and denial.answer["time"] < before:
            return True
    if not has_past:
        return False
    if record.get("event") in _LOOKING_BACK:
        return True
    if "id" not in record:
        return False
    if query.select(transaction, "id = ? ORDER BY seq LIMIT 1", record["id"])[0]["time"] < before:
        return True
    if record["type"] != "decision":
        return False
    given = (query.payload(transaction, record) or {}).get("policy_input") or {}
    return any(call["time"] < before for call in given.get("session", {}).get("history", ()))


def _paged(store: Store, where: str, *values: Value) -> Iterator[tuple[Transaction, Record]]:
    """No snapshot stays open for long, as it would keep the write-ahead log from being reused."""
    after, more = -1, f"{where} AND seq > ? ORDER BY seq LIMIT {_PAGE}"
    while True:
        with store.reading() as transaction:
            page = query.select(transaction, more, *values, after)
            yield from ((transaction, record) for record in page)
        if len(page) < _PAGE:
            return
        after = page[-1]["seq"]


def _note_place(transaction: Transaction, record: Record, found: Plan) -> None:
    if record.get("started"):
        names = query.names(transaction, record)
        found.places.add((names["workspace"], names["principal"], names["session_id"]))


def _count(transaction: Transaction, record: Record, found: Plan) -> None:
    if record["type"] != "decision":
        return
    found.calls += not transaction.first(
        "SELECT 1 FROM records WHERE id = ? AND seq < ?", record["id"], record["seq"]
    )
    if record.get("started"):
        ended = "SELECT 1 FROM records WHERE id = ? AND type = 'outcome'"
        found.unfinished += not transaction.first(ended, record["id"])
    if record.get("approval") == "requested":
        approval = approvals.find(transaction, record["approval_id"])
        found.approvals += approval is not None and approval.status in ("pending", "approved")
