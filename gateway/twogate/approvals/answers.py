"""What approvers do: list approvals, answer them, and take an answer back."""

import asyncio
import time
from collections.abc import Iterator

from twogate.errors import ForbiddenError, UsageError
from twogate.model import JsonObject
from twogate.state import State, approvals, presence
from twogate.state.approvals import Reviewer, ReviewerStep, Scope
from twogate.state.sealing import Sealer
from twogate.state.state import failing
from twogate_audit.log.records import label
from twogate_audit.read.approvals import Approval, find_approval, reason_given
from twogate_audit.read.payloads import names_in, payload_of
from twogate_audit.stores.store import Store, Transaction

_POLL_SECONDS = 0.05


class Approvals:
    """The approvals in one log, each as `describe` gives it.

    A method that is not `async` may wait for the database, as those of `State` may.
    """

    def __init__(self, state: State) -> None:
        self._state = state

    def get(self, approval_id: str) -> JsonObject | None:
        with self._state.reading() as transaction:
            found = find_approval(transaction, approval_id)
            return describe(transaction, found) if found else None

    def list(self, status: str = "pending", *, everything: bool = False) -> list[JsonObject]:
        """Those that are `pending`, or `approved` and still usable, or all. Oldest first."""
        with failing("read"):
            return list(listing(self._state.store, everything=everything, status=status))

    async def answer(
        self,
        approval_id: str,
        approve: bool,
        reviewer: Reviewer,
        reason: str | None,
        scope: Scope = "once",
    ) -> JsonObject:
        """Approve or deny a pending approval. To deny one given for the session withdraws it."""

        def step_for(transaction: Transaction, approval: Approval) -> ReviewerStep:
            if approval.status == "approved" and approval.is_for_session and not approve:
                return ReviewerStep("withdrawn", reviewer, reason)
            if approval.status != "pending":
                raise UsageError(f"approval {approval.id} {_why_closed(approval)}")
            if not approve:
                return ReviewerStep("denied", reviewer, reason, "once")
            request = approval.request
            needs = {"approvers": request.approvers, "self_approval": request.self_approval}
            if bar := bar_to_approving(needs | names_in(transaction, request), reviewer):
                raise ForbiddenError(f"approval {approval.id} {bar}")
            return ReviewerStep("approved", reviewer, reason, scope)

        approval = await approvals.record_step(self._state, approval_id, step_for)
        return await self._state.query(describe, approval)

    async def withdraw(
        self, approval_id: str, reviewer: Reviewer, reason: str | None
    ) -> JsonObject:
        """Take back an approval that is given and still usable."""

        def step_for(_: Transaction, approval: Approval) -> ReviewerStep:
            if approval.status == "pending":
                raise UsageError(f"approval {approval.id} has not been given; deny it instead")
            if approval.status != "approved":
                raise UsageError(f"approval {approval.id} {_why_closed(approval)}")
            return ReviewerStep("withdrawn", reviewer, reason)

        approval = await approvals.record_step(self._state, approval_id, step_for)
        return await self._state.query(describe, approval)

    async def wait_for_answer(
        self, approval_id: str, timeout: float, *, without_approver: bool = True
    ) -> bool:
        """Whether the approval is answered or ended, by any process, before time runs out.

        Unless `without_approver`, the wait also ends when no approver is watching.
        """

        def read(transaction: Transaction) -> tuple[Approval | None, bool]:
            approval = find_approval(transaction, approval_id)
            return approval, without_approver or presence.anyone(transaction)

        deadline = time.monotonic() + timeout
        while True:
            async with self._state.polling:
                approval, may_be_answered = await self._state.query(read)
            if approval is None or approval.status == "expired":
                return False
            left = deadline - time.monotonic()
            if (is_settled := approval.status != "pending") or left <= 0 or not may_be_answered:
                return is_settled
            await asyncio.sleep(min(_POLL_SECONDS, left))


def describe(
    transaction: Transaction, approval: Approval, sealer: Sealer | None = None
) -> JsonObject:
    """Return all that an approver is told: the JSON of the commands, the routes and the webhook.

    The payload in it has been checked against the request's record. With a `sealer`, it shows the
    call's personal data.
    """
    request, answer = approval.request, approval.answer
    payload = (sealer.payload_of if sealer else payload_of)(transaction, request) or {}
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
        "time": request.time,
        "expires": approval.expires,
        **{key: name for key, name in names_in(transaction, request).items() if key != "agent"},
        "sessions": approvals.sessions_of(transaction, approval),
        "arguments": payload.get("arguments"),
        "actions": [ruling["action"] for ruling in rulings if "handler" not in ruling],
        "reasons": list(dict.fromkeys(reasons)),
        "diff": payload.get("diff"),
        "replaces": request.replaces,
        "unbound": request.unbound,
        "approvers": list(request.approvers),
        "self_approval": request.self_approval,
        "profile": request.profile,
        "enforced": request.enforced,
        "access": payload.get("access", {}),
        "opened": payload.get("opened", {}),
        "open_line": payload.get("open_line"),
        "approver": answer and answer.approver,
        "scope": answer and answer.scope,
        "answer_reason": reason_given(transaction, answer),
        "superseded_by": approval.superseded_by,
        "withdrawn_by": approval.withdrawn_by,
        "withdrawal_reason": reason_given(transaction, approval.ending),
    }


def listing(
    store: Store, *, everything: bool, status: str = "pending", sealer: Sealer | None = None
) -> Iterator[JsonObject]:
    """The approvals with this status, or all of them. Oldest first."""
    with store.reading() as transaction:
        found = approvals.requested(transaction, None if everything else (status,))
    for approval_id in found:
        with store.reading() as transaction:
            approval = find_approval(transaction, approval_id)
            if not approval or not (everything or approval.status == status):
                continue
            described = describe(transaction, approval, sealer)
        yield described


def bar_to_approving(described: JsonObject, reviewer: Reviewer) -> str | None:
    """Why this reviewer may not approve. Any reviewer may deny."""
    if not described["self_approval"] and reviewer.id == described["principal"]:
        return f"needs someone other than {reviewer.id}, who made the call"
    missing = set(described["approvers"]) - set(map(label, reviewer.groups))
    if missing:
        return f"needs a member of {' and '.join(sorted(missing))}, which {reviewer.id} is not"
    return None


def _why_closed(approval: Approval) -> str:
    if successor := approval.superseded_by:
        return f"was superseded by {successor}: what the call would overwrite has changed"
    if given := approval.ending or approval.answer:
        approver = approval.withdrawn_by or (approval.answer and approval.answer.approver)
        since = "" if approval.status == given.approval else f", and is {approval.status}"
        if approval.status == "approved":
            since = f"; to take that back, run `twogate approvals withdraw {approval.id}`"
        return f"was already {given.approval} by {approver} at {given.time}{since}"
    if approval.erased:
        return "cannot be answered: its arguments are gone (erased)"
    return f"expired at {approval.request.expires}; the agent must make the call again"
