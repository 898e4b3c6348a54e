"""Modules written out anew, so that Regorus reads them as OPA reads the originals.

- OPA evaluates the operands of `not f(x)` first, and the statement fails if one is undefined. In
  Regorus it succeeds, so an allow rule would fire on a missing field. Each such operand therefore
  gets a statement of its own before the `not`.
- Regorus reads `some x` as the rule `x` if there is one, so such variables are renamed.
- Imports, functions and the targets of `with` get their full names.
- Each statement gets a line of its own, which is what errors and coverage are traced back by.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from twogate.permission.rego.functions import ARITY, OPERATORS
from twogate.permission.rego.names import Names, declared_in
from twogate.permission.rego.support import PACKAGE, SHARED, Support
from twogate.permission.rego.syntax import (
    COMPREHENSIONS,
    REFS,
    SCALARS,
    Definition,
    Module,
    Node,
    Ref,
    Source,
    children,
    dotted,
    ref_of,
    ref_operands,
    split,
    statements,
    variables,
)

_COMPARISONS = {"Lt": "<", "Le": "<=", "Eq": "==", "Ge": ">=", "Gt": ">", "Ne": "!="}
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_COLLECTIONS = ("Array", "Set", "Object", *COMPREHENSIONS)
_Scope = frozenset[str]


@dataclass
class Program:
    texts: dict[str, str] = field(default_factory=lambda: {"support": SHARED})
    sources: dict[str, Source] = field(default_factory=dict)
    lines: dict[str, list[int]] = field(default_factory=dict)
    """For each line of a text, the line of the user's file that it came from."""
    probes: dict[str, dict[int, int]] = field(default_factory=dict)
    """The same, for the lines that are reached when a statement runs or a rule holds."""


def rewrite(modules: Sequence[Module], *, testing: bool = False, lenient: bool = False) -> Program:
    """`testing` adds a probe to each rule. With `lenient`, a builtin that fails is undefined."""
    names, program = Names(modules), Program()
    mocked = {
        names.builtin(module, modifier["refr"], frozenset()) or ""
        for module in modules
        for statement in statements(module.tree)
        for modifier in statement.get("with_mods", ())
    }
    support = Support(mocked, lenient)
    for module in modules:
        name = module.source.name
        marked = [line.split("\0") for line in _Writer(module, names, support, testing).lines()]
        program.sources[name] = module.source
        program.texts[name] = "\n".join(text for _, _, text in marked)
        program.lines[name] = [int(line) for line, _, _ in marked]
        program.probes[name] = {n: int(one[0]) for n, one in enumerate(marked, 1) if one[1]}
    for source, line, text in support.functions:
        name = f"support/{source.name}"
        program.sources[name] = source
        program.texts[name] = program.texts.get(name, "package twogate_support") + f"\n{text}"
        program.lines.setdefault(name, [1]).append(line)
    return program


def path_text(ref: Ref) -> str:
    return str(ref[0]) + "".join(
        f".{part}" if _IDENTIFIER.fullmatch(str(part)) else f"[{_quote(str(part))}]"
        for part in ref[1:]
    )


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _new_line(line: int, probe: bool = False) -> str:
    return f"\n{line}\0{'probe' if probe else ''}\0"


