"""A policy's rules and data, arranged for looking up. None of this depends on the input."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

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

_NAME: Ref = ("input", "tool", "name")
_SERVER: Ref = ("input", "tool", "server")
_PREFIX: Ref = (*_NAME, "startswith()")
"""Stands for the start of the tool's name."""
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
        """Return `frozenset` or `Object` for a rule that builds one, and `object` for one value.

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

    def __init__(self, definitions: Iterable[Definition], names: Names) -> None:
        self._found: dict[tuple[Ref, str] | None, list[Definition]] = defaultdict(list)
        for definition in definitions:
            named = dict(_conditions(definition, names))
            field = next((field for field in (_NAME, _PREFIX, _SERVER) if field in named), None)
            for key in [(field, value) for value in named[field]] if field else [None]:
                self._found[key].append(definition)

    def get(self, tool: Mapping[Value, Value]) -> list[Definition]:
        name = tool["name"]
        starts = ((_PREFIX, name[:end]) for end in range(len(name) + 1))
        keys = ((_NAME, name), *starts, (_SERVER, tool["server"]), None)
        return [definition for key in keys for definition in self._found.get(key, ())]


def _conditions(definition: Definition, names: Names) -> Iterator[tuple[Ref, tuple[str, ...]]]:
    """Yield each field that the definition requires to be among some strings, with those."""
    bodies = definition.node["bodies"]
    for statement in bodies[0]["query"]["stmts"] if len(bodies) == 1 else ():
        if statement.get("with_mods"):
            continue
        node = statement["literal"].get("Expr", {}).get("expr", {})
        if found := comparison(statement["literal"]):
            yield ref_of(found[0]), found[1]
        elif "Call" in node and names.builtin(definition.module, node, ()) == "startswith":
            text, start, *output = node["Call"]["params"]
            if ref_of(text) == _NAME and "String" in start and not output:
                yield _PREFIX, (start["String"]["value"],)
