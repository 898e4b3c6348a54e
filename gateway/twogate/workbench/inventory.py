"""Lists a policy's rules by their ids, as far as its source tells without evaluating it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from twogate.model import Decision
from twogate.permission.policy.packages import PACKS, decides, default_id
from twogate.permission.policy.policy_set import PolicySet
from twogate.permission.rego.syntax import (
    Definition,
    Names,
    Node,
    definitions_in,
    descendants,
    ref_of,
    split,
    within,
)

_VERB = re.compile(r"%[^a-zA-Z%]*[a-zA-Z%]")


@dataclass(frozen=True)
class ListedRule:
    """One reason that a deciding rule can give."""

    id: str | None
    """None if it is only known once the rule matches."""
    decision: Decision
    file: str
    line: int
    reason: str | None
    profile: str | None
    disabled: bool


def listed_rules(policy: PolicySet) -> list[ListedRule]:
    """Return every reason that the policy's deciding rules can give."""
    names, found = Names(policy.modules), []
    for rule in definitions_in(policy.modules):
        if not decides(rule) or _is_off(rule):
            continue
        package, decision = rule.module.package, Decision(str(rule.head[0]))
        disable = policy.options["disable"] if within(package, PACKS) else ()
        for place, fields in _reasons(rule, names):
            name = fields.get("id", default_id(package))
            where = (place.module.source.name, place.line)
            said = (fields.get("reason"), fields.get("profile"))
            found.append(ListedRule(name, decision, *where, *said, name in disable))
    return list(dict.fromkeys(found))


def _is_off(rule: Definition) -> bool:
    return rule.default and rule.head_node["value"].get("Bool", {}).get("value") is False


def _reasons(rule: Definition, names: Names) -> list[tuple[Definition, dict[str, str | None]]]:
    """Return the reasons that a rule can give, each with the definition that spells it."""
    if (given := rule.head_node.get("key")) is None:
        return [(rule, {})]
    if (text := _wording(given)) is not None:
        return [(rule, {"reason": text})]
    own = _fields(given)
    if "Object" in given and own.get("id", "") is not None:
        return [(rule, own)]
    # A rule may pass on a reason from its body or from a helper, or take only the id from there.
    written = [
        (place, fields)
        for place in _with_helpers(rule, names)
        for fields in map(_fields, descendants(place.node))
        if fields.get("id") and ("reason" in fields or (own and place is not rule))
    ]
    return written or [(rule, own)]


def _with_helpers(rule: Definition, names: Names) -> Iterator[Definition]:
    waiting, seen = [rule], {rule.path}
    while waiting:
        yield (current := waiting.pop(0))
        for ref, _ in names.references(current):
            for path in (ref[:length] for length in range(2, len(ref) + 1)):
                if path not in seen:
                    seen.add(path)
                    waiting += names.definitions.get(path, ())


def _fields(node: Node) -> dict[str, str | None]:
    """Return an object's fields, with None for each that is not plain text."""
    fields = node.get("Object", {}).get("fields", ())
    named = ((_literal(key), value) for _, key, value in fields)
    return {name: (_wording if name == "reason" else _literal)(v) for name, v in named if name}


def _wording(node: Node) -> str | None:
    """Return a text, with an ellipsis for whatever `sprintf` would fill in."""
    call = node.get("Call")
    if call and ref_of(call["fcn"]) == ("sprintf",) and call["params"]:
        form = _literal(call["params"][0])
        return form and _VERB.sub(lambda verb: "%" if verb[0] == "%%" else "…", form)
    return _literal(node)


def _literal(node: Node) -> str | None:
    kind, fields = split(node)
    return str(fields["value"]) if kind in ("String", "RawString") else None
