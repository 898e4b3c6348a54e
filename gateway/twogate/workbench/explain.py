"""Explains why a call gets its decision, as plain data."""

from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any

from twogate.config.settings import Settings
from twogate.errors import ConfigError, GatewayError
from twogate.model import Decision, JsonObject, Rule, Ruling, ToolCall
from twogate.permission.engines import ENTRY
from twogate.permission.engines.regorus.engine import EmbeddedEngine
from twogate.permission.gate import unmet_profile_requests
from twogate.permission.policy.packages import decides
from twogate.permission.policy.policy_set import PolicySet
from twogate.permission.policy.query import QueriedRule, Query, query_input
from twogate.permission.rego.syntax import Definition, Module, Source, definitions_in
from twogate.permission.self_protection import RULE_ID as SELF_PROTECTION
from twogate.pipeline.gateway import Gateway
from twogate.stages import Judged

_Definitions = dict[QueriedRule, Definition]


@dataclass(frozen=True)
class _Match:
    decision: Decision
    rule: Rule
    definition: Definition
    disabled: bool


async def explain_call(settings: Settings, call: ToolCall, overrides: JsonObject) -> JsonObject:
    """Judge a call in a gateway of its own, without running it, and explain the verdict."""
    async with _tracing_engine(settings) as engine:
        with suppress(GatewayError):  # its first request tries again, and says why
            await engine.start()
        async with Gateway.open(settings, start_servers=False) as gateway:
            return await _explain(await gateway.check(call, overrides), settings, None, engine)


async def explain(
    judged: Judged, settings: Settings, policy: PolicySet | None = None
) -> JsonObject:
    """Return the verdict for each action, with the file and line of each rule that matched.

    The verdict is the gateway's own. Only the places come from a second evaluation: of `policy`, or
    else of the files as they stand.
    """
    async with _tracing_engine(settings) as engine:
        return await _explain(judged, settings, policy, engine)


def _tracing_engine(settings: Settings) -> aclosing[EmbeddedEngine]:
    # The copy that `_matches` makes does the work of each rule up to twice.
    return aclosing(EmbeddedEngine(settings.limits.policy_time * 4))


async def _explain(
    judged: Judged, settings: Settings, policy: PolicySet | None, engine: EmbeddedEngine
) -> JsonObject:
    verdict, notes = judged.verdict, []
    found: list[list[_Match]] = [[] for _ in judged.actions]
    try:
        policy = policy or await PolicySet.read(settings.policy, engine)
        if policy.digest == verdict.policy_digest:
            found = await _matches(judged, policy, engine)
        else:
            notes.append("The policy that decided is not the one in these files.")
    except (ConfigError, GatewayError) as error:
        notes.append(f"The rules could not be traced to their files: {error}")
    if judged.waived:
        notes.append("The mode is observe, so the call would run all the same.")
    if unmet := unmet_profile_requests(verdict):
        notes.append(f"Not all of its commands ask for {' or '.join(unmet)}, so it is refused.")
    actions = [
        _action(ruling, matched, decides=ruling.decision is verdict.decision)
        for ruling, matched in zip(verdict.rulings, found, strict=True)
    ]
    deciders = {action["by"] for action in actions if action["decides"]}
    return {
        "tool": judged.tool.name,
        "decision": str(verdict.decision),
        "by": next(by for by in (SELF_PROTECTION, "policy", "default") if by in deciders),
        "profile": judged.profile,
        "enforced": judged.enforced,
        **({"access": judged.access.to_json()} if judged.access else {}),
        "actions": actions,
        "notes": notes,
    }


def _action(ruling: Ruling, found: Sequence[_Match], *, decides: bool) -> JsonObject:
    # For a file that a search would open, the gate adds to a rule's hint.
    ruled = {replace(rule, hint=None): rule for rule in ruling.rules}

    def as_ruled(match: _Match) -> Rule:
        is_advised = "advice" in ruling.action.facts
        return ruled.get(replace(match.rule, hint=None), match.rule) if is_advised else match.rule

    def effect(match: _Match) -> str:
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


async def _matches(judged: Judged, policy: PolicySet, engine: EmbeddedEngine) -> list[list[_Match]]:
    """Return, for each action, every reason that any definition gave.

    Rego merges a rule's definitions, so a copy of the policy gives each one a name of its own.
    """
    rules = {}
    for number, rule in enumerate(definitions_in(policy.modules)):
        if decides(rule) and len(rule.head) == 1:
            alias = None if rule.default else f"twogate_probe_{number}"
            rules[replace(QueriedRule.of(rule), alias=alias)] = rule
    query = Query(list(rules), policy.options)
    sources = [_renamed(module, rules) for module in policy.modules]
    given = query_input(judged.policy_input, judged.actions, judged.command_args)
    await engine.load(await engine.parse([*sources, query.source]), policy.data)
    answers = await engine.evaluate(ENTRY, given)
    disable = policy.options["disable"]
    return [_read(rules, dict(zip(query.asked, each, strict=True)), disable) for each in answers]


def _renamed(module: Module, rules: _Definitions) -> Source:
    """Give each definition its own name. Lines keep their numbers, and old names their values."""
    text = module.encoded
    for asked, rule in reversed(rules.items()):
        if rule.module is module and (name := asked.alias):
            span = rule.head_node["refr"]["Var"]["span"]
            text = text[: span["start"]] + name.encode() + text[span["end"] :]
            gives = f"contains twogate_one if some twogate_one in {name}"
            text += f"\n{asked.decision} {gives if rule.kind == 'set' else ':= ' + name}".encode()
    return replace(module.source, text=text.decode())


def _read(rules: _Definitions, answers: dict[QueriedRule, Any], disable: list[str]) -> list[_Match]:
    found = []
    fired = {rule.path for asked, rule in rules.items() if answers[asked] and not rule.default}
    for asked, rule in rules.items():
        if rule.default and rule.path in fired:
            continue
        for kind, value in answers[asked]:
            in_force = asked.read(kind, value, disable)
            for reason in dict.fromkeys(asked.read(kind, value, ())):
                found.append(_Match(asked.decision, reason, rule, reason not in in_force))
    return found
