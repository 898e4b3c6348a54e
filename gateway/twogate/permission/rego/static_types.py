"""Finds the simpler of OPA's type errors. A type is a set of letters, as in functions.py."""

from collections import Counter
from collections.abc import Iterator

from twogate.permission.rego.functions import OPERATORS, SIGNATURES, TYPES
from twogate.permission.rego.names import Names, uses
from twogate.permission.rego.syntax import (
    REFS,
    Definition,
    Node,
    Ref,
    descendants,
    dotted,
    ref_of,
    split,
    variables,
)

_ANY = frozenset(TYPES)
_LITERALS = {
    **dict.fromkeys(("String", "RawString"), "s"),
    **dict.fromkeys(("Number", "UnaryExpr"), "n"),
    **dict.fromkeys(("Bool", "BoolExpr", "Membership"), "b"),
    **dict.fromkeys(("Array", "ArrayCompr"), "a"),
    **dict.fromkeys(("Object", "ObjectCompr"), "o"),
    **dict.fromkeys(("Set", "SetCompr"), "t"),
    "Null": "0",
}
_ELEMENTS = {
    "concat": "s",
    "strings.any_prefix_match": "s",
    "strings.any_suffix_match": "s",
    "sum": "n",
    "product": "n",
}


def check_types(names: Names) -> None:
    """Raise ConfigError for the first type error. The rules must be free of recursion."""
    known: dict[Ref, frozenset[str]] = {}
    for definitions in names.definitions.values():
        for definition in definitions:
            _Rule(definition, names, known).check()


def _words(types: frozenset[str] | str) -> str:
    return " or ".join(TYPES[letter] for letter in sorted(types))


def _results(definition: Definition) -> Iterator[Node]:
    if definition.default:
        yield definition.node["value"]
        return
    others = [body for body in definition.node["bodies"] if body["is_else"]]
    for branch in (definition.head_node, *others):
        yield branch["assign"]["value"] if branch.get("assign") else {"Bool": {}}


class _Rule:
    def __init__(
        self, definition: Definition, names: Names, known: dict[Ref, frozenset[str]]
    ) -> None:
        self._definition, self._module = definition, definition.module
        self._names, self._known = names, known
        self._scopes = {id(use.node): use.declared for use in uses(definition)}
        self._values = self._assigned_once()

    def _assigned_once(self) -> dict[str, Node]:
        values = {}
        count = Counter(variables(self._definition.head_node.get("args", [])))
        for statement in self._definition.statements:
            kind, literal = split(statement["literal"])
            assignment = literal.get("expr", {}).get("AssignExpr", {})
            if assignment.get("op") == "ColEq":
                count.update(variables(assignment["lhs"]))
                if "Var" in assignment["lhs"]:
                    values[assignment["lhs"]["Var"]["value"]] = assignment["rhs"]
            elif kind == "SomeIn":
                count.update(variables([literal["key"], literal["value"]]))
            elif kind in ("SomeVars", "Every"):
                spans = literal.get("vars") or filter(None, (literal["key"], literal["value"]))
                count.update(self._module.text_at(span) for span in spans)
        return {name: value for name, value in values.items() if count[name] == 1}

    def check(self) -> None:
        # OPA checks no types within `every`.
        for node in descendants({"Rule": self._definition.node}, stop=("Every",)):
            kind, fields = split(node)
            if name := self._builtin(node):
                self._check_arguments(name, node)
            elif kind == "SomeIn":
                self._require("`in`", fields["collection"], "aot")
            elif kind in REFS[1:] and id(node) in self._scopes:
                self._check_field(node)
            elif kind in ("Expr", "NotExpr"):
                self._check_equality(fields["expr"])

    def _builtin(self, node: Node) -> str | None:
        kind, fields = split(node)
        if kind in ("ArithExpr", "BinExpr"):
            return OPERATORS[fields["op"]]
        name = self._names.builtin(self._module, node, frozenset()) if kind == "Call" else None
        return name if name in SIGNATURES else None

    def _check_arguments(self, name: str, node: Node) -> None:
        kind, fields = split(node)
        given = fields["params"] if kind == "Call" else [fields["lhs"], fields["rhs"]]
        what = f"`{name}`" if kind == "Call" else "this operator"
        for argument, wanted in zip(given, SIGNATURES[name][:-1], strict=False):
            self._require(what, argument, wanted)
            if name in _ELEMENTS:
                for item in split(argument)[1].get("items", ()):
                    self._require(what, item, _ELEMENTS[name])

    def _check_equality(self, node: Node) -> None:
        kind, fields = split(node)
        if kind in ("BoolExpr", "AssignExpr") and fields["op"] == "Eq":
            left, right = self._type(fields["lhs"]), self._type(fields["rhs"])
            if left.isdisjoint(right):
                raise self._module.error(f"{_words(left)} never equals {_words(right)}", node)

    def _check_field(self, node: Node) -> None:
        """Refuse a field that a literal object lacks, such as `limits.refnud`."""
        ref, scope = ref_of(node), self._scopes[id(node)]
        value = self._values.get(str(ref[0])) if ref[0] in scope else None
        own = self._names.definitions.get((*self._module.package, ref[0]), [])
        if ref[0] not in scope and len(own) == 1 and own[0].kind == "value":
            results = list(_results(own[0]))
            value = results[0] if len(results) == 1 else None
        for depth, key in enumerate(ref[1:], 1):
            kind, fields = split(value or {"": {}})
            is_scalar = _LITERALS.get(kind, "o") not in "aot"
            members = {k.get("String", {}).get("value"): v for _, k, v in fields.get("fields", ())}
            if is_scalar or (kind == "Object" and key and not {key, None} & members.keys()):
                raise self._module.error(f"`{dotted(ref[:depth])}` has no `{key or '_'}`", node)
            value = members.get(key) if key else None

    def _require(self, what: str, node: Node, wanted: str) -> None:
        if (found := self._type(node)).isdisjoint(wanted):
            raise self._module.error(f"{what} needs {_words(wanted)}, not {_words(found)}", node)

    def _type(self, node: Node, following: frozenset[str] = frozenset()) -> frozenset[str]:
        kind, fields = split(node)
        if kind in _LITERALS:
            return frozenset(_LITERALS[kind])
        if name := self._builtin(node):
            return frozenset(SIGNATURES[name][-1])
        scope = self._scopes.get(id(node))
        if scope is None:
            return _ANY
        if kind == "Var" and (local := fields["value"]) in scope:
            is_known = local in self._values and local not in following
            return self._type(self._values[local], following | {local}) if is_known else _ANY
        return self._rule_type(self._names.resolve(self._module, node, scope) or ())

    def _rule_type(self, path: Ref) -> frozenset[str]:
        definitions = self._names.definitions.get(path)
        if None in path:
            return _ANY
        if not definitions:
            return frozenset("o") if (*path, None) in self._names.definitions else _ANY
        if definitions[0].kind == "set":
            return frozenset("t")
        if path not in self._known:
            rules = ((_Rule(one, self._names, self._known), one) for one in definitions)
            found = [rule._type(result) for rule, one in rules for result in _results(one)]  # noqa: SLF001 - same class
            self._known[path] = frozenset().union(*found)
        return self._known[path]
