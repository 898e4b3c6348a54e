"""A hook's payload, read into one shape for all agents."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from twogate.agents.dialect import Stage, loosely, speaker, stage_of
from twogate.agents.launch_flags import agent_argv
from twogate.config.folders import local_principal
from twogate.config.settings import Limits
from twogate.entrances.call_shapes import MAX_NAME
from twogate.errors import InputError
from twogate.formats import strict_json
from twogate.model import Caller, JsonObject

# Cursor's narrower events, as the tool and the argument that they stand for.
_CURSOR_EVENTS = {
    "beforeShellExecution": ("Shell", "command"),
    "beforeReadFile": ("Read", "file_path"),
}


@dataclass(frozen=True)
class Event:
    agent: str
    stage: Stage
    name: str
    """The agent's own name for the event."""
    caller: Caller
    root: str
    """The agent's project root."""
    cwd: str
    payload: JsonObject
    env: Mapping[str, str]
    """The hook's environment, which is the agent's."""
    tool: str = ""
    arguments: JsonObject = field(default_factory=dict)
    call_id: str = ""
    """The agent's id for the call, where it gives one."""
    hook_pid: int = 0

    @cached_property
    def argv(self) -> list[str]:
        """How the agent was started."""
        return agent_argv(self.agent, self.env, self.hook_pid)

    def text(self, *keys: str) -> str:
        """The text that these keys lead to in the payload, if any."""
        value: Any = self.payload
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value if isinstance(value, str) else ""


def read_event(agent: str, data: bytes, root: str, env: Mapping[str, str], limits: Limits) -> Event:
    payload = _parsed(data, limits)
    if not isinstance(payload, dict):
        raise InputError("it is not a JSON object")
    agent = speaker(agent, payload)
    session = _name(payload, "conversation_id") or _name(payload, "session_id") or agent
    event = Event(
        agent,
        stage_of(payload),
        _name(payload, "hook_event_name"),
        Caller(local_principal(), session, agent),
        root,
        os.path.join(root, _name(payload, "cwd") or root),
        payload,
        env,
    )
    if not event.name:
        raise InputError("it has no hook_event_name")
    return _with_call(event, limits) if event.stage in ("before", "prompt", "after") else event


def _parsed(data: bytes, limits: Limits) -> Any:
    try:
        return strict_json.parse(data, limits.request, limits.depth)
    except InputError:
        loose = loosely(data)
        if stage_of(loose) in ("before", "prompt"):
            raise
    # A tool's output may be huge, or cut in the middle of a character, and must still be recorded.
    return json.loads(json.dumps(loose, ensure_ascii=False).encode(errors="replace"))


def _with_call(event: Event, limits: Limits) -> Event:
    payload = event.payload
    if event.name in _CURSOR_EVENTS:
        tool, key = _CURSOR_EVENTS[event.name]
        return replace(event, tool=tool, arguments={key: payload.get(key)})
    arguments = payload.get("tool_input")
    if isinstance(arguments, str) and event.agent == "cursor":
        arguments = strict_json.parse(arguments or "{}", limits.request, limits.depth)
    if not isinstance(arguments, dict | None):
        raise InputError("tool_input is not a JSON object")
    if not (tool := _name(payload, "tool_name")):
        raise InputError("it has no tool_name")
    return replace(
        event, tool=tool, arguments=arguments or {}, call_id=_name(payload, "tool_use_id")
    )


def _name(payload: JsonObject, key: str) -> str:
    value = payload.get(key)
    if value is not None and not (isinstance(value, str) and len(value) <= MAX_NAME):
        raise InputError(f"{key} is not text of at most {MAX_NAME:,} characters")
    return value or ""
