"""What Twogate asks of a Rego engine."""

from collections.abc import Sequence
from typing import Any, Protocol

from twogate.model import JsonObject
from twogate.permission.rego.syntax import Module

ENTRY = "data.twogate_gateway.answers"
"""The rule that answers for a call. `policy/query.py` writes it."""


class Engine(Protocol):
    """Evaluates Rego. It knows nothing of calls or verdicts."""

    async def load(self, modules: Sequence[Module], data: JsonObject) -> None:
        """Put these in force, and nothing else. Raises ConfigError if they do not compile."""

    async def evaluate(self, rule: str, document: JsonObject) -> Any:
        """Return the value of a rule such as `data.a.b`, with `document` as its input.

        Raises GatewayError if the rule is undefined, a builtin fails, time runs out or the engine
        is unreachable. It is safe to call concurrently, and to cancel.
        """

    async def probe(self) -> None:
        """Raise GatewayError if the engine is unreachable, ConfigError if it refuses the policy."""

    async def aclose(self) -> None: ...
