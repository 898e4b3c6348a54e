"""What a person reads when a call needs their yes."""

import shlex

from twogate.config.packs import rule_ids
from twogate.feedback.grants import grant_option
from twogate.formats.text import shorten, visible
from twogate.model import Rule, Ruling, Tool, Verdict
from twogate.permission.self_protection import RULE_ID
from twogate.pipeline.agent_rules import OWN_RULE
from twogate.stages import Admitted
from twogate.views.action import action_phrase

_MOST = 5


def question(admitted: Admitted, tool: Tool, command: str | None, remedies: list[str]) -> str:
    """The agent's prompt shows the wrapper, so this shows the command."""
    rulings = admitted.verdict.deciding
    lines = [f"Twogate asks before this {'command' if command else 'call'} runs."]
    if command:
        lines += [f"  {visible(line)}" for line in shorten(command, 4000).split("\n")]
    reasons = list(dict.fromkeys(reason for ruling in rulings for reason in _reasons(ruling, tool)))
    lines += [f"Why: {visible(shorten(reason, 500))}" for reason in reasons[:_MOST]]
    lines += [f"And {len(reasons) - _MOST} more reasons."] if reasons[_MOST:] else []
    if command:
        confined = f"in the sandbox, under profile '{admitted.profile}'"
        lines.append(f"It would run {confined if admitted.enforced else _UNCONFINED}.")
    return "\n".join([*lines, *remedies])


def ways_out(verdict: Verdict, tool: Tool, sandboxed_agent: str | None) -> list[str]:
    """What would end such prompts. `sandboxed_agent` is one whose own sandbox is their cause."""
    lines: list[str] = []
    # A grant widens `policy.default`. It does not outweigh a rule that asks.
    if verdict.rules:
        lines += dict.fromkeys(map(_way_past, verdict.rules[:_MOST]))
    elif grants := _grants(verdict.deciding, tool):
        lines.append(f"To stop being asked: {' && '.join(grants)}")
    if sandboxed_agent:
        lines.append(
            "This asks only because the agent's own sandbox keeps Twogate's from being enforced. "
            f"To use Twogate's instead: twogate init {sandboxed_agent} --replace-sandbox"
        )
    return [visible(line) for line in lines]


def _way_past(rule: Rule) -> str:
    asks = f"Rule '{rule.id}' asks each time, whatever `twogate allow` says."
    if rule.id == RULE_ID:
        return asks
    if rule.id.startswith("handler:"):
        return f"{asks} To end that, change it under `handlers` in twogate.yaml."
    if rule.id == OWN_RULE:
        return f"{asks} To end that, change the rule in the agent's own settings."
    if rule.id not in rule_ids():
        return f"{asks} To end that, change the rule in your policy."
    loss = f" The command then no longer gets profile '{rule.profile}'." if rule.profile else ""
    return f"{asks} To end that, list {rule.id} under `policy.disable` in twogate.yaml.{loss}"


_UNCONFINED = "outside Twogate's sandbox (profile 'none')"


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
