"""Which parts of a statement OPA evaluates ahead of it."""

from collections.abc import Iterable, Iterator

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


def is_equality(node: Node) -> bool:
    kind, fields = split(node)
    return kind in ("BoolExpr", "AssignExpr") and fields["op"] == "Eq"


def ahead_of_not(negated: Node) -> Iterator[Node]:
    """If one of these is undefined, the statement fails in spite of its `not`."""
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
    """In `list[_] == f(x)`, the call is made, and may fail, even if the list is empty."""
    inner = descendants(expression, stop=COMPREHENSIONS)
    if is_equality(expression) and any(
        "Var" in n.get("RefBrack", {}).get("index", ()) for n in inner
    ):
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
    """The way to each object within a pattern, and how many keys it has."""
    kind, fields = split(node)
    if kind == "Object":
        inner = (object_patterns(value, (*keys, key)) for _, key, value in fields["fields"])
        return [(keys, len(fields["fields"])), *(one for found in inner for one in found)]
    items = enumerate(fields["items"] if kind == "Array" else ())
    inner = (object_patterns(item, (*keys, {"Number": {"value": n}})) for n, item in items)
    return [one for found in inner for one in found]
