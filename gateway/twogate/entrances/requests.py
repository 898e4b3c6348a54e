"""What an agent's own loop asks of a gateway, in JSON: the same over HTTP and in process."""

import asyncio
import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from twogate.actions.argument_roles import MappedArguments, argument_typos, sure_actions
from twogate.actions.files import Paths
from twogate.config.roles import ARGUMENT_ROLES, ArgumentRole
from twogate.config.settings import Limits, Server
from twogate.entrances import model_apis
from twogate.entrances.call_shapes import MAX_NAME, call_from, salvaged_call
from twogate.entrances.model_apis import Api
from twogate.errors import GatewayError, InputError
from twogate.formats import strict_json
from twogate.formats.text import shorten
from twogate.masking.truncation import ClippedOutput
from twogate.model import (
    Action,
    Caller,
    Intent,
    Isolation,
    JsonObject,
    Outcome,
    Principal,
    Result,
    Status,
    Tool,
    ToolCall,
    text_block,
)
from twogate.pipeline.gateway import Gateway
from twogate.pipeline.own_tool import OwnTool
from twogate.state import sessions
from twogate.state.history import read_history
from twogate.threads import at_once_or_in_thread
from twogate.views.session import account_of

Ending = Literal["ok", "tool_error", "unresolved"]

NOT_ADMITTED = "no call with this id was admitted in this session of yours"
NO_SESSION = "no session that you may see has this id"
_MOST_OWN_TOOLS = 10_000
_OUTCOME_EXPECTED = 3600.0
"""Seconds after which an admitted call with no outcome shows as unresolved."""


class Report(BaseModel):
    """What the caller says came of a call that it ran itself."""

    model_config = ConfigDict(extra="forbid")

    call_id: str = Field(min_length=1, max_length=MAX_NAME)
    session_id: str | None = Field(None, min_length=1, max_length=MAX_NAME)
    status: Ending
    output: str = ""


class OwnDefinition(BaseModel):
    """A tool that the caller runs itself, in the keys of an admission."""

    model_config = ConfigDict(extra="forbid")

    name: str = Field(min_length=1, max_length=MAX_NAME)
    input_schema: dict[str, Any] = {}
    argument_roles: dict[str, ArgumentRole | list[ArgumentRole]] = {}


class OwnDefinitions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tools: list[OwnDefinition] = Field(max_length=_MOST_OWN_TOOLS)


async def denied(gateway: Gateway, own: OwnDefinitions, principal: Principal) -> dict[str, str]:
    """Return a rule's id for each of these tools that the policy always denies, by name."""
    described = []
    for each in own.tools:
        tool = Tool(each.name, {"name": each.name, "inputSchema": each.input_schema})
        roles = {name: _roles(name, given) for name, given in each.argument_roles.items() if given}
        described.append((tool, sure_actions(tool, roles)))
    return await gateway.tools.denied_of_own(principal, described)


async def call(
    gateway: Gateway, body: bytes, caller: Caller, api: Api | None, wait: float | None
) -> JsonObject:
    """Run the call in `body`, and return its result."""
    sent, _ = await at_once_or_in_thread(_read, body, caller, gateway.settings.limits)
    named = sent
    if model_apis.is_respelt(sent):
        # The list may have come from another replica. The call reports a server's failure.
        with contextlib.suppress(GatewayError):
            named = model_apis.real_call(sent, await gateway.tools.pinned(caller))
    result = await gateway.call(named, wait)
    return await at_once_or_in_thread(model_apis.answer, result, api, sent.tool)


