"""Rewrites a policy so that Regorus reads it as OPA does, and refuses what no rewrite can mend.

- OPA evaluates the operands of `not f(x)` first, and the statement fails if one is undefined. In
  Regorus it succeeds, so an allow rule would fire on a missing field. Each such operand therefore
  gets a statement of its own before the `not`.
- Regorus reads `some x` as the rule `x` if there is one, and cannot run it twice, so every variable
  gets a name of its own.
- Imports, functions and the targets of `with` get their full names.
- Each statement gets a line of its own, which is what errors and coverage are traced back by.
- The many definitions of one rule are grouped behind guards, as `rule_index` finds them.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from twogate.permission.engines.regorus import USE_OPA
from twogate.permission.engines.regorus.evaluation_order import (
    Body,
    ahead_of_loop,
    ahead_of_not,
    calls_first,
    indexes,
    may_loop,
    object_patterns,
    pattern_variables,
)
from twogate.permission.engines.regorus.rule_index import Group, indexed
from twogate.permission.engines.regorus.support import PACKAGE, SHARED, Support
from twogate.permission.rego.functions import ARITY, ONLY_IN_OPA, OPERATORS
from twogate.permission.rego.syntax import (
    COMPREHENSIONS,
    REFS,
    SCALARS,
    Definition,
    Module,
    Names,
    Node,
    Ref,
    Source,
    bracketed,
    declared_in,
    definitions_in,
    dotted,
    line_of,
    ref_of,
    split,
    variables,
)

_COMPARISONS = {"Lt": "<", "Le": "<=", "Eq": "==", "Ge": ">=", "Gt": ">", "Ne": "!="}
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RENAMED = re.compile(r"\w+__[0-9]+_")
_COLLECTIONS = ("Array", "Set", "Object", *COMPREHENSIONS)
_Patterns = list[tuple[Node, str]]
"""Patterns, each with the variable that holds its value."""
_Scope = Mapping[str, str]
"""The new name of each variable."""


class Program(msgspec.Struct):
    """The rewritten text of each module, by its name."""

    texts: dict[str, str] = msgspec.field(default_factory=lambda: {"support": SHARED})
    sources: dict[str, Source] = msgspec.field(default_factory=dict)
    lines: dict[str, list[int]] = msgspec.field(default_factory=dict)
    """For each line of a text, the line of the user's file that it came from."""
    probes: dict[str, dict[int, int]] = msgspec.field(default_factory=dict)
    """The same, for the lines that are reached when a statement runs or a rule holds."""


def rewrite(modules: Sequence[Module], *, testing: bool = False, lenient: bool = False) -> Program:
    """Rewrite modules. `testing` adds coverage probes. `lenient` makes a failure undefined."""
    names, program = Names(modules), Program()
    mocked = {
        names.builtin(definition.module, modifier["refr"], frozenset()) or ""
        for definition in definitions_in(modules)
        for statement in definition.statements
        for modifier in statement.get("with_mods", ())
    }
    support = Support(mocked, lenient)
    for module in modules:
        name = module.source.name
        program.sources[name] = module.source
        marked = [line.split("\0") for line in _Writer(module, names, support, testing).lines()]
        program.texts[name] = "\n".join(text for _, _, text in marked)
        program.lines[name] = [int(line) for line, _, _ in marked]
        program.probes[name] = {n: int(one[0]) for n, one in enumerate(marked, 1) if one[1]}
    for source, line, text in support.functions:
        name = f"support/{source.name}"
        program.sources[name] = source
        program.texts[name] = program.texts.get(name, "package twogate_support") + f"\n{text}"
        program.lines.setdefault(name, [1]).append(line)
    return program


def check_for_embedded(modules: Sequence[Module]) -> None:
    """Refuse what OPA can evaluate and the embedded engine cannot."""
    names = Names(modules)
    for module in modules:
        for node in (node for definition in module.definitions for node in definition.nodes):
            index = node.get("RefBrack", {}).get("index", {}).get("Number")
            if index and re.fullmatch(r"[0-9]+\.0+", module.text_at(index["span"])):
                cause = "the embedded engine cannot tell an index such as 1.0 from 1"
                raise module.error(f"{cause}. {USE_OPA}", node)
        for use in (use for definition in module.definitions for use in definition.uses):
            if "Call" in use.node or use.mocked:
                name = names.builtin(module, use.node, use.declared)
                if name in ONLY_IN_OPA:
                    cause = f"`{name}` exists in OPA, but not in the embedded engine"
                    raise module.error(f"{cause}. {USE_OPA}", use.node)
            elif module.has_newer_not and "Set" in use.node.get("NotExpr", {}).get("expr", ()):
                cause = "the embedded engine has no `not { ... }`; negate a rule"
                raise module.error(f"{cause}. {USE_OPA}", use.node)


