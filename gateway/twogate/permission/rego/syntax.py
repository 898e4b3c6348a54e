"""Reads the syntax tree that Regorus makes, and resolves the names in it.

A node is an object with one capitalised key, its kind. Spans count bytes, and the span of a string
leaves out its quotes.
"""

import json
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from twogate.errors import ConfigError
from twogate.permission.rego.newer_syntax import parsable

Node: TypeAlias = dict[str, Any]
Ref: TypeAlias = tuple[str | None, ...]
"""The parts of a name such as `data.a[x].b`, with None for those known only at run time."""

REFS = ("Var", "RefDot", "RefBrack")
SCALARS = ("String", "RawString", "Number", "Bool", "Null")
_LEAVES = (*SCALARS, "Var")
COMPREHENSIONS = ("ArrayCompr", "SetCompr", "ObjectCompr")


@dataclass(frozen=True)
class Source:
    """The text of one Rego or data file."""

    name: str
    """A name that is the same on every machine."""
    text: str
    origin: Path | str
    """What error messages call it."""


class Definition(msgspec.Struct, frozen=True, dict=True):
    """One definition of a rule or function."""

    module: "Module"
    head: Ref
    kind: str
    """`value`, `set` or `function`."""
    arity: int
    default: bool
    node: Node

    @property
    def path(self) -> Ref:
        """Its full name, from `data`."""
        return self.module.package + self.head

    @cached_property
    def statements(self) -> list[Node]:
        """Every statement within, however deep."""
        return [statement for query in self.queries for statement in query["stmts"]]

    @cached_property
    def queries(self) -> list[Node]:
        inner = (split(node)[1] for node in self.nodes[1:])
        holders = (*self.node.get("bodies", ()), *inner)
        return [holder["query"] for holder in holders if "query" in holder]

    @cached_property
    def uses(self) -> "list[Use]":
        """Every reference, call and `not` within."""
        return list(_uses(self))

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node within, however deep."""
        return descendants({"Rule": self.node})

    @property
    def head_node(self) -> Node:
        return self.node if self.default else split(self.node["head"])[1]

    @property
    def line(self) -> int:
        return int(self.node["span"]["line"])

    @property
    def place(self) -> str:
        """Its file and line, as messages show them."""
        return f"{self.module.source.origin}:{self.line}"

    def error(self, cause: str) -> ConfigError:
        return ConfigError(cause, self.module.source.origin, self.line)


class Module(msgspec.Struct, frozen=True, eq=False, dict=True):
    """A parsed Rego file."""

    source: Source
    tree: Node

    @cached_property
    def encoded(self) -> bytes:
        """The text that the tree's spans count in."""
        return parsable(self.source.text).encode()

    @cached_property
    def package(self) -> Ref:
        return ("data", *ref_of(self.tree["package"]["refr"]))

    @cached_property
    def imports(self) -> dict[str | None, Ref]:
        """The full name of each import of `data` or `input`, by its local name."""
        found = {}
        for entry in self.tree["imports"]:
            ref = ref_of(entry["refr"])
            if ref[0] in ("data", "input"):
                found[self.text_at(entry["as"]) if entry.get("as") else ref[-1]] = ref
        return found

    @cached_property
    def has_newer_not(self) -> bool:
        """Whether it imports `future.keywords.not`, with which operands stay inside a `not`."""
        imported = (ref_of(entry["refr"]) for entry in self.tree["imports"])
        return ("future", "keywords", "not") in imported

    @cached_property
    def definitions(self) -> tuple[Definition, ...]:
        return tuple(self._define(rule) for rule in self.tree["rules"])

    def _define(self, rule: Node) -> Definition:
        form, node = split(rule)
        shape, head = split(node["head"]) if form == "Spec" else (form, node)
        arity = len(head.get("args", ()))
        kind = "set" if shape == "Set" else "function" if arity else "value"
        return Definition(self, ref_of(head["refr"]), kind, arity, form == "Default", node)

    def text_at(self, span: Node) -> str:
        return self.encoded[span["start"] : span["end"]].decode()

    def listed(self, literal: Node) -> list[str]:
        """Return the variables that a `some x, y` or an `every` lists."""
        spans = literal.get("vars") or (literal["key"], literal["value"])
        return [self.text_at(span) for span in spans if span]

    def error(self, cause: str, node: Node) -> ConfigError:
        return ConfigError(cause, self.source.origin, line_of(node))


