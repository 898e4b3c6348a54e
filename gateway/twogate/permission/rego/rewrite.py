"""Modules written out anew, so that Regorus reads them as OPA reads the originals.

- OPA evaluates the operands of `not f(x)` first, and the statement fails if one is undefined. In
  Regorus it succeeds, so an allow rule would fire on a missing field. Each such operand therefore
  gets a statement of its own before the `not`.
- Regorus reads `some x` as the rule `x` if there is one, and cannot run it twice, so every variable
  gets a name of its own.
- Imports, functions and the targets of `with` get their full names.
- Each statement gets a line of its own, which is what errors and coverage are traced back by.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from twogate.permission.rego.functions import ARITY, OPERATORS
from twogate.permission.rego.names import Names, declared_in
from twogate.permission.rego.operands import ahead_of_loop, ahead_of_not, object_patterns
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
    split,
    statements,
    variables,
)

_COMPARISONS = {"Lt": "<", "Le": "<=", "Eq": "==", "Ge": ">=", "Gt": ">", "Ne": "!="}
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_COLLECTIONS = ("Array", "Set", "Object", *COMPREHENSIONS)
_PATTERNS = ("Array", "Object")
_Scope = Mapping[str, str]
"""The new name of each variable."""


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
        self._unbound: set[str | None] = {None}
        """The variables that `=` may give a value to. None is any that was not declared."""
        self._count = 0

    def lines(self) -> list[str]:
        text = f"{_new_line(1)}package {path_text(self._module.package[1:])}"
        return (text + "".join(map(self._rule, self._module.definitions))).split("\n")[1:]

    def _rule(self, definition: Definition) -> str:
        node, head = definition.node, definition.head_node
        arguments = self._declare({}, variables(head.get("args", [])))
        unpacking: list[str] = []
        signature = [self._pattern(one, arguments, unpacking, "=") for one in head.get("args", ())]
        listed = f"({', '.join(signature)})" if signature else ""
        if definition.default:
            name, value = self._reference(head["refr"], {}, True), self._term(node["value"], {})
            return f"{_new_line(definition.line, True)}default {name}{listed} := {value}"
        text, bodies = "", node["bodies"] or [{"is_else": False, "query": {"stmts": []}}]
        for body in bodies:
            scope = self._enter(arguments, body["query"])
            line = body["span"]["line"] if body["is_else"] else definition.line
            parts = [*unpacking, *self._statements(body["query"], scope)]
            name = (
                "else" if body["is_else"] else self._reference(head["refr"], scope, True) + listed
            )
            assign = (body if body["is_else"] else head).get("assign")
            if definition.kind == "set":
                name += f" contains {self._term(head['key'], scope)}"
            elif assign and len(bodies) > 1:
                # In OPA, a branch whose value is undefined gives way to the next.
                name += f" := {self._hold(assign['value'], scope, parts, _new_line(line))}"
            else:
                name += f" := {self._term(assign['value'], scope) if assign else 'true'}"
            if self._testing or not parts:
                parts.append(f"{_new_line(line, True)}true")
            text += f"{_new_line(line)}{name} if {{{';'.join(parts)} }}"
        return text

    def _declare(self, scope: _Scope, names: Iterable[str]) -> _Scope:
        return {**scope, **{name: self._fresh(name) for name in sorted(names) if name != "_"}}

    def _enter(self, scope: _Scope, query: Node) -> _Scope:
        scope = self._declare(scope, declared_in(self._module, query))
        for statement in query["stmts"]:
            spans = statement["literal"].get("SomeVars", {}).get("vars", ())
            self._unbound.update(scope.get(self._module.text_at(span)) for span in spans)
        return scope

    def _fresh(self, name: str = "value") -> str:
        self._count += 1
        return f"{name}__{self._count}"

    def _hold(self, node: Node, scope: _Scope, parts: list[str], start: str, end: str = "") -> str:
        """Add a statement that puts the value in a variable, and return that."""
        value, name = self._term(node, scope), self._fresh()
        parts.append(f"{start}{name} := {value}{end}")
        return name

    def _pattern(self, node: Node, scope: _Scope, after: list[str], operator: str) -> str:
        """What to bind a value to. In Regorus, an object pattern lets other keys through."""
        if not object_patterns(node):
            return self._term(node, scope)
        name, start = self._fresh(), _new_line(split(node)[1]["span"]["line"])
        after.append(f"{start}{self._term(node, scope)} {operator} {name}")
        for keys, size in object_patterns(node):
            inner = name + "".join(f"[{self._term(key, scope)}]" for key in keys)
            after.append(f"{start}is_object({inner}); count(object.keys({inner})) == {size}")
        return name

    def _statements(self, query: Node, scope: _Scope) -> list[str]:
        """Every variable has a name of its own by now, so `some x` is not needed."""
        kept = (one for one in query["stmts"] if "SomeVars" not in one["literal"])
        return [text for one in kept for text in self._statement(one, scope)]

    def _statement(self, statement: Node, scope: _Scope) -> list[str]:
        kind, literal = split(statement["literal"])
        start = _new_line(statement["span"]["line"], True)
        before, after = list[str](), list[str]()
        modifiers = statement.get("with_mods", ())
        end = "".join(self._with(one, scope, before, start) for one in modifiers)
        if kind == "Expr" or (kind == "NotExpr" and not self._module.has_newer_not):
            for operand in (ahead_of_loop if kind == "Expr" else ahead_of_not)(literal["expr"]):
                self._bound.pop(id(operand), None)
                self._bound[id(operand)] = self._hold(operand, scope, before, start, end)
        if kind == "SomeIn":
            sides = filter(None, (literal["key"], literal["value"]))
            pattern = ", ".join(self._pattern(side, scope, after, ":=") for side in sides)
            text = f"some {pattern} in {self._iterable(literal['collection'], scope)}"
        elif kind == "Every":
            text = self._every(literal, scope)
        elif kind == "NotExpr":
            text = f"not {self._expression(literal['expr'], scope, None)}"
        else:
            text = self._expression(literal["expr"], scope, after)
        return [*before, start + text + end, *after]

    def _expression(self, node: Node, scope: _Scope, after: list[str] | None) -> str:
        kind, fields = split(node)
        if kind == "Membership":
            member = self._terms([fields["key"], fields["value"]], scope)
            return f"{member} in {self._term(fields['collection'], scope)}"
        if kind != "AssignExpr":
            return self._term(node, scope)
        operator, sides = ":=" if fields["op"] == "ColEq" else "=", [fields["lhs"], fields["rhs"]]
        if operator == "=" and all(scope.get(n) not in self._unbound for n in variables(sides)):
            operator = "=="
        elif after is not None:
            if operator == "=" and split(sides[0])[0] not in _PATTERNS:
                sides.reverse()
            is_plain = operator == ":=" or split(sides[1])[0] not in _PATTERNS
            if is_plain and object_patterns(sides[0]) and variables(sides[0]):
                whole = self._pattern(sides[0], scope, after, operator)
                return f"{whole} := {self._term(sides[1], scope)}"
        return f" {operator} ".join(self._term(fields[side], scope) for side in ("lhs", "rhs"))

    def _every(self, literal: Node, scope: _Scope) -> str:
        names = [self._module.text_at(span) for span in (literal["key"], literal["value"]) if span]
        inner = self._declare(scope, names)
        listed = ", ".join(inner.get(name, name) for name in names)
        body = ";".join(self._statements(literal["query"], self._enter(inner, literal["query"])))
        return f"every {listed} in {self._iterable(literal['domain'], scope)} {{{body} }}"

    def _iterable(self, node: Node, scope: _Scope) -> str:
        """In OPA, a loop over what is no collection is undefined."""
        text = self._term(node, scope)
        return text if split(node)[0] in _COLLECTIONS else f"{PACKAGE}.iterable({text})"

    def _with(self, modifier: Node, scope: _Scope, before: list[str], start: str) -> str:
        target, value = modifier["refr"], modifier["as"]
        name = self._function(target, {})
        replacement = self._function(value, scope) if name else None
        name = name or path_text(self._names.resolve(self._module, target, {}) or ref_of(target))
        return f" with {name} as {replacement or self._hold(value, scope, before, start)}"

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
            is_number = kind == "Number" and "span" in fields
            written = self._module.text_at(fields["span"]) if is_number else None
            return written or json.dumps(fields["value"], ensure_ascii=False)
        if kind in _COLLECTIONS:
            return self._collection(kind, fields, scope)
        if kind == "Call":
            return self._call(node, scope)
        if kind == "UnaryExpr":
            return self._builtin("mul", ["-1", self._term(fields["expr"], scope)], fields)
        if kind == "Membership":
            operands = self._terms([fields["key"], fields["value"], fields["collection"]], scope)
            return f"{PACKAGE}.{'has_entry' if fields['key'] else 'has_member'}({operands})"
        left, right = self._term(fields["lhs"], scope), self._term(fields["rhs"], scope)
        if kind == "BoolExpr":
            return f"({left} {_COMPARISONS[fields['op']]} {right})"
        return self._builtin(OPERATORS[fields["op"]], [left, right], fields)

    def _collection(self, kind: str, fields: Node, scope: _Scope) -> str:
        if kind == "Object":
            pairs = ((self._term(k, scope), self._term(v, scope)) for _, k, v in fields["fields"])
            inner = ", ".join(f"{key}: {value}" for key, value in pairs)
        elif kind in COMPREHENSIONS:
            scope = self._enter(scope, fields["query"])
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
                return scope[name]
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
