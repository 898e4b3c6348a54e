"""Evaluates rules on an input that is partly unknown.

Each step yields its solutions, and marks those that are `sure`. Two things must hold for every
input that fits what is known: each real solution fits one that is yielded, and each sure one is
real. So no solution means "never", a sure one means "always", and all else means "perhaps".
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeAlias

from twogate.permission.engines.regorus.evaluation_order import ahead_of_not, pattern_variables
from twogate.permission.listing import builtins
from twogate.permission.listing.rules import Index, Rules
from twogate.permission.listing.values import (
    FALSE,
    MAYBE,
    TRUE,
    UNKNOWN,
    Found,
    Member,
    Object,
    Value,
    collection,
    compare,
    contains,
    from_json,
    is_known,
    kind_of,
    members_of,
    one_of,
    select,
    truth,
)
from twogate.permission.rego.functions import ARITY, OPERATORS
from twogate.permission.rego.syntax import (
    COMPREHENSIONS,
    REFS,
    SCALARS,
    Definition,
    Module,
    Node,
    Ref,
    declared_by,
    dotted,
    ref_operands,
    split,
)

Scope: TypeAlias = dict[Any, Value]
"""The variables by name. It also holds the current body, and operands by their node's id."""
Solutions: TypeAlias = Iterator[tuple[Scope, bool]]
Values: TypeAlias = Iterator[tuple[Value, Scope, bool]]

_BODY = object()
_FREE = object()
"""A variable that is declared, and has no value yet."""
_LATER = object()
"""A variable that gets its value where that is not followed, such as further down the body."""
_KINDS = {"Array": tuple, "Set": frozenset, "Object": Object}
_NO_BODY: list[Node] = [{"is_else": False, "query": {"stmts": []}}]


class TooMuchWorkError(Exception):
    pass


class Budget:
    """Counts terms and not seconds, so that a list does not depend on the machine's load."""

    def __init__(self, terms: int) -> None:
        self.left = terms


class Evaluation:
    """The values of a policy's rules for one input.

    `shared` is an evaluation that knows less: all but the tool. What it settles holds for every
    tool, and so is worked out only once.
    """

    def __init__(
        self, rules: Rules, given: Value, budget: Budget, shared: "Evaluation | None" = None
    ) -> None:
        self.rules, self.budget, self._input, self._shared = rules, budget, given, shared
        self._found: dict[Ref, Found | None] = {("input",): (given, True)}
        self._indexes: dict[Ref, Index] = {}

    def document(self, path: Ref) -> Found | None:
        """Return the value at a path from `data` or `input`, or None if it is surely undefined."""
        if path not in self._found:
            found = self._shared.document(path) if self._shared else MAYBE
            is_settled = found is None or (found[1] and is_known(found[0]))
            self._found[path] = found if is_settled else self._find(path)
        return self._found[path]

    def call(self, path: Ref, arguments: Sequence[Value]) -> Found | None:
        """Return the value of one of the policy's own functions."""
        return self._complete(path, self.rules.definitions[path], arguments)

    def _find(self, path: Ref) -> Found | None:
        rules = self.rules
        if path[0] == "input" or any(path[:end] in rules.definitions for end in range(len(path))):
            return self._member(path)
        if path in rules.definitions:
            return self._rule(path)
        if path in rules.children:
            return self._package(path)
        if path[:-1] in rules.children:
            return select(rules.data_at(path[:-1]) or Object(), path[-1])
        return self._member(path)

    def _member(self, path: Ref) -> Found | None:
        holder = self.document(path[:-1])
        found = holder and select(holder[0], path[-1])
        return holder and found and (found[0], holder[1] and found[1])

    def _package(self, path: Ref) -> Found:
        names = self.rules.children[path] | self.rules.data_at(path).keys()
        found = {name: it for name in names if (it := self.document((*path, name)))}
        members = [Member(name, *it) for name, it in found.items()]
        return collection(Object, members), any(member.sure for member in members)

    def _rule(self, path: Ref) -> Found | None:
        if (shape := self.rules.shapes[path]) is None:
            return MAYBE
        definitions = self.rules.definitions[path]
        if self._shared:
            definitions = self._shared.index(path).get(self._input.by_key["tool"])
        if shape is object:
            return self._complete(path, definitions, ())
        members = (member for each in definitions for member in self._members(each, ()))
        return collection(shape, members), True

    def _complete(
        self, path: Ref, definitions: Iterable[Definition], arguments: Sequence[Value]
    ) -> Found | None:
        """An `else` or a default counts only until a value is sure. Other values would conflict."""
        ordered = chain((one for one in definitions if not one.default), self.rules.defaults[path])
        return one_of(member[1:] for one in ordered for member in self._members(one, arguments))

    def index(self, path: Ref) -> Index:
        """Return the definitions that may hold for some tool."""
        if path not in self._indexes:
            others = (one for one in self.rules.definitions[path] if not one.default)
            possible = (one for one in others if any(self._members(one, ())))
            self._indexes[path] = Index(possible, self.rules.names)
        return self._indexes[path]

    def _members(self, definition: Definition, arguments: Sequence[Value]) -> Iterator[Member]:
        return _Reader(self, definition.module).definition(definition, arguments)


