"""The approvals of a period, as plain data."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from twogate_audit.log import records
from twogate_audit.log.records import Record
from twogate_audit.read import query
from twogate_audit.read.selection import Selection
from twogate_audit.stores.store import Store, Transaction

STANDS_FOR = 86400.0
"""Seconds that an approval for a session lasts. Some sessions never end, such as a token's."""
_PAGE = 2000
# An inferred approval has no request, and so no id.
_BEGINNINGS = """
    seq >= ? AND seq < ?
    AND (approval = 'requested' OR (approval = 'approved' AND approval_id IS NULL)) ORDER BY seq
"""


@dataclass(frozen=True)
class Approval:
    seq: int
    approval_id: str | None
    id: str
    """The gateway's id for the call that asked."""
    requested: str
    principal: str
    agent: str | None
    workspace: str
    session_id: str
    call_id: str
    tool: str
    rules: list[str]
    policy: str | None
    profile: str | None
    enforced: bool | None
    answer: Literal["approved", "denied", "pending", "expired", "withdrawn", "superseded"]
    approver: str | None
    authenticated: str | None
    channel: str | None
    scope: str | None
    answered: str | None
    waited: float | None
    """Seconds until the answer. None if it was inferred, since its moment is then unknown."""
    self_approved: bool
    """Whether the caller approved. Never set for an inferred one: nobody saw who answered."""
    inferred: bool
    uses: int
    """How many calls it released."""
    reason: str | None
    """What the approver wrote, unless it was erased."""
    expires: str | None
    ending: Literal["withdrawn", "superseded"] | None
    """What ended it while it was pending or usable."""
    ended: str | None
    withdrawn_by: str | None


def deadline(request: Record, answer: Record | None) -> str:
    """When an approval can release no more calls."""
    if answer and answer.get("scope") == "session":
        return records.timestamp(datetime.fromisoformat(answer["time"]).timestamp() + STANDS_FOR)
    return str(request["expires"])


def approvals(
    store: Store,
    selection: Selection | None = None,
    is_running: Callable[[str], bool] = lambda _: False,
) -> Iterator[Approval]:
    """Each approval that was requested or inferred in the period, with its answer as of now.

    The selection's other filters apply to the call that asked.
    """
    selection = selection or Selection()
    of_call = replace(selection, since=None, until=None)

    def is_within(moment: str) -> bool:
        """Where the clock was set back, the range holds records of other times too."""
        return moment >= (selection.since or "") and not (
            selection.until and moment >= selection.until
        )

    with store.reading() as transaction:
        span = selection.seq_range(transaction)
    for start in span[::_PAGE]:
        with store.reading() as transaction:
            found = query.select(transaction, _BEGINNINGS, start, min(start + _PAGE, span.stop))
            page = [
                _approval(transaction, beginning)
                for beginning in found
                if is_within(beginning["time"])
            ]
        for one in page:
            if of_call == Selection() or query.summary(store, one.id, is_running, of_call):
                yield one


def _approval(transaction: Transaction, beginning: Record) -> Approval:
    approval_id = beginning.get("approval_id")
    ending: Record = {}
    if inferred := approval_id is None:
        asking = query.latest(transaction, "id = ? AND type = 'decision'", beginning["id"])
        request, answer, uses = asking or beginning, beginning, 1
    else:
        answers = "approval_id = ? AND approval IN ('approved', 'denied')"
        request, answer = beginning, query.latest(transaction, answers, approval_id) or {}
        used = "SELECT count(*) FROM records WHERE approval_id = ? AND approval = 'used'"
        (uses,) = transaction.first(used, approval_id) or (0,)
        endings = "approval_id = ? AND approval IN ('withdrawn', 'superseded')"
        ending = query.latest(transaction, endings, approval_id) or {}
    said = (query.payload(transaction, answer) if answer else None) or {}
    names, seen = query.names(transaction, request), bool(answer) and not inferred
    approver = said.get("names", {}).get("approver", answer.get("approver"))
    lapsed = request.get("expires", "") <= records.timestamp(time.time())
    if not (answer or lapsed):  # a request that was erased can no longer be answered
        lapsed = not transaction.first("SELECT 1 FROM payloads WHERE seq = ?", request["seq"])
    return Approval(
        seq=beginning["seq"],
        approval_id=approval_id,
        id=request["id"],
        requested=request["time"],
        principal=names["principal"],
        agent=request.get("agent"),
        workspace=names["workspace"],
        session_id=names["session_id"],
        call_id=names["call_id"],
        tool=names["tool"],
        rules=request.get("rules", []),
        policy=request.get("policy"),
        profile=request.get("profile"),
        enforced=request.get("enforced"),
        answer=(answer or ending).get("approval", "expired" if lapsed else "pending"),
        approver=names["principal"] if inferred else approver,
        authenticated=answer.get("authenticated"),
        channel=answer.get("channel"),
        scope=answer.get("scope"),
        answered=answer.get("time"),
        waited=_seconds(request["time"], answer["time"]) if seen else None,
        self_approved=seen
        and (answer["approval"], answer["approver"]) == ("approved", request["principal"]),
        inferred=inferred,
        uses=uses,
        reason=said.get("reason"),
        expires=None if inferred else deadline(request, answer),
        ending=ending.get("approval"),
        ended=ending.get("time"),
        withdrawn_by=ending.get("approver"),
    )


def _seconds(start: str, end: str) -> float:
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
