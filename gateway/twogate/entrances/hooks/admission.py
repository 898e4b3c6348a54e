"""A call that an agent is about to make, put to the gateway."""

import asyncio
import functools
import weakref
from dataclasses import replace

from twogate.actions.files import Paths
from twogate.entrances.hooks import agent_settings
from twogate.entrances.hooks.events import Event
from twogate.entrances.hooks.ledger import call_id_for
from twogate.entrances.hooks.own_rules import own_verdict
from twogate.entrances.hooks.tools import intent_of, shell_folder, use_of
from twogate.errors import GatewayError
from twogate.feedback import results
from twogate.judging import OwnTool
from twogate.model import Action, Decision, Result, Rule, Ruling, Tool, ToolCall
from twogate.pipeline import Gateway
from twogate.state import Admitted, Attempt, new_id

_OWN_RULE = "agent-settings"
_can_isolate: weakref.WeakSet[Gateway] = weakref.WeakSet()


def command_of(event: Event, tool: Tool) -> str | None:
    use, command = use_of(event, tool), event.arguments.get("command")
    return command if use and use.kind == "shell" and isinstance(command, str) else None


async def admit(
    gateway: Gateway,
    event: Event,
    tool: Tool,
    likeness: str,
    longest_wait: float,
    *,
    unasked: bool = False,
) -> Admitted | Result:
    """`unasked` says that the agent's own prompt can no longer be used."""
    settings = gateway.settings
    call_id = call_id_for(event, likeness, gateway.recorder.state)
    call = ToolCall(event.caller, call_id, tool.name, event.arguments)
    intent = functools.partial(intent_of, event, tool, settings)
    own = OwnTool(tool, intent, prompts=not unasked and agent_settings.can_prompt(event))
    if command := command_of(event, tool):
        own = await asyncio.to_thread(_for_command, gateway, event, own, command)
        if _is_wrapped(gateway, own) and (fault := await _sandbox_fault(gateway, call)):
            attempt = Attempt(new_id(), call, settings.workspace)
            return await gateway.recorder.refusal(attempt, results.gateway_error(call, fault))
    return await gateway.admit(call, own, longest_wait)


def _is_wrapped(gateway: Gateway, own: OwnTool) -> bool:
    settings = gateway.settings
    return own.wrappable and settings.profiles[settings.profile].isolated and not settings.observing


def _for_command(gateway: Gateway, event: Event, own: OwnTool, command: str) -> OwnTool:
    can_rewrite = event.name != "beforeShellExecution"
    own = replace(own, wrappable=can_rewrite and not agent_settings.has_own_sandbox(event))
    if gateway.settings.observing or "\0" in command:
        return own
    if shell := agent_settings.unknown_shell(event):
        reason = f"The shell {shell} would run unchecked. Leave out `shell`."
        return replace(own, objection=_objection(Decision.DENY, "unknown-shell", reason))
    # A rewrite hides the command from the agent's rules, and Claude Code's `allow` its prompts.
    if _is_wrapped(gateway, own) or event.agent == "claude":
        paths = Paths(str(gateway.settings.workspace), gateway.isolator.secrets)
        folder = shell_folder(event)
        if found := own_verdict(event.agent, command, folder, event.root, paths, event.env):
            return replace(own, objection=_objection(found.decision, _OWN_RULE, found.reason))
    return own


def _objection(decision: Decision, rule: str, reason: str) -> Ruling:
    return Ruling(Action("call"), decision, (Rule(rule, reason),))


async def _sandbox_fault(gateway: Gateway, call: ToolCall) -> str | None:
    """Tried before the first command, so that nobody approves one that cannot run."""
    if gateway not in _can_isolate:
        profile = gateway.settings.profiles[gateway.settings.profile]
        try:
            async with gateway.isolator.cell(profile, call.caller):
                _can_isolate.add(gateway)
        except GatewayError as error:
            return str(error)
    return None
