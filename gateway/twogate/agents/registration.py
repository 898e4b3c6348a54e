"""How Twogate appears in an agent's settings: as hook commands, and as one MCP server."""

import os
import re
import shlex
from pathlib import Path

from twogate import known_agents
from twogate.launch import twogate_argv

MCP_SERVER_NAME = "twogate"
HOOK_TIMEOUT = 90
"""In seconds. The hook denies well before this, since an agent that gives up runs the tool."""

_PROGRAM = re.compile(r"(?:.*[/\\])?twogate(?:\.exe)?")


def hook_command(agent: str, config: Path) -> str:
    """The command line with which an agent calls this installation."""
    return shlex.join([*twogate_argv(), "hook", agent, "--config", os.path.abspath(config)])


def is_twogate_hook(command: str) -> bool:
    """Whether this command line runs `twogate hook AGENT`, from any installation."""
    try:
        words = shlex.split(command)
    except ValueError:
        return False
    return any(
        _PROGRAM.fullmatch(program) and verb == "hook" and agent in known_agents.names()
        for program, verb, agent in zip(words, words[1:], words[2:], strict=False)
    )