class _Writer:
    def __init__(self, module: Module, names: Names, support: Support, testing: bool) -> None:
        self._module, self._names, self._support, self._testing = module, names, support, testing
        self._bound: dict[int, str] = {}
        """The variable that holds an operand which was evaluated ahead, by the operand's id."""
        self._count = 0

    def lines(self) -> list[str]:
        text = f"{_new_line(1)}package {path_text(self._module.package[1:])}"
        return (text + "".join(map(self._rule, self._module.definitions))).split("\n")[1:]

    def _rule(self, definition: Definition) -> str:
        node, head = definition.node, definition.head_node
        arguments = frozenset(variables(head.get("args", [])))
        if definition.default:
            name, value = self._head(head, arguments), self._term(node["value"], arguments)
            return f"{_new_line(definition.line, True)}default {name} := {value}"
        text = ""
        for body in node["bodies"] or [{"is_else": False, "query": {"stmts": []}}]:
            scope = arguments | declared_in(self._module, body["query"])
            line = body["span"]["line"] if body["is_else"] else definition.line
            assign = (body if body["is_else"] else head).get("assign")
            text += _new_line(line) + ("else" if body["is_else"] else self._head(head, scope))
            if definition.kind == "set":
                text += f" contains {self._term(head['key'], scope)}"
            else:
                text += f" := {self._term(assign['value'], scope) if assign else 'true'}"
            parts = self._statements(body["query"], scope)
            if self._testing or not parts:
                parts.append(f"{_new_line(line, True)}true")
            text += f" if {{{';'.join(parts)} }}"
        return text

    def _head(self, head: Node, scope: _Scope) -> str:
        name = self._reference(head["refr"], scope, is_head=True)
        return f"{name}({self._terms(head['args'], scope)})" if head.get("args") else name

    def _statements(self, query: Node, scope: _Scope) -> list[str]:
        return [text for one in query["stmts"] for text in self._statement(one, scope)]

    def _statement(self, statement: Node, scope: _Scope) -> Iterator[str]:
        kind, literal = split(statement["literal"])
        start = _new_line(statement["span"]["line"], True)
        modifiers = "".join(self._with(one, scope) for one in statement.get("with_mods", ()))
        if kind == "NotExpr" and not self._module.has_newer_not:
            for operand in _evaluated_first(literal["expr"]):
                self._bound.pop(id(operand), None)
                value, name = self._term(operand, scope), self._fresh()
                self._bound[id(operand)] = name
                yield f"{start}{name} := {value}{modifiers}"
        if kind == "SomeVars":
            start = _new_line(statement["span"]["line"])
        yield start + self._literal(kind, literal, scope) + modifiers

    def _fresh(self) -> str:
        self._count += 1
        return f"__twogate_{self._count}"

    def _literal(self, kind: str, literal: Node, scope: _Scope) -> str:
        if kind == "SomeVars":
            return f"some {self._declarations(literal['vars'])}"
        if kind == "SomeIn":
            pattern = self._terms([literal["key"], literal["value"]], scope)
            return f"some {pattern} in {self._iterable(literal['collection'], scope)}"
        if kind == "Every":
            spans = [span for span in (literal["key"], literal["value"]) if span]
            inner = scope | {self._module.text_at(span) for span in spans}
            inner |= declared_in(self._module, literal["query"])
            body = ";".join(self._statements(literal["query"], inner))
            domain = self._iterable(literal["domain"], scope)
            return f"every {self._declarations(spans)} in {domain} {{{body} }}"
        return ("not " if kind == "NotExpr" else "") + self._term(literal["expr"], scope)

    def _declarations(self, spans: Sequence[Node]) -> str:
        return ", ".join(self._local(self._module.text_at(span)) for span in spans)

    def _local(self, name: str) -> str:
        return f"{name}__local" if self._names.is_global(self._module, name) else name

    def _iterable(self, node: Node, scope: _Scope) -> str:
        """In OPA, a loop over what is no collection is undefined."""
        text = self._term(node, scope)
        return text if split(node)[0] in _COLLECTIONS else f"{PACKAGE}.iterable({text})"

    def _with(self, modifier: Node, scope: _Scope) -> str:
        target, value = modifier["refr"], modifier["as"]
        name = self._function(target, frozenset())
        replacement = self._function(value, scope) if name else None
        name = name or path_text(self._names.resolve(self._module, target, frozenset()) or ())
        return f" with {name} as {replacement or self._term(value, scope)}"

    def _function(self, node: Node, scope: _Scope) -> str | None:
        """The full name of a function that is mentioned without being called."""
        if split(node)[0] not in REFS:
            return None
        if (name := self._names.builtin(self._module, node, scope)) and name in ARITY:
            line = split(node)[1]["span"]["line"]
            return self._support.function(name, ARITY[name], self._module.source, line)
        ref = self._names.resolve(self._module, node, scope) or ()
        found = self._names.definitions.get(ref)
        return path_text(ref) if found and found[0].arity else None

    def _terms(self, nodes: Sequence[Node | None], scope: _Scope) -> str:
        return ", ".join(self._term(node, scope) for node in nodes if node)

    def _term(self, node: Node, scope: _Scope) -> str:
        kind, fields = split(node)
        if id(node) in self._bound:
            return self._bound[id(node)]
        if kind in REFS:
            return self._reference(node, scope)
        if kind in SCALARS:
            is_number = kind == "Number"
            written = self._module.text_at(fields["span"]) if is_number else None
            return written or json.dumps(fields["value"], ensure_ascii=False)
        if kind in _COLLECTIONS:
            return self._collection(kind, fields, scope)
        if kind == "Call":
            return self._call(node, scope)
        if kind == "UnaryExpr":
            return self._builtin("mul", ["-1", self._term(fields["expr"], scope)], fields)
        if kind == "Membership":
            member = self._terms([fields["key"], fields["value"]], scope)
            return f"({member} in {self._term(fields['collection'], scope)})"
        left, right = self._term(fields["lhs"], scope), self._term(fields["rhs"], scope)
        if kind == "AssignExpr":
            return f"{left} {':=' if fields['op'] == 'ColEq' else '='} {right}"
        if kind == "BoolExpr":
            return f"({left} {_COMPARISONS[fields['op']]} {right})"
        return self._builtin(OPERATORS[fields["op"]], [left, right], fields)

    def _collection(self, kind: str, fields: Node, scope: _Scope) -> str:
        if kind == "Object":
            pairs = ((self._term(k, scope), self._term(v, scope)) for _, k, v in fields["fields"])
            inner = ", ".join(f"{key}: {value}" for key, value in pairs)
        elif kind in COMPREHENSIONS:
            scope |= declared_in(self._module, fields["query"])
            outputs = (fields[key] for key in ("term", "key", "value") if key in fields)
            inner = ": ".join(self._term(output, scope) for output in outputs)
            inner += f" |{';'.join(self._statements(fields['query'], scope))}"
        else:
            inner = self._terms(fields["items"], scope)
        if kind == "Set" and not inner:
            return "set()"
        return f"[{inner}]" if kind.startswith("Array") else f"{{{inner}}}"

    def _reference(self, node: Node, scope: _Scope, is_head: bool = False) -> str:
        kind, fields = split(node)
        if kind == "Var":
            name: str = fields["value"]
            if is_head:
                return name
            if name in scope:
                return self._local(name)
            return path_text(self._module.imports.get(name, (name,)))
        root = fields["refr"]
        text = self._reference(root, scope, True) if is_head else self._term(root, scope)
        if kind == "RefDot":
            return f"{text}.{fields['field'][1]}"
        return f"{text}[{self._term(fields['index'], scope)}]"

    def _call(self, node: Node, scope: _Scope) -> str:
        fields: Mapping[str, Node] = node["Call"]
        arguments = [self._term(one, scope) for one in children(fields["params"])]
        name = dotted(ref_of(fields["fcn"]))
        if ref := self._names.resolve(self._module, node, scope):
            arity = self._names.definitions[ref][0].arity
            text = path_text(ref) + (f"({', '.join(arguments[:arity])})" if arity else "")
        elif name in ("print", "walk"):
            return f"{name}({', '.join(arguments)})"
        else:
            arity = ARITY[name]
            text = self._builtin(name, arguments[:arity], node["Call"])
        return f"{arguments[-1]} = {text}" if len(arguments) > arity else text

    def _builtin(self, name: str, arguments: Sequence[str], fields: Node) -> str:
        return self._support.call(name, arguments, self._module.source, fields["span"]["line"])


def _evaluated_first(negated: Node) -> Iterator[Node]:
    """The parts of a negated expression that OPA evaluates outside the `not`."""
    kind, fields = split(negated)
    if kind == "Call":
        yield from _maybe_undefined(fields["params"])
    elif kind in ("BoolExpr", "AssignExpr") and fields["op"] == "Eq":
        # Equality keeps a reference inside: `not input.missing == 1` is true.
        for side in (fields["lhs"], fields["rhs"]):
            yield from _maybe_undefined(list(ref_operands(side)))
    elif kind in REFS:
        yield from _maybe_undefined(list(ref_operands(negated)))
    elif kind not in COMPREHENSIONS:
        yield from _maybe_undefined(fields)


def _maybe_undefined(fields: object) -> Iterator[Node]:
    for node in children(fields):
        kind, inner = split(node)
        if kind in (*REFS, "Call", "ArithExpr", "BinExpr", "UnaryExpr"):
            yield node
        elif kind not in COMPREHENSIONS:
            yield from _maybe_undefined(inner)
