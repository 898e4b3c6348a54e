"""A policy in force, and its verdict on a call."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from twogate.errors import GatewayError
from twogate.model import Action, JsonObject, Verdict
from twogate.permission.policy.policy_set import PolicySet
from twogate.permission.policy.query import query_input
from twogate.telemetry.monitors import timed

_BATCH = 1000


class Policy(ABC):
    """A policy that can decide. `live.py` makes an embedded, a pushed or a central one."""

    engine: Literal["embedded", "opa"]
    digest: str
    files: Mapping[str, str]
    options: JsonObject
    deciding = 0
    """How many decisions are in flight."""

    async def decide(
        self, facts: JsonObject, actions: Sequence[Action], command_args: Collection[str] = ()
    ) -> Verdict:
        """Rule on each action. Raises GatewayError if the policy cannot answer.

        `facts` is the policy's input less `action` and `actions`. `command_args` names the
        arguments that were parsed as commands, which `allow` must not see.
        """
        if not actions:
            raise GatewayError("the call has no action to decide on")
        self.deciding += 1
        try:
            with timed("policy"):
                document = query_input(facts, actions, command_args)
                if len(actions) <= _BATCH:
                    return await self._decide(actions, document)
                return await self._decide_in_batches(actions, document)
        finally:
            self.deciding -= 1

    async def _decide_in_batches(self, actions: Sequence[Action], document: JsonObject) -> Verdict:
        """Each batch has `limits.policy_time` to itself, and other calls get their turn between."""
        parts = []
        for at in range(0, len(actions), _BATCH):
            batch = document["withheld"]["actions"][at : at + _BATCH]
            parts.append(await self._decide(actions[at : at + _BATCH], document | {"batch": batch}))
        if len({(part.policy_digest, part.revision) for part in parts}) > 1:
            raise GatewayError("the policy changed while the call was being decided")
        return replace(parts[0], rulings=tuple(each for part in parts for each in part.rulings))

    @abstractmethod
    async def _decide(self, actions: Sequence[Action], document: JsonObject) -> Verdict:
        """Put one query to the engine."""

    @abstractmethod
    async def probe(self) -> None:
        """Raise GatewayError or ConfigError if the engine could not decide now."""

    @abstractmethod
    async def policy_set(self) -> PolicySet | None:
        """Return the rules themselves, or None if the engine has not yet said which they are."""

    def sources_of(self, digest: str) -> tuple[Mapping[str, str], JsonObject]:
        """Return the files and options behind one of this policy's verdicts."""
        return self.files, self.options

    @abstractmethod
    async def aclose(self) -> None:
        """Release the engine. Later decisions fail."""
