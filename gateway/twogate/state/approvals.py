"""Approvals live in the log and nowhere else, so none can be given without a record.

Each record about one names a step, under `approval`:

    requested → waiting* → approved → used
                         → denied   → reported

An approval whose scope is the session is used again by each same call of that session. While one
is pending or usable, it can end as `withdrawn` by a person, or as `superseded` by a newer request.
"""

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Literal, TypeAlias

from twogate.errors import ForbiddenError, UsageError
from twogate.model import JsonObject
from twogate.state import entries, tokens
from twogate_audit.log.log import Appender
from twogate_audit.log.records import Record, label, session_key, timestamp
from twogate_audit.read import query
from twogate_audit.read.approvals import STANDS_FOR, deadline
from twogate_audit.stores.store import Store, Transaction

Scope: TypeAlias = Literal["once", "session"]
Standing: TypeAlias = Literal[
    "pending", "approved", "denied", "used", "expired", "withdrawn", "superseded"
]

OPEN = ("pending", "approved")
"""The statuses in which an approval can still release a call."""
_MOST_RIVALS = 100
_COPIED = ("id", "principal", "session_id", "call_id", "workspace", "tool", "decision")


@dataclass(frozen=True)
class Reviewer:
    id: str
    authenticated: str
    """How Twogate knows who this is."""
    channel: str
    groups: tuple[str, ...] = ()


@dataclass(frozen=True)
class Approval:
    request: Record
    answer: Record | None
    spent: bool
    """Whether the answer has reached a call."""
    erased: bool = False
    """Nobody can see any more what it was for, so it has expired."""
    ending: Record | None = None
    """The record that withdrew or superseded it."""

    @property
    def id(self) -> str:
        return str(self.request["approval_id"])

    @property
    def is_for_session(self) -> bool:
        return self.answer is not None and self.answer["scope"] == "session"

    @property
    def status(self) -> Standing:
        if self.answer and self.answer["approval"] == "denied":
            return "denied"
        if self.ending:
            return "withdrawn" if self.ending["approval"] == "withdrawn" else "superseded"
        if self.spent and not self.is_for_session:
            return "used"
        if self.erased or _has_passed(deadline(self.request, self.answer)):
            return "expired"
        return "approved" if self.answer else "pending"


@dataclass(frozen=True)
class ApprovalKey:
    """What tells the approvals of one call from all others."""

    call: str
    """The gateway's id for the call."""
    session: str
    binding: str
    """The fingerprint of all that an approval is bound to."""
    subject: str | None = None
    """Likewise, less the files that the call's paths lead to."""


@dataclass(frozen=True)
class Relevant:
    """The approvals that bear on a call."""

    approval: Approval | None
    """The one whose state decides the call. None if a new one is needed."""
    rivals: tuple[Approval, ...] = ()
    """Pending requests for the same call, from when its paths led to other files."""


@dataclass(frozen=True)
class ApprovalStep:
    """What a call's decision does to its approval. It holds only while `seen` is still true."""

    name: Literal["requested", "waiting", "used", "reported"]
    approval_id: str
    key: ApprovalKey
    seen: Relevant
    request: JsonObject = field(default_factory=dict)
    """For a new request, the fields that say who may answer it, until when, and for what files."""
    supersedes: tuple[Approval, ...] = ()
    denial_reason: str | None = None

    @property
    def fields(self) -> JsonObject:
        """What the step adds to the decision's record."""
        step = {"approval": self.name, "approval_id": self.approval_id, "binding": self.key.binding}
        is_answered = self.name in ("used", "reported")
        return step | self.request | ({"by": "reviewer"} if is_answered else {})


def _has_passed(moment: str) -> bool:
    return moment <= timestamp(time.time())


def find(transaction: Transaction, approval_id: str) -> Approval | None:
    where = "approval_id = ? AND approval = 'requested'"
    request = query.latest(transaction, where, label(approval_id))
    return _progress(transaction, request) if request else None


def relevant(transaction: Transaction, key: ApprovalKey) -> Relevant:
    """The approvals that bear on the call with this key."""
    approval = _for_call(transaction, key.call, key.session, key.binding)
    return Relevant(approval, tuple(_rivals(transaction, key.subject)) if key.subject else ())


def last_run(transaction: Transaction, approval: Approval) -> tuple[Record, Record | None]:
    """The decision that last used an approval, and that call's outcome if it has ended."""
    run = query.latest(transaction, "approval_id = ? AND approval = 'used'", approval.id) or {}
    return run, entries.outcome_of(transaction, run["id"])


def approved_since(transaction: Transaction, approval: Approval) -> list[Record]:
    """The latest outcomes of approved calls in the asking session, from after the request."""
    request = approval.request
    where = """
        session = ? AND seq > ? AND type = 'outcome' AND approval_id IS NOT NULL
        ORDER BY seq DESC LIMIT 20
    """
    session = session_key(request["principal"], request["session_id"])
    return query.select(transaction, where, session, request["seq"])


