"""How Twogate appears in an agent's settings: as hook commands, and as one MCP server."""

import os
import re
import shlex
import sys
from pathlib import Path

from twogate import known_agents
from twogate.config.folders import launcher_path
from twogate.launch import twogate_argv

MCP_SERVER_NAME = "twogate"
HOOK_TIMEOUT = 90
"""In seconds. The hook denies well before this, since an agent that gives up runs the tool."""

# Scripts for an agent that goes on after a hook that failed, unless that gives 2 and a message.
REFUSE_CALL = '"$@" || { echo "Twogate: its hook failed, so nothing ran." >&2; exit 2; }'
WITHHOLD_RESULT = (
    '"$@" || [ $? = 1 ] || '
    '{ echo "Twogate: its hook failed, so the result is withheld." >&2; exit 2; }'
)

_PROGRAM = re.compile(r"(?:.*[/\\])?twogate(?:\.exe)?")


def program_for_agents() -> list[str]:
    """The words with which an agent starts Twogate. They stay the same across upgrades."""
    return twogate_argv() if sys.platform == "win32" else [str(launcher_path())]


def hook_command(agent: str, config: Path | None) -> str:
    """The command line of a hook for one project, or with no config for all of the user's."""
    scope = ["--config", os.path.abspath(config)] if config else ["--user"]
    return shlex.join([*program_for_agents(), "hook", agent, *scope])


def run_by(script: str, command: str) -> str:
    """The command line of a shell script that has this command as `"$@"`."""
    return f"{shlex.join(['/bin/sh', '-c', script, 'sh'])} {command}"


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
