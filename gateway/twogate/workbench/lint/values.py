"""What the linter knows of a Rego expression without running it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from twogate.permission.rego.syntax import Module, Ref


@dataclass(frozen=True)
class Place:
    module: Module
    line: int


@dataclass(frozen=True)
class Field:
    """A part of `input`."""

    path: Ref
    place: Place
    defaulted: int = 0
    """How many of the path's first parts have a stand-in if they are absent."""
    assigned: bool = False
    """It came through a variable, whose assignment fails if it is absent."""


@dataclass(frozen=True)
class KeyOf:
    """Any key of a part of `input`."""

    field: Field


@dataclass(frozen=True)
class Computed:
    """Something made from fields, and undefined if one of them is."""

    fields: frozenset[Field] = frozenset()


@dataclass(frozen=True)
class Constant:
    value: str | float | bool | None
    place: Place


@dataclass(frozen=True)
class Collection:
    entries: tuple[tuple["Values", "Values"], ...]
    """Keys and members. A set's members are its keys."""


Value: TypeAlias = Field | KeyOf | Computed | Constant | Collection
Values: TypeAlias = frozenset[Value]
"""All that an expression may be. Empty if it is undefined."""

UNKNOWN: Values = frozenset({Computed()})


def one(value: Value) -> Values:
    return frozenset({value})


def union(many: Iterable[Values]) -> Values:
    return frozenset().union(*many)


def fields_in(values: Values) -> Iterator[Field]:
    """Yield the fields without which these values are undefined."""
    for value in values:
        if isinstance(value, Field):
            yield value
        elif isinstance(value, Computed):
            yield from value.fields
        elif isinstance(value, Collection):
            for keys, members in value.entries:
                yield from fields_in(keys | members)


def computed(*operands: Values) -> Values:
    return one(Computed(frozenset(fields_in(union(operands)))))


def marked(values: Values, *, defaulted: bool = False, assigned: bool = False) -> Values:
    """Return the same values, with these marks on each field within."""

    def field(value: Field) -> Field:
        covered = len(value.path) if defaulted else value.defaulted
        return replace(value, defaulted=covered, assigned=assigned)

    def mark(value: Value) -> Value:
        if isinstance(value, Field):
            return field(value)
        if isinstance(value, Computed):
            return Computed(frozenset(map(field, value.fields)))
        if isinstance(value, Collection):
            return Collection(tuple((every(keys), every(held)) for keys, held in value.entries))
        return value

    def every(some: Values) -> Values:
        return frozenset(map(mark, some))

    return every(values)


def keys_of(values: Values) -> Values:
    def keys(value: Value) -> Values:
        if isinstance(value, Collection):
            return union(keys for keys, _ in value.entries)
        return one(KeyOf(value)) if isinstance(value, Field) else UNKNOWN

    return union(map(keys, values))


def members_of(values: Values, place: Place, keys: Values = UNKNOWN) -> Values:
    """Return what `values[keys]` may be."""
    wanted = constants(keys)
    names = [key if isinstance(key, str) else None for key in wanted or [None]]

    def members(value: Value) -> Values:
        if isinstance(value, Field):
            return frozenset(replace(value, path=(*value.path, n), place=place) for n in names)
        if isinstance(value, Collection):
            return union(held for own, held in value.entries if may_match(constants(own)))
        return computed(one(value))

    def may_match(own: frozenset[object] | None) -> bool:
        return wanted is None or own is None or not wanted.isdisjoint(own)

    return union(map(members, values))


def constants(values: Values) -> frozenset[object] | None:
    """Return the values as plain constants, or None unless all of them are known."""
    known = [value.value for value in values if isinstance(value, Constant)]
    return frozenset(known) if known and len(known) == len(values) else None


def from_json(value: object, place: Place) -> Values:
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        entries = ((from_json(key, place), from_json(held, place)) for key, held in pairs)
        return one(Collection(tuple(entries)))
    assert value is None or isinstance(value, str | int | float)
    return one(Constant(value, place))
