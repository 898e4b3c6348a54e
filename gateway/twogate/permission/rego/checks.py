"""Refuses a policy that OPA would not compile, or that makes a call which no policy may make."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from twogate.formats.text import nearest
from twogate.permission.rego.functions import (
    ARITY,
    ONLY_IN_OPA,
    OPERATORS,
    REMOVED_IN_V1,
    SIGNATURES,
    TYPES,
    UNREPEATABLE,
)
from twogate.permission.rego.syntax import (
    COMPREHENSIONS,
    REFS,
    Definition,
    Module,
    Names,
    Node,
    Ref,
    Use,
    declared_by,
    descendants,
    dotted,
    overlap,
    ref_of,
    split,
    variables,
    within,
)

CONVERT = (
    "This is the syntax of Rego before v1. Write `allow if { ... }` and "
    "`deny contains reason if { ... }`, or convert the file with `opa fmt --write --v0-v1 FILE`"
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


def check_for_any_engine(modules: Sequence[Module]) -> None:
    """Refuse what OPA would not compile, and calls whose answer could not be repeated."""
    names = Names(modules)
    paths = _Paths(names.definitions)
    for definitions in names.definitions.values():
        _check_agreement(definitions)
        _check_nesting(definitions[0], names, paths, modules)
        for definition in definitions:
            _check_head(definition)
            _check_uses(definition, names)
            _check_variables(definition, names)
    _check_recursion(names, paths)
    known: dict[Ref, frozenset[str]] = {}
    for definitions in names.definitions.values():
        for definition in definitions:
            _Types(definition, names, known).check()


class _Paths:
    """The rules' full names, kept so that no check compares each with every other."""

    def __init__(self, paths: Iterable[Ref]) -> None:
        self._order = {path: number for number, path in enumerate(paths)}
        self._variable = [path for path in self._order if None in path]
        self.below: dict[Ref, list[Ref]] = defaultdict(list)
        for path in self._order:
            for length in range(1, len(path)):
                self.below[path[:length]].append(path)

    def overlapping(self, refs: Iterable[Ref]) -> list[Ref]:
        """Return the names that any of these references may read, in the order of the files."""
        found: set[Ref] = set()
        for ref in refs:
            known = ref[: ref.index(None)] if None in ref else ref
            above = (known[:length] for length in range(1, len(known) + 1))
            near = (*above, *self.below.get(known, ()), *self._variable)
            found.update(path for path in near if path in self._order and overlap(ref, path))
        return sorted(found, key=self._order.__getitem__)


def _describe(definition: Definition) -> str:
    if definition.kind == "function":
        return f"a function of {definition.arity} arguments"
    return "a set" if definition.kind == "set" else "a single value"


def _check_agreement(definitions: Sequence[Definition]) -> None:
    first, name = definitions[0], dotted(definitions[0].head)
    for other in definitions[1:]:
        if (other.kind, other.arity) != (first.kind, first.arity) and None not in first.head:
            raise other.error(
                f"`{name}` is {_describe(other)} here, but {_describe(first)} at {first.place}"
            )
    defaults = [definition for definition in definitions if definition.default]
    if len(defaults) > 1:
        raise defaults[1].error(f"`{name}` already has a default, at {defaults[0].place}")


def _check_nesting(
    outer: Definition, names: Names, paths: _Paths, modules: Sequence[Module]
) -> None:
    if None in outer.head:
        return
    for path in paths.below.get(outer.path, ()):
        raise names.definitions[path][0].error(
            f"`{dotted(path)}` lies inside the rule `{dotted(outer.head)}` at {outer.place}"
        )
    for module in modules:
        if within(module.package, outer.path):
            raise outer.error(f"this rule has the name of the package in {module.source.origin}")


