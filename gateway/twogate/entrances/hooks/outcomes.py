"""What an agent says came of a tool that it ran itself."""

import json
import re
from typing import Any

from twogate.agents.dialect import loosely
from twogate.agents.events import Event
from twogate.agents.settings_files import dig
from twogate.entrances.hooks.agent_settings import transcript
from twogate.entrances.hooks.wrapper_command import runs_in_background
from twogate.isolation.cell import Clip
from twogate.model import Isolation, Outcome, Status, text_block

_SHELLS = ("Bash", "PowerShell", "Shell", "run_shell_command")
_EXIT_CODE = re.compile(r"^Exit [Cc]ode:? (-?\d{1,9})$", re.M)
_KILLED = re.compile(r"^(Signal: |Command was .*cancelled)", re.M)
_GOES_ON = re.compile(r"^Command (moved to|is running in)", re.M)


def reported_outcome(event: Event, most: int) -> Outcome:
    payload = event.payload
    keys = ("tool_response", "tool_output", "error", "error_message")
    response = next((payload[key] for key in keys if payload.get(key) is not None), "")
    failed = event.name.endswith("Failure")
    if isinstance(response, dict):
        failed |= bool(response.get("isError") or response.get("interrupted"))
        failed |= response.get("success") is False and not event.tool.startswith("mcp__")
        if event.agent == "gemini":
            failed |= bool(response.get("error"))
            response = response.get("llmContent", response)
    text = response if isinstance(response, str) else json.dumps(response, ensure_ascii=False)
    if runs_in_background(event) and event.tool in (*_SHELLS, "Monitor"):
        status, code = Status.UNRESOLVED, None
    elif event.tool in _SHELLS and not event.name.endswith("Failure"):
        status, code = _command_ending(event, text)
    else:
        stated_first = event.name.endswith("Failure") or event.tool == "apply_patch"
        found = _EXIT_CODE.match(text) if stated_first else None
        status, code = Status.OK, int(found[1]) if found else None
    status = Status.TOOL_ERROR if failed or code else status
    clip = Clip(most)
    clip.add(text.encode())
    content = (text_block(clip.text()),)
    return Outcome(status, Isolation("none"), content, code, unreported=status is Status.UNRESOLVED)


def _command_ending(event: Event, text: str) -> tuple[Status, int | None]:
    """An exit status other than 0 outweighs the status that is returned with it."""
    code: Any = None
    if event.agent == "gemini":  # it states the status after the output, unless that is 0
        code = int([0, *_EXIT_CODE.findall(text)][-1])
        if not code and _KILLED.search(text):
            return Status.TOOL_ERROR, None
        code = None if not code and _GOES_ON.search(text) else code
    elif event.agent == "codex":
        code = _code_in_transcript(event)
    elif event.agent == "cursor":
        code = dig(loosely(text.encode()), "exitCode")
    else:  # Claude Code reports a failure as another event, unless it has a reading of the status
        response = loosely(text.encode())
        if not dig(response, "backgroundTaskId"):
            doubts = (dig(response, key) for key in ("interrupted", "returnCodeInterpretation"))
            return Status.OK, 0 if isinstance(response, dict) and not any(doubts) else None
    return (Status.OK, code) if type(code) is int else (Status.UNRESOLVED, None)


def _code_in_transcript(event: Event) -> Any:
    """Codex tells a hook only the output. Its transcript, if it keeps one, has the exit status."""
    turn = event.payload.get("turn_id")
    for record in transcript(event, json.dumps(event.call_id), "event_msg"):
        if (dig(record, "item", "id"), dig(record, "turn_id")) == (event.call_id, turn):
            return dig(record, "item", "exit_code")
    return None
