"""Moves a policy set under a name of its own, so that any number of sets can share one OPA."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from twogate.errors import ConfigError
from twogate.model import JsonObject
from twogate.permission.engines import ENTRY
from twogate.permission.rego.syntax import (
    Definition,
    Module,
    Names,
    Ref,
    bracketed,
    definitions_in,
    descendants,
    overlap,
    ref_of,
    within,
)

SETS = "twogate_sets"
_LAYOUT = 1
"""Part of each name, so that releases which lay a set out differently never share one."""
_ENTRY = """package {home}.entry

decide[input.ticket] := {rule}

stored := document if document := data.{home}.policy{without_rules}
"""


class NamespacedPolicy:
    """Modules whose `data` is `data.twogate_sets.NAME.policy`. NAME is a hash of the content."""

    def __init__(self, modules: Sequence[Module], data: JsonObject) -> None:
        modules = sorted(modules, key=lambda module: module.source.name)
        content = json.dumps([_LAYOUT, [one.source.text for one in modules], data], sort_keys=True)
        self.name = f"s{hashlib.sha256(content.encode()).hexdigest()[:32]}"
        self.home = f"{SETS}.{self.name}"
        self.root = f"{self.home}.policy"
        self.data = data
        ids = {module: f"{SETS}/{self.name}/{number}" for number, module in enumerate(modules)}
        self.sources = {ids[module]: module.source for module in modules}
        self._rules = _outermost(definitions_in(modules))
        order, circular = _in_order(modules)
        self.texts = {ids[module]: _namespaced(module, self.root) for module in order}
        """The modules by id, each after those it needs, since OPA compiles on each push."""
        self.texts[f"{SETS}/{self.name}/entry"] = _ENTRY.format(
            home=self.home,
            rule=ENTRY.replace("data", f"data.{self.root}", 1),
            without_rules="".join(
                f" with data.{self.root}{bracketed(path[1:])} as null" for path in self._rules
            ),
        )
        self.outlines = {ids[module]: _stub(module, self.root) for module in circular}
        """Stubs to push first, for modules that need each other."""
        self._places = {path[:end] for path in self._rules for end in range(len(path))}
        for module in modules:
            for path in (module.package, *(rule.path for rule in module.definitions)):
                self._places.update(path[: end + 1] for end in range(len(path)))

    def is_data(self, stored: Any) -> bool:
        """Whether the answer of the entry's `stored` shows our data, and no other."""
        found, ours = (self._bare(one, ("data",)) for one in (stored, self.data))
        return json.dumps(found, sort_keys=True) == json.dumps(ours, sort_keys=True)

    def _bare(self, document: Any, path: Ref) -> Any:
        """Return the document without the rules, and the objects that exist only to hold them."""
        if not isinstance(document, dict) or path not in self._places:
            return document
        rest = {}
        for key, value in document.items():
            inner = (*path, key)
            bare = self._bare(value, inner)
            if inner not in self._rules and (bare != {} or inner not in self._places):
                rest[key] = bare
        return rest


def _outermost(rules: Iterable[Definition]) -> list[Ref]:
    paths = {
        rule.path[: (*rule.path, None).index(None)] for rule in rules if rule.kind != "function"
    }
    outer = (p for p in paths if not any(p != other and within(p, other) for other in paths))
    return sorted(outer, key=bracketed)


def _namespaced(module: Module, root: str) -> str:
    """Put `root` before the module's package and after each `data`. Lines keep their numbers."""
    tree = module.tree
    first = next(node for node in descendants(tree["package"]) if "Var" in node)
    insertions = {first["Var"]["span"]["start"]: f"{root}."}
    # A plain `import data` does nothing, but would name something once it were longer.
    imports = [one for one in tree["imports"] if one.get("as") or ref_of(one["refr"]) != ("data",)]
    text = module.source.text.encode()
    # Spans count in a text whose template strings are spelt out. It has the same words in order.
    parsed, written = ([m.end() for m in re.finditer(b"data", t)] for t in (module.encoded, text))
    if len(parsed) != len(written):
        raise ConfigError("a template string holds a control character", module.source.origin)
    ends = dict(zip(parsed, written, strict=True))
    for node in descendants([imports, tree["rules"]]):
        if node.get("Var", {}).get("value") == "data":
            insertions[ends[node["Var"]["span"]["end"]]] = f".{root}"
    for offset in sorted(insertions, reverse=True):
        text = text[:offset] + insertions[offset].encode() + text[offset:]
    return text.decode()


def _in_order(modules: Sequence[Module]) -> tuple[list[Module], list[Module]]:
    """Return the order to push modules in, and those that need a stub pushed first."""
    names = Names(modules)
    needs = {}
    for module in modules:
        refs = {ref for rule in module.definitions for ref, _ in names.references(rule)}
        needs[module] = [
            other
            for other in modules
            if other is not module
            and any(overlap(ref, rule.path) for rule in other.definitions for ref in refs)
        ]
    circular: list[Module] = []
    while True:
        try:
            return list(TopologicalSorter(needs).static_order()), circular
        except CycleError as error:
            circular.append(error.args[1][0])
            needs = {one: [n for n in its if n not in circular] for one, its in needs.items()}


def _stub(module: Module, root: str) -> str:
    """Return a module with the same rules by name and kind, which depend on nothing."""
    rules = []
    for rule in module.definitions:
        parts = ("[input.k]" if part is None else bracketed([part]) for part in rule.head[1:])
        arguments = f"({', '.join('_' * rule.arity)})" if rule.kind == "function" else ""
        value = "contains input.v" if rule.kind == "set" else ":= input.v"
        rules.append(f"{rule.head[0]}{''.join(parts)}{arguments} {value}\n")
    return f"package {root}{bracketed(module.package[1:])}\n{''.join(dict.fromkeys(rules))}"
