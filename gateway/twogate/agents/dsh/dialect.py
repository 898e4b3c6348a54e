"""How DeepSeek Harness's bridge for Claude Code's hooks wants them answered."""

import re
from typing import Any

from twogate.agents.dialect import AgentDialect

_TRANSCRIPT = re.compile(r"[/\\]session(\.\w+)?\.jsonl(\.zstd)?\Z")
_TOOLS = ("bash", "pwsh", "read", "read_image", "write", "edit", "str_replace_editor", "grep")


class Dialect(AgentDialect):
    """The bridge takes the usual answers, but ignores rewritten arguments and notices."""

    def is_guest_of(self, agent: str, payload: dict[str, Any]) -> bool:
        """The bridge may be given Claude Code's own settings. Its payloads do not name it."""
        if agent != "claude" or "permission_mode" in payload:
            return False
        is_own_transcript = _TRANSCRIPT.search(str(payload.get("transcript_path")))
        return bool(is_own_transcript) or payload.get("tool_name") in _TOOLS
