"""Resolves the names in a set of modules."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from twogate.permission.rego.syntax import (
    COMPREHENSIONS,
    REFS,
    Definition,
    Module,
    Node,
    Ref,
    children,
    dotted,
    ref_of,
    ref_operands,
    split,
    variables,
)


@dataclass(frozen=True)
class Use:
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
        for module in modules:
            for definition in module.definitions:
                self.definitions[definition.path].append(definition)
                self._heads[module.package].add(definition.head[0])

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
        for use in uses(definition):
            if "NotExpr" not in use.node:
                ref = self.resolve(definition.module, use.node, use.declared)
                if ref and ref[0] == "data":
                    yield ref, use.node


def uses(definition: Definition) -> Iterator[Use]:
    """Yield every reference, call and `not` in a definition."""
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
            bound = {module.text_at(span) for span in (inner["key"], inner["value"]) if span}
            yield from _walk(module, inner["domain"], declared)
            scope = declared | bound | declared_in(module, inner["query"])
            yield from _walk_query(module, inner["query"], scope)
        elif kind in COMPREHENSIONS:
            scope = declared | declared_in(module, inner["query"])
            yield from _walk(module, [inner.get(key) for key in ("term", "key", "value")], scope)
            yield from _walk_query(module, inner["query"], scope)
        else:
            yield from _walk(module, inner, declared)


def declared_in(module: Module, query: Node) -> frozenset[str]:
    """Return the variables that a body declares with `some` or `:=`."""
    names: set[str] = set()
    for statement in query["stmts"]:
        kind, literal = split(statement["literal"])
        if kind == "SomeVars":
            names.update(module.text_at(span) for span in literal["vars"])
        elif kind == "SomeIn":
            names |= variables([literal["key"], literal["value"]], stop=REFS[1:])
        elif kind == "Expr" and literal["expr"].get("AssignExpr", {}).get("op") == "ColEq":
            names |= variables(literal["expr"]["AssignExpr"]["lhs"], stop=REFS[1:])
    return frozenset(names - {"_"})
