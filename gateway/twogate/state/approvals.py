"""The queries and writes behind approvals. The rules are in the package `twogate.approvals`."""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from hashlib import sha256
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from twogate.errors import ForbiddenError, UsageError
from twogate.model import JsonObject
from twogate.state import entries, server_logins, tokens
from twogate.state.state import State
from twogate_audit.log.log import Appender
from twogate_audit.log.record_types import ApprovalRecord, DecisionRecord, OutcomeRecord, Record
from twogate_audit.log.records import label, timestamp
from twogate_audit.read import lookup
from twogate_audit.read.approvals import STANDS_FOR, Approval, approval_of, find_approval
from twogate_audit.read.payloads import names_in
from twogate_audit.stores.store import Transaction

Scope: TypeAlias = Literal["once", "session"]

_OPEN = ("pending", "approved")
"""The statuses in which an approval can still release a call."""
_MOST_RIVALS = 100
_COPIED = ("id", "principal", "session_id", "call_id", "workspace", "tool", "decision")


@dataclass(frozen=True)
class Reviewer:
    """A person who answers approvals."""

    id: str
    authenticated: str
    """How Twogate knows who this is."""
    channel: str
    groups: tuple[str, ...] = ()


class ReviewerStep(msgspec.Struct, frozen=True):
    """What a person does to an approval."""

    name: Literal["approved", "denied", "withdrawn"]
    reviewer: Reviewer
    reason: str | None
    scope: Scope | None = None
    """None for a withdrawal."""


class ApprovalKey(msgspec.Struct, frozen=True):
    """What tells the approvals of one call from all others."""

    call: str
    """The gateway's id for the call."""
    session: str
    binding: str
    """The fingerprint of all that an approval is bound to."""
    subject: str | None = None
    """Likewise, less the files that the call's paths lead to."""


class Relevant(msgspec.Struct, frozen=True):
    """The approvals that bear on a call."""

    approval: Approval | None
    """The one whose state decides the call. None if a new one is needed."""
    rivals: tuple[Approval, ...] = ()
    """Pending requests for the same call, from when its paths led to other files."""


class ApprovalStep(msgspec.Struct, frozen=True):
    """What a call's decision does to its approval. It holds only while `seen` is still true."""

    name: Literal["requested", "waiting", "used", "reported"]
    """As the log names it. `reported` is the step that tells a call of its denial."""
    approval_id: str
    key: ApprovalKey
    seen: Relevant
    request: JsonObject = msgspec.field(default_factory=dict)
    """For a new request, the fields that say who may answer it, until when, and for what files."""
    supersedes: tuple[Approval, ...] = ()
    denial_reason: str | None = None

    @property
    def fields(self) -> JsonObject:
        """What the step adds to the decision's record."""
        step = {"approval": self.name, "approval_id": self.approval_id, "binding": self.key.binding}
        is_answered = self.name in ("used", "reported")
        return step | self.request | ({"by": "reviewer"} if is_answered else {})


def relevant(transaction: Transaction, key: ApprovalKey) -> Relevant:
    rivals = _rivals(transaction, key.subject) if key.subject else ()
    return Relevant(_deciding(transaction, key), rivals)


def _deciding(transaction: Transaction, key: ApprovalKey) -> Approval | None:
    for_session = _for_session(key.binding, label(key.session))
    answer = lookup.latest(transaction, ApprovalRecord, "binding = ?", for_session)
    given = find_approval(transaction, answer.approval_id or "") if answer else None
    if given and given.status == "approved":
        return given
    # Every call that was held for an approval hears of its denial, not only the first to wake.
    held = lookup.last_decision(transaction, key.call)
    if held and held.binding == key.binding:
        awaited = find_approval(transaction, held.approval_id or "")
        if awaited and awaited.status == "denied":
            return awaited
    request = lookup.latest(transaction, DecisionRecord, "binding = ?", key.binding)
    if request is None or request.expires <= timestamp(time.time()):
        return None
    approval = approval_of(transaction, request)
    return None if approval.spent or approval.ending or approval.erased else approval


def _rivals(transaction: Transaction, subject: str) -> tuple[Approval, ...]:
    where, now = "expires > ? ORDER BY expires DESC LIMIT ?", timestamp(time.time())
    requests = lookup.select(transaction, DecisionRecord, where, now, _MOST_RIVALS)
    alike = (approval_of(transaction, one) for one in requests if one.subject == subject)
    return tuple(approval for approval in alike if approval.status == "pending")


def _for_session(binding: str, session: str) -> str:
    """The digest by which later calls find an approval that was given for their session."""
    return sha256(f"{binding}\n{session}".encode()).hexdigest()


def last_use(transaction: Transaction, approval: Approval) -> DecisionRecord | None:
    """The decision that last started a call with this approval."""
    where = "approval_id = ? AND approval = 'used'"
    return lookup.latest(transaction, DecisionRecord, where, approval.id)


