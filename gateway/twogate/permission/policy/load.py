"""Puts a policy in force, in the engine that the settings name."""

from collections.abc import Sequence

import structlog

from twogate.config.settings import Limits, PolicySettings
from twogate.errors import ConfigError, GatewayError
from twogate.model import Action, JsonObject, Verdict
from twogate.permission.engines import ENTRY
from twogate.permission.engines.regorus.engine import EmbeddedEngine
from twogate.permission.policy.active import Policy
from twogate.permission.policy.policy_set import PolicySet
from twogate.permission.policy.query import options_of

log = structlog.get_logger()


class _EmbeddedPolicy(Policy):
    def __init__(self, chosen: PolicySet, engine: EmbeddedEngine) -> None:
        self.engine, self._engine, self._query = "embedded", engine, chosen.query
        self.digest, self.files, self.options = chosen.digest, chosen.files, chosen.options

    async def _decide(self, actions: Sequence[Action], document: JsonObject) -> Verdict:
        answers = await self._engine.evaluate(ENTRY, document)
        return Verdict(self._query.read(actions, answers), self.digest)

    async def probe(self) -> None:
        """Do nothing, since the next query replaces a worker that has died."""

    async def aclose(self) -> None:
        await self._engine.aclose()


async def load_policy(settings: PolicySettings, limits: Limits, *, patient: bool = False) -> Policy:
    """Raise ConfigError for a fault in the files, and GatewayError if the engine cannot run.

    A `patient` load succeeds while OPA is unreachable. Decisions then fail until it is back.
    """
    if settings.opa is None:
        return await embedded_policy(settings, limits)
    # OPA's client is slow to import.
    from twogate.permission.policy.central import CentralPolicy
    from twogate.permission.policy.pushed import PushedPolicy

    policy: Policy
    if settings.opa.push:
        policy = PushedPolicy(await PolicySet.read(settings), settings.opa, limits.policy_time)
    else:
        local = options_of(settings.default, settings.disable)
        policy = CentralPolicy(settings.opa, limits.policy_time, local)
    try:
        await policy.probe()
    except BaseException as error:
        if not (patient and isinstance(error, GatewayError)):
            await policy.aclose()
            raise
        log.error(f"every call fails until this is mended: {error}")
    return policy


async def embedded_policy(given: PolicySet | PolicySettings, limits: Limits) -> Policy:
    """Put a set, or the files that some settings name, in force in the embedded engine."""
    engine = EmbeddedEngine(limits.policy_time)
    try:
        chosen = given if isinstance(given, PolicySet) else await PolicySet.read(given, engine)
        await engine.load(chosen.program, chosen.data)
    except BaseException as error:
        await engine.aclose()
        if isinstance(error, RecursionError):
            raise ConfigError("a policy file is nested too deeply") from None
        raise
    return _EmbeddedPolicy(chosen, engine)
