"""Cursor's hook events, and how it wants them answered."""

from collections.abc import Mapping
from typing import Any

from twogate.agents.dialect import AgentDialect, Reply, Stage


class Dialect(AgentDialect):
    events: Mapping[str, Stage] = {
        "preToolUse": "before",
        "beforeShellExecution": "before",
        "beforeMCPExecution": "before",
        "beforeReadFile": "before",
        "postToolUse": "after",
        "postToolUseFailure": "after",
        "stop": "stop",
        "sessionStart": "session_started",
        "sessionEnd": "session_ended",
        "preCompact": "compaction_started",
    }
    silence = b"{}\n"

    def is_guest_of(self, agent: str, payload: dict[str, Any]) -> bool:
        """Cursor also runs the hooks in Claude Code's settings."""
        return agent == "claude" and "cursor_version" in payload

    def before(self, reply: Reply) -> dict[str, Any]:
        """With `failClosed`, an answer without a permission would be a denial."""
        answer: dict[str, Any] = {"permission": reply.decision or "allow"}
        if reply.reason:
            answer |= {"user_message": reply.reason, "agent_message": reply.reason}
        return answer | ({"updated_input": reply.arguments} if reply.arguments else {})

    def note(self, event: str, text: str) -> dict[str, Any]:
        return {"additional_context": text}

    def notice(self, stage: Stage, text: str) -> dict[str, Any]:
        """It shows its user a message only with a refusal, so the model must pass this on."""
        return {}

    def replacement(self, event: str, reply: Reply) -> dict[str, Any]:
        return {"updated_mcp_tool_output": reply.output, "additional_context": reply.reason}

    def block(self, reason: str) -> dict[str, Any]:
        return {"followup_message": reason}
