"""A call that an agent is about to make, put to the gateway."""

import asyncio
import contextlib
import functools
import weakref
from dataclasses import replace

from twogate.actions.files import Paths
from twogate.agents.claude.prompts import can_prompt
from twogate.agents.events import Event
from twogate.agents.instructions import PATH_ARGUMENTS, imported_secret
from twogate.agents.intents import intent_of, shell_folder, use_of
from twogate.agents.own_rules import own_verdict
from twogate.entrances.hooks import agent_settings, search_masks
from twogate.entrances.hooks.masks import unmaskable_read
from twogate.entrances.hooks.open_calls import call_id_for
from twogate.entrances.hooks.prompts import OWN_RULE, ways_out
from twogate.errors import GatewayError, TwogateError
from twogate.feedback import results
from twogate.model import (
    Action,
    Decision,
    JsonObject,
    Result,
    Rule,
    Ruling,
    Status,
    Tool,
    ToolCall,
    Verdict,
)
from twogate.pipeline.gateway import Gateway
from twogate.pipeline.judge import OwnTool
from twogate.state import Admitted, Attempt, new_id

_can_isolate: weakref.WeakSet[Gateway] = weakref.WeakSet()


def command_of(event: Event, tool: Tool) -> str | None:
    use, command = use_of(event, tool), event.arguments.get("command")
    return command if use and use.kind == "shell" and isinstance(command, str) else None


async def screen(gateway: Gateway, event: Event) -> tuple[JsonObject | None, Ruling | None]:
    """The arguments that keep secret files out of a search, or why it cannot run."""
    if not search_masks.is_screened(gateway.settings):
        return None, None
    if event.agent == "cursor" and (
        reason := await asyncio.to_thread(unmaskable_read, event, gateway.settings.workspace)
    ):
        return None, _objection(Decision.DENY, "unmaskable-read", reason)
    if objection := await _imported_secret(gateway, event):
        return None, objection
    secrets = gateway.isolator.secrets
    try:
        return await asyncio.to_thread(search_masks.without_secrets, event, secrets), None
    except TimeoutError:
        reason = "The folder is too large to check for secret files. Search a smaller one."
        return None, _objection(Decision.DENY, "unchecked-search", reason)


async def check_instructions(gateway: Gateway, event: Event) -> str:
    """Why the user's request must not reach the model, or nothing. A refusal is recorded."""
    if not search_masks.is_screened(gateway.settings):
        return ""
    if not (objection := await _imported_secret(gateway, event)):
        return ""
    call = ToolCall(event.caller, new_id(), "instructions", {})
    await gateway.admit(call, OwnTool(Tool(call.tool, {}), objection=objection))
    return f"Twogate: {objection.rules[0].reason}"


async def _imported_secret(gateway: Gateway, event: Event) -> Ruling | None:
    if event.stage == "before" and not event.arguments.keys() & PATH_ARGUMENTS:
        return None
    paths = Paths(str(gateway.settings.workspace), gateway.isolator.secrets)
    reason = await asyncio.to_thread(imported_secret, event, paths)
    return _objection(Decision.DENY, "imported-secret", reason) if reason else None


async def admit(
    gateway: Gateway,
    event: Event,
    tool: Tool,
    likeness: str,
    longest_wait: float,
    *,
    unasked: bool = False,
    objection: Ruling | None = None,
) -> Admitted | Result:
    """`unasked` says that the agent's own prompt can no longer be used."""
    settings = gateway.settings
    state = await gateway.open_state()
    call_id = await state.read(call_id_for, event, likeness, state)
    subagent = f"{event.text('agent_type')} {event.text('agent_id')}".strip() or None
    call = ToolCall(event.caller, call_id, tool.name, event.arguments, subagent=subagent)
    intent = functools.partial(intent_of, event, tool, settings)
    prompts = not unasked and functools.partial(can_prompt, event)
    own = OwnTool(tool, intent, prompts=prompts, objection=objection)
    if command := command_of(event, tool):
        own = await asyncio.to_thread(_for_command, gateway, event, own, command)
        if _is_wrapped(gateway, own) and (fault := await _sandbox_fault(gateway, call)):
            attempt = Attempt(new_id(), call, settings.workspace)
            return await gateway.recorder.refusal(attempt, results.gateway_error(call, fault))
    answer = await gateway.admit(call, own, longest_wait)
    if isinstance(answer, Result) and answer.status is Status.APPROVAL_PENDING:
        if answer.permission.by == "handler":
            return answer
        # With no prompt, only the model can pass this on.
        with contextlib.suppress(TwogateError):
            verdict = (await gateway.judge(call, stand_in=own)).verdict
            if lines := await remedies(gateway, event, tool, call, verdict):
                note = "\n".join(("Show the user this too. It is for them alone to do:", *lines))
                return replace(answer, message=f"{answer.message}\n{note}")
    return answer


async def remedies(
    gateway: Gateway, event: Event, tool: Tool, call: ToolCall, verdict: Verdict
) -> list[str]:
    """What the user could do so that calls like this one no longer ask."""
    is_cause = False
    # `init` cannot switch Cursor's sandbox off.
    if event.agent != "cursor" and verdict.by != "handler" and (command := command_of(event, tool)):
        intent = functools.partial(intent_of, event, tool, gateway.settings)
        ours = OwnTool(tool, intent, wrappable=True)
        if _is_wrapped(gateway, ours) and agent_settings.has_own_sandbox(event):
            with contextlib.suppress(TwogateError):
                ours = await asyncio.to_thread(_with_objection, gateway, event, ours, command)
                supposed = await gateway.judge(call, stand_in=ours)
                is_cause = supposed.verdict.decision is Decision.ALLOW
    return ways_out(verdict, tool, event.agent if is_cause else None)


def _is_wrapped(gateway: Gateway, own: OwnTool) -> bool:
    settings = gateway.settings
    return own.wrappable and settings.profiles[settings.profile].isolated and not settings.observing


def _for_command(gateway: Gateway, event: Event, own: OwnTool, command: str) -> OwnTool:
    can_rewrite = event.name != "beforeShellExecution"
    own = replace(own, wrappable=can_rewrite and not agent_settings.has_own_sandbox(event))
    return _with_objection(gateway, event, own, command)


def _with_objection(gateway: Gateway, event: Event, own: OwnTool, command: str) -> OwnTool:
    if gateway.settings.observing or "\0" in command:
        return own
    if shell := agent_settings.unknown_shell(event):
        reason = f"The shell {shell} would run unchecked. Leave out `shell`."
        return replace(own, objection=_objection(Decision.DENY, "unknown-shell", reason))
    # A rewrite hides the command from the agent's rules, and Claude Code's `allow` its prompts.
    if _is_wrapped(gateway, own) or event.agent == "claude":
        paths = Paths(str(gateway.settings.workspace), gateway.isolator.secrets)
        folder = shell_folder(event)
        found = own_verdict(event.agent, command, folder, event.root, paths, event.env, event.argv)
        if found:
            return replace(own, objection=_objection(found.decision, OWN_RULE, found.reason))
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