def definitions_in(modules: Iterable[Module]) -> list[Definition]:
    return [definition for module in modules for definition in module.definitions]


def line_of(node: Node) -> int:
    return int(split(node)[1]["span"]["line"])


def split(node: Node) -> tuple[str, Node]:
    """Return a node's kind and its fields."""
    return next(iter(node.items()))


def children(fields: Any) -> list[Node]:
    """Return the nearest nodes within a node's fields."""
    return _collect(fields, [], None)


def descendants(fields: Any, stop: tuple[str, ...] = ()) -> list[Node]:
    """Return every node within, except those of the kinds in `stop` and what they hold."""
    return _collect(fields, [], stop)


def _collect(fields: Any, found: list[Node], stop: tuple[str, ...] | None) -> list[Node]:
    """Gather nodes, and with `stop` their descendants. This is a hot path, so no generators."""
    if type(fields) is dict:
        if len(fields) == 1 and (kind := next(iter(fields)))[0].isupper():
            if stop is None or kind not in stop:
                found.append(fields)
                if stop is not None and kind not in _LEAVES:
                    _collect(fields[kind], found, stop)
        else:
            for key, item in fields.items():
                if key != "span" and type(item) in (dict, list):
                    _collect(item, found, stop)
    elif type(fields) is list:
        for item in fields:
            _collect(item, found, stop)
    return found


def variables(fields: Any, stop: tuple[str, ...] = ()) -> set[str]:
    """Return the names of the variables within, skipping nodes of the kinds in `stop`."""
    return {node["Var"]["value"] for node in descendants(fields, stop) if "Var" in node}


def ref_of(node: Node) -> Ref:
    """Return the parts of the name that a node spells."""
    kind, fields = split(node)
    if kind == "Var":
        return (fields["value"],)
    if kind == "RefDot":
        return (*ref_of(fields["refr"]), fields["field"][1])
    if kind == "RefBrack":
        index_kind, index = split(fields["index"])
        key = index["value"] if index_kind in ("String", "RawString") else None
        return (*ref_of(fields["refr"]), key)
    return (None,)


def ref_operands(node: Node) -> Iterator[Node]:
    """Yield the expressions in a reference: its indexes, and its root unless that is a name."""
    kind, fields = split(node)
    if kind not in REFS:
        yield node
    elif kind != "Var":
        yield from ref_operands(fields["refr"])
        if kind == "RefBrack":
            yield fields["index"]


def overlap(one: Ref, other: Ref) -> bool:
    """Whether the two may be the same, or one may lie within the other."""
    return all(a is None or b is None or a == b for a, b in zip(one, other, strict=False))


def within(ref: Ref, prefix: Ref) -> bool:
    """Whether `ref` is `prefix`, or lies below it."""
    return ref[: len(prefix)] == prefix


def bracketed(parts: Iterable[str | None]) -> str:
    """Spell the later parts of a name as Rego, whatever characters they hold."""
    return "".join(f"[{json.dumps(part, ensure_ascii=False)}]" for part in parts)


def dotted(ref: Ref) -> str:
    """Spell a name with dots, and `_` for each part that is not known."""
    return ".".join("_" if part is None else part for part in ref)


class Use(msgspec.Struct, frozen=True):
    """A reference, a call or a `not`, with the variables declared around it."""

    node: Node
    declared: frozenset[str]
    mocked: bool = False
    """It stands in a `with`, where a function may be named without being called."""


