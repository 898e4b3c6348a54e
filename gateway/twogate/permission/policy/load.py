"""Puts a policy in force, in the engine that the settings name."""

from collections.abc import Awaitable

import structlog

from twogate.config.settings import Limits, PolicySettings
from twogate.errors import ConfigError, GatewayError
from twogate.permission.engines.regorus.engine import EmbeddedEngine
from twogate.permission.policy.active import LocalPolicy, Policy
from twogate.permission.policy.policy_set import PolicySet
from twogate.permission.policy.query import Options

log = structlog.get_logger()


async def load_policy(settings: PolicySettings, limits: Limits, *, patient: bool = False) -> Policy:
    """Raise ConfigError for a fault in the files, and GatewayError if the engine cannot run.

    A `patient` load succeeds while OPA is unreachable. Decisions then fail until it is back.
    """
    if settings.opa is None:
        return await embedded_policy(settings, limits)
    # OPA's client is slow to import.
    from twogate.permission.engines.opa.engine import OpaEngine
    from twogate.permission.policy.central import CentralPolicy

    if not settings.opa.push:
        central = CentralPolicy(settings.opa, limits.policy_time, Options.of(settings))
        return await _connected(central, central.probe(), patient)
    chosen, engine = await PolicySet.read(settings), OpaEngine(settings.opa, limits.policy_time)
    policy = LocalPolicy(chosen, engine, "opa")
    return await _connected(policy, engine.load(chosen.program, chosen.data), patient)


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
    return LocalPolicy(chosen, engine, "embedded")


async def _connected(policy: Policy, first_contact: Awaitable[None], patient: bool) -> Policy:
    try:
        await first_contact
    except BaseException as error:
        if not (patient and isinstance(error, GatewayError)):
            await policy.aclose()
            raise
        log.error(f"every call fails until this is mended: {error}")
    return policy