def _for_call(transaction: Transaction, call: str, session: str, binding: str) -> Approval | None:
    standing = query.latest(transaction, "binding = ?", _standing(binding, label(session)))
    given = find(transaction, standing["approval_id"]) if standing else None
    if given and given.status == "approved":
        return given
    # Every call that was held for an approval hears of its denial, not only the first to wake.
    held = query.latest(transaction, "id = ? AND type = 'decision'", call)
    if held and held.get("binding") == binding:
        awaited = find(transaction, held["approval_id"])
        if awaited and awaited.status == "denied":
            return awaited
    request = query.latest(transaction, "binding = ?", binding)
    if request is None or _has_passed(request["expires"]):
        return None
    approval = _progress(transaction, request)
    return None if approval.spent or approval.ending or approval.erased else approval


def _rivals(transaction: Transaction, subject: str) -> Iterator[Approval]:
    where = "expires > ? ORDER BY expires DESC LIMIT ?"
    for request in query.select(transaction, where, timestamp(time.time()), _MOST_RIVALS):
        if request.get("subject") == subject:
            approval = _progress(transaction, request)
            yield from [approval] if approval.status == "pending" else []


def _standing(binding: str, session: str) -> str:
    return sha256(f"{binding}\n{session}".encode()).hexdigest()


def _progress(transaction: Transaction, request: Record) -> Approval:
    where = "approval_id = ? AND approval IN (?, ?) LIMIT 1"
    answers = query.select(transaction, where, request["approval_id"], "approved", "denied")
    spent = query.select(transaction, where, request["approval_id"], "used", "reported")
    endings = query.select(transaction, where, request["approval_id"], "withdrawn", "superseded")
    erased = entries.is_erased(transaction, request)
    answer, ending = next(iter(answers), None), next(iter(endings), None)
    return Approval(request, answer, bool(spent), erased, ending)


def reason_given(transaction: Transaction, record: Record | None) -> str | None:
    payload = query.payload(transaction, record) if record else None
    return payload.get("reason") if payload else None


def sessions_of(transaction: Transaction, approval: Approval) -> list[str]:
    """Each session that has sent the call, beginning with the one that asked first."""
    firsts = """
        seq IN (SELECT min(seq) FROM records WHERE approval_id = ? GROUP BY session) ORDER BY seq
    """
    records = query.select(transaction, firsts, approval.id)
    return [query.names(transaction, record)["session_id"] for record in records]


def describe(transaction: Transaction, approval: Approval) -> JsonObject:
    """All that a reviewer is shown. The payload has been checked against the request's record."""
    request, ending = approval.request, approval.ending or {}
    payload = query.payload(transaction, request) or {}
    rulings = payload.get("rulings", [])
    reasons = (
        (f"Handler '{one['handler']}' says: " if "handler" in one else "") + rule["reason"]
        for one in rulings
        if one["decision"] == "ask"
        for rule in one["rules"]
    )
    return {
        "id": approval.id,
        "approval_id": approval.id,
        "status": approval.status,
        "time": request["time"],
        "expires": deadline(request, approval.answer),
        **query.names(transaction, request),
        "sessions": sessions_of(transaction, approval),
        "arguments": payload.get("arguments"),
        "actions": [ruling["action"] for ruling in rulings if "handler" not in ruling],
        "reasons": list(dict.fromkeys(reasons)),
        "diff": payload.get("diff"),
        "replaces": request.get("replaces"),
        "unbound": request.get("unbound", False),
        "approvers": request.get("approvers", []),
        "self_approval": request.get("self_approval", True),
        "profile": request["profile"],
        "enforced": request["enforced"],
        "approver": approval.answer["approver"] if approval.answer else None,
        "scope": approval.answer["scope"] if approval.answer else None,
        "answer_reason": reason_given(transaction, approval.answer),
        "superseded_by": ending.get("superseded_by"),
        "withdrawn_by": ending.get("approver"),
        "withdrawal_reason": reason_given(transaction, approval.ending),
    }


def listing(store: Store, *, everything: bool, status: str = "pending") -> Iterator[JsonObject]:
    """The approvals that are `pending`, or else `approved`, or all of them. Oldest first."""
    with store.reading() as transaction:
        found = _requested(transaction, None if everything else (status,))
    for approval_id in found:
        with store.reading() as transaction:
            approval = find(transaction, approval_id)
            if not approval or not (everything or approval.status == status):
                continue
            described = describe(transaction, approval)
        yield described


def _requested(transaction: Transaction, statuses: Collection[str] | None) -> list[str]:
    """The ids of all that may have one of these statuses."""
    since = timestamp(time.time() - STANDS_FOR * ("approved" in statuses)) if statuses else ""
    rows = transaction.rows("SELECT seq, approval_id FROM records WHERE expires > ?", since)
    return [approval_id for _, approval_id in sorted(rows)]


