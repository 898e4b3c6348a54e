"""Keeps secrets out of a hook's answer, and out of the result of an agent's own tool."""

import json
import os
from dataclasses import replace
from pathlib import Path

from twogate.actions.searches.ignores import GIT, Ignores, top_of
from twogate.agents.dialect import Reply, loosely
from twogate.agents.events import Event
from twogate.feedback.masks import MASKED_NOTE, masks_in_file
from twogate.masking import masked, masked_text

_CAN_REPLACE = (("claude", "PostToolUse"), ("codex", "PostToolUse"), ("gemini", "AfterTool"))


def masked_reply(event: Event, reply: Reply, *, observing: bool) -> Reply:
    reason = masked_text(reply.reason)
    if reason != reply.reason:
        reply = replace(reply, reason=f"{reason}\n{MASKED_NOTE}")
    is_cursors_mcp = (event.agent, event.name, event.tool[:4]) == ("cursor", "postToolUse", "MCP:")
    can_replace = is_cursors_mcp or (event.agent, event.name) in _CAN_REPLACE
    if observing or reply.decision == "deny" or not can_replace:
        return reply
    response = event.payload.get("tool_output" if is_cursors_mcp else "tool_response")
    if is_cursors_mcp and isinstance(response, str):
        response = loosely(response.encode(errors="replace")) or response
    if event.agent == "gemini" and isinstance(response, dict):
        response = response.get("llmContent", response)
    if (shown := masked(response)) is response:
        return reply
    note = "\n".join(filter(None, (f"Twogate: The tool ran. {MASKED_NOTE}", reply.reason)))
    if event.agent in ("codex", "gemini") and not isinstance(shown, str):
        shown = json.dumps(shown, ensure_ascii=False)
    return replace(reply, reason=note, output=shown)


def unmaskable_read(event: Event, workspace: Path) -> str | None:
    """Why Cursor may not read this file: it lets no hook change what its own tool returns."""
    if (event.agent, event.tool, event.stage) != ("cursor", "Read", "before"):
        return None
    keys = ("file_path", "path", "target_file", "absolute_path")
    path = next(filter(None, (event.text("tool_input", key) for key in keys)), "")
    path = os.path.realpath(os.path.join(event.cwd, os.path.expanduser(path)))
    # Cursor's edits read through this tool too, so a denial would leave a test fixture uneditable.
    if not (masks := masks_in_file(path, only_given=_is_shared(path, str(workspace)))):
        return None
    return (
        f"This file holds a secret, {min(masks)}, which cannot be masked in this tool's result. "
        "Read it with a shell command such as `cat`, whose output is masked."
    )


def _is_shared(path: str, workspace: str) -> bool:
    """A file of the project that git does not ignore is meant for others to read."""
    if not (file := Path(path)).is_relative_to(workspace):
        return False
    relative, ignores = file.relative_to(workspace), Ignores((GIT,), top_of(workspace) or workspace)
    return ".git" not in relative.parts and not any(
        ignores.says(os.path.join(workspace, each), is_folder=each != relative)
        for each in (relative, *relative.parents[:-1])
    )