def approved_since(transaction: Transaction, approval: Approval) -> list[OutcomeRecord]:
    """The latest outcomes of approved calls in the asking session, from after the request."""
    where = """
        session = ? AND seq > ? AND type = 'outcome' AND approval_id IS NOT NULL
        ORDER BY seq DESC LIMIT 20
    """
    request = approval.request
    return lookup.select(transaction, OutcomeRecord, where, request.session, request.seq)


def sessions_of(transaction: Transaction, approval: Approval) -> list[str]:
    """Each session that has sent the call, beginning with the one that asked first."""
    firsts = """
        seq IN (SELECT min(seq) FROM records WHERE approval_id = ? GROUP BY session) ORDER BY seq
    """
    records = lookup.select(transaction, Record, firsts, approval.id)
    return [names_in(transaction, record)["session_id"] for record in records]


def requested(transaction: Transaction, statuses: Collection[str] | None) -> list[str]:
    """The ids of all approvals that may have one of these statuses, oldest first."""
    since = timestamp(time.time() - STANDS_FOR * ("approved" in statuses)) if statuses else ""
    rows = transaction.rows("SELECT seq, approval_id FROM records WHERE expires > ?", since)
    return [approval_id for _, approval_id in sorted(rows)]


async def record_step(
    state: State, approval_id: str, step_for: Callable[[Transaction, Approval], ReviewerStep]
) -> Approval:
    """Record the step that `step_for` chooses under the log's lock. It raises to refuse.

    Returns the approval as this step left it, though a waiting call may have used it since.
    """

    def write(log: Appender) -> Approval:
        if (approval := find_approval(log.transaction, approval_id)) is None:
            raise UsageError(f"there is no approval {approval_id!r}; see `twogate approvals list`")
        step = step_for(log.transaction, approval)
        way, _, token_id = step.reviewer.authenticated.partition(":")
        if way == "token" and tokens.is_revoked(log.transaction, token_id):
            raise ForbiddenError(f"the token of {step.reviewer.id} has been revoked")
        _append_step(log, approval, step)
        return approval_of(log.transaction, approval.request)

    return await state.write(write)


def supersede(log: Appender, approval: Approval, successor: str) -> None:
    """Record that a newer request takes an approval's place."""
    request = approval.request
    fields = {key: getattr(request, key) for key in ("principal", "session_id", "workspace")}
    step = {"approval_id": approval.id, "approval": "superseded", "superseded_by": successor}
    log.append("event", {**fields, **step, "event": "approval_superseded"}, {"data": {}})


class Revoked(NamedTuple):
    token: JsonObject
    withdrawn: list[str]
    """The open approvals that it asked for or gave."""
    signed_out_of: list[str]
    """The servers whose logins went with it, since it was the last token of its name."""


async def revoke_tokens(state: State, name: str, reviewer: Reviewer) -> list[Revoked]:
    """Revoke the tokens with this id or name, and end what depended on them."""
    by = {"by": reviewer.id, "authenticated": reviewer.authenticated}

    def end(log: Appender, token: JsonObject) -> Revoked:
        withdrawn = list(_withdraw_for_token(log, token["id"], reviewer))
        if tokens.has_any(log.transaction, token["name"]):
            return Revoked(token, withdrawn, [])
        # Or else whoever is given the name next would act in this person's accounts.
        return Revoked(token, withdrawn, server_logins.sign_out_everywhere(log, token["name"], by))

    def write(log: Appender) -> list[Revoked]:
        return [end(log, token) for token in tokens.revoke(log, name, reviewer.id)]

    return await state.write(write)


def _withdraw_for_token(log: Appender, token_id: str, reviewer: Reviewer) -> Iterator[str]:
    for approval_id in requested(log.transaction, _OPEN):
        approval = find_approval(log.transaction, approval_id)
        if approval and approval.status in _OPEN:
            gave = approval.answer and approval.answer.authenticated == f"token:{token_id}"
            if gave or approval.request.token == token_id:
                reason = f"The token that {'approved' if gave else 'asked for'} it was revoked."
                _append_step(log, approval, ReviewerStep("withdrawn", reviewer, reason))
                yield approval_id


def _append_step(log: Appender, approval: Approval, step: ReviewerStep) -> None:
    request = approval.request
    names, payload = entries.named({"approver": step.reviewer.id})
    fields = {
        **{key: getattr(request, key) for key in _COPIED},
        **names,
        "approval_id": approval.id,
        "approval": step.name,
        "authenticated": step.reviewer.authenticated,
        "channel": step.reviewer.channel,
    }
    if step.scope:
        fields |= {"scope": step.scope, "shown": request.payload}
    if step.scope == "session":
        fields["standing"] = _for_session(request.binding or "", request.session_id)
    log.append("approval", fields, {**payload, "reason": step.reason})
