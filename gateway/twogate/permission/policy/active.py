"""A policy in force, and its verdict on a call."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from twogate.config.settings import Limits, PolicySettings
from twogate.errors import ConfigError, GatewayError
from twogate.model import Action, JsonObject, Verdict
from twogate.permission.engines.engine import Engine
from twogate.permission.engines.regorus.engine import EmbeddedEngine
from twogate.permission.policy.policy_set import PolicySet
from twogate.permission.policy.query import ENTRY, query_input
from twogate.telemetry.observers import timed

_BATCH = 1000


class Policy:
    def __init__(
        self, chosen: PolicySet, engine: Engine, name: Literal["embedded", "opa"] = "embedded"
    ) -> None:
        self._engine, self._query = engine, chosen.query
        self.engine = name
        self.files: Mapping[str, str] = chosen.files
        self.options, self.digest = chosen.options, chosen.digest
        self.deciding = 0
        """How many decisions are in flight."""

    @classmethod
    async def load(
        cls, settings: PolicySettings, limits: Limits, *, patient: bool = False
    ) -> "Policy":
        """Raises ConfigError for a fault in the files, GatewayError if the engine cannot run.

        A `patient` load succeeds while OPA is away. Decisions then fail until it is back.
        """
        if settings.opa is None:
            return await cls._embed(settings, limits)
        from twogate.permission.policy.load import start  # slow to import

        return await start(settings, settings.opa, limits.policy_time, patient)

    @classmethod
    async def of(cls, chosen: PolicySet, limits: Limits) -> "Policy":
        """Put a set in force in the embedded engine."""
        return await cls._embed(chosen, limits)

    @classmethod
    async def _embed(cls, given: PolicySet | PolicySettings, limits: Limits) -> "Policy":
        engine = EmbeddedEngine(limits.policy_time)
        try:
            chosen = given if isinstance(given, PolicySet) else await PolicySet.read(given, engine)
            await engine.load(chosen.program, chosen.data)
        except BaseException as error:
            await engine.aclose()
            if isinstance(error, RecursionError):
                raise ConfigError("a policy file is nested too deeply") from None
            raise
        return cls(chosen, engine)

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

    async def probe(self) -> None:
        """Raises GatewayError or ConfigError if the engine could not decide now."""
        await self._engine.probe()

    async def _decide(self, actions: Sequence[Action], document: JsonObject) -> Verdict:
        answers = await self._engine.evaluate(ENTRY, document)
        return Verdict(self._query.read(actions, answers), self.digest)

    def described(self, digest: str) -> tuple[Mapping[str, str], JsonObject]:
        """The files and options behind one of this policy's verdicts."""
        assert digest == self.digest
        return self.files, self.options

    async def aclose(self) -> None:
        await self._engine.aclose()