class _Reader:
    """Reads the statements and terms of one module."""

    def __init__(self, evaluation: Evaluation, module: Module) -> None:
        self._evaluation, self._rules, self._module = evaluation, evaluation.rules, module

    def definition(self, definition: Definition, arguments: Sequence[Value]) -> Iterator[Member]:
        """Yield the values that it gives, each with its key if it adds to an object."""
        head = definition.head_node
        if definition.default:
            yield from (Member(it, it, sure) for it, _, sure in self._term(head["value"], {}))
            return
        patterns = head.get("args", [])
        keys = list(ref_operands(head["refr"]))[-1:] if None in definition.head else []
        for body in definition.node["bodies"] or _NO_BODY:
            assign = (body if body["is_else"] or body.get("assign") else head).get("assign")
            output = head.get("key") or (assign["value"] if assign else {"Bool": {"value": True}})
            for start, fits in self._match_all(patterns, arguments, _declare(patterns, {})):
                for scope, holds in self._query(body["query"], start):
                    for parts, _, sure in self._terms([*keys, output], scope):
                        yield Member(parts[0], parts[-1], fits and holds and sure)

    # Statements.

    def _query(self, query: Node, scope: Scope) -> Solutions:
        return self._statements(query["stmts"], scope | {_BODY: query})

    def _statements(self, statements: Sequence[Node], scope: Scope) -> Solutions:
        if not statements:
            yield scope, True
            return
        for inner, first in self._statement(statements[0], scope):
            for last, rest in self._statements(statements[1:], inner):
                yield last, first and rest

    def _statement(self, statement: Node, scope: Scope) -> Solutions:
        kind, literal = split(statement["literal"])
        if statement.get("with_mods"):
            yield scope | dict.fromkeys(declared_by(self._module, statement), _LATER), False
        elif kind == "SomeVars":
            yield scope | dict.fromkeys(self._module.listed(literal), _FREE), True
        elif kind == "SomeIn":
            patterns = [side for side in (literal["key"], literal["value"]) if side]
            for holder, outer, defined in self._term(literal["collection"], scope):
                start = _declare(patterns, outer)
                for member in members_of(holder):
                    for inner, fits in self._match_all(
                        patterns, member[2 - len(patterns) : 2], start
                    ):
                        yield inner, defined and member.sure and fits
        elif kind == "Every":
            yield from self._every(literal, scope)
        elif kind == "NotExpr":
            yield from self._not(literal["expr"], scope)
        else:
            yield from self._holds(literal["expr"], scope)

    def _holds(self, node: Node, scope: Scope) -> Solutions:
        if not (assignment := node.get("AssignExpr")):
            for value, inner, sure in self._term(node, scope):
                if value is not FALSE:
                    yield inner, sure and value is not UNKNOWN
            return
        pattern, other, declares = assignment["lhs"], assignment["rhs"], assignment["op"] == "ColEq"
        if not declares and not self._is_open(pattern, scope):
            pattern, other = other, pattern
        for value, outer, sure in self._term(other, scope):
            start = _declare([pattern], outer) if declares else outer
            for inner, fits in self._match(pattern, value, start):
                yield inner, sure and fits

    def _not(self, node: Node, scope: Scope) -> Solutions:
        if self._module.has_newer_not and "Set" in node:  # which is a body, and no set
            yield scope, False
            return
        # If one of these is undefined, the statement fails in spite of its `not`.
        operands = [] if self._module.has_newer_not else list(ahead_of_not(node))
        for values, inner, defined in self._terms(operands, self._enclosed(scope)):
            ahead = dict(zip(map(id, operands), values, strict=True))
            if not (found := _any(self._holds(node, inner | ahead))) or not found[1]:
                yield scope, defined and not found

    def _every(self, literal: Node, scope: Scope) -> Solutions:
        names = self._module.listed(literal)
        for domain, outer, defined in self._term(literal["domain"], scope):
            sure, enclosed = defined and kind_of(domain) in _KINDS.values(), self._enclosed(outer)
            for member in members_of(domain):
                inner = enclosed | dict(zip(names, member[2 - len(names) : 2], strict=True))
                found = _any(self._query(literal["query"], inner))
                if member.sure and not found:
                    break
                sure = sure and bool(found and found[1])
            else:
                yield outer, sure

    def _enclosed(self, scope: Scope) -> Scope:
        """Return the scope of a body within this one, which must not bind this one's variables."""
        names = self._rules.variables_of(scope[_BODY]) if _BODY in scope else ()
        return scope | {name: _LATER for name in names if self._is_free(name, scope)}

    # Patterns.

    def _is_free(self, name: str, scope: Scope) -> bool:
        if name in scope and name != "_":
            return scope[name] is _FREE
        return self._rules.names.resolve(self._module, {"Var": {"value": name}}, ()) is None

    def _is_open(self, node: Node, scope: Scope) -> bool:
        """Whether it is a pattern with a variable to bind."""
        kind, fields = split(node)
        if kind == "Var":
            return self._is_free(fields["value"], scope)
        is_pattern = kind in ("Array", "Object")
        return is_pattern and any(self._is_open(item, scope) for item in _items(fields))

    def _match(self, pattern: Node, value: Value, scope: Scope) -> Solutions:
        kind, fields = split(pattern)
        if not self._is_open(pattern, scope):
            for other, inner, sure in self._term(pattern, scope):
                if (same := compare("Eq", other, value)) is not False:
                    yield inner, sure and bool(same)
        elif kind == "Var":
            yield scope | {fields["value"]: value}, True
        elif kind == "Array" and type(value) is tuple:
            if len(value) == len(fields["items"]):
                yield from self._match_all(fields["items"], value, scope)
        else:
            names = (name for name in _names_in([pattern]) if self._is_free(name, scope))
            yield scope | dict.fromkeys(names, UNKNOWN), False

    def _match_all(
        self, patterns: Sequence[Node], values: Sequence[Value], scope: Scope
    ) -> Solutions:
        if not patterns:
            yield scope, True
            return
        for inner, first in self._match(patterns[0], values[0], scope):
            for last, rest in self._match_all(patterns[1:], values[1:], inner):
                yield last, first and rest

    # Terms.

    def _terms(self, nodes: Sequence[Node], scope: Scope) -> list[tuple[list[Value], Scope, bool]]:
        """Return each combination of their values."""
        found: list[tuple[list[Value], Scope, bool]] = [([], scope, True)]
        for node in nodes:
            found = [
                ([*values, value], inner, so_far and sure)
                for values, outer, so_far in found
                for value, inner, sure in self._term(node, outer)
            ]
        return found

    def _term(self, node: Node, scope: Scope) -> Values:
        budget = self._evaluation.budget
        budget.left -= 1
        if budget.left < 0:
            raise TooMuchWorkError
        kind, fields = split(node)
        if kind in SCALARS:
            yield from_json(fields["value"]), scope, True
        elif id(node) in scope:
            yield scope[id(node)], scope, True
        elif kind in REFS:
            yield from self._reference(node, scope)
        elif kind in _KINDS:
            yield from self._literal(node, scope)
        elif kind in COMPREHENSIONS:
            yield self._comprehension(kind, fields, scope), scope, True
        elif kind == "Call":
            yield from self._call(node, scope)
        else:
            yield from self._operation(kind, fields, scope)

    def _operation(self, kind: str, fields: Node, scope: Scope) -> Values:
        if kind == "Membership" and not fields["key"]:
            for values, inner, sure in self._terms([fields["collection"], fields["value"]], scope):
                yield truth(contains(*values)), inner, sure
        elif kind == "BoolExpr":
            for values, inner, sure in self._terms([fields["lhs"], fields["rhs"]], scope):
                yield truth(compare(fields["op"], *values)), inner, sure
        elif kind in ("ArithExpr", "BinExpr"):
            for values, inner, sure in self._terms([fields["lhs"], fields["rhs"]], scope):
                value, defined = builtins.call(OPERATORS[fields["op"]], values)
                yield value, inner, sure and defined
        else:
            yield UNKNOWN, scope, False

    def _reference(self, node: Node, scope: Scope) -> Values:
        kind, fields = split(node)
        written, path = self._rules.path_of(self._module, node)
        if path and None not in path and written[0] not in scope:
            if found := self._evaluation.document(path):
                yield found[0], scope, found[1]
        elif kind == "Var":
            value = _FREE if fields["value"] == "_" else scope.get(fields["value"], _FREE)
            is_bound = value is not _FREE and value is not _LATER
            yield value if is_bound else UNKNOWN, scope, is_bound
        else:
            index = fields.get("index") or {"String": {"value": fields["field"][1]}}
            for holder, outer, defined in self._term(fields["refr"], scope):
                for value, inner, sure in self._index(holder, index, outer):
                    yield value, inner, defined and sure

    def _index(self, holder: Value, index: Node, scope: Scope) -> Values:
        if self._is_open(index, scope):
            for member in members_of(holder):
                for inner, fits in self._match(index, member.key, scope):
                    yield member.value, inner, member.sure and fits
            return
        for key, inner, sure in self._term(index, scope):
            if found := select(holder, key):
                yield found[0], inner, sure and found[1]

    def _literal(self, node: Node, scope: Scope) -> Values:
        if id(node) in self._rules.literals:
            yield self._rules.literals[id(node)], scope, True
            return
        kind, fields = split(node)
        keys = [key for _, key, _ in fields.get("fields", ())]
        parts = [*keys, *_items(fields)]
        for values, inner, sure in self._terms(parts, scope):
            items = values[len(keys) :]
            names = range(len(items)) if kind == "Array" else values
            members = (Member(*pair, sure=True) for pair in zip(names, items, strict=False))
            value = collection(_KINDS[kind], members)
            if all(split(part)[0] in SCALARS or id(part) in self._rules.literals for part in parts):
                self._rules.literals[id(node)] = value
            yield value, inner, sure

    def _comprehension(self, kind: str, fields: Node, scope: Scope) -> Value:
        outputs = [fields[key] for key in ("term", "key", "value") if key in fields]
        members = (
            # The order of an array's members is not followed.
            Member(UNKNOWN if kind == "ArrayCompr" else parts[0], parts[-1], holds and sure)
            for inner, holds in self._query(fields["query"], self._enclosed(scope))
            for parts, _, sure in self._terms(outputs, inner)
        )
        return collection(_KINDS[kind.removesuffix("Compr")], members)

    def _call(self, node: Node, scope: Scope) -> Values:
        written, path = self._rules.path_of(self._module, node)
        own, name = self._rules.definitions.get(path or ()), dotted(written)
        parameters = node["Call"]["params"]
        if not path and name == "print":
            yield TRUE, scope, True
        elif (
            name == "walk"
            or not parameters
            or len(parameters) != (own[0].arity if own else ARITY.get(name))
        ):
            yield UNKNOWN, scope, False
        else:
            for values, inner, sure in self._terms(parameters, scope):
                found = self._evaluation.call(path, values) if path else builtins.call(name, values)
                if found:
                    yield found[0], inner, sure and found[1]


def _any(solutions: Solutions) -> Found | None:
    return one_of((TRUE, sure) for _, sure in solutions)


def _items(fields: Node) -> list[Node]:
    """Return the values in the literal of an array, a set or an object."""
    return fields["items"] if "items" in fields else [item for _, _, item in fields["fields"]]


def _names_in(patterns: Sequence[Node]) -> Iterator[str]:
    return (node["Var"]["value"] for node in pattern_variables(patterns))


def _declare(patterns: Sequence[Node], scope: Scope) -> Scope:
    return scope | dict.fromkeys(_names_in(patterns), _FREE)
