"""An agent's routes: its tools, its calls to them, and its session."""

import asyncio
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request

from twogate.entrances import model_apis, requests
from twogate.entrances.call_shapes import MAX_NAME
from twogate.entrances.http.access import Agent, Identity, TheGateway, holding
from twogate.entrances.http.responses import Json
from twogate.entrances.model_apis import Api
from twogate.entrances.requests import OwnDefinitions, Report
from twogate.errors import InputError, UsageError
from twogate.formats.strict_json import refuse_duplicate_keys
from twogate.model import Caller, JsonObject, Role
from twogate.threads import at_once_or_in_thread

router = APIRouter(prefix="/v1", tags=["agent"])

_EXAMPLE = {"type": "tool_use", "id": "call_1", "name": "read_file", "input": {"path": "a.txt"}}
# The body is read strictly, and a bad one is a recorded result, so FastAPI is not given it.
_CALL: JsonObject = {
    "requestBody": {
        "required": True,
        "description": "A tool call as a model API gave it, with any of `session_id`, `turn`, "
        "`tokens` and `context` beside its own keys.",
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


async def _caller(request: Request, who: Agent, session_id: Session = None) -> Caller:
    """Return a request's caller, whose agent is named by the User-Agent."""
    agent = request.headers.get("user-agent", "").partition("/")[0][:200]
    return Caller(who.principal, session_id or who.session_id, agent)


TheCaller = Annotated[Caller, Depends(_caller)]


@router.get("/tools")
async def list_tools(
    gateway: TheGateway, caller: TheCaller, api: Annotated[Api, Query(alias="format")] = "mcp"
) -> Json:
    """The tools on offer to you, as `tools` in a request to that API."""
    return Json({"tools": model_apis.tool_list(api, await gateway.tools.offer(caller))})


@router.post("/tools/denied")
async def denied_tools(own: OwnDefinitions, gateway: TheGateway, who: Agent) -> Json:
    """Of the tools that you run yourself, those that the policy denies you whatever the call."""
    return Json({"denied": await requests.denied(gateway, own, who.principal)})


@router.post("/calls", openapi_extra=_CALL)
async def make_call(
    request: Request, gateway: TheGateway, caller: TheCaller, api: Format = None, wait: Wait = None
) -> Json:
    """Run a call through both gates. The answer is 200 with its result, whatever the status."""
    return Json(await requests.call(gateway, await request.body(), caller, api, wait))


@router.post("/admissions", openapi_extra=_CALL)
async def admit(
    request: Request, gateway: TheGateway, caller: TheCaller, api: Format = None, wait: Wait = None
) -> Json:
    """Ask whether you may run a call yourself.

    It may carry its tool's `input_schema` and `description`, `argument_roles` to say which
    arguments are paths, commands, URLs or SQL, and the `cwd` that relative paths start at.
    """
    body = await request.body()
    admission = asyncio.create_task(requests.admit(gateway, body, caller, api, wait))
    # An admission that nobody hears of would use up its approval, and run nothing.
    gone = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([admission, gone], return_when=asyncio.FIRST_COMPLETED)
        if not admission.done():
            raise HTTPException(408, "the client has gone")
        return Json(admission.result())
    finally:
        admission.cancel()
        gone.cancel()


@router.post("/outcomes")
async def report_outcome(
    request: Request, report: Report, gateway: TheGateway, caller: TheCaller, api: Format = None
) -> Json:
    """Say what came of an admitted call, and get its result. The first report stands."""
    # FastAPI lets the last of two keys win. `strict_json.parse` would also refuse output that was
    # cut inside a surrogate pair, and the outcome would be lost.
    try:
        await at_once_or_in_thread(refuse_duplicate_keys, await request.body())
    except InputError as error:
        fault = {"loc": ["body"], "msg": str(error), "type": "json_invalid"}
        raise HTTPException(422, [fault]) from error
    caller = replace(caller, session_id=report.session_id or caller.session_id)
    answer = await requests.finish(gateway, report, caller, api)
    if answer is None:
        raise HTTPException(404, requests.NOT_ADMITTED)
    return Json(answer)


@router.post("/completion")
async def check_completion(gateway: TheGateway, caller: TheCaller) -> Json:
    """Ask before the agent stops. `holds` says whether all is done; send `message` to the model."""
    return Json(await gateway.check_completion(caller))


@router.get("/sessions/{session_id:path}", tags=["auditor"])
def show_session(
    session_id: str,
    gateway: TheGateway,
    who: Annotated[Identity, Depends(holding(Role.AGENT, Role.AUDITOR))],
    principal: Annotated[
        str | None, Query(max_length=MAX_NAME, description="Whose, if several have this id.")
    ] = None,
) -> Json:
    """A session's state and account. An agent sees only its own."""
    if Role.AUDITOR not in who.roles:
        if principal not in (None, who.principal.id):
            raise HTTPException(404, requests.NO_SESSION)
        principal = who.principal.id
    try:
        found = requests.session(gateway, session_id, principal)
    except UsageError as error:
        raise HTTPException(409, str(error)) from error
    if found is None:
        raise HTTPException(404, requests.NO_SESSION)
    return Json(found)