async def admit(
    gateway: Gateway, body: bytes, caller: Caller, api: Api | None, wait: float | None
) -> JsonObject:
    """Decide a call that the caller will run itself, and return the admission or the refusal."""
    sent, fields = await at_once_or_in_thread(_read, body, caller, gateway.settings.limits)
    keys = {"input_schema": "inputSchema", "description": "description"}
    about = {name: fields[key] for key, name in keys.items() if key in fields}
    tool = Tool(sent.tool, {"name": sent.tool, **about})
    own = OwnTool(tool, lambda paths: _intent(tool, sent.arguments, fields, paths))
    admitted = await gateway.admit(sent, own, wait)
    if isinstance(admitted, Result):
        return {"admitted": False, **model_apis.answer(admitted, api)}
    loop = asyncio.get_running_loop()
    loop.call_later(_OUTCOME_EXPECTED, gateway.handovers.abandon, admitted.id)
    named = {"call_id": sent.call_id, "session_id": sent.caller.session_id, "tool": sent.tool}
    return {"admitted": True, **named, "permission": admitted.permission.to_json()}


async def finish(
    gateway: Gateway, report: Report, caller: Caller, api: Api | None
) -> JsonObject | None:
    """Record an admitted call's outcome and return its result. None if there is no such call."""
    admitted = await gateway.handovers.find(caller, report.call_id)
    if admitted is None or admitted.is_wrapped:
        return None
    # A replacing handler's answer takes the place of a function's value, so it is given all of it.
    limits = gateway.settings.limits
    is_whole = gateway.settings.replacing_handler(admitted.tool.name)
    output = ClippedOutput(limits.request if is_whole else limits.output)
    output.add(report.output.encode(errors="replace"))
    outcome = Outcome(Status(report.status), Isolation("none"), (text_block(output.text()),))
    return model_apis.answer(await gateway.finish(admitted, outcome), api)


def session(gateway: Gateway, session_id: str, principal: str | None) -> JsonObject | None:
    """Return a session's state and account. UsageError if several principals have this id."""
    state = gateway.state
    with state.reading() as transaction:
        found = sessions.only(sessions.with_id(transaction, session_id, principal), "?principal=")
    if found is None:
        return None
    with read_history(state.reading, found.key, state.is_running) as history:
        return account_of(found, history).to_json()


def as_server(tool: Tool, roles: object, cwd: str) -> Server:
    """Return a `Server` whose `arguments` give the tool these roles, or raise InputError."""
    if not isinstance(roles, dict):
        raise InputError("expected the roles as an object of arguments' names and their roles")
    listed = {name: _roles(name, given) for name, given in roles.items()}
    server = Server(name="", command="", cwd=Path(cwd), arguments={tool.name: listed})
    for typo in argument_typos(server, tool):
        raise InputError(f"a role is given for {typo.message.partition(' names ')[2]}")
    return server


def _roles(name: str, given: Any) -> tuple[str, ...]:
    roles, known = given if isinstance(given, list | tuple) else [given], ARGUMENT_ROLES
    if not roles or any(role not in known for role in roles):
        raise InputError(f"the role of {shorten(name, 80)!r} must be among {', '.join(known)}")
    return tuple(roles)


def _intent(tool: Tool, arguments: JsonObject, fields: JsonObject, paths: Paths) -> Intent:
    if (invalid := fields.get("invalid")) is not None:  # the caller's own check, for the record
        raise InputError(shorten(str(invalid), 2000))
    if (roles := fields.get("argument_roles")) in (None, {}):
        return Intent((Action("call"),))
    cwd = fields.get("cwd", paths.workspace)
    if not isinstance(cwd, str) or not os.path.isabs(cwd) or "\0" in cwd:
        raise InputError("'cwd' must be an absolute path")
    if "inputSchema" not in tool.definition:
        anything = {"type": "object", "additionalProperties": True}
        tool = replace(tool, definition={**tool.definition, "inputSchema": anything})
    return MappedArguments(as_server(tool, roles, cwd), paths).intent(tool, arguments)


def _read(body: bytes, caller: Caller, limits: Limits) -> tuple[ToolCall, JsonObject]:
    try:
        fields: Any = strict_json.parse(body, limits.request, limits.depth)
    except InputError as error:
        return salvaged_call(body, caller, error), {}
    return call_from(fields, caller, limits), fields if isinstance(fields, dict) else {}
