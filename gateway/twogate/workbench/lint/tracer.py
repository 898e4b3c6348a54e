"""Follows `input` through a rule: its variables, imports, helper rules and functions."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from twogate.model import JsonObject
from twogate.permission.rego.syntax import (
    COMPREHENSIONS,
    REFS,
    SCALARS,
    Definition,
    Module,
    Names,
    Node,
    Ref,
    children,
    dotted,
    line_of,
    ref_of,
    split,
    within,
)
from twogate.workbench.lint import traces
from twogate.workbench.lint.traces import Comparison, FieldUse, Test, Trace, either
from twogate.workbench.lint.values import (
    UNKNOWN,
    Collection,
    Computed,
    Constant,
    Field,
    Place,
    Values,
    computed,
    constants,
    fields_in,
    from_json,
    keys_of,
    marked,
    members_of,
    one,
    union,
)

_TEXT_TESTS = ("startswith", "endswith", "contains")
_Result = tuple[Values, Trace]


class Tracer:
    """Evaluates rules abstractly, giving the values that each may have and its uses of `input`."""

    def __init__(self, modules: Sequence[Module], data: JsonObject) -> None:
        self.names, self.data = Names(modules), data
        self.reached: set[Ref] = set()
        self._known: dict[tuple[Ref, tuple[Values, ...]], _Result] = {}

    def definition(self, rule: Definition, arguments: Sequence[Values] = ()) -> _Result:
        """Trace one definition. For a set, the values are its members."""
        self.reached.add(rule.path)
        if rule.default:
            return _Body(self, rule.module).value(rule.node["value"]), Trace()
        branches = [self._branch(rule, body, arguments) for body in rule.node["bodies"] or [{}]]
        has_else = any(body["is_else"] for body in rule.node["bodies"])
        values = marked(union(values for values, _ in branches), defaulted=has_else)
        return values, either([trace for _, trace in branches])

    def _branch(self, rule: Definition, node: Node, given: Sequence[Values]) -> _Result:
        head, body = rule.head_node, _Body(self, rule.module)
        for at, pattern in enumerate(head.get("args", ())):
            body.bind(pattern, given[at] if at < len(given) else UNKNOWN)
        body.query(node.get("query", {"stmts": []}))
        assign = node.get("assign") or (None if node.get("is_else") else head.get("assign"))
        result = head.get("key") or (assign and assign["value"])
        values = body.value(result) if result else from_json(True, Place(rule.module, rule.line))
        if rule.kind == "set":
            traces.rely_on(body.trace, values)
        return values, body.trace.close()

    def rule(self, path: Ref, arguments: tuple[Values, ...] = ()) -> _Result:
        """Trace all the definitions of a rule or function."""
        if (path, arguments) not in self._known:
            rules = self.names.definitions[path]
            branches = [self.definition(rule, arguments) for rule in rules]
            values = union(values for values, _ in branches)
            # `default x := false` makes nothing true, so it is no other way for `x` to hold.
            only_false = frozenset({False})
            holding = [each for each in branches if constants(each[0]) != only_false] or branches
            trace = Trace()
            trace.add(either([trace for _, trace in holding]))
            for _, other in branches:
                if all(other is not kept for _, kept in holding):
                    trace.add_optional(other)
            if rules[0].kind == "set":
                values, inner, trace = one(Collection(((values, values),))), trace, Trace()
                trace.add_optional(inner)
            if len(rules) > 1 or rules[0].kind == "set":
                values = marked(values, defaulted=True)
            self._known[path, arguments] = values, trace
        return self._known[path, arguments]


@dataclass
class _Body:
    tracer: Tracer
    module: Module
    variables: dict[str, Values] = field(default_factory=dict)
    """A variable that is declared but not yet bound has no values."""
    trace: Trace = field(default_factory=Trace)

    def query(self, query: Node) -> None:
        for statement in query["stmts"]:
            modifiers = statement.get("with_mods", ())
            for modifier in modifiers:
                self.value(modifier["as"])
            # Under `with`, the input is no longer the one that Twogate gives.
            body = replace(self, trace=Trace()) if modifiers else self
            body._statement(*split(statement["literal"]))  # noqa: SLF001 - same class

    def _statement(self, kind: str, fields: Node) -> None:
        if kind == "Expr":
            self._require(fields["expr"], negated=False)
        elif kind == "NotExpr":
            self._require(fields["expr"], negated=True)
        elif kind == "SomeVars":
            self.variables |= dict.fromkeys(self.module.listed(fields), frozenset())
        elif kind == "SomeIn":
            held = self.value(fields["collection"])
            if fields["key"]:
                self.bind(fields["key"], keys_of(held))
            self.bind(fields["value"], self._members(held, fields["value"]))
        elif kind == "Every":
            held, inner = self.value(fields["domain"]), self._nested()
            members = self._members(held, fields["domain"])
            for span, values in ((fields["key"], keys_of(held)), (fields["value"], members)):
                if span:
                    inner.variables[self.module.text_at(span)] = values
            inner.query(fields["query"])
            self.trace.add_optional(inner.trace.close())

    def _require(self, node: Node, *, negated: bool) -> None:
        """Trace a statement that must hold, or with `negated` must not, for the body to hold."""
        kind, fields = split(node)
        if kind == "AssignExpr" and not negated and self._assign(fields):
            return
        sides = [fields.get(side, {}).get("Array", {}).get("items") for side in ("lhs", "rhs")]
        if all(sides) and fields["op"] == "Eq" and not negated:
            for left, right in zip(*sides, strict=False):
                self._require({kind: fields | {"lhs": left, "rhs": right}}, negated=False)
            return
        body = self._nested() if negated else replace(self, trace=Trace())
        comparison = body._comparison(node)  # noqa: SLF001 - same class
        if negated or traces.asks_for_failure(comparison):
            self.trace.add_optional(body.trace)
        else:
            self.trace.add(body.trace)
        traces.require(self.trace, comparison, negated=negated)

    def _comparison(self, node: Node) -> Comparison:
        kind, fields = split(node)
        if kind in ("BoolExpr", "AssignExpr"):
            left, right = self.value(fields["lhs"]), self.value(fields["rhs"])
            return Comparison(fields["op"], left, right)
        if kind == "Membership":
            left, held = self.value(fields["value"]), self.value(fields["collection"])
            return Comparison("In", left, self._members(held, node))
        if kind == "Call":
            name, operands = dotted(ref_of(fields["fcn"])), self._operands(fields)
            own = self.tracer.names.resolve(self.module, node, frozenset())
            if name in _TEXT_TESTS and not own:
                return Comparison("In", operands[0], operands[1], cast(Test, name))
            result = self._call(node, operands)
            if name == "object.get":
                return Comparison("True", result)
            return Comparison("Function" if own else "Call", computed(*operands))
        if kind == "RefBrack" and not self._is_unbound(fields["index"]):
            held, index = self.value(fields["refr"]), self.value(fields["index"])
            if all(isinstance(value, Collection) for value in held):
                return Comparison("Key", index, keys_of(held))
        return Comparison("True", self.value(node))

    def _assign(self, fields: Node) -> bool:
        left, right = fields["lhs"], fields["rhs"]
        if fields["op"] == "Eq" and not self._is_unbound(left):
            if not self._is_unbound(right):
                return False
            left, right = right, left
        self.bind(left, marked(self.value(right), assigned=True))
        return True

    def _is_unbound(self, node: Node) -> bool:
        kind, fields = split(node)
        if kind in ("Array", "Object"):
            return any(map(self._is_unbound, children(fields)))
        if kind != "Var" or self.variables.get(fields["value"]):
            return False
        return not self.tracer.names.resolve(self.module, node, frozenset(self.variables))

    def bind(self, pattern: Node, values: Values) -> None:
        kind, fields = split(pattern)
        if kind == "Var":
            if fields["value"] != "_":
                self.variables[fields["value"]] = values or UNKNOWN
        elif kind == "Array":
            for at, item in enumerate(fields["items"]):
                self.bind(item, self._members(values, item, from_json(at, self._place(item))))
        elif kind == "Object":
            for _, key, item in fields["fields"]:
                self.bind(item, self._members(values, key, self.value(key)))
        else:
            comparison = Comparison("Eq", values, self.value(pattern))
            traces.require(self.trace, comparison, negated=False)

    def value(self, node: Node) -> Values:
        kind, fields = split(node)
        if kind in SCALARS:
            return one(Constant(fields["value"], self._place(node)))
        if kind in REFS:
            return self._read(self._reference(node))
        if kind == "Call":
            return self._call(node, self._operands(fields))
        if kind in ("Array", "Set", "Object"):
            return one(Collection(tuple(self._entries(node))))
        if kind in COMPREHENSIONS:
            return self._comprehension(kind, fields)
        if kind in ("BoolExpr", "Membership"):
            comparison = self._comparison(node)
            traces.note(self.trace, comparison)
            return computed(comparison.left, comparison.right)
        operands = [self.value(child) for child in children(fields)]
        return union(operands) if fields.get("op") == "Union" else computed(*operands)

    def _entries(self, node: Node) -> list[tuple[Values, Values]]:
        kind, fields = split(node)
        if kind == "Object":
            return [(self.value(key), self.value(held)) for _, key, held in fields["fields"]]
        place, items = self._place(node), enumerate(map(self.value, fields["items"]))
        return [(held if kind == "Set" else from_json(at, place), held) for at, held in items]

    def _comprehension(self, kind: str, fields: Node) -> Values:
        inner = self._nested()
        inner.query(fields["query"])
        held = marked(inner.value(fields.get("term") or fields["value"]), defaulted=True)
        keys = inner.value(fields["key"]) if "key" in fields else UNKNOWN
        self.trace.add_optional(inner.trace.close())
        keys = held if kind == "SetCompr" else marked(keys, defaulted=True)
        return one(Collection(((keys, held),)))

    def _reference(self, node: Node) -> Values:
        steps: list[Node] = []
        while (kind := split(node)[0]) in REFS[1:]:
            steps.insert(0, node)
            node = split(node)[1]["refr"]
        if kind != "Var":
            values = self.value(node)
        elif root := self.tracer.names.resolve(self.module, node, frozenset(self.variables)):
            spelt = ref_of(steps[-1])[1:] if steps else ()
            values, used = self._document(root, spelt, self._place(node))
            steps = steps[used:]
        else:
            values = self.variables.get(node["Var"]["value"]) or UNKNOWN
        for step in steps:
            values = members_of(values, self._place(step), self._index(step, values))
        return values or UNKNOWN

    def _index(self, step: Node, held: Values) -> Values:
        fields = split(step)[1]
        if "field" in fields:
            return from_json(fields["field"][1], self._place(step))
        if self._is_unbound(fields["index"]):
            self.bind(fields["index"], keys_of(held))
            return UNKNOWN
        index = self.value(fields["index"])
        if not any(isinstance(value, Field) for value in held):
            comparison = Comparison("Key", index, keys_of(held))
            traces.require(self.trace, comparison, negated=False)
        return index

    def _document(self, root: Ref, spelt: Ref, place: Place) -> tuple[Values, int]:
        """Return what a name leads to, and how many of the parts after it that took."""
        if root[0] == "input":
            return one(Field(root[1:], place)), 0
        whole = root + spelt
        whole = whole[: whole.index(None)] if None in whole else whole
        for end in range(2, len(whole) + 1):
            if whole[:end] in self.tracer.names.definitions:
                values, trace = self.tracer.rule(whole[:end])
                self.trace.add(trace)
                for key in root[end:]:
                    values = members_of(values, place, from_json(key, place))
                return values, max(end - len(root), 0)
        data: object = self.tracer.data
        for key in whole[1:]:
            data = data.get(key) if isinstance(data, dict) else None
        has_rules = any(within(path, whole) for path in self.tracer.names.definitions)
        known = data is not None and not has_rules
        return from_json(data, place) if known else UNKNOWN, len(whole) - len(root)

    def _operands(self, call: Node) -> list[Values]:
        return [self.value(param) for param in call["params"]]

    def _call(self, node: Node, operands: list[Values]) -> Values:
        name = dotted(ref_of(node["Call"]["fcn"]))
        own = self.tracer.names.resolve(self.module, node, frozenset())
        if own and (rules := self.tracer.names.definitions.get(own)):
            given = tuple(marked(values, assigned=True) for values in operands[: rules[0].arity])
            values, trace = self.tracer.rule(own, given)
            self.trace.add(trace)
            # No function is called on an undefined operand, whatever its own defaults.
            needs = frozenset(fields_in(union(operands)))
            return values | one(Computed(needs)) if needs and not constants(values) else values
        if name == "object.get":
            return self._get(node, *operands[:3])
        if name == "object.keys":
            keys = keys_of(operands[0])
            return one(Collection(((keys, keys),)))
        traces.note_pattern(self.trace, name, operands)
        return computed(*operands)

    def _get(self, node: Node, held: Values, key: Values, fallback: Values) -> Values:
        path = next(iter(key)) if len(key) == 1 else None
        steps = [part for _, part in path.entries] if isinstance(path, Collection) else [key]
        for step in steps:
            traces.note(self.trace, Comparison("Key", step, keys_of(held)))
            held = members_of(held, self._place(node), step)
        return self._read(marked(held, defaulted=True)) | fallback

    def _members(self, held: Values, node: Node, keys: Values = UNKNOWN) -> Values:
        return self._read(members_of(held, self._place(node), keys))

    def _read(self, values: Values) -> Values:
        for value in values:
            if isinstance(value, Field):
                needed = len(values) == 1 and not value.defaulted
                self.trace.uses.add(FieldUse("read", value, needed=needed))
        return values

    def _nested(self) -> "_Body":
        return _Body(self.tracer, self.module, dict(self.variables))

    def _place(self, node: Node) -> Place:
        return Place(self.module, line_of(node))
