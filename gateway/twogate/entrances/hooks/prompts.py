"""What a person reads when a call needs their yes: why it asks, and how to end such requests."""

import contextlib
import shlex
from dataclasses import replace

from msgspec import structs

from twogate.agents.adapter import adapter_of
from twogate.agents.events import Event
from twogate.agents.intents import command_of
from twogate.config.accepted import is_being_written
from twogate.config.packs import rule_ids
from twogate.errors import TwogateError
from twogate.feedback.grants import grant_option
from twogate.feedback.results import EDIT_NEEDS_TRUST
from twogate.formats.text import shorten, visible
from twogate.model import Access, Decision, Result, Rule, Ruling, Tool, ToolCall
from twogate.permission.access_requests import MORE_ACCESS
from twogate.permission.self_protection import RULE_ID
from twogate.pipeline.agent_calls import hooked_tool
from twogate.pipeline.agent_rules import OWN_RULE
from twogate.pipeline.gateway import Gateway
from twogate.pipeline.own_tool import OwnTool
from twogate.stages import Admitted, Judged
from twogate.views.access import access_phrases
from twogate.views.action import action_phrase
from twogate.views.opening import PUSH_ASKS, can_last

_MOST = 5
_UNCONFINED = "outside Twogate's sandbox (profile 'none')"


async def question(gateway: Gateway, event: Event, admitted: Admitted) -> str:
    """Return the words for the agent's prompt, which by itself would show only the wrapper."""
    tool, rulings = admitted.tool, admitted.verdict.deciding
    command = command_of(event, tool)
    lines = [f"Twogate asks before this {'command' if command else 'call'} runs."]
    if command:
        lines += [f"  {visible(line)}" for line in shorten(command, 4000).split("\n")]
    reasons = list(dict.fromkeys(reason for ruling in rulings for reason in _reasons(ruling, tool)))
    lines += [f"Why: {visible(shorten(reason, 500))}" for reason in reasons[:_MOST]]
    lines += [f"And {len(reasons) - _MOST} more reasons."] if reasons[_MOST:] else []
    if command:
        confined = f"in the sandbox, under profile '{admitted.profile}'"
        elsewhere = "in the agent's own sandbox" if admitted.agent_sandbox else _UNCONFINED
        lines.append(f"It would run {confined if admitted.enforced else elsewhere}.")
    if added := access_phrases(admitted.access.to_json()):
        lines += ["A yes adds, for this command only:", *(f"  {visible(one)}" for one in added)]
    if opened := access_phrases(admitted.opened.to_json()):
        listed = "; ".join(opened[:_MOST]) + f"; and {len(opened) - _MOST} more" * (
            len(opened) > _MOST
        )
        lines.append(f"Since you opened that, it may also: {visible(listed)}.")
    remedies = await _remedies(gateway, event, admitted)
    return "\n".join([*lines, *remedies])


async def with_remedies(
    gateway: Gateway, event: Event, call: ToolCall, own: OwnTool, pending: Result
) -> Result:
    """Add the remedies to a pending call's message. With no prompt, the model must pass them on."""
    if pending.permission.by != "handler":
        with contextlib.suppress(TwogateError):
            judged = await gateway.check(call, stand_in=own)
            # A dry run lacks the files and hosts that the call only names.
            approval_id = pending.permission.approval_id or ""
            if request := await gateway.state.read(gateway.approvals.get, approval_id):
                access = Access.from_json(request["access"])
                judged = structs.replace(judged, access=access, open_line=request["open_line"])
            if lines := await _remedies(gateway, event, judged):
                note = "\n".join(("Show the user this too. It is for them alone to do:", *lines))
                return replace(pending, message=f"{pending.message}\n{note}")
    return pending


