"""A policy's rules and data, arranged for looking up. None of this depends on the input."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from twogate.model import JsonObject
from twogate.permission.engines.regorus.rule_index import comparison
from twogate.permission.listing.values import Object, Value, from_json
from twogate.permission.rego.syntax import (
    COMPREHENSIONS,
    Definition,
    Module,
    Names,
    Node,
    Ref,
    ref_of,
    variables,
)

_INDEXED = (("input", "tool", "name"), ("input", "tool", "server"))
_SHAPES: dict[tuple[str, Ref], type] = {
    ("value", ()): object,
    ("set", ()): frozenset,
    ("value", (None,)): Object,
}


class Rules:
    def __init__(self, modules: Sequence[Module], data: JsonObject) -> None:
        self.names, self._data = Names(modules), from_json(data)
        self.definitions: dict[Ref, list[Definition]] = defaultdict(list)
        """By their path, up to any part of it that only their body gives."""
        for path, definitions in self.names.definitions.items():
            self.definitions[path[: (*path, None).index(None)]] += definitions
        self.children: dict[Ref, set[str | None]] = defaultdict(set)
        """The names in each package, and in whatever else only holds packages or rules."""
        for path in (("data",), *(module.package for module in modules)):
            self.children[path] = set()
        for path in (*self.children, *self.definitions):
            for end in range(1, len(path)):
                self.children[path[:end]].add(path[end])
        self.defaults = {
            path: [one for one in definitions if one.default]
            for path, definitions in self.definitions.items()
        }
        self.shapes = {path: self._shape(path) for path in self.definitions}
        self.literals: dict[int, Value] = {}
        """The collections that hold only scalars, by their node's id, once they have been read."""
        self._paths: dict[int, tuple[Ref, Ref | None]] = {}
        self._variables: dict[int, set[str]] = {}

    def _shape(self, path: Ref) -> type | None:
        """Return `frozenset` or `Object` for a rule that builds one, and `object` for a single value.

        None is for a function, and for a rule whose heads lead to several depths.
        """
        heads = {(one.kind, one.path[len(path) :]) for one in self.definitions[path]}
        return None if len(heads) > 1 or path in self.children else _SHAPES.get(heads.pop())

    def data_at(self, path: Ref) -> Mapping[Value, Value]:
        """Return what the data files put in a package."""
        found = self._data
        for part in path[1:]:
            found = found.get(part) if type(found) is Object else None
        return found if type(found) is Object else {}

    def path_of(self, module: Module, node: Node) -> tuple[Ref, Ref | None]:
        """Return a reference or a called name as written, and in full unless it is a variable's."""
        if id(node) not in self._paths:
            written = ref_of(node["Call"]["fcn"] if "Call" in node else node)
            self._paths[id(node)] = written, self.names.resolve(module, node, ())
        return self._paths[id(node)]

    def variables_of(self, query: Node) -> set[str]:
        """Return the names that a body uses, other than in the bodies within it."""
        if id(query) not in self._variables:
            self._variables[id(query)] = variables(query, (*COMPREHENSIONS, "Every")) - {"_"}
        return self._variables[id(query)]


class Index:
    """Definitions by the tools or servers that they name, so that a tool meets only its own."""

    def __init__(self, definitions: Iterable[Definition]) -> None:
        self._found: dict[tuple[Ref, str | None] | None, list[Definition]] = defaultdict(list)
        for definition in definitions:
            named = _named(definition)
            field = next((field for field in _INDEXED if field in named), None)
            for key in [(field, value) for value in named[field]] if field else [None]:
                self._found[key].append(definition)

    def get(self, tool: Mapping[Value, Value]) -> list[Definition]:
        keys = (*((field, tool[field[-1]]) for field in _INDEXED), None)
        return [definition for key in keys for definition in self._found.get(key, ())]


def _named(definition: Definition) -> dict[Ref, tuple[str, ...]]:
    """Return the strings that the definition requires each field to be among."""
    if len(bodies := definition.node["bodies"]) != 1:
        return {}
    statements = bodies[0]["query"]["stmts"]
    found = (comparison(one["literal"]) for one in statements if not one.get("with_mods"))
    return {ref_of(node): strings for node, strings in filter(None, found)}
