"""Refuses a policy that OPA would not compile, or that makes a call which no policy may make."""

import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from twogate.formats.text import nearest
from twogate.permission.rego.functions import (
    ARITY,
    ONLY_IN_OPA,
    REMOVED_IN_V1,
    UNREPEATABLE,
)
from twogate.permission.rego.names import Names, Use, uses
from twogate.permission.rego.static_types import check_types
from twogate.permission.rego.syntax import (
    COMPREHENSIONS,
    Definition,
    Module,
    descendants,
    dotted,
    overlap,
    ref_of,
    split,
    variables,
    within,
)
from twogate.permission.rego.variables import check_variables

CONVERT = (
    "This is the syntax of Rego before v1. Write `allow if { ... }` and "
    "`deny contains reason if { ... }`, or convert the file with `opa fmt --write --v0-v1 FILE`"
)


def check_for_any_engine(modules: Sequence[Module]) -> None:
    """Refuse what OPA would not compile, and calls whose answer could not be repeated."""
    names = Names(modules)
    for definitions in names.definitions.values():
        _check_agreement(definitions)
        _check_nesting(definitions[0], names, modules)
        for definition in definitions:
            _check_head(definition)
            _check_uses(definition, names)
            check_variables(definition, names)
    _check_recursion(names)
    check_types(names)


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


def _check_nesting(outer: Definition, names: Names, modules: Sequence[Module]) -> None:
    if None in outer.head:
        return
    for path, definitions in names.definitions.items():
        if path != outer.path and within(path, outer.path):
            raise definitions[0].error(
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
    for use in uses(definition):
        if "Call" in use.node:
            _check_call(definition.module, use, names)
        elif "NotExpr" in use.node:
            _check_negation(definition, use, names)
        elif not use.mocked and _is_function(definition.module, use, names):
            cause = f"`{dotted(ref_of(use.node))}` is a function, and must be called"
            raise definition.module.error(cause, use.node)
        elif use.mocked and (name := dotted(ref_of(use.node))) in UNREPEATABLE:
            raise definition.module.error(f"`{name}` {UNREPEATABLE[name]}", use.node)


def _is_function(module: Module, use: Use, names: Names) -> bool:
    found = names.definitions.get(names.resolve(module, use.node, use.declared) or ())
    return bool(found and found[0].arity)


def _check_call(module: Module, use: Use, names: Names) -> None:
    call = use.node["Call"]
    name = dotted(ref_of(call["fcn"]))
    own = names.definitions.get(names.resolve(module, use.node, use.declared) or ())
    if own:
        arity = own[0].arity
    elif name == "print" or name in ONLY_IN_OPA:
        return
    elif name in ARITY:
        arity = ARITY[name]
    else:
        raise module.error(_why_unknown(name, module), use.node)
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
    nodes = list(descendants(use.node, stop=COMPREHENSIONS))
    called = variables([node["Call"]["fcn"] for node in nodes if "Call" in node])
    bound = (variables(definition.node, stop=("NotExpr",)) | use.declared | called) - {"_"}
    for node in nodes:
        name = node.get("Var", {}).get("value")
        if name and name not in bound and not names.resolve(module, node, use.declared):
            raise module.error(
                f"`{name}` is unsafe: nothing outside the `not` gives it a value", node
            )


def _check_recursion(names: Names) -> None:
    needs = {}
    for path, definitions in names.definitions.items():
        refs = {ref for definition in definitions for ref, _ in names.references(definition)}
        needs[path] = [other for other in names.definitions if any(overlap(r, other) for r in refs)]
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        chain = " -> ".join(dotted(path) for path in cycle)
        raise names.definitions[cycle[0]][0].error(f"rules may not be recursive: {chain}") from None
