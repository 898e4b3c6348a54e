"""Finds the faults in a rule's use of variables that OPA refuses to compile."""

from collections.abc import Iterator

from twogate.permission.rego.functions import ARITY, UNREPEATABLE
from twogate.permission.rego.names import Names, uses
from twogate.permission.rego.syntax import (
    REFS,
    Definition,
    Module,
    Node,
    descendants,
    dotted,
    ref_of,
    split,
    variables,
)


def check_variables(definition: Definition, names: Names) -> None:
    module = definition.module
    for statement in definition.statements:
        for modifier in statement.get("with_mods", ()):
            _check_target(module, modifier["refr"], names)
    for query in definition.queries:
        _check_assignments(module, query)
    _check_unused(definition)
    bound = variables(definition.head_node.get("args", [])) | set(_bound(definition, names))
    for use in uses(definition):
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
        kind, literal = split(statement["literal"])
        assignment = literal.get("expr", {}).get("AssignExpr", {})
        if kind == "SomeVars":
            new = {module.text_at(span) for span in literal["vars"]}
        elif kind == "SomeIn":
            new = variables([literal["key"], literal["value"]], stop=REFS[1:])
        else:
            new = variables(assignment["lhs"]) if assignment.get("op") == "ColEq" else set()
        for name in sorted(new & assigned - {"_"}):
            raise module.error(f"`{name}` is already declared above", statement["literal"])
        assigned |= new


def _check_unused(definition: Definition) -> None:
    module = definition.module
    for statement in definition.statements:
        kind, literal = split(statement["literal"])
        if kind in ("SomeVars", "Every"):
            used = variables(literal.get("query") or {"Rule": definition.node})
            for span in filter(None, literal.get("vars") or (literal["key"], literal["value"])):
                if (name := module.text_at(span)) not in used | {"_"}:
                    cause = f"`{name}` is declared, but never used"
                    raise module.error(cause, statement["literal"])


def _bound(definition: Definition, names: Names) -> Iterator[str]:
    """Yield every variable that stands, somewhere in the rule, where it could get a value."""
    module = definition.module
    for node in descendants({"Rule": definition.node}):
        kind, fields = split(node)
        if kind == "Every":
            yield from (module.text_at(span) for span in (fields["key"], fields["value"]) if span)
        elif kind == "SomeIn":
            yield from variables([fields["key"], fields["value"]])
        elif kind == "AssignExpr":
            sides = [fields["lhs"], fields["rhs"]][: 1 + (fields["op"] == "Eq")]
            yield from variables(sides, stop=(*REFS[1:], "Call"))
        elif kind == "RefBrack" and node is not definition.head_node["refr"]:
            yield from variables([fields["index"]], stop=(*REFS[1:], "Call"))
        elif kind == "Call":
            own = names.definitions.get(names.resolve(module, node, ()) or ())
            arity = own[0].arity if own else ARITY.get(dotted(ref_of(fields["fcn"])), 0)
            yield from variables(fields["params"][arity:])
