"""The routes of approvers and auditors."""

import asyncio
import secrets
import time
from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field

from twogate.entrances.http.access import Anyone, Approver, Overseer, TheGateway, holding
from twogate.entrances.http.identity import Identity
from twogate.entrances.http.responses import Json
from twogate.errors import ForbiddenError, UsageError
from twogate.model import JsonObject, Role
from twogate.pipeline import Gateway
from twogate.state.approvals import Reviewer, Scope
from twogate.state.selecting import selection_of

approvals = APIRouter(prefix="/v1/approvals", tags=["approver"])
audit = APIRouter(
    prefix="/v1/audit", tags=["auditor"], dependencies=[Depends(holding(Role.AUDITOR))]
)

_LOOK_EVERY = 0.2


class Denial(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reason: str | None = Field(None, max_length=10_000)


class Consent(Denial):
    scope: Scope = "once"


@approvals.get("")
async def list_approvals(
    gateway: TheGateway,
    who: Overseer,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for one.")] = 0,
) -> Json:
    """The pending approvals. While an approver waits here, calls wait for their answer."""
    state, deadline = gateway.recorder.state, time.monotonic() + wait
    watcher = f"http-{secrets.token_hex(8)}" if wait and Role.APPROVER in who.roles else None
    noted = 0.0
    while True:
        if watcher and time.monotonic() - noted > 1:
            await state.note_watcher(watcher)
            noted = time.monotonic()
        pending = await asyncio.to_thread(state.approvals)
        if pending or time.monotonic() >= deadline or not gateway.is_holding:
            return Json({"approvals": pending})
        await asyncio.sleep(_LOOK_EVERY)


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
    return await _answer(gateway, who, approval_id, True, body.reason, body.scope)


@approvals.post("/{approval_id}/deny")
async def deny(
    approval_id: str, gateway: TheGateway, who: Approver, body: Denial | None = None
) -> Json:
    """Refuse the call. The model reads the reason."""
    await _seen_by(who, gateway, approval_id)
    return await _answer(gateway, who, approval_id, False, body.reason if body else None, "once")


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
    calls = gateway.recorder.state.calls(after, selection, before, order == "newest")
    period = {"since": selection.since, "until": selection.until}
    return Json({"calls": list(islice(calls, limit)), **period})


@audit.get("/calls/{call:path}")
def show_call(call: str, gateway: TheGateway) -> Json:
    """The records and payloads of each call with this gateway id, or else this call id."""
    if stories := gateway.recorder.state.stories(call):
        return Json({"calls": stories})
    raise HTTPException(404, "no call has this id")


async def _seen_by(who: Identity, gateway: Gateway, approval_id: str) -> JsonObject:
    state = gateway.recorder.state
    found = await state.read(state.approval, approval_id)
    if found and (who.roles - {Role.AGENT} or found["principal"] == who.principal.id):
        return found
    raise HTTPException(404, "there is no such approval")


async def _answer(
    gateway: Gateway, who: Identity, approval_id: str, yes: bool, reason: str | None, scope: Scope
) -> Json:
    reviewer = Reviewer(who.principal.id, who.authenticated, "http", who.principal.groups)
    try:
        return Json(await gateway.recorder.state.answer(approval_id, yes, reviewer, reason, scope))
    except UsageError as error:
        raise HTTPException(
            403 if isinstance(error, ForbiddenError) else 409, str(error)
        ) from error
