"""Finds which definitions of `allow`, `ask` and `deny` fire.

Rego merges a rule's definitions, so a copy of the policy gives each one a name of its own.
"""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from twogate.config.settings import Limits
from twogate.model import Action, Decision, JsonObject, Rule
from twogate.permission.engines.engine import ENTRY
from twogate.permission.engines.regorus.engine import EmbeddedEngine
from twogate.permission.policy.packages import PACKS, decides
from twogate.permission.policy.policy_set import PolicySet
from twogate.permission.policy.query import Options, QueriedRule, Query, data_ref, query_input
from twogate.permission.rego.syntax import Definition, Module, Source, within


@dataclass(frozen=True)
class Match:
    decision: Decision
    rule: Rule
    definition: Definition
    disabled: bool


async def matches(
    policy: PolicySet,
    limits: Limits,
    facts: JsonObject,
    actions: Sequence[Action],
    command_args: frozenset[str],
) -> list[list[Match]]:
    """Return, for each action, every reason that any definition gave."""
    rules = [
        rule
        for module in policy.modules
        for rule in module.definitions
        if decides(rule) and len(rule.head) == 1
    ]
    probes = {
        replace(QueriedRule.of(rule), package=("data", "twogate_gateway", f"probe_{number}")): rule
        for number, rule in enumerate(rules)
    }
    query = Query(list(probes), Options())
    sources = [_renamed(module, probes) for module in policy.modules]
    sources += [_probe(asked, rule) for asked, rule in probes.items()]
    # The copy does the work of each rule up to twice.
    async with aclosing(EmbeddedEngine(limits.policy_time * 4)) as engine:
        await engine.load(await engine.parse([*sources, query.source]), policy.data)
        answers = await engine.evaluate(ENTRY, query_input(facts, actions, command_args))
    in_order = [probes[asked] for asked in query.asked]
    disable = policy.options["disable"]
    return [_read(in_order, *pair, disable) for pair in zip(actions, answers, strict=True)]


def _own_name(asked: QueriedRule) -> str:
    return f"twogate_{asked.package[-1]}"


def _renamed(module: Module, probes: dict[QueriedRule, Definition]) -> Source:
    """Give each definition its own name. Lines keep their numbers, and old names their values."""
    text = module.encoded
    for asked, rule in reversed(probes.items()):
        if rule.module is module and not rule.default:
            span, name = rule.head_node["refr"]["Var"]["span"], _own_name(asked)
            text = text[: span["start"]] + name.encode() + text[span["end"] :]
            gives = f"contains twogate_one if some twogate_one in {name}"
            text += f"\n{asked.decision} {gives if rule.kind == 'set' else ':= ' + name}".encode()
    return replace(module.source, text=text.decode())


def _probe(asked: QueriedRule, rule: Definition) -> Source:
    path = (*rule.module.package[1:], rule.head[0] if rule.default else _own_name(asked))
    text = f"package twogate_gateway.{asked.package[-1]}\n\n{asked.decision} := {data_ref(path)}\n"
    return Source(_own_name(asked), text, "Twogate's query")


def _read(
    rules: Sequence[Definition], action: Action, answers: list[object], disable: Sequence[str]
) -> list[Match]:
    found = []
    fired = {r.path for r, answer in zip(rules, answers, strict=True) if answer and not r.default}
    for rule, answer in zip(rules, answers, strict=True):
        if rule.default and rule.path in fired:
            continue
        (ruling,) = Query([QueriedRule.of(rule)], Options()).read([action], [[answer]])
        for reason in ruling.rules:
            disabled = within(rule.module.package, PACKS) and reason.id in disable
            found.append(Match(ruling.decision, reason, rule, disabled))
    return found