def answer(
    appender: Appender,
    approval_id: str,
    approve: bool,
    reviewer: Reviewer,
    reason: str | None,
    scope: Scope = "once",
) -> Approval:
    """Record an answer. Denying an approval for the session withdraws it."""
    transaction = appender.transaction
    approval = _find_for(transaction, approval_id, reviewer)
    if approval.status == "approved" and approval.is_for_session and not approve:
        return withdraw(appender, approval_id, reviewer, reason)
    if approval.status != "pending":
        raise UsageError(f"approval {approval.id} {_why_closed(approval)}")
    request = approval.request
    needs = {"approvers": [], "self_approval": True} | request | query.names(transaction, request)
    if approve and (bar := bar_to_approving(needs, reviewer)):
        raise ForbiddenError(f"approval {approval.id} {bar}")
    fields = {"scope": scope if approve else "once", "shown": request["payload"]}
    if fields["scope"] == "session":
        fields["standing"] = _standing(request["binding"], request["session_id"])
    step = "approved" if approve else "denied"
    record = _append_step(appender, approval, step, reviewer, reason, fields)
    return replace(approval, answer=record)


def withdraw(
    appender: Appender, approval_id: str, reviewer: Reviewer, reason: str | None
) -> Approval:
    """Take back an approval that is given and still usable."""
    approval = _find_for(appender.transaction, approval_id, reviewer)
    if approval.status == "pending":
        raise UsageError(f"approval {approval.id} has not been given; deny it instead")
    if approval.status != "approved":
        raise UsageError(f"approval {approval.id} {_why_closed(approval)}")
    ending = _append_step(appender, approval, "withdrawn", reviewer, reason, {})
    return replace(approval, ending=ending)


def _find_for(transaction: Transaction, approval_id: str, reviewer: Reviewer) -> Approval:
    way, _, token_id = reviewer.authenticated.partition(":")
    if way == "token" and tokens.is_revoked(transaction, token_id):
        raise ForbiddenError(f"the token of {reviewer.id} has been revoked")
    approval = find(transaction, approval_id)
    if approval is None:
        raise UsageError(f"there is no approval {approval_id!r}; see `twogate approvals list`")
    return approval


def supersede(appender: Appender, approval: Approval, successor: str) -> None:
    fields = {key: approval.request[key] for key in ("principal", "session_id", "workspace")}
    step = {"approval_id": approval.id, "approval": "superseded", "superseded_by": successor}
    appender.append("event", {**fields, **step, "event": "approval_superseded"}, {"data": {}})


def withdraw_for_token(appender: Appender, token_id: str, reviewer: Reviewer) -> list[str]:
    """End what a revoked token asked for or approved, as far as it is still open."""
    withdrawn = []
    for approval_id in _requested(appender.transaction, OPEN):
        approval = find(appender.transaction, approval_id)
        if approval and approval.status in OPEN:
            gave = (approval.answer or {}).get("authenticated") == f"token:{token_id}"
            if gave or approval.request.get("token") == token_id:
                reason = f"The token that {'approved' if gave else 'asked for'} it was revoked."
                _append_step(appender, approval, "withdrawn", reviewer, reason, {})
                withdrawn.append(approval_id)
    return withdrawn


def _append_step(
    appender: Appender,
    approval: Approval,
    step: str,
    reviewer: Reviewer,
    reason: str | None,
    more: JsonObject,
) -> Record:
    names, payload = entries.named({"approver": reviewer.id})
    fields = {
        **{key: approval.request[key] for key in _COPIED},
        **names,
        "approval_id": approval.id,
        "approval": step,
        "authenticated": reviewer.authenticated,
        "channel": reviewer.channel,
    }
    return appender.append("approval", fields | more, {**payload, "reason": reason})


def bar_to_approving(described: JsonObject, reviewer: Reviewer) -> str | None:
    """Why this reviewer may not approve. Any reviewer may deny."""
    if not described["self_approval"] and reviewer.id == described["principal"]:
        return f"needs someone other than {reviewer.id}, who made the call"
    missing = set(described["approvers"]) - set(map(label, reviewer.groups))
    if missing:
        return f"needs a member of {' and '.join(sorted(missing))}, which {reviewer.id} is not"
    return None


def _why_closed(approval: Approval) -> str:
    if approval.ending and (successor := approval.ending.get("superseded_by")):
        return f"was superseded by {successor}: what the call would overwrite has changed"
    if given := approval.ending or approval.answer:
        since = f", and is {approval.status}" * (approval.status != given["approval"])
        if approval.status == "approved":
            since = f"; to take that back, run `twogate approvals withdraw {approval.id}`"
        return f"was already {given['approval']} by {given['approver']} at {given['time']}{since}"
    if approval.erased:
        return "cannot be answered: its arguments are gone (erased)"
    return f"expired at {approval.request['expires']}; the agent must make the call again"
