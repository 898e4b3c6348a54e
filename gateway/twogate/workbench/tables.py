"""Reads tables of test cases. A case is a call, and the decision that it should get."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from twogate.config.sections.servers import read_roles
from twogate.config.settings import Server, Settings
from twogate.config.values import Value, read_file
from twogate.errors import ConfigError
from twogate.formats.text import shorten
from twogate.model import Caller, Decision, JsonObject, Principal, Status, Tool, ToolCall
from twogate.permission.policy.query import time_fact
from twogate.tools.catalogue import Catalogue

_CIRCUMSTANCES = ("principal", "groups", "agent", "context", "time", "isolation", "session")
_CASE = ("name", "command", "tool", "args", "expect", "rule", "profile", *_CIRCUMSTANCES)
_TEXTS = ("name", "principal", "agent", "rule", "profile")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,400})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_FLAGS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}
_STARTED = ("ok", "tool_error", "sandbox_denied", "unresolved", "running")
_DEEPEST = 64


@dataclass(frozen=True)
class Case:
    name: str
    line: int
    call: ToolCall
    time: str | None
    isolation: JsonObject
    session: JsonObject
    expect: str
    rule: str | None
    profile: str | None


@dataclass(frozen=True)
class Table:
    file: Path
    cases: tuple[Case, ...]
    tools: tuple[Tool, ...]
    """Stand-ins for MCP tools, so that their servers need not start."""
    roles: Mapping[str, Mapping[str, tuple[str, ...]]]
    """Those of the stand-ins' arguments, by tool, for a server that the config lacks."""


def read_table(file: Path) -> Table:
    if (top := read_file(file)) is None:
        raise ConfigError("this table has no cases", file)
    keys = {"cases": top} if top.is_list else top.section(("cases", "defaults", "tools"))
    if "cases" not in keys or not keys["cases"].items():
        top.fail("this table has no cases")
    defaults = keys["defaults"].section(("tool", *_CIRCUMSTANCES)) if "defaults" in keys else {}
    tools = keys["tools"].entries() if "tools" in keys else {}
    return Table(
        file,
        keys["cases"].each(lambda value: _case(value, defaults)),
        tuple(_stand_in(name, value) for name, value in tools.items()),
        {
            name: read_roles(given)
            for name, value in tools.items()
            if (given := value.entries().get("roles"))
        },
    )


def with_stand_ins(settings: Settings, tables: Sequence[Table]) -> Settings:
    """Add the servers that only a table names. They offer nothing, so they are never started."""
    roles: dict[str, dict[str, Mapping[str, tuple[str, ...]]]] = {}
    for table in tables:
        for tool in table.tools:
            own = roles.setdefault(str(tool.server), {})
            own |= {tool.name: table.roles[tool.name]} if tool.name in table.roles else {}
    unknown = {
        name: Server(name, "", settings.workspace, tools=(), arguments=own)
        for name, own in roles.items()
    }
    return replace(settings, servers={**unknown, **settings.servers})


def policy_time(text: str) -> str | None:
    """Parse a time into the form of `input.time`. None unless it is a time with its offset."""
    try:
        moment = datetime.fromisoformat(text.strip())
        return None if moment.tzinfo is None else time_fact(moment)
    except (ValueError, OverflowError):
        return None


def _case(value: Value, defaults: Mapping[str, Value]) -> Case:
    own = value.section(_CASE)
    keys = {**defaults, **own}
    if "command" in own:
        if clash := own.get("tool") or own.get("args"):
            clash.fail("a case has either `command`, or `tool` and `args`")
        tool, label = "run_shell_command", own["command"].written()
        arguments = {"command": label}
    elif "tool" in keys:
        tool, arguments = keys["tool"].written(), _object(keys.get("args"))
        label = f"{tool} {json.dumps(arguments, ensure_ascii=False)}"
    else:
        value.fail("a case needs a `command`, or a `tool` and its `args`")
    if "expect" not in keys:
        value.fail("a case needs `expect`: allow, ask or deny")
    texts = {key: keys[key].written() for key in _TEXTS if key in keys}
    groups = keys["groups"].each(Value.written) if "groups" in keys else ()
    principal = Principal(texts.get("principal", "tester"), groups)
    caller = Caller(principal, "sess_test", texts.get("agent", ""))
    readers = {"profile": Value.written, "enforced": Value.flag, "agent_sandbox": Value.flag}
    return Case(
        name=texts.get("name") or shorten(label, 100),
        line=value.line,
        call=ToolCall(caller, "call_test", tool, arguments, context=_object(keys.get("context"))),
        time=_time(keys["time"]) if "time" in keys else None,
        isolation=keys["isolation"].fields(readers) if "isolation" in keys else {},
        session=_session(keys.get("session")),
        expect=keys["expect"].choice([*map(str, Decision), str(Status.INVALID_INPUT)], "decision"),
        rule=texts.get("rule"),
        profile=texts.get("profile"),
    )


def _session(value: Value | None) -> JsonObject:
    readers = {
        "labels": lambda labels: sorted(set(labels.each(Value.written))),
        "history": lambda calls: list(calls.each(_earlier_call)),
        "calls": lambda calls: 0 if calls.written() == "0" else calls.count(),
    }
    given = value.fields(readers) if value else {}
    return {"labels": [], "history": [], "calls": len(given.get("history", ())), **given}


def _earlier_call(value: Value) -> JsonObject:
    readers: Mapping[str, Callable[[Value], Any]] = {
        "tool": Value.written,
        "args": _object,
        "call_id": Value.written,
        "status": lambda status: status.choice(_STARTED, "status"),
        "time": _time,
    }
    if "tool" not in (given := value.fields(readers)):
        value.fail("an earlier call needs its `tool`")
    now = time_fact(datetime.now(UTC))
    return {"args": {}, "call_id": "call_earlier", "status": "ok", "time": now} | given


def _time(value: Value) -> str:
    if (time := policy_time(value.written())) is None:
        value.expected("a time with its offset, such as 2026-03-02T09:30:00Z")
    return time


def _stand_in(name: str, value: Value) -> Tool:
    keys = value.section(("server", "inputSchema", "annotations", "roles"))
    if "server" not in keys:
        value.fail("`server` is missing: name the MCP server that has this tool")
    schema = _object(keys["inputSchema"]) if "inputSchema" in keys else _ANY_ARGUMENTS
    annotations = _object(keys.get("annotations"))
    definition = {"name": name, "inputSchema": schema, "annotations": annotations}
    tool, catalogue = Tool(name, definition, keys["server"].written()), Catalogue()
    catalogue.add(tool)
    for why in catalogue.disabled.values():
        value.fail(why)
    return tool


def _object(value: Value | None, depth: int = 0) -> JsonObject:
    entries = {} if value is None else value.entries()
    return {key: _json(inner, depth + 1) for key, inner in entries.items()}


def _json(value: Value, depth: int) -> Any:
    """Convert YAML to JSON. Only JSON's own numbers and flags count: `no` and `007` are text."""
    if depth > _DEEPEST:
        value.fail("nested too deeply")
    if value.is_list:
        return [_json(item, depth + 1) for item in value.items()]
    if not isinstance(value.node, yaml.ScalarNode):
        return _object(value, depth)
    text = value.written()
    if value.node.style:
        return text
    if _NUMBER.fullmatch(text):
        number = json.loads(text)
        if isinstance(number, float) and not math.isfinite(number):
            value.fail("this number is too large")
        return number
    return None if value.is_null else _FLAGS.get(text, text)