def _check_head(definition: Definition) -> None:
    head, name = definition.head_node, definition.head[0]
    if definition.kind == "set" and "span" in head:
        span = head["span"] | {"end": split(head["key"] or head["refr"])[1]["span"]["start"]}
        if not re.search(r"\bcontains\b", definition.module.text_at(span)):
            raise definition.error(f"`contains` is missing. {CONVERT}")
    is_decision = definition.module.package[1] == "twogate" and name in ("allow", "ask", "deny")
    if is_decision and definition.head[1:] == (None,) and not head.get("assign"):
        raise definition.error(f"`{name}[...]` makes an object in Rego v1, not a set. {CONVERT}")


def _check_uses(definition: Definition, names: Names) -> None:
    for use in definition.uses:
        if "Call" in use.node:
            _check_call(definition.module, use, names)
        elif "NotExpr" in use.node:
            _check_negation(definition, use, names)
        elif not use.mocked and names.arity(definition.module, use.node, use.declared):
            cause = f"`{dotted(ref_of(use.node))}` is a function, and must be called"
            raise definition.module.error(cause, use.node)
        elif use.mocked and (name := dotted(ref_of(use.node))) in UNREPEATABLE:
            raise definition.module.error(f"`{name}` {UNREPEATABLE[name]}", use.node)


def _check_call(module: Module, use: Use, names: Names) -> None:
    call = use.node["Call"]
    name = dotted(ref_of(call["fcn"]))
    if (arity := names.arity(module, use.node, use.declared)) is None:
        if name == "print" or name in ONLY_IN_OPA:
            return
        if name not in ARITY:
            raise module.error(_why_unknown(name, module), use.node)
        arity = ARITY[name]
    # One more argument receives the result.
    if len(call["params"]) not in (arity, arity + 1):
        raise module.error(f"`{name}` takes {arity} arguments, not {len(call['params'])}", use.node)


def _why_unknown(name: str, module: Module) -> str:
    if name in UNREPEATABLE:
        return f"a policy may not call `{name}`, which {UNREPEATABLE[name]}"
    if name in REMOVED_IN_V1:
        return f"`{name}` was removed in Rego v1; use {REMOVED_IN_V1[name]}"
    own = [dotted(other.head) for other in module.definitions if other.kind == "function"]
    close = nearest(name, [*ARITY, *own])
    return f"there is no function `{name}`" + (f"; did you mean `{close}`?" if close else "")


def _check_negation(definition: Definition, use: Use, names: Names) -> None:
    """Check that each variable in a `not` gets its value elsewhere, as `not` binds none."""
    module = definition.module
    if module.has_newer_not and "Set" in use.node["NotExpr"]["expr"]:
        return
    nodes = descendants(use.node, stop=COMPREHENSIONS)
    called = variables([node["Call"]["fcn"] for node in nodes if "Call" in node])
    bound = (variables(definition.node, stop=("NotExpr",)) | use.declared | called) - {"_"}
    for node in nodes:
        name = node.get("Var", {}).get("value")
        if name and name not in bound and not names.resolve(module, node, use.declared):
            cause = f"`{name}` is unsafe: nothing outside the `not` gives it a value"
            raise module.error(cause, node)


def _check_recursion(names: Names, paths: _Paths) -> None:
    needs = {}
    for path, definitions in names.definitions.items():
        refs = {ref for definition in definitions for ref, _ in names.references(definition)}
        needs[path] = paths.overlapping(refs)
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        chain = " -> ".join(dotted(path) for path in cycle)
        raise names.definitions[cycle[0]][0].error(f"rules may not be recursive: {chain}") from None


def _check_variables(definition: Definition, names: Names) -> None:
    """Refuse a variable that is unsafe, unused or declared twice."""
    module = definition.module
    for statement in definition.statements:
        for modifier in statement.get("with_mods", ()):
            _check_target(module, modifier["refr"], names)
    for query in definition.queries:
        _check_assignments(module, query)
    _check_unused(definition)
    bound = variables(definition.head_node.get("args", [])) | set(_bound(definition, names))
    for use in definition.uses:
        if split(use.node)[0] in REFS and not names.resolve(module, use.node, use.declared):
            ref = ref_of(use.node)
            if ref[0] and ref[0] not in bound and not (use.mocked and dotted(ref) in ARITY):
                raise module.error(f"`{ref[0]}` is unsafe: nothing gives it a value", use.node)


