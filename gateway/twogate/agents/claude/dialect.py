"""How Claude Code wants its hooks answered."""

from typing import Any

from twogate.agents.dialect import AgentDialect, Reply, hook_output


class Dialect(AgentDialect):
    def replacement(self, event: str, reply: Reply) -> dict[str, Any]:
        return hook_output(event, updatedToolOutput=reply.output, additionalContext=reply.reason)
