"""Finds mistakes in a rule's name, in the reasons that it gives, and in the data that it reads."""

import re
from collections.abc import Collection as Names
from collections.abc import Iterator, Sequence

from twogate.formats.text import nearest
from twogate.permission.policy.packages import DECISIONS, ROOT
from twogate.permission.policy.query import ACCESS_KEYS, ASK_KEYS, REASON_KEYS
from twogate.permission.policy.sources import is_users
from twogate.permission.rego.syntax import (
    Definition,
    Node,
    Ref,
    line_of,
    within,
)
from twogate.workbench.lint.findings import Finding, finding, misspelling
from twogate.workbench.lint.tracer import Tracer
from twogate.workbench.lint.values import Collection, Constant, Place, Values

_SYNONYMS = {
    **dict.fromkeys(("denied", "denies", "denial", "denials", "disallow", "block"), "deny"),
    **dict.fromkeys(("blocked", "forbid", "reject", "refuse", "violation", "violations"), "deny"),
    **dict.fromkeys(("permit", "accept"), "allow"),
    **dict.fromkeys(("confirm", "warn", "approval"), "ask"),
}


def misspelt_decisions(rules: Sequence[Definition], tracer: Tracer) -> Iterator[Finding]:
    """Find unused rules named like a decision. One that another rule uses is a helper."""
    used: set[Ref] = {ref for rule in rules for ref, _ in tracer.names.references(rule)}
    for rule in rules:
        name = str(rule.head[0])
        if name in DECISIONS or rule.kind == "function":
            continue
        if (meant := _meant(name)) and not any(within(ref, rule.path) for ref in used):
            cause = f"`{name}` decides nothing, and no rule uses it; did you mean `{meant}`?"
            yield finding(Place(rule.module, rule.line), "misspelt-decision", cause, meant)


def _meant(name: str) -> str | None:
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower().split("_")
    for word in (words[0], words[-1]):
        if word in DECISIONS:
            return word
    return _SYNONYMS.get(words[0] if len(words) == 1 else "") or nearest(name, DECISIONS)


def bad_reasons(rule: Definition, reasons: Values, profiles: Names[str]) -> Iterator[Finding]:
    """Find reasons that would cause a `gateway_error`, but only on the day that the rule fires."""
    keys = ASK_KEYS if rule.head[0] == "ask" else REASON_KEYS
    for reason in reasons if rule.kind == "set" else ():
        for names, values in reason.entries if isinstance(reason, Collection) else ():
            for key in names:
                if not isinstance(key, Constant) or not isinstance(key.value, str):
                    continue
                if key.value not in keys:
                    cause = f"a reason of `{rule.head[0]}` has no key `{key.value}`"
                    yield misspelling(key.place, "bad-reason", cause, key.value, keys)
                elif key.value == "profile":
                    yield from _unknown_profiles(values, profiles)
                elif key.value == "access":
                    yield from _unknown_access(values)


def _unknown_access(values: Values) -> Iterator[Finding]:
    for access in values:
        for names, _ in access.entries if isinstance(access, Collection) else ():
            for key in names:
                is_text = isinstance(key, Constant) and isinstance(key.value, str)
                if isinstance(key, Constant) and is_text and key.value not in ACCESS_KEYS:
                    cause = f"`access` has no key `{key.value}`"
                    yield misspelling(key.place, "bad-reason", cause, str(key.value), ACCESS_KEYS)


def _unknown_profiles(values: Values, profiles: Names[str]) -> Iterator[Finding]:
    for value in values:
        if isinstance(value, Constant) and value.value not in profiles:
            cause = f"there is no profile `{value.value}`"
            yield misspelling(value.place, "bad-reason", cause, str(value.value), profiles)


def undefined_data(rule: Definition, tracer: Tracer) -> Iterator[Finding]:
    """Find reads of data that nothing defines. If a rule expects that, only a near miss counts."""
    optional = _optional_data(rule, tracer)
    for ref, node in tracer.names.references(rule):
        data: object = tracer.data
        for depth, key in enumerate(ref[1:], 1):
            paths = (path for path in tracer.names.definitions if within(path, ref[:depth]))
            heads = [path[depth] for path in paths if len(path) > depth]
            if key is None or None in heads or ref[:depth] in tracer.names.definitions:
                break
            names = [*map(str, heads), *(data if isinstance(data, dict) else ())]
            if key not in names:
                # Twogate's own rules look at packs that may be off.
                is_meant = not is_users(rule.module.source) or any(node is n for n in optional)
                if not is_meant or nearest(key, names):
                    place = Place(rule.module, line_of(node))
                    cause = f"no rule or data file defines `{'.'.join(map(str, ref[: depth + 1]))}`"
                    own = [name for name in names if depth > 1 or not name.startswith(ROOT[1])]
                    choices = names if nearest(key, names) else own
                    yield misspelling(place, "unknown-data", cause, key, choices)
                break
            data = data.get(key) if isinstance(data, dict) else None


def _optional_data(rule: Definition, tracer: Tracer) -> list[Node]:
    """Return the reads that expect absence: in a `not`, beside a `default` or before `else`."""
    nodes = [use.node["NotExpr"]["expr"] for use in rule.uses if "NotExpr" in use.node]
    has_default = any(one.default for one in tracer.names.definitions[rule.path])
    has_else = any(body["is_else"] for body in rule.node.get("bodies", ()))
    if (has_default or has_else) and (assign := rule.head_node.get("assign")):
        nodes.append(assign["value"])
    return nodes
