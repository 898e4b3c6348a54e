"""How Claude Code wants its hooks answered."""

from typing import Any

from twogate.agents.dialect import Dialect, Reply, hook_output


class _Claude(Dialect):
    def replacement(self, event: str, reply: Reply) -> dict[str, Any]:
        return hook_output(event, updatedToolOutput=reply.output, additionalContext=reply.reason)


DIALECT = _Claude()
