"""Putting an approval to the person who sits at an MCP client."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Protocol, runtime_checkable

from twogate.approvals.answers import Approvals
from twogate.approvals.display import approval_fields
from twogate.errors import UsageError
from twogate.mcp.messages import RpcError
from twogate.model import JsonObject, Principal
from twogate.state import State
from twogate.state.approvals import Reviewer, Scope
from twogate.views.text import field_line

_ONCE, _SESSION, _DENY = "Approve once", "Approve for this session", "Deny"
_FORM = {
    "type": "object",
    "properties": {
        "answer": {"type": "string", "title": "Answer", "enum": [_ONCE, _SESSION, _DENY]},
        "reason": {
            "type": "string",
            "title": "Reason",
            "description": "Kept in the log. The model is told the reason for a denial.",
        },
    },
    "required": ["answer"],
}


@runtime_checkable
class Attended(Protocol):
    """A peer that may have a person behind it."""

    authenticated: str

    async def ask(self, requests: Mapping[str, JsonObject]) -> JsonObject: ...


async def elicit(state: State, approval_id: str, principal: Principal, peer: Attended) -> bool:
    """Prompt the peer's user, and return whether the approval then has an answer."""
    approvals = Approvals(state)
    approval = await state.read(approvals.get, approval_id)
    # Whoever sits at the agent cannot stand in for a particular approver.
    if approval is None or approval["approvers"] or not approval["self_approval"]:
        return False
    reply = await _prompt(approval, peer)
    form: Any = reply.get("content") if isinstance(reply.get("content"), dict) else {}
    action = reply.get("action")
    choice = form.get("answer") if action == "accept" else _DENY if action == "decline" else None
    if choice in (_ONCE, _SESSION, _DENY):
        reviewer = Reviewer(principal.id, peer.authenticated, "elicitation", principal.groups)
        reason = form["reason"].strip() if isinstance(form.get("reason"), str) else ""
        scope: Scope = "session" if choice == _SESSION else "once"
        with contextlib.suppress(UsageError):  # someone else was first, or it has expired
            await approvals.answer(approval_id, choice != _DENY, reviewer, reason or None, scope)
    return await approvals.wait_for_answer(approval_id, 0)


async def _prompt(approval: JsonObject, peer: Attended) -> JsonObject:
    """Return the client's reply, which is empty if it cannot ask or does not answer in time."""
    lines = (field_line(*field) for field in approval_fields(approval))
    message = "\n".join((f"Twogate needs your approval for this call ({approval['id']}).", *lines))
    params = {"mode": "form", "message": message, "requestedSchema": _FORM}
    # Not to be guessed, so that a client cannot answer what it has not been shown.
    key = f"twogate-{secrets.token_hex(16)}"
    left = datetime.fromisoformat(approval["expires"]).timestamp() - time.time()
    with contextlib.suppress(RpcError, TimeoutError):
        async with asyncio.timeout(left):
            answers = await peer.ask({key: {"method": "elicitation/create", "params": params}})
            return dict(answers[key])
    return {}