class Names:
    """The definitions of a set of modules, by their full names."""

    def __init__(self, modules: Sequence[Module]) -> None:
        self.definitions: dict[Ref, list[Definition]] = defaultdict(list)
        self._heads: dict[Ref, set[str | None]] = defaultdict(set)
        for definition in definitions_in(modules):
            self.definitions[definition.path].append(definition)
            self._heads[definition.module.package].add(definition.head[0])

    def resolve(self, module: Module, node: Node, declared: Container[str]) -> Ref | None:
        """Return a node's full name, from `data` or `input`. None for a variable or a builtin."""
        ref = ref_of(node["Call"]["fcn"] if "Call" in node else node)
        if "Call" not in node and ref[0] in declared:
            return None
        if ref[0] in ("data", "input"):
            return ref
        if ref[0] in module.imports:
            return module.imports[ref[0]] + ref[1:]
        return module.package + ref if ref[0] in self._heads[module.package] else None

    def arity(self, module: Module, node: Node, declared: Container[str]) -> int | None:
        """Return how many arguments the rule or function takes, if a module defines it."""
        found = self.definitions.get(self.resolve(module, node, declared) or ())
        return found[0].arity if found else None

    def builtin(self, module: Module, node: Node, declared: Container[str]) -> str | None:
        """Return the name that is called or mentioned, unless it is a variable's or a rule's."""
        ref = ref_of(node["Call"]["fcn"] if "Call" in node else node)
        is_variable = "Call" not in node and ref[0] in declared
        return None if is_variable or self.resolve(module, node, declared) else dotted(ref)

    def references(self, definition: Definition) -> Iterator[tuple[Ref, Node]]:
        """Yield the rules, functions and data that a definition reads."""
        for use in definition.uses:
            if "NotExpr" not in use.node:
                ref = self.resolve(definition.module, use.node, use.declared)
                if ref and ref[0] == "data":
                    yield ref, use.node


def _uses(definition: Definition) -> Iterator[Use]:
    module, node = definition.module, definition.node
    head = definition.head_node
    arguments = frozenset(variables(head.get("args", [])))
    bodies = node.get("bodies", [])
    scopes = [arguments | declared_in(module, body["query"]) for body in bodies]
    outputs = [*ref_operands(head["refr"]), *(head.get(key) for key in ("key", "assign", "value"))]
    yield from _walk(module, outputs, scopes[0] if scopes else arguments)
    for body, scope in zip(bodies, scopes, strict=True):
        yield from _walk(module, body["assign"], scope)
        yield from _walk_query(module, body["query"], scope)


def _walk_query(module: Module, query: Node, declared: frozenset[str]) -> Iterator[Use]:
    for statement in query["stmts"]:
        yield from _walk(module, statement["literal"], declared)
        for modifier in statement.get("with_mods", ()):
            for use in _walk(module, modifier["as"], declared):
                yield Use(use.node, use.declared, mocked=use.node is modifier["as"])


def _walk(module: Module, fields: Any, declared: frozenset[str]) -> Iterator[Use]:
    for node in children(fields):
        kind, inner = split(node)
        if kind in (*REFS, "Call", "NotExpr"):
            yield Use(node, declared)
        if kind in REFS:
            yield from _walk(module, list(ref_operands(node)), declared)
        elif kind == "Call":
            yield from _walk(module, inner["params"], declared)
        elif kind == "Every":
            yield from _walk(module, inner["domain"], declared)
            scope = declared.union(module.listed(inner), declared_in(module, inner["query"]))
            yield from _walk_query(module, inner["query"], scope)
        elif kind in COMPREHENSIONS:
            scope = declared | declared_in(module, inner["query"])
            yield from _walk(module, [inner.get(key) for key in ("term", "key", "value")], scope)
            yield from _walk_query(module, inner["query"], scope)
        else:
            yield from _walk(module, inner, declared)


def declared_in(module: Module, query: Node) -> frozenset[str]:
    """Return the variables that a body declares with `some` or `:=`."""
    statements = (one for one in query["stmts"] if "NotExpr" not in one["literal"])
    names = (name for one in statements for name in declared_by(module, one, stop=REFS[1:]))
    return frozenset(names) - {"_"}


def declared_by(module: Module, statement: Node, stop: tuple[str, ...] = ()) -> set[str]:
    """Return the variables that a statement declares. `stop` applies to the left of a `:=`."""
    kind, literal = split(statement["literal"])
    if kind == "SomeVars":
        return set(module.listed(literal))
    if kind == "SomeIn":
        return variables([literal["key"], literal["value"]], stop=REFS[1:])
    assignment = literal.get("expr", {}).get("AssignExpr", {})
    return variables(assignment["lhs"], stop) if assignment.get("op") == "ColEq" else set()
