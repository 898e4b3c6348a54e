"""A call that an agent is about to make, put to the gateway."""

import asyncio
import contextlib
import functools
from dataclasses import replace

from twogate.actions.files import Paths
from twogate.agents.adapter import adapter_of
from twogate.agents.events import Event
from twogate.agents.intents import command_of, intent_of
from twogate.entrances.hooks.prompts import ways_out
from twogate.errors import TwogateError
from twogate.model import (
    Decision,
    Result,
    Status,
    Tool,
    ToolCall,
    Verdict,
)
from twogate.pipeline import agent_rules
from twogate.pipeline.gateway import Gateway
from twogate.pipeline.own_tool import OwnTool
from twogate.stages import Admitted, new_id


async def check_instructions(gateway: Gateway, event: Event) -> str:
    """Why the user's request must not reach the model, or nothing. A refusal is recorded."""
    call = ToolCall(event.caller, new_id(), "instructions", {})
    own, _ = await asyncio.to_thread(_checked, gateway, event, OwnTool(Tool(call.tool, {})))
    if not own.objection:
        return ""
    await gateway.admit(call, own)
    return f"Twogate: {own.objection.rules[0].reason}"


async def admit(
    gateway: Gateway,
    event: Event,
    tool: Tool,
    likeness: str,
    longest_wait: float,
    *,
    unasked: bool = False,
) -> tuple[Admitted | Result, list[str]]:
    """`unasked` says that the agent's own prompt can no longer be used."""
    settings, adapter = gateway.settings, adapter_of(event.agent)
    call = ToolCall(
        event.caller, event.call_id, tool.name, event.arguments, subagent=event.subagent
    )
    call = await gateway.handovers.with_free_id(call, likeness)
    intent = functools.partial(intent_of, event, tool, settings)
    prompts = not unasked and functools.partial(adapter.can_prompt, event)
    wrappable = bool(command_of(event, tool)) and not adapter.is_follow_up(event)
    wrappable = wrappable and not await asyncio.to_thread(adapter.has_own_sandbox, event)
    own = OwnTool(tool, intent, wrappable, prompts)
    own, secrets = await asyncio.to_thread(_checked, gateway, event, own)
    answer = await gateway.admit(call, own, longest_wait)
    if isinstance(answer, Result) and answer.status is Status.APPROVAL_PENDING:
        if answer.permission.by == "handler":
            return answer, secrets
        # With no prompt, only the model can pass this on.
        with contextlib.suppress(TwogateError):
            verdict = (await gateway.check(call, stand_in=own)).verdict
            if lines := await remedies(gateway, event, tool, call, verdict):
                note = "\n".join(("Show the user this too. It is for them alone to do:", *lines))
                return replace(answer, message=f"{answer.message}\n{note}"), secrets
    return answer, secrets


async def remedies(
    gateway: Gateway, event: Event, tool: Tool, call: ToolCall, verdict: Verdict
) -> list[str]:
    """What the user could do so that calls like this one no longer ask."""
    adapter, is_cause = adapter_of(event.agent), False
    if adapter.sandbox_can_be_replaced and verdict.by != "handler" and command_of(event, tool):
        intent = functools.partial(intent_of, event, tool, gateway.settings)
        ours = OwnTool(tool, intent, wrappable=True)
        if _is_wrapped(gateway, ours) and adapter.has_own_sandbox(event):
            with contextlib.suppress(TwogateError):
                ours, _ = await asyncio.to_thread(_checked, gateway, event, ours)
                supposed = await gateway.check(call, stand_in=ours)
                is_cause = supposed.verdict.decision is Decision.ALLOW
    return ways_out(verdict, tool, event.agent if is_cause else None)


def _is_wrapped(gateway: Gateway, own: OwnTool) -> bool:
    settings = gateway.settings
    return own.wrappable and settings.profiles[settings.profile].isolated and not settings.observing


def _checked(gateway: Gateway, event: Event, own: OwnTool) -> tuple[OwnTool, list[str]]:
    settings, wrapped = gateway.settings, _is_wrapped(gateway, own)
    paths = Paths(str(settings.workspace), gateway.isolator.secrets)
    objection, secrets = agent_rules.check(event, own.tool, settings, paths, wrapped=wrapped)
    return replace(own, objection=objection), secrets