def path_text(ref: Ref) -> str:
    """Spell a reference as Rego."""
    return str(ref[0]) + "".join(
        f".{part}" if _IDENTIFIER.fullmatch(str(part)) else bracketed([str(part)])
        for part in ref[1:]
    )


def _new_line(line: int, probe: bool = False) -> str:
    return f"\n{line}\0{'probe' if probe else ''}\0"


class _Writer:
    """Writes one module. Each line starts with a mark of its original line, for `rewrite`."""

    def __init__(self, module: Module, names: Names, support: Support, testing: bool) -> None:
        self._module, self._names, self._support, self._testing = module, names, support, testing
        self._bound: dict[int, str] = {}
        """The variable that holds an operand which was evaluated ahead, by the operand's id."""
        self._unbound: set[str | None] = {None}
        """The variables that `=` may give a value to. None is any that was not declared."""
        self._count = 0

    def lines(self) -> list[str]:
        text = f"{_new_line(1)}package {path_text(self._module.package[1:])}"
        # Coverage is by rule, so tests run each as it was written.
        definitions = self._module.definitions
        groups, alone = ([], definitions) if self._testing else indexed(self._module, self._names)
        text += "".join((*map(self._rule, alone), *map(self._group, groups)))
        return text.split("\n")[1:]

    def _group(self, group: Group) -> str:
        """Write one rule that gives what these give, and runs their bodies only past its guard."""
        first, part, value = group.definitions[0], self._fresh(), self._fresh()
        head = (
            f"{first.head[0]} contains {value}"
            if first.kind == "set"
            else f"{first.head[0]} := {value}"
        )
        guard = f"input{bracketed(group.field[1:])} in {{{', '.join(group.values)}}}"
        start, body = _new_line(first.line), Body()
        body.add(start + guard)
        parts = ", ".join(map(self._as_comprehension, group.definitions))
        body.add(f"{start}some {part} in [{parts}]", [part])
        body.add(f"{start}some {value} in {part}")
        return f"{start}{head} if {{{body} }}"

    def _as_comprehension(self, definition: Definition) -> str:
        query, start = definition.node["bodies"][0]["query"], _new_line(definition.line)
        scope = self._enter({}, query)
        body, key = self._query(query, scope, Body()), definition.head_node.get("key")
        return f"{start}[{self._hold(key, scope, body, start) if key else 'true'} |{body}]"

    def _rule(self, definition: Definition) -> str:
        node, head = definition.node, definition.head_node
        arguments = self._declare({}, variables(head.get("args", [])))
        patterns: _Patterns = []
        signature = [self._pattern(one, arguments, patterns) for one in head.get("args", ())]
        listed = f"({', '.join(signature)})" if signature else ""
        if definition.default:
            name, value = self._reference(head["refr"], {}, True), self._term(node["value"], {})
            return f"{_new_line(definition.line, True)}default {name}{listed} := {value}"
        text, branches = "", node["bodies"] or [{"is_else": False, "query": {"stmts": []}}]
        for branch in branches:
            scope, body = self._enter(arguments, branch["query"]), Body()
            is_else = branch["is_else"]
            line = branch["span"]["line"] if is_else else definition.line
            self._unpack(patterns, scope, body, "=")
            self._query(branch["query"], scope, body)
            name = "else" if is_else else self._reference(head["refr"], scope, True) + listed
            assign = (branch if is_else else head).get("assign")
            if definition.kind == "set" and may_loop(branch["query"]):
                # Regorus stops at the first turn that gives a constant, and OPA does not.
                name += f" contains {self._hold(head['key'], scope, body, _new_line(line))}"
            elif definition.kind == "set":
                name += f" contains {self._term(head['key'], scope)}"
            elif assign and len(branches) > 1:
                # In OPA, a branch whose value is undefined gives way to the next.
                name += f" := {self._hold(assign['value'], scope, body, _new_line(line))}"
            else:
                name += f" := {self._term(assign['value'], scope) if assign else 'true'}"
            if self._testing or not body.parts:
                body.add(_new_line(line, True) + body.in_order("true"))
            text += f"{_new_line(line)}{name} if {{{body} }}"
        return text

    def _declare(self, scope: _Scope, names: Iterable[str]) -> _Scope:
        return {**scope, **{name: self._fresh(name) for name in sorted(names) if name != "_"}}

    def _enter(self, scope: _Scope, query: Node) -> _Scope:
        scope = self._declare(scope, declared_in(self._module, query))
        for statement in query["stmts"]:
            if some := statement["literal"].get("SomeVars"):
                self._unbound.update(map(scope.get, self._module.listed(some)))
        return scope

    def _fresh(self, name: str = "value") -> str:
        self._count += 1
        return f"{name}__{self._count}_"

    def _hold(self, node: Node, scope: _Scope, body: Body, start: str, end: str = "") -> str:
        """Add a statement that puts the value in a variable, and return that."""
        value = body.in_order(self._term(node, scope), self._free(indexes(node), scope))
        name = self._fresh()
        body.add(f"{start}{name} := {value}{end}", [name])
        return name

    def _free(self, nodes: Iterable[Node], scope: _Scope) -> list[str]:
        """Return the variables in these patterns that neither `:=` nor `in` gives a value to."""
        names = (
            node["Var"]["value"]
            for node in pattern_variables(nodes)
            if not self._names.resolve(self._module, node, scope)
        )
        return [scope.get(name, name) for name in names if scope.get(name) in self._unbound]

    def _pattern(self, node: Node, scope: _Scope, patterns: _Patterns) -> str:
        """Return what to bind a value to. A pattern that holds an object is left for `_unpack`."""
        if not object_patterns(node):
            return self._term(node, scope)
        patterns.append((node, self._fresh()))
        return patterns[-1][1]

    def _unpack(self, patterns: _Patterns, scope: _Scope, body: Body, operator: str) -> None:
        """Bind patterns, checking each object's size, since Regorus lets extra keys through."""
        for node, name in patterns:
            start = _new_line(line_of(node))
            for keys, size in object_patterns(node):
                inner = name + "".join(f"[{self._term(key, scope)}]" for key in keys)
                body.add(f"{start}is_object({inner}); count({inner}) == {size}")
            binds = self._free([node], scope) if operator == "=" else _names_in([node], scope)
            body.add(f"{start}{self._term(node, scope)} {operator} {name}", binds)

    def _query(self, query: Node, scope: _Scope, body: Body) -> Body:
        for statement in query["stmts"]:
            # Every variable has a name of its own by now, so `some x` is not needed.
            if "SomeVars" not in statement["literal"]:
                self._statement(statement, scope, body)
        return body

    def _statement(self, statement: Node, scope: _Scope, body: Body) -> None:
        kind, literal = split(statement["literal"])
        start = _new_line(statement["span"]["line"], True)
        end = self._modifiers(statement.get("with_mods", []), scope, body, start)
        if kind == "Expr" or (kind == "NotExpr" and not self._module.has_newer_not):
            ahead = ahead_of_loop if kind == "Expr" else ahead_of_not
            for operand in calls_first(ahead(literal["expr"])):
                self._bound[id(operand)] = self._hold(operand, scope, body, start, end)
        if kind == "SomeIn":
            patterns: _Patterns = []
            sides = [side for side in (literal["key"], literal["value"]) if side]
            listed = ", ".join(self._pattern(side, scope, patterns) for side in sides)
            collection = body.in_order(self._iterable(literal["collection"], scope))
            binds = [name for _, name in patterns] or _names_in(sides, scope)
            body.add(f"{start}some {listed} in {collection}{end}", binds)
            self._unpack(patterns, scope, body, ":=")
        elif kind == "Every":
            body.add(start + self._every(literal, scope, body) + end)
        elif kind == "NotExpr":
            body.add(f"{start}not {self._test(literal['expr'], scope, body, [])}{end}")
        elif "AssignExpr" in literal["expr"] and not self._only_compares(literal["expr"], scope):
            self._assign(literal["expr"]["AssignExpr"], scope, body, start, end)
        else:
            binds = self._free(indexes(literal["expr"]), scope)
            body.add(start + self._test(literal["expr"], scope, body, binds) + end, binds)

    def _only_compares(self, node: Node, scope: _Scope) -> bool:
        fields = node["AssignExpr"]
        sides = [fields["lhs"], fields["rhs"]]
        is_open = self._free(sides, scope) or "_" in variables(sides, stop=REFS[1:])
        return fields["op"] == "Eq" and not is_open

    def _test(self, node: Node, scope: _Scope, body: Body, binds: list[str]) -> str:
        kind, fields = split(node)
        if kind == "Membership" and not fields["key"]:
            member = self._term(fields["value"], scope)
            return f"{member} in {body.in_order(self._term(fields['collection'], scope), binds)}"
        if kind == "AssignExpr":
            left, right = (self._term(fields[side], scope) for side in ("lhs", "rhs"))
            if not self._only_compares(node, scope):
                return f"{left} = {right}"
            return body.in_order(f"({left} == {right})", binds)
        text = self._term(node, scope)
        has_output = kind == "Call" and len(fields["params"]) > self._arity(node, scope)
        return text if has_output else body.in_order(text, binds)

    def _assign(self, fields: Node, scope: _Scope, body: Body, start: str, end: str) -> None:
        target, value, is_new = fields["lhs"], fields["rhs"], fields["op"] == "ColEq"
        if not is_new and not self._free([target], scope) and "Object" not in target:
            target, value = value, target
        operator = ":=" if is_new else "="
        binds = _names_in([target], scope) if is_new else self._free([target, value], scope)
        text = self._term(value, scope)
        patterns: _Patterns = []
        if is_new or not (self._free([value], scope) or "_" in variables([value], stop=REFS[1:])):
            text = body.in_order(text, [*binds, *self._free(indexes(value), scope)])
            whole = self._pattern(target, scope, patterns)
        else:
            whole = self._term(target, scope)
        text = f"{start}{whole} {':=' if patterns else operator} {text}{end}"
        body.add(text, [whole] if patterns else binds)
        self._unpack(patterns, scope, body, operator)

    def _every(self, literal: Node, scope: _Scope, outer: Body) -> str:
        names = self._module.listed(literal)
        inner = self._declare(scope, names)
        listed = ", ".join(inner.get(name, name) for name in names)
        body = self._query(literal["query"], self._enter(inner, literal["query"]), Body())
        domain = outer.in_order(self._iterable(literal["domain"], scope))
        return f"every {listed} in {domain} {{{body} }}"

    def _iterable(self, node: Node, scope: _Scope) -> str:
        """Write a loop's domain. In OPA, a loop over anything but a collection is undefined."""
        text = self._term(node, scope)
        return text if split(node)[0] in _COLLECTIONS else f"{PACKAGE}.iterable({text})"

    def _modifiers(self, modifiers: list[Node], scope: _Scope, body: Body, start: str) -> str:
        values = {}
        for value in calls_first(modifier["as"] for modifier in modifiers):
            function = self._function(value, scope)
            values[id(value)] = function or self._hold(value, scope, body, start)
        text = ""
        for modifier in modifiers:
            target = modifier["refr"]
            path = self._names.resolve(self._module, target, {}) or ref_of(target)
            name = self._function(target, {}) or path_text(path)
            text += f" with {name} as {values[id(modifier['as'])]}"
        return text

    def _function(self, node: Node, scope: _Scope) -> str | None:
        """Return the full name of a function that is mentioned without being called."""
        if split(node)[0] not in REFS:
            return None
        if (name := self._names.builtin(self._module, node, scope)) and name in ARITY:
            return self._support.function(name, ARITY[name], self._module.source, line_of(node))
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
            kinds = {split(fields[side])[0] for side in ("lhs", "rhs")}
            if fields["op"] not in ("Eq", "Ne") and kinds.isdisjoint((*SCALARS, "ArithExpr")):
                return f"({PACKAGE}.compare({left}, {right}) {_COMPARISONS[fields['op']]} 0)"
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
            inner += f" |{self._query(fields['query'], scope, Body())}"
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
        index = self._term(fields["index"], scope)
        if not is_head and _RENAMED.fullmatch(index) and index not in self._unbound:
            index = f"[{index}][0]"  # or Regorus may take it for a loop, and run that first
        return f"{text}[{index}]"

    def _arity(self, call: Node, scope: _Scope) -> int:
        if ref := self._names.resolve(self._module, call, scope):
            return self._names.definitions[ref][0].arity
        return ARITY.get(dotted(ref_of(call["Call"]["fcn"])), len(call["Call"]["params"]))

    def _call(self, node: Node, scope: _Scope) -> str:
        fields, arity = node["Call"], self._arity(node, scope)
        arguments = [self._term(one, scope) for one in fields["params"]]
        name = dotted(ref_of(fields["fcn"]))
        if ref := self._names.resolve(self._module, node, scope):
            text = path_text(ref) + (f"({', '.join(arguments[:arity])})" if arity else "")
        elif name in ("print", "walk"):
            return f"{name}({', '.join(arguments)})"
        else:
            text = self._builtin(name, arguments[:arity], fields)
        return f"{arguments[-1]} = {text}" if len(arguments) > arity else text

    def _builtin(self, name: str, arguments: Sequence[str], fields: Node) -> str:
        return self._support.call(name, arguments, self._module.source, fields["span"]["line"])


def _names_in(patterns: Iterable[Node], scope: _Scope) -> list[str]:
    return [scope[node["Var"]["value"]] for node in pattern_variables(patterns)]