def _check_target(module: Module, target: Node, names: Names) -> None:
    name = names.builtin(module, target, ())
    if name and name not in ARITY and name not in UNREPEATABLE:
        cause = f"`with` replaces input, data, a rule or a function, and `{name}` is none of them"
        raise module.error(cause, target)


def _check_assignments(module: Module, query: Node) -> None:
    assigned: set[str] = set()
    for statement in query["stmts"]:
        new = declared_by(module, statement)
        for name in sorted(new & assigned - {"_"}):
            raise module.error(f"`{name}` is already declared above", statement["literal"])
        assigned |= new


def _check_unused(definition: Definition) -> None:
    module = definition.module
    for statement in definition.statements:
        kind, literal = split(statement["literal"])
        if kind in ("SomeVars", "Every"):
            used = variables(literal.get("query") or {"Rule": definition.node})
            for name in module.listed(literal):
                if name not in used | {"_"}:
                    cause = f"`{name}` is declared, but never used"
                    raise module.error(cause, statement["literal"])


def _bound(definition: Definition, names: Names) -> Iterator[str]:
    """Yield every variable that stands, somewhere in the rule, where it could get a value."""
    module = definition.module
    for node in definition.nodes:
        kind, fields = split(node)
        if kind == "Every":
            yield from module.listed(fields)
        elif kind == "SomeIn":
            yield from variables([fields["key"], fields["value"]])
        elif kind == "AssignExpr":
            sides = [fields["lhs"], fields["rhs"]][: 1 + (fields["op"] == "Eq")]
            yield from variables(sides, stop=(*REFS[1:], "Call"))
        elif kind == "RefBrack" and node is not definition.head_node["refr"]:
            yield from variables([fields["index"]], stop=(*REFS[1:], "Call"))
        elif kind == "Call":
            if (arity := names.arity(module, node, ())) is None:
                arity = ARITY.get(dotted(ref_of(fields["fcn"])), 0)
            yield from variables(fields["params"][arity:])


def _words(types: frozenset[str] | str) -> str:
    return " or ".join(TYPES[letter] for letter in sorted(types))


def _results(definition: Definition) -> Iterator[Node]:
    if definition.default:
        yield definition.node["value"]
        return
    others = [body for body in definition.node["bodies"] if body["is_else"]]
    for branch in (definition.head_node, *others):
        yield branch["assign"]["value"] if branch.get("assign") else {"Bool": {}}


class _Types:
    """Finds OPA's simpler type errors in a rule that is free of recursion.

    A type is a set of letters, as in functions.py.
    """

    def __init__(
        self, definition: Definition, names: Names, known: dict[Ref, frozenset[str]]
    ) -> None:
        self._definition, self._module = definition, definition.module
        self._names, self._known = names, known
        self._scopes = {id(use.node): use.declared for use in definition.uses}
        self._values = self._assigned_once()

    def _assigned_once(self) -> dict[str, Node]:
        module, values = self._module, {}
        count = Counter(variables(self._definition.head_node.get("args", [])))
        for statement in self._definition.statements:
            kind, literal = split(statement["literal"])
            is_every = kind == "Every"
            count.update(module.listed(literal) if is_every else declared_by(module, statement))
            assignment = literal.get("expr", {}).get("AssignExpr", {})
            if assignment.get("op") == "ColEq" and "Var" in assignment["lhs"]:
                values[assignment["lhs"]["Var"]["value"]] = assignment["rhs"]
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
            rules = ((_Types(one, self._names, self._known), one) for one in definitions)
            found = [rule._type(result) for rule, one in rules for result in _results(one)]  # noqa: SLF001 - same class
            self._known[path] = frozenset().union(*found)
        return self._known[path]