async def _remedies(gateway: Gateway, event: Event, judged: Judged) -> list[str]:
    """Return what the user could do so that calls like this one no longer ask."""
    call, tool, verdict, opening = judged.call, judged.tool, judged.verdict, judged.open_line
    for_access = (MORE_ACCESS, *(judged.asking_for_access if opening else ()))
    rules = [rule for rule in verdict.rules if rule not in for_access]
    if judged.access.push:
        lines = [PUSH_ASKS]  # whatever becomes of the rules
    else:
        lines = list(dict.fromkeys(map(_remedy_for_rule, rules[:_MOST])))
        if rules and (config := gateway.settings.file) and is_being_written(config):
            lines.append(EDIT_NEEDS_TRUST)
    # A grant widens `policy.default`. It does not outweigh a rule that asks. And a call that no
    # longer asks gains no access, so the grant is of use only if all of that can be opened.
    is_all_open = not judged.access or (opening and can_last(judged.access) == judged.access)
    unruled = tuple(ruling for ruling in verdict.deciding if not ruling.rules)
    steps = [*_grants(unruled, tool), *filter(None, [opening])]
    if steps and is_all_open and not rules:
        lines.append(f"To stop being asked: {' && '.join(steps)}")
    elif opening:
        lines.append(f"To open {'that' if is_all_open else 'part of that'} for good: {opening}")
    if verdict.by != "handler" and await _is_own_sandbox_the_cause(gateway, event, call, tool):
        lines.append(
            "This asks only because the agent's own sandbox keeps Twogate's from being enforced. "
            f"To use Twogate's instead: twogate init {event.agent} --replace-sandbox"
        )
    return [visible(line) for line in lines]


async def _is_own_sandbox_the_cause(
    gateway: Gateway, event: Event, call: ToolCall, tool: Tool
) -> bool:
    """Whether the command would be allowed if it could run in Twogate's sandbox."""
    settings, adapter = gateway.settings, adapter_of(event.agent)
    could_wrap = settings.profiles[settings.profile].isolated and command_of(event, tool)
    if (
        could_wrap
        and event.stage != "prompt"
        and adapter.sandbox_can_be_replaced
        and adapter.has_own_sandbox(event)
    ):
        with contextlib.suppress(TwogateError):
            wrapped = replace(
                await hooked_tool(event, tool, settings), wrappable=True, sandbox=None
            )
            return (await gateway.check(call, stand_in=wrapped)).verdict.decision is Decision.ALLOW
    return False


def _remedy_for_rule(rule: Rule) -> str:
    asks = f"Rule '{rule.id}' asks each time, whatever `twogate allow` says."
    if rule.id == RULE_ID:
        return asks
    if rule.id.startswith("handler:"):
        return f"{asks} To end that, change it under `handlers` in twogate.yaml."
    if rule.id == OWN_RULE:
        return f"{asks} To end that, change the rule in the agent's own settings."
    if rule.id not in rule_ids():
        return f"{asks} To end that, change the rule in your policy."
    lost = f"profile '{rule.profile}'" if rule.profile else "that access" if rule.access else None
    loss = f" The command then no longer gets {lost}." if lost else ""
    return f"{asks} To end that, list {rule.id} under `policy.disable` in twogate.yaml.{loss}"


def _reasons(ruling: Ruling, tool: Tool) -> list[str]:
    if ruling.handler:
        return [f"handler '{ruling.handler}' says: {rule.reason}" for rule in ruling.rules]
    unruled = f"no rule allows {action_phrase(ruling.action.to_json(), tool.name, tool.server)}."
    return [rule.reason for rule in ruling.rules] or [unruled]


def _grants(rulings: tuple[Ruling, ...], tool: Tool) -> list[str]:
    options = (
        ["--tool", tool.name] if ruling.action.kind == "call" else grant_option(ruling.action)
        for ruling in rulings
    )
    lines = (shlex.join(["twogate", "allow", *each]) for each in options if each)
    return [line for line in dict.fromkeys(lines) if len(line) < 500][:_MOST]
