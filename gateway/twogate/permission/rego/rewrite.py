"""Edits that make Regorus read a module as OPA does.

OPA evaluates the operands of `not f(x)` first, and the statement fails if one is undefined. In
Regorus it succeeds, so an allow rule would fire on a missing field. Each such operand therefore
gets a statement of its own before the `not`.

Regorus also reads `some x` as the rule `x` if there is one, so such variables are renamed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from twogate.permission.rego.names import Names, uses
from twogate.permission.rego.syntax import (
    COMPREHENSIONS,
    REFS,
    Definition,
    Module,
    Node,
    children,
    descendants,
    ref_of,
    ref_operands,
    split,
)

# Regorus counts a string in UTF-16 units. Python cannot take over `count` altogether, because a set
# of objects has no Python form.
SUPPORT = """package twogate_support

countable(x) := twogate_one_unit_each(x) if is_string(x)

countable(x) := x if not is_string(x)
"""
_CLOSING_BRACE = re.compile(rb"(?:[\s;]|#[^\n]*+)*+\}")


@dataclass(frozen=True)
class Rewritten:
    text: str
    lines: tuple[int, ...]
    """For each line of `text`, the line of the user's file that it came from."""


def rewrite(module: Module, names: Names) -> Rewritten:
    editor = _Editor(module)
    for definition in module.definitions:
        for use in uses(definition):
            call = use.node.get("Call")
            counts = call and ref_of(call["fcn"]) == ("count",) and len(call["params"]) == 1
            if counts and not names.resolve(module, use.node, use.declared):
                editor.count_characters(use.node["Call"])
        for span in _local_variables(definition):
            if names.is_global(module, module.text_at(span)):
                editor.rename(span)
        if module.has_newer_not:
            continue
        editor.visit(definition.node)
        for body in definition.node.get("bodies", ()):
            editor.brace(body["query"]["stmts"])
    return editor.result()


def _local_variables(definition: Definition) -> Iterator[Node]:
    """The span of every declaration and use of a variable that the definition declares."""
    for use in uses(definition):
        kind, root = split(use.node)
        while kind in REFS[1:]:
            kind, root = split(root["refr"])
        if kind == "Var" and root["value"] in use.declared:
            yield root["span"]
    for kind, fields in map(split, descendants({"Spec": definition.node})):
        if kind == "SomeVars":
            yield from fields["vars"]
        elif kind == "Every":
            yield from filter(None, (fields["key"], fields["value"]))
        elif "args" in fields:
            yield from (one["Var"]["span"] for one in descendants(fields["args"]) if "Var" in one)


class _Editor:
    def __init__(self, module: Module) -> None:
        self._source = module.encoded
        self._edits: dict[int, tuple[int, bytes]] = {}
        """By where each starts: where it ends, and what takes its place."""
        self._guards = 0

    def rename(self, span: Node) -> None:
        name = self._source[span["start"] : span["end"]]
        self._edits[span["start"]] = (span["end"], name + b"__local")

    def count_characters(self, call: Node) -> None:
        name, end = call["fcn"]["Var"]["span"], call["span"]["end"]
        self._edits[name["start"]] = (name["end"], b"count(data.twogate_support.countable")
        self._edits[end - 1] = (end, b"))")

    def visit(self, tree: object) -> None:
        """Inner statements come first, so that a copy of an operand has their guards too."""
        if isinstance(tree, list):
            for item in tree:
                self.visit(item)
        elif isinstance(tree, dict):
            self.visit(list(tree.values()))
            if "NotExpr" in tree.get("literal", ()):
                self._guard(tree)

    def brace(self, statements: list[Node]) -> None:
        """A body written without braces can hold only one statement."""
        if len(statements) != 1 or "NotExpr" not in statements[0]["literal"]:
            return
        start, end = statements[0]["span"]["start"], self._end(statements[0])
        if start in self._edits and not _CLOSING_BRACE.match(self._source, end):
            self._edits[start] = (start, b"{ " + self._edits[start][1])
            self._edits[end] = (end, b" }")

    def result(self) -> Rewritten:
        lines, line = [1], 1
        pieces = list(self._pieces(0, len(self._source) + 1))
        for text, original in pieces:
            for _ in range(text.count(b"\n")):
                line += original
                lines.append(line)
        return Rewritten(b"".join(text for text, _ in pieces).decode(), tuple(lines))

    def _guard(self, statement: Node) -> None:
        modifiers = statement.get("with_mods", [])
        suffix = b""
        if modifiers:
            suffix = b" " + self._copy(modifiers[0]["span"]["start"], self._end(statement))
        guards = b""
        for operand in _evaluated_first(statement["literal"]["NotExpr"]["expr"]):
            span = split(operand)[1]["span"]
            self._guards += 1
            text = self._copy(span["start"], span["end"])
            guards += b"__twogate_%d := %s%s; " % (self._guards, text, suffix)
        if guards:
            start = statement["span"]["start"]
            self._edits[start] = (start, guards)

    def _end(self, statement: Node) -> int:
        end: int = statement["span"]["end"]
        return end + (self._source[end : end + 1] in (b'"', b"`"))

    def _copy(self, start: int, end: int) -> bytes:
        return b"".join(text for text, _ in self._pieces(start, end))

    def _pieces(self, start: int, end: int) -> Iterator[tuple[bytes, bool]]:
        for position in sorted(at for at in self._edits if start <= at < end):
            yield self._source[start:position], True
            start, text = self._edits[position]
            yield text, False
        yield self._source[start:end], True


def _evaluated_first(negated: Node) -> Iterator[Node]:
    """The parts of a negated expression that OPA evaluates outside the `not`."""
    kind, fields = split(negated)
    if kind == "Call":
        yield from _maybe_undefined(fields["params"])
    elif kind in ("BoolExpr", "AssignExpr") and fields["op"] == "Eq":
        # Equality keeps a reference inside: `not input.missing == 1` is true.
        for side in (fields["lhs"], fields["rhs"]):
            yield from _maybe_undefined(list(ref_operands(side)))
    else:
        yield from _maybe_undefined(list(ref_operands(negated)))


def _maybe_undefined(fields: object) -> Iterator[Node]:
    for node in children(fields):
        kind, inner = split(node)
        if kind in (*REFS, "Call"):
            yield node
        elif kind not in COMPREHENSIONS:
            yield from _maybe_undefined(inner)
