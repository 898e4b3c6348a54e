"""Gemini CLI's hook events, and how it wants them answered."""

from collections.abc import Mapping
from typing import Any

from twogate.agents.dialect import AgentDialect, Reply, Stage, hook_output

GREP_TOOLS = ("grep_search", "search_file_content")
"""These searches cannot be told to leave secret files out."""


class Dialect(AgentDialect):
    events: Mapping[str, Stage] = {
        "BeforeAgent": "request",
        "BeforeTool": "before",
        "AfterTool": "after",
        "AfterAgent": "stop",
        "SessionStart": "session_started",
        "SessionEnd": "session_ended",
    }
    checked_afterwards = GREP_TOOLS

    def before(self, reply: Reply) -> dict[str, Any]:
        if reply.decision in ("deny", "ask"):
            return {"decision": "deny", "reason": reply.reason}
        decided = {"decision": "allow"} if reply.decision else {}
        return decided | hook_output("BeforeTool", tool_input=reply.arguments)
