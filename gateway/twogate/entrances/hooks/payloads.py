"""Translates a hook's payload into an event, and an event into a call or a tool's outcome."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from twogate.agents.adapter import EXIT_CODE, adapter_of
from twogate.agents.dialect import sender, stage_of
from twogate.agents.events import Event
from twogate.config.folders import local_principal
from twogate.config.settings import Limits
from twogate.entrances.call_shapes import MAX_NAME
from twogate.errors import InputError
from twogate.formats import lenient_json, strict_json
from twogate.masking.truncation import ClippedOutput
from twogate.model import Caller, Isolation, JsonObject, Outcome, Status, text_block


def read_event(
    agent: str, data: bytes, root: str, env: Mapping[str, str], limits: Limits, hook_pid: int = 0
) -> Event:
    """Read the payload that was sent to this agent's hook. Raises InputError if it is not one."""
    payload = _parsed(agent, data, limits)
    if not isinstance(payload, dict):
        raise InputError("it is not a JSON object")
    agent = sender(agent, payload)
    adapter = adapter_of(agent)
    session = next(filter(None, (_name(payload, key) for key in adapter.session_fields)), agent)
    event = Event(
        agent,
        stage_of(agent, payload),
        _name(payload, "hook_event_name"),
        Caller(local_principal(), session, agent),
        root,
        os.path.join(root, _name(payload, "cwd") or root),
        payload,
        env,
        adapter.command_line(env, hook_pid),
    )
    if not event.name:
        raise InputError("it has no hook_event_name")
    if event.stage not in ("before", "prompt", "after"):
        return event
    call = adapter.usual_call(event, limits)
    if not isinstance(arguments := call.get("tool_input"), dict | None):
        raise InputError("tool_input is not a JSON object")
    if not (tool := _name(call, "tool_name")):
        raise InputError("it has no tool_name")
    return replace(event, tool=tool, arguments=arguments or {}, call_id=_name(call, "tool_use_id"))


def salvage_event(agent: str, data: bytes, root: str, env: Mapping[str, str]) -> Event:
    """Read a payload with no config. If that fails too, the event holds little but its stage."""
    try:
        return read_event(agent, data, root, env, Limits())
    except Exception:  # noqa: BLE001 - the hook must still be answered
        stage, user = stage_of(agent, lenient_json.loads(data)), local_principal()
        return Event(agent, stage, "", Caller(user, agent, agent), root, root, {}, env)


def _parsed(agent: str, data: bytes, limits: Limits) -> Any:
    try:
        return strict_json.parse(data, limits.request, limits.depth)
    except InputError:
        payload = lenient_json.loads(data)
        if stage_of(agent, payload) in ("before", "prompt"):
            raise
    # A tool's output may be huge, or cut in the middle of a character, and must still be recorded.
    return json.loads(json.dumps(payload, ensure_ascii=False).encode(errors="replace"))


def _name(payload: JsonObject, key: str) -> str:
    value = payload.get(key)
    if value is not None and not (isinstance(value, str) and len(value) <= MAX_NAME):
        raise InputError(f"{key} is not text of at most {MAX_NAME:,} characters")
    return value or ""


def reported_outcome(event: Event, output_limit: int) -> Outcome:
    """Return what the agent says came of a tool that it ran itself."""
    adapter = adapter_of(event.agent)
    tool, response = adapter.tools.get(event.tool), adapter.response(event)
    text = response if isinstance(response, str) else json.dumps(response, ensure_ascii=False)
    is_failure = event.name.endswith("Failure")
    status, code = Status.OK, None
    if tool and tool.runs_commands and adapter.runs_in_background(event):
        status = Status.UNRESOLVED
    elif is_failure or (tool and tool.states_exit_code):
        code = int(found[1]) if (found := EXIT_CODE.match(text)) else None
    elif tool and tool.runs_commands:
        status, code = adapter.command_ending(event, text)
    if is_failure or code or adapter.has_failed(event):
        status = Status.TOOL_ERROR
    clip = ClippedOutput(output_limit)
    clip.add(text.encode())
    content = (text_block(clip.text()),)
    return Outcome(status, Isolation("none"), content, code, unreported=status is Status.UNRESOLVED)
