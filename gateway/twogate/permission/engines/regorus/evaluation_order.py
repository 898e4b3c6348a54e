"""Makes Regorus evaluate statements and their operands in the order in which OPA does."""

from collections.abc import Iterable, Iterator

import msgspec

from twogate.permission.rego.syntax import (
    COMPREHENSIONS,
    REFS,
    Node,
    children,
    descendants,
    ref_operands,
    split,
)

_CALLS = ("Call", "ArithExpr", "BinExpr", "UnaryExpr", "Membership")


class Body(msgspec.Struct):
    """The statements of a rewritten body, kept in the order in which they were written.

    Regorus runs a statement as soon as its variables have values, so it could fail, or print, where
    OPA would have stopped before. Each statement is therefore made to mention the latest variable.
    """

    parts: list[str] = msgspec.field(default_factory=list)
    _latest: tuple[str, ...] = ()
    _bound: set[str] = msgspec.field(default_factory=set)

    def in_order(self, term: str, binds: Iterable[str] = ()) -> str:
        """Wrap a term so that it runs after the body so far, unless the body depends on it."""
        awaited = any(name in part for name in set(binds) - self._bound for part in self.parts)
        missing = [name for name in self._latest if name not in term]
        return f"[{term}, {', '.join(missing)}][0]" if missing and not awaited else term

    def add(self, text: str, binds: Iterable[str] = ()) -> None:
        self.parts.append(text)
        self._latest = tuple(sorted(set(binds) - self._bound)) or self._latest
        self._bound.update(self._latest)

    def __str__(self) -> str:
        return ";".join(self.parts)


def is_equality(node: Node) -> bool:
    kind, fields = split(node)
    return kind in ("BoolExpr", "AssignExpr") and fields["op"] == "Eq"


def ahead_of_not(negated: Node) -> Iterator[Node]:
    """Yield the operands that OPA evaluates before a `not`, which fails if one is undefined."""
    kind, fields = split(negated)
    if kind == "Call":
        yield from _maybe_undefined(fields["params"])
    elif is_equality(negated):
        # Equality keeps a reference inside: `not input.missing == 1` is true.
        for side in (fields["lhs"], fields["rhs"]):
            yield from _maybe_undefined(list(ref_operands(side)))
    elif kind in REFS:
        yield from _maybe_undefined(list(ref_operands(negated)))
    elif kind not in COMPREHENSIONS:
        yield from _maybe_undefined(fields)


def ahead_of_loop(expression: Node) -> Iterator[Node]:
    """Yield the calls that OPA makes before a loop, as in `list[_] == f(x)` for an empty list."""
    if is_equality(expression) and any("Var" in index for index in indexes(expression)):
        yield from (node for node in ahead_of_not(expression) if split(node)[0] in _CALLS)


def calls_first(operands: Iterable[Node]) -> list[Node]:
    return sorted(operands, key=lambda node: split(node)[0] not in _CALLS)


def indexes(expression: Node) -> list[Node]:
    inner = descendants(expression, stop=COMPREHENSIONS)
    return [node["RefBrack"]["index"] for node in inner if "RefBrack" in node]


def may_loop(query: Node) -> bool:
    has_in = any("SomeIn" in statement["literal"] for statement in query["stmts"])
    return has_in or any("Var" in index for index in indexes(query))


def pattern_variables(patterns: Iterable[Node]) -> Iterator[Node]:
    for node in patterns:
        kind, fields = split(node)
        if kind == "Var" and fields["value"] != "_":
            yield node
        elif kind in ("Array", "Object"):
            inner = fields["items"] if kind == "Array" else [v for _, _, v in fields["fields"]]
            yield from pattern_variables(inner)


def _maybe_undefined(fields: object) -> Iterator[Node]:
    for node in children(fields):
        kind, inner = split(node)
        if kind in (*REFS, *_CALLS):
            yield node
        elif kind not in COMPREHENSIONS:
            yield from _maybe_undefined(inner)


def object_patterns(node: Node, keys: tuple[Node, ...] = ()) -> list[tuple[tuple[Node, ...], int]]:
    """Return the keys that lead to each object within a pattern, and the object's size."""
    kind, fields = split(node)
    if kind == "Object":
        inner = (object_patterns(value, (*keys, key)) for _, key, value in fields["fields"])
        return [(keys, len(fields["fields"])), *(one for found in inner for one in found)]
    items = enumerate(fields["items"] if kind == "Array" else ())
    inner = (object_patterns(item, (*keys, {"Number": {"value": n}})) for n, item in items)
    return [one for found in inner for one in found]
