"""How Codex wants its hooks answered."""

from typing import Any

from twogate.agents.dialect import AgentDialect, Reply


class Dialect(AgentDialect):
    def before(self, reply: Reply) -> dict[str, Any]:
        """Codex runs the tool after an `ask`, and takes an `allow` only together with a rewrite."""
        if reply.decision in ("deny", "ask"):
            return super().before(Reply("deny", reply.reason))
        return super().before(Reply("allow", arguments=reply.arguments)) if reply.arguments else {}
