"""Putting a policy in force on the OPA that the settings name."""

from functools import partial

import structlog

from twogate.config.settings import OpaSettings, PolicySettings
from twogate.errors import GatewayError
from twogate.permission.engines.opa.engine import OpaEngine
from twogate.permission.policy.active import Policy
from twogate.permission.policy.central import CentralPolicy
from twogate.permission.policy.policy_set import PolicySet
from twogate.permission.policy.query import Options

log = structlog.get_logger()


async def start(
    settings: PolicySettings, opa: OpaSettings, time_limit: float, patient: bool
) -> Policy:
    if opa.push:
        chosen = await PolicySet.read(settings)
        engine = OpaEngine(opa, time_limit)
        policy, connect = (
            Policy(chosen, engine, "opa"),
            partial(engine.load, chosen.program, chosen.data),
        )
    else:
        local = Options.from_json({"default": settings.default, "disable": settings.disable})
        policy = central = CentralPolicy(opa, time_limit, local)
        connect = partial(central.connect)
    try:
        await connect()
    except BaseException as error:
        if not (patient and isinstance(error, GatewayError)):
            await policy.aclose()
            raise
        log.error(f"every call fails until this is mended: {error}")
    return policy
