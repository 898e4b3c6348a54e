"""Explains why a call gets its decision, as plain data."""

from collections.abc import Sequence
from dataclasses import replace

from twogate.config.settings import Settings
from twogate.errors import ConfigError, GatewayError
from twogate.model import Decision, JsonObject, Rule, Ruling, ToolCall
from twogate.permission.gate import Judgement
from twogate.permission.policy.policy_set import PolicySet
from twogate.permission.profile_choice import unmet_profile_requests
from twogate.permission.self_protection import RULE_ID as SELF_PROTECTION
from twogate.pipeline.gateway import Gateway
from twogate.workbench.matches import Match, matches


async def explain_call(settings: Settings, call: ToolCall, overrides: JsonObject) -> JsonObject:
    """Judge a call in a gateway of its own, without running it, and explain the verdict."""
    async with Gateway.open(settings, start_servers=False) as gateway:
        return await explain(await gateway.check(call, overrides), settings)


async def explain(
    judged: Judgement, settings: Settings, policy: PolicySet | None = None
) -> JsonObject:
    """Return the verdict for each action, with the file and line of each rule that matched.

    The verdict is the gateway's own. Only the places come from a second evaluation: of `policy`, or
    else of the files as they stand.
    """
    verdict, notes = judged.verdict, []
    found: list[list[Match]] = [[] for _ in judged.actions]
    try:
        policy = policy or await PolicySet.read(settings.policy)
        if policy.digest == verdict.policy_digest:
            found = await matches(
                policy, settings.limits, judged.facts, judged.actions, judged.command_args
            )
        else:
            notes.append("The policy that decided is not the one in these files.")
    except (ConfigError, GatewayError) as error:
        notes.append(f"The rules could not be traced to their files: {error}")
    if judged.waived:
        notes.append("The mode is observe, so the call would run all the same.")
    if unmet := unmet_profile_requests(verdict):
        notes.append(f"Not all of its commands ask for {' or '.join(unmet)}, so none is given.")
    actions = [
        _action(ruling, matched, decides=ruling.decision is verdict.decision)
        for ruling, matched in zip(verdict.rulings, found, strict=True)
    ]
    deciders = {action["by"] for action in actions if action["decides"]}
    return {
        "tool": judged.tool.name,
        "decision": str(verdict.decision),
        "by": next(by for by in (SELF_PROTECTION, "policy", "default") if by in deciders),
        "profile": judged.profile.name,
        "enforced": judged.profile.isolated,
        "actions": actions,
        "notes": notes,
    }


def _action(ruling: Ruling, found: Sequence[Match], *, decides: bool) -> JsonObject:
    # For a file that a search would open, the gate adds to a rule's hint.
    ruled = {replace(rule, hint=None): rule for rule in ruling.rules}

    def as_ruled(match: Match) -> Rule:
        is_advised = "advice" in ruling.action.facts
        return ruled.get(replace(match.rule, hint=None), match.rule) if is_advised else match.rule

    def effect(match: Match) -> str:
        if match.disabled:
            return "disabled"
        counts = match.decision is ruling.decision and as_ruled(match) in ruling.rules
        return "decided" if counts else "overruled"

    rules = [
        {
            **as_ruled(match).to_json(),
            "decision": str(match.decision),
            "effect": effect(match),
            "file": str(match.definition.module.source.origin),
            "line": match.definition.line,
        }
        for match in sorted(found, key=lambda match: -list(Decision).index(match.decision))
    ]
    placed = {as_ruled(match) for match in found if match.decision is ruling.decision}
    unplaced = [rule for rule in ruling.rules if rule not in placed]
    nowhere = {"decision": str(ruling.decision), "effect": "decided", "file": None, "line": None}
    by = "policy" if ruling.rules else "default"
    return {
        "action": ruling.action.to_json(),
        "decision": str(ruling.decision),
        "by": SELF_PROTECTION if any(rule.id == SELF_PROTECTION for rule in unplaced) else by,
        "decides": decides,
        "rules": [rule.to_json() | nowhere for rule in unplaced] + rules,
    }
