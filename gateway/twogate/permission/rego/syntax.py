"""Reading the syntax tree that Regorus makes.

A node is an object with one capitalised key, its kind. Spans count bytes, and the span of a string
leaves out its quotes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from twogate.errors import ConfigError
from twogate.permission.rego.newer_syntax import parsable

Node: TypeAlias = dict[str, Any]
Ref: TypeAlias = tuple[str | None, ...]
"""The parts of a name such as `data.a[x].b`, with None for those known only at run time."""

REFS = ("Var", "RefDot", "RefBrack")
SCALARS = ("String", "RawString", "Number", "Bool", "Null")
_LEAVES = (*SCALARS, "Var")
COMPREHENSIONS = ("ArrayCompr", "SetCompr", "ObjectCompr")


@dataclass(frozen=True)
class Source:
    """The text of one Rego or data file."""

    name: str
    """A name that is the same on every machine."""
    text: str
    origin: Path | str
    """What error messages call it."""


@dataclass(frozen=True)
class Definition:
    """One definition of a rule or function."""

    module: "Module"
    head: Ref
    kind: str
    """`value`, `set` or `function`."""
    arity: int
    default: bool
    node: Node

    @property
    def path(self) -> Ref:
        """Its full name, from `data`."""
        return self.module.package + self.head

    @cached_property
    def statements(self) -> list[Node]:
        """Every statement within, however deep."""
        return [statement for query in self.queries for statement in query["stmts"]]

    @cached_property
    def queries(self) -> list[Node]:
        inner = (split(node)[1] for node in descendants(self.node, stop=_LEAVES))
        holders = (*self.node.get("bodies", ()), *inner)
        return [holder["query"] for holder in holders if "query" in holder]

    @property
    def head_node(self) -> Node:
        return self.node if self.default else split(self.node["head"])[1]

    @property
    def line(self) -> int:
        return int(self.node["span"]["line"])

    @property
    def place(self) -> str:
        """Its file and line, as messages show them."""
        return f"{self.module.source.origin}:{self.line}"

    def error(self, cause: str) -> ConfigError:
        return ConfigError(cause, self.module.source.origin, self.line)


@dataclass(frozen=True, eq=False)
class Module:
    """A parsed Rego file."""

    source: Source
    tree: Node

    @cached_property
    def encoded(self) -> bytes:
        """The text that the tree's spans count in."""
        return parsable(self.source.text).encode()

    @cached_property
    def package(self) -> Ref:
        return ("data", *ref_of(self.tree["package"]["refr"]))

    @cached_property
    def imports(self) -> dict[str | None, Ref]:
        """The full name of each import of `data` or `input`, by its local name."""
        found = {}
        for entry in self.tree["imports"]:
            ref = ref_of(entry["refr"])
            if ref[0] in ("data", "input"):
                found[self.text_at(entry["as"]) if entry.get("as") else ref[-1]] = ref
        return found

    @cached_property
    def has_newer_not(self) -> bool:
        """Whether it imports `future.keywords.not`, with which operands stay inside a `not`."""
        imported = (ref_of(entry["refr"]) for entry in self.tree["imports"])
        return ("future", "keywords", "not") in imported

    @cached_property
    def definitions(self) -> tuple[Definition, ...]:
        return tuple(self._define(rule) for rule in self.tree["rules"])

    def _define(self, rule: Node) -> Definition:
        form, node = split(rule)
        shape, head = split(node["head"]) if form == "Spec" else (form, node)
        arity = len(head.get("args", ()))
        kind = "set" if shape == "Set" else "function" if arity else "value"
        return Definition(self, ref_of(head["refr"]), kind, arity, form == "Default", node)

    def text_at(self, span: Node) -> str:
        return self.encoded[span["start"] : span["end"]].decode()

    def error(self, cause: str, node: Node) -> ConfigError:
        """Return an error at the line of a node."""
        return ConfigError(cause, self.source.origin, split(node)[1]["span"]["line"])


def split(node: Node) -> tuple[str, Node]:
    """Return a node's kind and its fields."""
    return next(iter(node.items()))


def children(fields: Any) -> Iterator[Node]:
    """Return the nearest nodes within a node's fields."""
    return iter(_collect(fields, [], None))


def descendants(fields: Any, stop: tuple[str, ...] = ()) -> Iterator[Node]:
    """Return every node within, except those of the kinds in `stop` and what they hold."""
    return iter(_collect(fields, [], stop))


def _collect(fields: Any, found: list[Node], stop: tuple[str, ...] | None) -> list[Node]:
    """Gather nodes, and with `stop` their descendants. This is a hot path, so no generators."""
    if type(fields) is dict:
        if len(fields) == 1 and (kind := next(iter(fields)))[0].isupper():
            if stop is None or kind not in stop:
                found.append(fields)
                if stop is not None and kind not in _LEAVES:
                    _collect(fields[kind], found, stop)
        else:
            for key, item in fields.items():
                if key != "span" and type(item) in (dict, list):
                    _collect(item, found, stop)
    elif type(fields) is list:
        for item in fields:
            _collect(item, found, stop)
    return found


def variables(fields: Any, stop: tuple[str, ...] = ()) -> set[str]:
    """Return the names of the variables within, skipping nodes of the kinds in `stop`."""
    return {node["Var"]["value"] for node in descendants(fields, stop) if "Var" in node}


def ref_of(node: Node) -> Ref:
    """Return the parts of the name that a node spells."""
    kind, fields = split(node)
    if kind == "Var":
        return (fields["value"],)
    if kind == "RefDot":
        return (*ref_of(fields["refr"]), fields["field"][1])
    if kind == "RefBrack":
        index_kind, index = split(fields["index"])
        key = index["value"] if index_kind in ("String", "RawString") else None
        return (*ref_of(fields["refr"]), key)
    return (None,)


def ref_operands(node: Node) -> Iterator[Node]:
    """Yield the expressions in a reference: its indexes, and its root unless that is a name."""
    kind, fields = split(node)
    if kind not in REFS:
        yield node
    elif kind != "Var":
        yield from ref_operands(fields["refr"])
        if kind == "RefBrack":
            yield fields["index"]


def overlap(one: Ref, other: Ref) -> bool:
    """Whether the two may be the same, or one may lie within the other."""
    return all(a is None or b is None or a == b for a, b in zip(one, other, strict=False))


def within(ref: Ref, prefix: Ref) -> bool:
    """Whether `ref` is `prefix`, or lies below it."""
    return ref[: len(prefix)] == prefix


def dotted(ref: Ref) -> str:
    """Spell a name with dots, and `_` for each part that is not known."""
    return ".".join("_" if part is None else part for part in ref)
