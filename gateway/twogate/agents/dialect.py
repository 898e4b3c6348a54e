"""What an agent calls its hook events, and the JSON in which it wants a hook's answer.

Dialects use only the standard library, so that a denial can be given whatever else is broken.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from twogate import known_agents
from twogate.formats import lenient_json

Stage = Literal[
    "request",  # the user's request is about to go to the model
    "before",  # a tool is about to run
    "prompt",  # the agent is about to ask its user about a call
    "after",  # a tool has run
    "stop",  # the agent is about to end its turn
    "session_started",
    "session_ended",
    "compaction_started",
    "compaction_finished",
    "other",
]


@dataclass(frozen=True)
class Reply:
    """Twogate's answer to one event, in no agent's dialect."""

    decision: Literal["allow", "ask", "deny"] | None = None
    """None raises no objection, and leaves the agent's own prompts as they are."""
    reason: str = ""
    """After a tool, a note for the model. At a stop, why the agent must go on. At the user's
    request, why that is not sent."""
    arguments: dict[str, Any] | None = None
    """All of the tool's arguments, if they were rewritten."""
    output: Any = None
    """What the model reads in place of the tool's result."""
    notice: str = ""
    """What the agent is to show its user."""


class AgentDialect:
    """The events and answers that most agents share. An agent's `Dialect` subclasses this."""

    events: Mapping[str, Stage] = {
        "UserPromptSubmit": "request",
        "PreToolUse": "before",
        "PermissionRequest": "prompt",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
        "Stop": "stop",
        "SessionStart": "session_started",
        "SessionEnd": "session_ended",
        "PreCompact": "compaction_started",
        "PostCompact": "compaction_finished",
    }
    checked_afterwards: tuple[str, ...] = ()
    """The tools whose result is withheld unless Twogate could check it for secrets."""
    silence = b""
    """The answer that says nothing."""

    def is_guest_of(self, agent: str, payload: dict[str, Any]) -> bool:
        """Whether this agent sent the payload, although to a hook that names another agent."""
        return False

    def before(self, reply: Reply) -> dict[str, Any]:
        """Return the answer to a call that is about to run."""
        return hook_output(
            "PreToolUse",
            permissionDecision=reply.decision,
            permissionDecisionReason=reply.reason,
            updatedInput=reply.arguments,
        )

    def note(self, event: str, text: str) -> dict[str, Any]:
        """Return the answer that adds a note to a tool's result."""
        return hook_output(event, additionalContext=text)

    def notice(self, stage: Stage, text: str) -> dict[str, Any]:
        """Return what to add to an answer for the agent to show its user a message."""
        return {"systemMessage": text}

    def replacement(self, event: str, reply: Reply) -> dict[str, Any]:
        """Return the answer that puts `reply.output` in the place of a tool's result."""
        output = reply.output
        text = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
        return self.block(f"{reply.reason}\nIts result:\n{text}")

    def block(self, reason: str) -> dict[str, Any]:
        """Return the answer that holds back a request, or sends a stopping agent back to work."""
        return {"decision": "block", "reason": reason}

    def render(self, stage: Stage, event: str, reply: Reply) -> bytes:
        """Return the hook's standard output."""
        # A tool's result is withheld in the words that would have stopped the tool.
        if stage == "prompt" and reply.decision == "deny":
            answer = hook_output(event, decision={"behavior": "deny", "message": reply.reason})
        elif stage == "before" or reply.decision == "deny":
            answer = self.before(reply)
        elif stage == "prompt" and reply.decision == "allow":
            answer = hook_output(event, decision={"behavior": "allow"})
        elif stage == "after" and reply.output is not None:
            answer = self.replacement(event, reply)
        elif stage in ("after", "session_started") and reply.reason:
            answer = self.note(event, reply.reason)
        elif stage in ("stop", "request") and reply.reason:
            answer = self.block(reply.reason)
        else:
            answer = {}
        if reply.notice:
            answer |= self.notice(stage, reply.notice)
        return f"{json.dumps(answer)}\n".encode() if answer else self.silence


def hook_output(event: str, **fields: Any) -> dict[str, Any]:
    """Return a `hookSpecificOutput` with the fields that are not empty."""
    given = {key: value for key, value in fields.items() if value}
    return {"hookSpecificOutput": {"hookEventName": event, **given}} if given else {}


def dialect_of(agent: str) -> AgentDialect:
    dialect: AgentDialect = known_agents.load(agent, "dialect").Dialect()
    return dialect


def sender(agent: str, payload: Any) -> str:
    """Return the agent that sent this payload to `agent`'s hook."""
    others = known_agents.names() if isinstance(payload, dict) else []
    return next((name for name in others if dialect_of(name).is_guest_of(agent, payload)), agent)


def stage_of(agent: str, payload: Any) -> Stage:
    """Return the stage of a payload's event. One that names no event counts as a call.

    Other agents' names count too, so that a hook which was copied between agents lets no call by.
    """
    name = payload.get("hook_event_name") if isinstance(payload, dict) else None
    if not isinstance(name, str) or not name:
        return "before"
    for each in (agent, *known_agents.names()):
        for event, stage in dialect_of(each).events.items():
            if event.lower() == name.lower():
                return stage
    return "other"


def failure_answer(agent: str, data: bytes, cause: str) -> tuple[bytes, bytes]:
    """Return the standard output and error of a hook that could not do its work.

    Only a call is denied: an agent that was not allowed to stop would never end.
    """
    payload = lenient_json.loads(data)
    agent = sender(agent, payload)
    dialect, stage = dialect_of(agent), stage_of(agent, payload)
    if stage == "after" and payload.get("tool_name") in dialect.checked_afterwards:
        reason = f"Twogate: The result could not be checked for secrets: {cause}"
    elif stage == "before":
        reason = (
            f"Twogate: Gateway error: {cause.rstrip('.')}. Nothing ran. This is a fault in Twogate "
            "or its set-up, and changing the call will not help. Tell the user; `twogate doctor` "
            "may help."
        )
    else:
        return b"", f"twogate: this event was not recorded: {cause}\n".encode(errors="replace")
    return dialect.render(stage, "", Reply("deny", reason)), b""
