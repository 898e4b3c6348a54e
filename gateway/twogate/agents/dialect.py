"""An answer, as each agent wants to hear it. Only the standard library is used, so that a
denial can be given whatever else is broken.
"""

import json
from dataclasses import dataclass
from typing import Any, Literal

Stage = Literal[
    "request", "before", "prompt", "after", "stop", "start", "end", "compaction", "other"
]

_STAGES: dict[Stage, tuple[str, ...]] = {
    "request": ("userpromptsubmit", "beforeagent"),
    "before": (
        *("pretooluse", "beforetool"),
        *("beforeshellexecution", "beforemcpexecution", "beforereadfile"),
    ),
    "prompt": ("permissionrequest",),
    "after": ("posttooluse", "posttoolusefailure", "aftertool"),
    "stop": ("stop", "afteragent"),
    "start": ("sessionstart",),
    "end": ("sessionend",),
    "compaction": ("precompact", "postcompact"),
}
_CHECKED_AFTERWARDS = ("grep_search", "search_file_content")
"""Gemini's searches, which cannot be told to leave secret files out."""


@dataclass(frozen=True)
class Reply:
    decision: Literal["allow", "ask", "deny"] | None = None
    """None raises no objection, and leaves the agent's own prompts as they are."""
    reason: str = ""
    """After a tool, a note for the model. At a stop, why the agent must go on. At the user's
    request, why that is not sent."""
    arguments: dict[str, Any] | None = None
    """All of the tool's arguments, if they were rewritten."""
    output: Any = None
    """What the model reads in place of the tool's result."""


def stage_of(payload: Any) -> Stage:
    """What cannot be told apart from a call about to run is taken for one."""
    name = payload.get("hook_event_name") if isinstance(payload, dict) else None
    if not isinstance(name, str) or not name:
        return "before"
    return next((stage for stage, names in _STAGES.items() if name.lower() in names), "other")


def speaker(agent: str, payload: Any) -> str:
    """Cursor also runs the hooks in Claude Code's settings."""
    is_cursor = agent == "claude" and isinstance(payload, dict) and "cursor_version" in payload
    return "cursor" if is_cursor else agent


def loosely(payload: bytes) -> Any:
    """Whatever can be read of a payload, to address an answer by. Nothing is permitted on this."""
    try:
        return json.loads(payload.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return None


def render(agent: str, stage: Stage, event: str, reply: Reply) -> bytes:
    if stage == "before":
        answer = _BEFORE[agent](reply)
    elif stage == "prompt" and reply.decision == "allow":
        answer = _specific(event, decision={"behavior": "allow"})
    elif stage == "after" and reply.output is not None:
        answer = _replacement(agent, event, reply)
    elif stage == "after" and reply.reason:
        note = reply.reason
        cursor = {"additional_context": note}
        answer = cursor if agent == "cursor" else _specific(event, additionalContext=note)
    elif stage in ("stop", "request") and reply.reason:
        cursor = {"followup_message": reply.reason}
        answer = cursor if agent == "cursor" else {"decision": "block", "reason": reply.reason}
    else:
        answer = {}
    return f"{json.dumps(answer)}\n".encode() if answer or agent == "cursor" else b""


def failure(agent: str, payload: bytes, cause: str) -> tuple[bytes, bytes]:
    """Standard output and error. Only a call can be denied: blocking a stop would never end."""
    read = loosely(payload)
    if stage_of(read) == "after" and read.get("tool_name") in _CHECKED_AFTERWARDS:
        reason = f"Twogate: The result could not be checked for secrets: {cause}"
        return render(agent, "before", "", Reply("deny", reason)), b""
    if stage_of(read) != "before":
        return b"", f"twogate: this event was not recorded: {cause}\n".encode(errors="replace")
    reason = (
        f"Twogate: Gateway error: {cause.rstrip('.')}. Nothing ran. This is a fault in Twogate or "
        "its set-up, and changing the call will not help. Tell the user; `twogate doctor` may help."
    )
    return render(speaker(agent, read), "before", "", Reply("deny", reason)), b""


def _specific(event: str, **fields: Any) -> dict[str, Any]:
    given = {key: value for key, value in fields.items() if value}
    return {"hookSpecificOutput": {"hookEventName": event, **given}} if given else {}


def _replacement(agent: str, event: str, reply: Reply) -> dict[str, Any]:
    if agent == "claude":
        return _specific(event, updatedToolOutput=reply.output, additionalContext=reply.reason)
    if agent == "cursor":
        return {"updated_mcp_tool_output": reply.output, "additional_context": reply.reason}
    return {"decision": "block", "reason": f"{reply.reason}\nIts result:\n{reply.output}"}


def _claude(reply: Reply) -> dict[str, Any]:
    return _specific(
        "PreToolUse",
        permissionDecision=reply.decision,
        permissionDecisionReason=reply.reason,
        updatedInput=reply.arguments,
    )


def _codex(reply: Reply) -> dict[str, Any]:
    """Codex runs the tool after an `ask`, and takes an `allow` only together with a rewrite."""
    if reply.decision in ("deny", "ask"):
        return _claude(Reply("deny", reply.reason))
    return _claude(Reply("allow", arguments=reply.arguments)) if reply.arguments else {}


def _gemini(reply: Reply) -> dict[str, Any]:
    if reply.decision in ("deny", "ask"):
        return {"decision": "deny", "reason": reply.reason}
    decided = {"decision": "allow"} if reply.decision else {}
    return decided | _specific("BeforeTool", tool_input=reply.arguments)


def _cursor(reply: Reply) -> dict[str, Any]:
    """With `failClosed`, silence would be a denial."""
    answer: dict[str, Any] = {"permission": reply.decision or "allow"}
    if reply.reason:
        answer |= {"user_message": reply.reason, "agent_message": reply.reason}
    return answer | ({"updated_input": reply.arguments} if reply.arguments else {})


_BEFORE = {"claude": _claude, "codex": _codex, "gemini": _gemini, "cursor": _cursor}
