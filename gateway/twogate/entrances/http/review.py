"""The routes of approvers and auditors."""

import asyncio
import secrets
import time
from collections.abc import Awaitable
from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from twogate.entrances.http.access import Anyone, Approver, Identity, Overseer, TheGateway, holding
from twogate.entrances.http.guard import IDENTIFY
from twogate.entrances.http.responses import Json
from twogate.errors import ForbiddenError, UsageError
from twogate.model import JsonObject, Role
from twogate.pipeline.gateway import Gateway
from twogate.state import presence
from twogate.state.approvals import Reviewer, Scope
from twogate.state.filters import selection_of
from twogate.threads import in_thread

approvals = APIRouter(prefix="/v1/approvals", tags=["approver"])
audit = APIRouter(
    prefix="/v1/audit", tags=["auditor"], dependencies=[Depends(holding(Role.AUDITOR))]
)

_POLL_SECONDS = 0.2


class Denial(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reason: str | None = Field(None, max_length=10_000)


class Consent(Denial):
    scope: Scope = "once"


@approvals.get("")
async def list_approvals(
    request: Request,
    gateway: TheGateway,
    who: Overseer,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for one.")] = 0,
    status: Literal["pending", "approved"] = "pending",
) -> Json:
    """The pending approvals, or those that are given and still usable.

    While an approver waits here, calls wait for their answer.
    """
    state, deadline = gateway.state, time.monotonic() + wait
    watcher = f"http-{secrets.token_hex(8)}" if wait and Role.APPROVER in who.roles else None
    noted = 0.0
    while True:
        if watcher and time.monotonic() - noted > 1:
            await presence.note_watcher(state, watcher)
            noted = time.monotonic()
        found = await in_thread(gateway.approvals.list, status)
        if wait:  # the token may have ended since the request came
            await request.scope[IDENTIFY]()
        if found or time.monotonic() >= deadline or gateway.waiting.has_stopped:
            return Json({"approvals": found})
        await asyncio.sleep(_POLL_SECONDS)


@approvals.get("/{approval_id}")
async def show_approval(approval_id: str, gateway: TheGateway, who: Anyone) -> Json:
    """One approval, whatever its status. An agent sees only its own."""
    return Json(await _seen_by(who, gateway, approval_id))


@approvals.post("/{approval_id}/approve")
async def approve(
    approval_id: str, gateway: TheGateway, who: Approver, body: Consent | None = None
) -> Json:
    """Let the call run once, or each time in the rest of its session."""
    approval, body = await _seen_by(who, gateway, approval_id), body or Consent(reason=None)
    if Role.AGENT in who.roles and approval["principal"] == who.principal.id:
        raise HTTPException(403, "a token that an agent may hold cannot approve its own calls")
    answer = gateway.approvals.answer(approval_id, True, _reviewer(who), body.reason, body.scope)
    return await _answered(answer)


@approvals.post("/{approval_id}/deny")
async def deny(
    approval_id: str, gateway: TheGateway, who: Approver, body: Denial | None = None
) -> Json:
    """Refuse the call, or withdraw its approval for the session. The model reads the reason."""
    await _seen_by(who, gateway, approval_id)
    reason = body.reason if body else None
    return await _answered(gateway.approvals.answer(approval_id, False, _reviewer(who), reason))


@approvals.post("/{approval_id}/withdraw")
async def withdraw(
    approval_id: str, gateway: TheGateway, who: Approver, body: Denial | None = None
) -> Json:
    """Take back an approval that is given and still usable."""
    await _seen_by(who, gateway, approval_id)
    reason = body.reason if body else None
    return await _answered(gateway.approvals.withdraw(approval_id, _reviewer(who), reason))


@audit.get("/calls")
def list_calls(
    gateway: TheGateway,
    after: Annotated[int, Query(ge=-1, lt=2**53, description="The last `seq` seen.")] = -1,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    before: Annotated[
        int | None, Query(ge=0, lt=2**53, description="The same, for `newest`.")
    ] = None,
    order: Literal["oldest", "newest"] = "oldest",
    since: str | None = None,
    until: str | None = None,
    tz: str = "UTC",
    workspace: str | None = None,
    principal: str | None = None,
    approver: str | None = None,
    session: str | None = None,
    tool: str | None = None,
    decision: str | None = None,
    status: str | None = None,
    rule: str | None = None,
) -> Json:
    """Every principal's calls, with the filters of `twogate audit list`."""
    names = {"principal": principal, "approver": approver, "session_id": session, "tool": tool}
    names |= {"workspace": workspace, "decision": decision, "status": status, "rule": rule}
    try:
        selection = selection_of(since, until, tz, **names)
    except UsageError as error:
        raise HTTPException(422, str(error)) from error
    calls = gateway.state.calls(after, selection, before, order == "newest")
    period = {"since": selection.since, "until": selection.until}
    return Json({"calls": [call.to_json() for call in islice(calls, limit)], **period})


@audit.get("/calls/{call:path}")
def show_call(call: str, gateway: TheGateway) -> Json:
    """The records and payloads of each call with this gateway id, or else this call id."""
    if stories := gateway.state.stories(call):
        return Json({"calls": [story.to_json() for story in stories]})
    raise HTTPException(404, "no call has this id")


async def _seen_by(who: Identity, gateway: Gateway, approval_id: str) -> JsonObject:
    found = await gateway.state.read(gateway.approvals.get, approval_id)
    if found and (who.roles - {Role.AGENT} or found["principal"] == who.principal.id):
        return found
    raise HTTPException(404, "there is no such approval")


def _reviewer(who: Identity) -> Reviewer:
    return Reviewer(who.principal.id, who.authenticated, "http", who.principal.groups)


async def _answered(change: Awaitable[JsonObject]) -> Json:
    try:
        return Json(await change)
    except UsageError as error:
        status = 403 if isinstance(error, ForbiddenError) else 409
        raise HTTPException(status, str(error)) from error
