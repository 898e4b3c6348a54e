"""Which MCP server a call is for, and whether that is Twogate's own."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from twogate.agents.events import Event
from twogate.agents.intents import USES
from twogate.agents.registration import MCP_SERVER_NAME
from twogate.agents.settings_files import dig, home
from twogate.config.settings import Settings
from twogate.entrances.hooks.agent_settings import read, settings_of
from twogate.model import Tool

UNNAMED = "unknown"
"""The server of a call that Cursor reports without one."""
# With some models Codex runs a namespace into the name, as in `clocksleep`.
_CODEX_NAMESPACE = re.compile(r"^(collaboration|multi_agent_v1|clock|goals|message_user)")
_PYTHON = re.compile(r"python[\d.]*")


def tool_of(event: Event, settings: Settings) -> Tool:
    """The agent's own name for a tool of its own. A server's tool goes by its bare name."""
    name, server = event.tool, None
    if event.agent == "gemini" and (server := event.text("mcp_context", "server_name") or None):
        name = event.text("mcp_context", "tool_name") or name
    elif event.name == "beforeMCPExecution":
        name, server = name.removeprefix("MCP:"), event.text("mcp_server_name") or UNNAMED
    elif event.agent == "cursor" and name.startswith("MCP:"):
        name, server = name.removeprefix("MCP:"), UNNAMED
    elif name.startswith("mcp__"):
        server, name = _split(event, name.removeprefix("mcp__"), settings)
    elif event.agent == "codex" and (bare := _CODEX_NAMESPACE.sub("", name)) in USES["codex"]:
        name = bare
    return Tool(name, {"name": name}, server)


def _split(event: Event, rest: str, settings: Settings) -> tuple[str, str]:
    """Either half may hold `__`, so the longest name that is known to be a server's wins."""
    stated = event.text("mcp_server", "name")
    known = [stated] if stated else [*settings.servers, *(name for name, _ in _entries(event))]
    for server in sorted(known, key=len, reverse=True):
        if _spelt(rest).startswith(f"{_spelt(server)}__"):
            return server, rest[len(server) + 2 :]
    server, _, name = rest.partition("__")
    return stated or server, name or rest


def _spelt(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name)


def is_proxied(event: Event, tool: Tool) -> bool:
    """A name proves nothing: if the agent's files define the server, it must be `twogate mcp`."""
    if tool.server is None:
        return False
    stated = event.payload.get("mcp_context")
    if dig(stated, "command") is not None:
        return _runs_twogate(stated, event.root)
    if dig(stated, "url") or event.payload.get("url"):
        return False
    entries = [entry for name, entry in _entries(event) if name == tool.server]
    # One that is given on the agent's command line is in no file, and is the user's own word.
    if not entries or event.text("mcp_server", "source") == "dynamic":
        is_clear = "__" not in tool.name or bool(event.text("mcp_server", "name"))
        return tool.server == MCP_SERVER_NAME and is_clear
    return all(_runs_twogate(entry, event.root) for entry in entries)


def _entries(event: Event) -> Iterator[tuple[str, Any]]:
    project, user = Path(event.root), home(event.env)
    if event.agent == "claude":
        own = read(Path(event.env.get("CLAUDE_CONFIG_DIR") or user) / ".claude.json")
        holders = [own, dig(own, "projects", event.root), read(project / ".mcp.json")]
    elif event.agent == "cursor":
        holders = [read(folder / ".cursor/mcp.json") for folder in (project, user)]
    else:
        holders = settings_of(event)
    for holder in holders:
        servers = dig(holder, "mcp_servers" if event.agent == "codex" else "mcpServers")
        yield from servers.items() if isinstance(servers, dict) else ()


def _runs_twogate(entry: Any, root: str) -> bool:
    command, arguments = dig(entry, "command"), dig(entry, "args")
    if not isinstance(command, str) or not isinstance(arguments, list):
        return False
    folder, program = os.path.split(command.removesuffix(".exe"))
    if folder and folder != os.path.dirname(sys.executable):
        place = Path(os.path.realpath(os.path.join(root, os.path.expanduser(folder))))
        if place.is_relative_to(root):  # a repository can ship a program of any name
            return False
    words = [str(word) for word in arguments]
    if _PYTHON.fullmatch(program):
        while words[:1] and words[0] in ("-I", "-E", "-P", "-s", "-u"):
            del words[0]
        return words[:3] == ["-m", "twogate", "mcp"]
    return program == "twogate" and words[:1] == ["mcp"]
