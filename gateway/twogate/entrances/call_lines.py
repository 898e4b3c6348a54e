"""JSON Lines of calls in, and a line out for each, in order."""

import os

from twogate.config.settings import Settings
from twogate.entrances.call_shapes import read_call
from twogate.entrances.stdio import Input, Output
from twogate.errors import GatewayError, InputError
from twogate.model import Caller, JsonObject, Status, ToolCall
from twogate.pipeline.gateway import Gateway
from twogate.telemetry.monitors import continue_trace_of


async def run_calls(settings: Settings, caller: Caller, source: Input, output: Output) -> None:
    """Run each line's call, and write its result. This is `twogate call`."""
    continue_trace_of(os.environ)
    async with Gateway.open(settings) as gateway:
        async for line in source.lines(settings.limits.request):
            result = await gateway.call(read_call(line, caller, settings.limits))
            await output.write(result.to_json())


async def check_calls(settings: Settings, caller: Caller, source: Input, output: Output) -> None:
    """Decide each line's call without running or recording it. This is `twogate check`."""
    async with Gateway.open(settings) as gateway:
        async for line in source.lines(settings.limits.request):
            await output.write(await _checked(gateway, read_call(line, caller, settings.limits)))


async def _checked(gateway: Gateway, call: ToolCall) -> JsonObject:
    try:
        verdict = (await gateway.check(call)).verdict
    except (InputError, GatewayError) as error:
        status = Status.INVALID_INPUT if isinstance(error, InputError) else Status.GATEWAY_ERROR
        undecided: JsonObject = {"decision": None, "by": None, "rules": [], "actions": []}
        return {"call_id": call.call_id, **undecided, "status": status, "message": str(error)}
    return {
        "call_id": call.call_id,
        "decision": verdict.decision,
        "by": verdict.by,
        "rules": [rule.to_json() for rule in verdict.rules],
        "actions": [ruling.action.to_json() for ruling in verdict.rulings],
    }
