"""How records become an approval. Each record about one names a step, in its field `approval`:

    requested → waiting* → approved → used
                         → denied   → reported

An approval whose scope is the session is used again by each same call of that session. While one
is pending or usable, it can end as `withdrawn` by a person, or as `superseded` by a newer request.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec

from twogate_audit.log import records
from twogate_audit.log.record_types import (
    ApprovalRecord,
    DecisionRecord,
    EventRecord,
    R,
    Record,
    expect,
)
from twogate_audit.read import lookup
from twogate_audit.read.calls import find_call
from twogate_audit.read.payloads import has_payload, names_in, payload_of
from twogate_audit.read.selection import Selection
from twogate_audit.stores.store import Store, Transaction

Status: TypeAlias = Literal[
    "pending", "approved", "denied", "used", "expired", "withdrawn", "superseded"
]

STANDS_FOR = 86400.0
"""Seconds that an approval for a session lasts. Some sessions never end, such as a token's."""
_PAGE = 2000
# An inferred approval has no request, and so no id.
_BEGINNINGS = """
    seq >= ? AND seq < ?
    AND (approval = 'requested' OR (approval = 'approved' AND approval_id IS NULL)) ORDER BY seq
"""
_PENDING = """
    SELECT seq, approval_id, session, expires FROM records AS asked WHERE expires > ?
    AND EXISTS (SELECT 1 FROM payloads WHERE payloads.seq = asked.seq)
    AND NOT EXISTS (
        SELECT 1 FROM records
        WHERE approval_id = asked.approval_id
        AND approval IN ('approved', 'denied', 'withdrawn', 'superseded')
    )
"""


class Approval(msgspec.Struct, frozen=True):
    """A request for approval, and what has become of it."""

    request: DecisionRecord
    answer: ApprovalRecord | None = None
    spent: bool = False
    """Whether the answer has reached a call."""
    erased: bool = False
    """Whether the request's payload is gone. Nobody can see what it was for, so it has expired."""
    ending: ApprovalRecord | EventRecord | None = None
    """The record that withdrew it, or the event that superseded it."""

    @property
    def id(self) -> str:
        return self.request.approval_id or ""

    @property
    def is_for_session(self) -> bool:
        """Whether it was given for each same call in the rest of the session."""
        return self.answer is not None and self.answer.scope == "session"

    @property
    def inferred(self) -> bool:
        """Whether the agent asked its own user, so that `request` is only the call's decision."""
        return self.answer is not None and self.answer.approval_id is None

    @property
    def expires(self) -> str:
        """When it can release no more calls."""
        if self.answer and self.is_for_session:
            given = datetime.fromisoformat(self.answer.time)
            return records.timestamp(given.timestamp() + STANDS_FOR)
        return self.request.expires

    @property
    def status(self) -> Status:
        if self.answer and self.answer.approval == "denied":
            return "denied"
        if self.ending:
            return "withdrawn" if self.ending.approval == "withdrawn" else "superseded"
        if self.spent and not self.is_for_session:
            return "used"
        if self.erased or self.expires <= records.timestamp(time.time()):
            return "expired"
        return "approved" if self.answer else "pending"

    @property
    def withdrawn_by(self) -> str | None:
        return self.ending.approver if isinstance(self.ending, ApprovalRecord) else None

    @property
    def superseded_by(self) -> str | None:
        return self.ending.superseded_by if isinstance(self.ending, EventRecord) else None

    @property
    def waited(self) -> float | None:
        """Seconds until the answer. None if there is none, or if its moment is unknown."""
        if self.answer is None or self.inferred:
            return None
        return seconds_waited(self.request.time, self.answer.time)

    @property
    def self_approved(self) -> bool:
        """Whether the caller approved. Nobody saw who gave an inferred answer."""
        answer = self.answer
        if answer is None or self.inferred:
            return False
        return (answer.approval, answer.approver) == ("approved", self.request.principal)


class Pending(NamedTuple):
    """A pending approval, as far as the log's index tells."""

    seq: int
    id: str
    session: str
    expires: str


def seconds_waited(asked: str, answered: str) -> float:
    """Return how long an answer took. It is negative if the clock was set back meanwhile."""
    return (datetime.fromisoformat(answered) - datetime.fromisoformat(asked)).total_seconds()


def find_request(transaction: Transaction, approval_id: str) -> DecisionRecord | None:
    """Return the decision that requested the approval with this id."""
    where = "approval_id = ? AND approval = 'requested'"
    return lookup.latest(transaction, DecisionRecord, where, records.label(approval_id))


