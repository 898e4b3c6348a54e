"""What goes in an agent's settings, so that it calls `twogate hook`."""

import os
import re
import shlex
import sys
from pathlib import Path

from twogate.launch import twogate_argv
from twogate.model import JsonObject

MCP_SERVER_NAME = "twogate"

# The hook gives up and denies well before this, since an agent that gives up runs the tool.
_TIMEOUT = 90
_TURN = ("UserPromptSubmit", "Stop")
_SESSION = ("SessionStart", "SessionEnd")
_COMPACTION = ("PreCompact", "PostCompact")
_GUARDS = {
    "claude": ("PreToolUse",),
    "codex": ("PreToolUse",),
    "gemini": ("BeforeTool",),
    "cursor": ("preToolUse", "beforeShellExecution", "beforeMCPExecution"),
}
_REPORTS = {
    "claude": ("PostToolUse", "PostToolUseFailure", *_TURN, *_SESSION, *_COMPACTION),
    "codex": ("PermissionRequest", "PostToolUse", *_TURN, *_SESSION, *_COMPACTION),
    # Gemini's PreCompress fires on every turn, whether or not anything is compressed.
    "gemini": ("AfterTool", "BeforeAgent", "AfterAgent", *_SESSION),
    "cursor": (
        "postToolUse",
        "postToolUseFailure",
        "stop",
        "sessionStart",
        "sessionEnd",
        "preCompact",
    ),
}
# Gemini goes on after a hook that was killed, and stops only for status 2 with a message.
_FAIL_CLOSED = {
    "BeforeTool": '"$@" || { echo "Twogate: its hook failed, so nothing ran." >&2; exit 2; }',
    "AfterTool": (
        '"$@" || [ $? = 1 ] || '
        '{ echo "Twogate: its hook failed, so the result is withheld." >&2; exit 2; }'
    ),
}
_PROGRAM = re.compile(r"(?:.*[/\\])?twogate(?:\.exe)?")


def hook_settings(agent: str, config: Path) -> JsonObject:
    """The whole `hooks` object of that agent's settings file."""
    command = shlex.join([*twogate_argv(), "hook", agent, "--config", os.path.abspath(config)])
    events = (*_GUARDS[agent], *_REPORTS[agent])
    return {event: [_entry(agent, event, command)] for event in events}


def _entry(agent: str, event: str, command: str) -> JsonObject:
    guards = event in _GUARDS[agent]
    if agent == "cursor":
        return {"command": command, "timeout": _TIMEOUT, **({"failClosed": True} if guards else {})}
    handler: JsonObject = {"type": "command", "command": command, "timeout": _TIMEOUT}
    if agent == "gemini":
        handler["timeout"] = _TIMEOUT * 1000
        if event in _FAIL_CLOSED and sys.platform != "win32":
            shell = shlex.join(["/bin/sh", "-c", _FAIL_CLOSED[event], "sh"])
            handler["command"] = f"{shell} {command}"
    elif guards:
        handler["onFailure"] = "block"
    elif (agent, event) == ("codex", "SessionEnd"):
        handler["timeout"] = 3  # the most that Codex accepts
    return {"hooks": [handler]}


def is_twogate_hook(command: str) -> bool:
    """Whether this command line runs `twogate hook AGENT`, from any installation."""
    try:
        words = shlex.split(command)
    except ValueError:
        return False
    return any(
        _PROGRAM.fullmatch(program) and verb == "hook" and agent in _GUARDS
        for program, verb, agent in zip(words, words[1:], words[2:], strict=False)
    )
