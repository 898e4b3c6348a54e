"""An agent's routes: the tools, and its calls to them."""

import asyncio
from collections.abc import Coroutine
from dataclasses import replace
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from twogate import strict_json
from twogate.entrances import model_apis
from twogate.entrances.http.access import Agent, TheGateway
from twogate.entrances.http.identity import Identity
from twogate.entrances.http.responses import Json
from twogate.entrances.model_apis import Api
from twogate.entrances.shapes import MAX_NAME, call_from, salvaged_call
from twogate.errors import InputError
from twogate.isolation.cell import Clip
from twogate.judging import OwnTool
from twogate.model import (
    Caller,
    Isolation,
    JsonObject,
    Outcome,
    Result,
    Status,
    Tool,
    ToolCall,
    text_block,
)
from twogate.pipeline import Gateway

T = TypeVar("T")

router = APIRouter(prefix="/v1", tags=["agent"])

_OUTCOME_EXPECTED = 3600.0
"""Seconds after which an admitted call with no outcome shows as unresolved."""
_EXAMPLE = {"type": "tool_use", "id": "call_1", "name": "read_file", "input": {"path": "a.txt"}}
# The body is read strictly, and a bad one is a recorded result, so FastAPI is not given it.
_CALL: JsonObject = {
    "requestBody": {
        "required": True,
        "description": "A tool call as a model API gave it, with any of `session_id`, `turn` and "
        "`context` beside its own keys.",
        "content": {"application/json": {"schema": {"type": "object"}, "example": _EXAMPLE}},
    }
}

Session = Annotated[
    str | None, Query(min_length=1, max_length=MAX_NAME, description="Default: the token's.")
]
Format = Annotated[
    Api | None, Query(alias="format", description="Adds `reply`, the message for that API.")
]
Wait = Annotated[
    float | None,
    Query(ge=0, description="Seconds to wait for an approval, if less than `approvals.wait`."),
]


class Report(BaseModel):
    model_config = ConfigDict(extra="forbid")

    call_id: str = Field(min_length=1, max_length=MAX_NAME)
    session_id: str | None = Field(None, min_length=1, max_length=MAX_NAME)
    status: Literal["ok", "tool_error"]
    output: str = ""


@router.get("/tools")
async def list_tools(
    request: Request,
    gateway: TheGateway,
    who: Agent,
    api: Annotated[Api, Query(alias="format")] = "mcp",
    session_id: Session = None,
) -> Json:
    """The tools on offer, as `tools` in a request to that API."""
    tools = await gateway.offer(_caller(request, who, session_id))
    return Json({"tools": model_apis.tool_list(api, tools)})


@router.post("/calls", openapi_extra=_CALL)
async def make_call(
    request: Request,
    gateway: TheGateway,
    who: Agent,
    api: Format = None,
    wait: Wait = None,
    session_id: Session = None,
) -> Json:
    """Run a call through both gates. The answer is 200 with its result, whatever the status."""
    sent, _ = await _read(request, gateway, _caller(request, who, session_id))
    call = replace(sent, tool=model_apis.real_name(sent.tool, gateway.listed_tools))
    return Json(_answer(await gateway.call(call, wait), api, sent.tool))


@router.post("/admissions", openapi_extra=_CALL)
async def admit(
    request: Request,
    gateway: TheGateway,
    who: Agent,
    api: Format = None,
    wait: Wait = None,
    session_id: Session = None,
) -> Json:
    """Ask whether you may run a call yourself. It may carry its tool's `input_schema`."""
    call, fields = await _read(request, gateway, _caller(request, who, session_id))
    schema = {"inputSchema": fields["input_schema"]} if "input_schema" in fields else {}
    tool = Tool(call.tool, {"name": call.tool, **schema})
    admitted = await _unless_gone(request, gateway.admit(call, OwnTool(tool), wait))
    if isinstance(admitted, Result):
        return Json({"admitted": False, **_answer(admitted, api)})
    attempt = replace(admitted.attempt, call=replace(call, arguments={}), policy_input=None)
    later = asyncio.get_running_loop().call_later
    later(_OUTCOME_EXPECTED, gateway.abandon, replace(admitted, attempt=attempt))
    named = {"call_id": call.call_id, "session_id": call.caller.session_id, "tool": call.tool}
    return Json({"admitted": True, **named, "permission": admitted.permission.to_json()})


@router.post("/outcomes")
async def report_outcome(
    request: Request, report: Report, gateway: TheGateway, who: Agent, api: Format = None
) -> Json:
    """Say what came of an admitted call, and get its result. The first report stands."""
    caller = _caller(request, who, report.session_id)
    admitted = gateway.recorder.state.handed(caller, report.call_id)
    if admitted is None or not admitted.attempt.handover or admitted.attempt.handover.wrapped:
        raise HTTPException(404, "no call with this id was admitted in this session of yours")
    output = Clip(gateway.settings.limits.output)
    output.add(report.output.encode(errors="replace"))
    outcome = Outcome(Status(report.status), Isolation("none"), (text_block(output.text()),))
    return Json(_answer(await gateway.finish(admitted, outcome), api))


def _caller(request: Request, who: Identity, session_id: str | None = None) -> Caller:
    agent = request.headers.get("user-agent", "").partition("/")[0][:200]
    return Caller(who.principal, session_id or who.session_id, agent)


async def _read(request: Request, gateway: Gateway, caller: Caller) -> tuple[ToolCall, JsonObject]:
    body, limits = await request.body(), gateway.settings.limits
    try:
        fields: Any = strict_json.parse(body, limits.request, limits.depth)
    except InputError as error:
        return salvaged_call(body, caller, error), {}
    return call_from(fields, caller, limits), fields if isinstance(fields, dict) else {}


async def _unless_gone(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """An admission that nobody hears of would use up its approval, and run nothing."""
    task, gone = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        either: list[asyncio.Future[Any]] = [task, gone]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise HTTPException(408, "the client has gone")
        return task.result()
    finally:
        task.cancel()
        gone.cancel()


def _answer(result: Result, api: Api | None, called_as: str = "") -> JsonObject:
    reply = {"reply": model_apis.reply(api, result, called_as or result.tool)} if api else {}
    return result.to_json() | reply
