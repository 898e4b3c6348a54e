"""Keeps secrets out of a hook's answer, and out of the result of an agent's own tool."""

import json
import os
from dataclasses import replace

from twogate.entrances.hooks.dialects import Reply, loosely
from twogate.entrances.hooks.events import Event
from twogate.feedback.masking import MASKED_NOTE, masks_in_file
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


def unmaskable_read(event: Event) -> str | None:
    """Why Cursor may not read this file: it lets no hook change what its own tool returns."""
    if (event.agent, event.tool, event.stage) != ("cursor", "Read", "before"):
        return None
    keys = ("file_path", "path", "target_file", "absolute_path")
    path = next(filter(None, (event.text("tool_input", key) for key in keys)), "")
    if not (masks := masks_in_file(os.path.join(event.cwd, os.path.expanduser(path)))):
        return None
    return (
        f"This file holds a secret, {min(masks)}, which cannot be masked in this tool's result. "
        "Read it with a shell command such as `cat`, whose output is masked."
    )
