"""Tells whether an agent's MCP call goes to Twogate's own proxy, which governs it by itself."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from twogate.agents.adapter import adapter_of
from twogate.agents.events import Event
from twogate.agents.registration import MCP_SERVER_NAME
from twogate.agents.settings_files import dig
from twogate.model import Tool

_PYTHON = re.compile(r"python[\d.]*")


def is_proxied(event: Event, tool: Tool) -> bool:
    """A name proves nothing: if the agent's files define the server, it must be `twogate mcp`."""
    if tool.server is None:
        return False
    adapter = adapter_of(event.agent)
    if entries := adapter.server_entries(event, tool.server):
        return all(_runs_twogate(entry, event.root) for entry in entries)
    # A server that is in no file was given on the agent's command line, by the user.
    is_unambiguous = "__" not in tool.name or bool(adapter.stated_server(event))
    return tool.server == MCP_SERVER_NAME and is_unambiguous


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
