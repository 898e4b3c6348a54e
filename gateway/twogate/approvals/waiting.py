"""Holding a call for its approval, and reaching a person at an MCP client or by a webhook."""

import asyncio
import contextlib
import html
import json
import math
import secrets
import time
from collections.abc import Coroutine, Mapping
from datetime import datetime
from typing import Any, Protocol, runtime_checkable

from twogate.approvals.answers import Approvals
from twogate.approvals.display import approval_fields
from twogate.config.settings import ApprovalSettings, Webhook
from twogate.diagnostics import log
from twogate.errors import UsageError
from twogate.formats import http
from twogate.formats.text import shorten, visible
from twogate.mcp.messages import RpcError
from twogate.model import Caller, JsonObject, Principal, Result
from twogate.state import State
from twogate.state.approvals import Reviewer, Scope
from twogate.telemetry.slots import slot_released
from twogate.views.text import field_line

APPROVAL_WAIT = 45.0
"""Seconds. Many clients give up on a call after a minute."""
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

_PAUSES = (0, 1, 4, 15)
_TIME_LIMIT = _AT_EXIT = 5
_SENT = ("id", "tool", "principal", "session_id", "workspace", "reasons", "profile", "expires")


class Waiting:
    """Holds calls until their approval is answered, and tells whoever could answer."""

    def __init__(self, settings: ApprovalSettings, public_url: str) -> None:
        self._webhook, self._elicits = settings.webhook, settings.elicit
        self._public_url = public_url
        self._sending: set[asyncio.Task[None]] = set()
        self._stopped: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    async def announce(self, state: State, approval_id: str) -> None:
        """Tell any webhook of a request, in the background, so that a slow one holds up no call."""
        try:
            if self._webhook and (found := await state.read(Approvals(state).get, approval_id)):
                body = _announcement(found, self._public_url)
                task = asyncio.create_task(_deliver(self._webhook, approval_id, body))
                self._sending.add(task)
                task.add_done_callback(self._sending.discard)
        except Exception as error:  # noqa: BLE001 - the request stands, and can be listed
            log.error("an approval was not announced", cause=str(error))

    async def hold(
        self, state: State, pending: Result, wait: float, caller: Caller, peer: object
    ) -> bool:
        """Wait up to `wait` seconds for the approval's answer, and say whether it came."""
        approval, principal = str(pending.permission.approval_id), caller.principal
        # A call does not outlast its token. Sent again with a new one, it can use the approval.
        ends, answered = principal.valid_until or math.inf, False
        with slot_released() as may_wait, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if ends == math.inf else ends - time.time()):
                answered = may_wait and await self._wait(state, approval, wait, principal, peer)
        return answered and time.time() < ends

    async def _wait(
        self, state: State, approval: str, wait: float, principal: Principal, peer: object
    ) -> bool:
        if self._elicits and isinstance(peer, Attended):
            prompt = _elicit(state, approval, principal, peer)
            if await self._unless_stopped(prompt):
                return True
        if wait <= 0:
            return False
        log.info(f"a call needs approval: `twogate approvals approve {approval}`")
        without_approver = self._webhook is not None
        return await self._unless_stopped(
            Approvals(state).wait_for_answer(approval, wait, without_approver=without_approver)
        )

    async def _unless_stopped(self, waiting: Coroutine[Any, Any, bool]) -> bool:
        answered = asyncio.create_task(waiting)
        try:
            either: list[asyncio.Future[bool]] = [answered, self._stopped]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            return answered.done() and answered.result()
        finally:
            answered.cancel()

    @property
    def has_stopped(self) -> bool:
        """Whether the gateway is stopping, so that nothing may wait any more."""
        return self._stopped.done()

    def stop(self) -> None:
        """End every wait. From now on a call that needs approval is `approval_pending` at once."""
        if not self.has_stopped:
            self._stopped.set_result(True)

    async def aclose(self) -> None:
        if self._sending:
            _, late = await asyncio.wait(self._sending, timeout=_AT_EXIT)
            for task in late:
                log.error("an approval was not announced before the exit")
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)


@runtime_checkable
class Attended(Protocol):
    """A peer that may have a person behind it."""

    authenticated: str

    async def ask(self, requests: Mapping[str, JsonObject]) -> JsonObject: ...


async def _elicit(state: State, approval_id: str, principal: Principal, peer: Attended) -> bool:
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


async def _deliver(webhook: Webhook, approval_id: str, body: bytes) -> None:
    for pause in _PAUSES:
        await asyncio.sleep(pause)
        headers = http.signed_headers(webhook.secret, approval_id, body)
        try:
            async with http.post(webhook.url, body, headers, _TIME_LIMIT) as sent:
                if sent.is_success:
                    return
                cause = f"it answered {sent.status_code}"
        except http.RequestError as error:
            cause = str(error)
        log.warning("the webhook did not take an approval", approval=approval_id, cause=cause)


def _announcement(approval: JsonObject, public_url: str) -> bytes:
    """Return the webhook's body, which Slack can show as it is."""
    link = f"{public_url}/console/approvals/one?id={approval['id']}"
    linked = {"type": "section", "text": {"type": "mrkdwn", "text": f"<{link}|Review it>"}}
    arguments = json.dumps(approval["arguments"], ensure_ascii=False)
    lines = (
        f"{approval['principal']} asks to run {shorten(approval['tool'], 200)}",
        f"Arguments: {shorten(arguments, 1000)}",
        *(f"Why: {shorten(reason, 300)}" for reason in approval["reasons"][:3]),
        *(f"Must be approved by: {group}" for group in approval["approvers"]),
        f"Review it, then: twogate approvals approve {approval['id']}",
    )
    text = "\n".join(map(visible, lines))
    return json.dumps(
        {
            "type": "approval.requested",
            # Escaped and plain, so that an agent can neither page a channel nor plant a link.
            "text": html.escape(text, quote=False),
            "mrkdwn": False,
            "unfurl_links": False,
            "blocks": [
                {"type": "section", "text": {"type": "plain_text", "text": shorten(text, 2900)}},
                *([linked] if public_url else []),
            ],
            "approval": {key: approval[key] for key in (*_SENT, "approvers")},
            **({"url": link} if public_url else {}),
        }
    ).encode()