def find_approval(transaction: Transaction, approval_id: str) -> Approval | None:
    request = find_request(transaction, approval_id)
    return approval_of(transaction, request) if request else None


def approval_of(transaction: Transaction, request: DecisionRecord) -> Approval:
    """Return the approval that this decision requested."""

    def step(kind: type[R], *either: str) -> R | None:
        where = "approval_id = ? AND approval IN (?, ?) LIMIT 1"
        found = lookup.select(transaction, kind, where, request.approval_id, *either)
        return found[0] if found else None

    ending = step(Record, "withdrawn", "superseded")
    return Approval(
        request,
        answer=step(ApprovalRecord, "approved", "denied"),
        spent=step(Record, "used", "reported") is not None,
        erased=not has_payload(transaction, request),
        ending=ending if isinstance(ending, EventRecord | None) else expect(ApprovalRecord, ending),
    )


def pending_approvals(transaction: Transaction) -> list[Pending]:
    """Return the approvals whose status is `pending`, oldest first, without reading any record."""
    rows = transaction.rows(_PENDING, records.timestamp(time.time()))
    return sorted(Pending(*row) for row in rows)


def reason_given(transaction: Transaction, record: Record | None) -> str | None:
    """Return what a person wrote with an answer or a withdrawal, unless it was erased."""
    payload = payload_of(transaction, record) if record else None
    return payload.get("reason") if payload else None


def has_answered(store: Store, approver: str) -> bool:
    """Return whether this person ever approved, denied or withdrew. It scans the log."""
    name = records.label(approver)
    with closing(lookup.paged(store, ApprovalRecord, "type = 'approval'")) as answers:
        return any(answer.approver == name for _, answer in answers)


def list_approvals(
    store: Store, selection: Selection | None = None
) -> Iterator[tuple[Approval, dict[str, Any]]]:
    """Yield each approval that was requested or inferred in the period, and its row for a table.

    The selection's other filters apply to the call that asked.
    """
    selection = selection or Selection()
    of_call = replace(selection, since=None, until=None)
    with store.reading() as transaction:
        span = selection.seq_range(transaction)
    for start in span[::_PAGE]:
        page = []
        with store.reading() as transaction:
            bounds = start, min(start + _PAGE, span.stop)
            for beginning in lookup.select(transaction, Record, _BEGINNINGS, *bounds):
                if selection.includes_time(beginning.time):
                    approval = _beginning_with(transaction, beginning)
                    page.append((approval, _row(transaction, approval, beginning.seq)))
        for approval, row in page:
            if of_call == Selection() or (
                (call := find_call(store, approval.request.id)) and of_call.selects(call)
            ):
                yield approval, row


def _beginning_with(transaction: Transaction, beginning: Record) -> Approval:
    if not isinstance(beginning, ApprovalRecord):
        return approval_of(transaction, expect(DecisionRecord, beginning))
    asking = lookup.last_decision(transaction, beginning.id)
    return Approval(expect(DecisionRecord, asking or beginning), beginning, spent=True)


def _row(transaction: Transaction, approval: Approval, seq: int) -> dict[str, Any]:
    request, answer, ending = approval.request, approval.answer, approval.ending
    names, inferred = names_in(transaction, request), approval.inferred
    used = "SELECT count(*) FROM records WHERE approval_id = ? AND approval = 'used'"
    return {
        "seq": seq,
        "approval_id": None if inferred else approval.id,
        "id": request.id,
        "requested": request.time,
        **{key: names[key] for key in ("principal", "workspace", "session_id", "call_id", "tool")},
        "agent": names.get("agent"),
        "rules": list(request.rules),
        "policy": request.policy,
        "profile": request.profile,
        "enforced": request.enforced,
        "answer": answer.approval if answer else approval.status,
        "approver": answer and names_in(transaction, answer)["approver"],
        "authenticated": answer and answer.authenticated,
        "channel": answer and answer.channel,
        "scope": answer and answer.scope,
        "answered": answer and answer.time,
        "waited": approval.waited,
        "self_approved": approval.self_approved,
        "inferred": inferred,
        "uses": 1 if inferred else (transaction.first(used, approval.id) or (0,))[0],
        "reason": reason_given(transaction, answer),
        "expires": None if inferred else approval.expires,
        "ending": ending and ending.approval,
        "ended": ending and ending.time,
        "withdrawn_by": approval.withdrawn_by,
    }
