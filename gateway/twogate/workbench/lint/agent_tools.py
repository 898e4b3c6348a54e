"""The agents' own tools, which a policy meets through hooks."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from twogate import known_agents
from twogate.agents.adapter import adapter_of, all_tools
from twogate.config.settings import BUILTIN_TOOLS, Settings
from twogate.errors import ConfigError
from twogate.formats.text import read_text
from twogate.model import JsonObject, Tool
from twogate.tools.upstream.relay import SCHEMAS


def shell_tools() -> set[str]:
    """Return the names of the tools whose argument `command` is a command line."""
    return {"run_shell_command", *(name for name, tool in all_tools() if tool.runs_commands)}


def with_agents_tools(
    tools: Sequence[Tool], settings: Settings, sources: Sequence[str]
) -> list[Tool]:
    """Add the agents' tools that a rule names, and those of a hooked agent with known arguments.

    An agent's tool that shares a name with one of Twogate's counts only if that agent is hooked.
    """
    spelt = {word for source in sources for word in re.findall(r'["`](\w+)["`]', source)}
    merged = {tool.name: tool for tool in tools}
    for agent in known_agents.names():
        is_hooked = _is_hooked(agent, settings)
        own = adapter_of(agent).tools
        for name, arguments in ((name, own[name].signature) for name in own if own[name].is_linted):
            is_shared = name in BUILTIN_TOOLS or any(tool.name == name for tool in tools)
            is_other = arguments is None and name in merged and not is_hooked
            if (is_hooked and arguments) or (name in spelt and not (is_shared or is_other)):
                merged[name] = _with_schema(merged.get(name), name, _schema(arguments))
    for name, schema in SCHEMAS.items():
        if settings.servers and any(name in source for source in sources):
            merged[name] = _with_schema(None, name, schema)
    return list(merged.values())


def _with_schema(known: Tool | None, name: str, schema: JsonObject) -> Tool:
    if known is None:
        return Tool(name, {"name": name, "inputSchema": schema})
    either = {"anyOf": [known.definition["inputSchema"], schema]}
    return replace(known, definition=known.definition | {"inputSchema": either})


def _schema(arguments: str | None) -> JsonObject:
    if arguments is None:
        return {"type": "object", "additionalProperties": True}
    required, optional = (part.split() for part in arguments.split("|"))
    anything = {"additionalProperties": True}
    properties = dict.fromkeys((*required, *optional), anything)
    return {"type": "object", "properties": properties, "required": required}


def _is_hooked(agent: str, settings: Settings) -> bool:
    names = known_agents.facts(agent).hook_files
    for file in (at / name for at in (settings.workspace, Path.home()) for name in names):
        try:
            if re.search(rf"twogate\S* hook {agent}\b", read_text(file)):
                return True
        except ConfigError:
            continue
    return False
