"""Indexes the definitions of a rule, as OPA does. Regorus would run each of them for each action.

A definition whose body begins by comparing fields of the input with strings gives nothing, and
cannot fail, unless each such field has one of its strings. So one guard can stand before a group.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twogate.permission.engines.regorus.evaluation_order import may_loop
from twogate.permission.rego.syntax import (
    REFS,
    Definition,
    Module,
    Names,
    Node,
    Ref,
    declared_in,
    split,
)

GROUP = 32
"""The most definitions behind one guard. A rule with fewer is left as it is."""


class Group(NamedTuple):
    field: Ref
    values: list[str]
    """As Rego spells them. Unless the field has one of these, no definition holds."""
    definitions: list[Definition]


class _Condition(NamedTuple):
    field: Ref
    values: tuple[str, ...]


def indexed(module: Module, names: Names) -> tuple[list[Group], Sequence[Definition]]:
    """Return a module's groups, and the definitions that are in none."""
    by_name: dict[Ref, list[Definition]] = defaultdict(list)
    for definition in filter(_can_be_grouped, module.definitions):
        by_name[definition.head].append(definition)
    groups = [
        one for same in by_name.values() if len(same) >= GROUP for one in _groups(same, names)
    ]
    grouped = {id(definition) for group in groups for definition in group.definitions}
    return groups, [each for each in module.definitions if id(each) not in grouped]


def _can_be_grouped(definition: Definition) -> bool:
    if definition.default or len(definition.head) > 1 or len(definition.node["bodies"]) != 1:
        return False
    if (body := definition.node["bodies"][0])["is_else"]:
        return False
    # A rule that is only true ends its loop at the first match, and a group's would go on.
    is_only_true = definition.kind == "value" and not definition.head_node.get("assign")
    return definition.kind == "set" or (is_only_true and not may_loop(body["query"]))


def _groups(definitions: Sequence[Definition], names: Names) -> Iterator[Group]:
    conditions = [list(_leading_conditions(each, names)) for each in definitions]
    sharing = Counter(condition for own in conditions for condition in own)
    by_field: dict[Ref, list[tuple[tuple[str, ...], Definition]]] = defaultdict(list)
    for definition, own in zip(definitions, conditions, strict=True):
        if own:
            rarest = min(own, key=sharing.__getitem__)
            by_field[rarest.field].append((rarest.values, definition))
    for field, members in by_field.items():
        members.sort(key=lambda member: member[0])
        for at in range(0, len(members), GROUP):
            chunk = members[at : at + GROUP]
            values = sorted({value for own, _ in chunk for value in own})
            spelt = [json.dumps(value, ensure_ascii=False) for value in values]
            yield Group(field, spelt, [definition for _, definition in chunk])


def _leading_conditions(definition: Definition, names: Names) -> Iterator[_Condition]:
    query = definition.node["bodies"][0]["query"]
    declared = declared_in(definition.module, query)
    for statement in query["stmts"]:
        found = None if statement.get("with_mods") else comparison(statement["literal"])
        field = found and names.resolve(definition.module, found[0], declared)
        if not (found and field) or field[0] != "input" or None in field:
            return
        yield _Condition(field, found[1])


def comparison(literal: Node) -> tuple[Node, tuple[str, ...]] | None:
    """Return the reference and the strings of `ref == "a"`, `"a" == ref` or `ref in {"a", "b"}`."""
    if "Expr" not in literal:
        return None
    kind, fields = split(literal["Expr"]["expr"])
    if kind == "BoolExpr" and fields["op"] == "Eq":
        ref, string = sorted((fields["lhs"], fields["rhs"]), key=lambda side: "String" in side)
        items = [string]
    elif kind == "Membership" and not fields["key"]:
        ref, items = fields["value"], split(fields["collection"])[1].get("items", [])
    else:
        return None
    if split(ref)[0] in REFS and items and all("String" in item for item in items):
        return ref, tuple(item["String"]["value"] for item in items)
    return None
