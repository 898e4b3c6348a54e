"""What the approvals page reads from the log. Every lookup uses an index."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from twogate.approvals.answers import describe
from twogate.masking import MASK
from twogate.model import JsonObject
from twogate.state import State, approvals
from twogate.state.history import Payloads
from twogate_audit.log.record_types import DecisionRecord
from twogate_audit.read.approvals import Approval, Pending, find_approval, pending_approvals
from twogate_audit.read.calls import Call, read_call
from twogate_audit.read.payloads import names_in, payload_of
from twogate_audit.read.sessions import latest_decisions
from twogate_audit.stores.store import Transaction

LISTED = 25
_STEPS = 5


@dataclass(frozen=True)
class Details:
    """All that the page tells of the open approval."""

    approval: Approval
    described: JsonObject
    """The approval as the commands and the HTTP API give it."""
    version: str
    agent: str | None
    context: JsonObject | None
    widened_from: str | None
    """The profile that the call would have had, if approving grants another."""
    masked: bool
    seconds_left: float


def waiting(state: State) -> list[Pending]:
    """Return the pending approvals, oldest first."""
    with state.reading() as transaction:
        return pending_approvals(transaction)


def listed(pending: list[Pending]) -> list[Pending]:
    """Choose those to list. Principals and sessions take turns, so that a flood buries no call."""
    by_session = _in_turns(pending, lambda one: one.session)
    return sorted(_in_turns(by_session, lambda one: one.session.partition("\n")[2])[:LISTED])


def _in_turns(pending: list[Pending], owner: Callable[[Pending], str]) -> list[Pending]:
    seen: Counter[str] = Counter()

    def turn(one: Pending) -> int:
        seen[owner(one)] += 1
        return seen[owner(one)]

    return sorted(pending, key=turn)


def version_of(state: State, approval_id: str) -> str:
    """Return a text that changes whenever the live parts of the approval's page do."""
    with state.reading() as transaction:
        found = find_approval(transaction, approval_id)
        return _version(transaction, found) if found else ""


def _version(transaction: Transaction, approval: Approval) -> str:
    return f"{approval.status} {approval.spent} {len(approvals.sessions_of(transaction, approval))}"


def details(state: State, approval_id: str) -> Details | None:
    with state.reading() as transaction:
        if (approval := find_approval(transaction, approval_id)) is None:
            return None
        # The version comes first, so that a change in between shows at the next poll.
        request, version = approval.request, _version(transaction, approval)
        described = describe(transaction, approval)
        payload = payload_of(transaction, request) or {}
        agent = names_in(transaction, request).get("agent")
    usual = (payload.get("policy_input") or {}).get("isolation", {}).get("profile")
    return Details(
        approval,
        described,
        version,
        agent,
        context=payload.get("context"),
        widened_from=usual if request.profile not in (usual, None) else None,
        masked=bool(request.masked or MASK.search(described["diff"] or "")),
        seconds_left=datetime.fromisoformat(request.expires).timestamp() - time.time(),
    )


def last_steps(state: State, request: DecisionRecord) -> list[tuple[Call, JsonObject | None]]:
    """Return the session's calls before this one, oldest first, with any arguments not erased."""
    with state.reading() as transaction:
        # A call that waited has two decisions.
        decisions = latest_decisions(transaction, request.session, 2 * _STEPS, request.seq)
    ids = list(dict.fromkeys(record.id for record in decisions))[:_STEPS]
    running = {call_id: state.is_running(call_id) for call_id in reversed(ids)}
    with state.reading() as transaction:
        calls = (read_call(transaction, each, running=running[each]) for each in running)
        return [(one, Payloads(transaction).request(one).get("arguments")) for one in calls if one]
