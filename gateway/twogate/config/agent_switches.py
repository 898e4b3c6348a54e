"""What an agent's file switches off outside a server's own entry: whole servers, or their tools."""

import fnmatch
import re
from collections.abc import Iterator
from typing import Any

from twogate.config.agent_entries import as_list
from twogate.model import JsonObject

_OFF = (
    *(("disabledMcpjsonServers",), ("disabledMcpServers",), ("deniedMcpServers",)),  # Claude Code
    *(("mcp", "excluded"), ("excludeMCPServers",)),  # Gemini CLI
)
_ONLY = (("allowedMcpServers",), ("mcp", "allowed"), ("allowMCPServers",))
_DENIED_BY_ANY_NAME = (("tools", "exclude"), ("excludeTools",), ("amp.tools.disable",))
_DENIED_BY_FULL_NAME = (("permissions", "deny"), ("options", "disabled_tools"))
_WILDCARD = re.compile(r"[*?\[]")


def at(data: Any, *keys: str) -> Any:
    """Return the value at those keys, or None."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def why_off(settings: JsonObject, server: str) -> str | None:
    """Return the setting that keeps this server from starting, if one does."""
    for keys in _OFF:
        # One that goes by a command or a URL may mean this server.
        if any(_names(each) in (server, None) for each in _items(settings, keys)):
            return ".".join(keys)
    for keys in _ONLY:
        names = list(map(_names, _items(settings, keys)))
        is_in_force = names or (keys == _ONLY[0] and at(settings, *keys) == [])
        if is_in_force and server not in names:
            return ".".join(keys)
    return None


def denied_tools(settings: JsonObject, server: str) -> list[str]:
    """Return the server's tools that the file denies, and each pattern that may cover some."""
    plain = re.sub(r"[^\w-]", "_", server)
    starts = [form.format(n) for n in (server, plain) for form in ("mcp__{}__", "mcp_{}_", "{}__")]
    denied: list[str] = []
    for keys in (*_DENIED_BY_ANY_NAME, *_DENIED_BY_FULL_NAME):
        for rule in _items(settings, keys):
            name = str(rule).partition("(")[0]
            found = ["*"] if name == f"mcp__{plain}" else list(tools_meant(name, starts))
            denied += found or [name] * (
                keys in _DENIED_BY_ANY_NAME and not name.startswith("mcp_")
            )
    return list(dict.fromkeys((*denied, *_denied_by_opencode(settings, f"{plain}_"))))


def is_pattern(tool: str) -> bool:
    return _WILDCARD.search(tool) is not None


def _denied_by_opencode(settings: JsonObject, start: str) -> Iterator[str]:
    for key, denies in (("tools", False), ("permission", "deny")):
        rules = settings.get(key)
        denied: list[str] = []
        for pattern, rule in (rules if isinstance(rules, dict) else {"*": rules}).items():
            if rule == denies or (isinstance(rule, dict) and denies in rule.values()):
                denied += tools_meant(pattern, [start])
            elif fnmatch.fnmatchcase(f"{start}\0\0", pattern):  # the last rule that matches counts
                denied = []
        yield from denied


def tools_meant(rule: str, starts: list[str]) -> Iterator[str]:
    """Yield what a rule says of the server whose tools' full names have one of these starts."""
    for start in starts:
        if rule.startswith(start) and rule != start:
            yield rule.removeprefix(start)
        elif is_pattern(rule) and start.startswith(_WILDCARD.split(rule)[0]):
            yield "*"


def _items(settings: JsonObject, keys: tuple[str, ...]) -> list[Any]:
    return as_list(at(settings, *keys))


def _names(item: object) -> object:
    return item.get("serverName") if isinstance(item, dict) else item
