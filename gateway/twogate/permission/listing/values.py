"""Rego's values, of which any part may be unknown.

A value that is wholly known is hashable: None, TRUE, FALSE, a number, a string, a tuple for an
array, a frozenset or an `Object`. Python's own booleans would be equal to 0 and 1.
"""

import operator
from collections.abc import Iterable
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

Value: TypeAlias = Any
Found: TypeAlias = tuple[Value, bool]
"""A value, and whether it is sure to be defined."""


class Mark(Enum):
    TRUE = auto()
    FALSE = auto()
    UNKNOWN = auto()
    POSITIVE = auto()
    """A count that is known only to be 1 or more."""


TRUE, FALSE, UNKNOWN, POSITIVE = Mark.TRUE, Mark.FALSE, Mark.UNKNOWN, Mark.POSITIVE
MAYBE: Found = (UNKNOWN, False)
"""Any value, or none."""


class Object(dict[Value, Value]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


class Member(NamedTuple):
    key: Value
    value: Value
    sure: bool


ANY_MEMBERS = Member(UNKNOWN, UNKNOWN, sure=False)


class Partial:
    """A collection that is partly known. Each member that it may have fits one of `members`."""

    def __init__(self, kind: type, members: Iterable[Member]) -> None:
        self.kind, self.members = kind, tuple(members)
        self.by_key = {key: value for key, value, sure in self.members if sure and is_known(key)}
        self.has_members = any(member.sure for member in self.members)


def is_known(value: Value) -> bool:
    return not (value is UNKNOWN or value is POSITIVE or type(value) is Partial)


def kind_of(value: Value) -> type:
    return value.kind if type(value) is Partial else type(value)


def truth(answer: bool | None) -> Value:
    return UNKNOWN if answer is None else TRUE if answer else FALSE


def from_json(value: Any) -> Value:
    if isinstance(value, dict):
        return Object((key, from_json(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(from_json, value))
    return truth(value) if isinstance(value, bool) else value


def collection(kind: type, members: Iterable[Member]) -> Value:
    """Make a `tuple`, `frozenset` or `Object`, or a `Partial` if any of it is in doubt."""
    members = tuple(members)
    if not all(sure and is_known(key) and is_known(value) for key, value, sure in members):
        return Partial(kind, members)
    return kind(member[:2] if kind is Object else member.value for member in members)


def open_object(**fields: Value) -> Partial:
    """Make an object that has these fields, and perhaps others."""
    known = (Member(key, value, sure=True) for key, value in fields.items())
    return Partial(Object, (*known, ANY_MEMBERS))


def members_of(value: Value) -> Iterable[Member]:
    if type(value) is Partial:
        return value.members
    if type(value) is frozenset:
        return (Member(item, item, sure=True) for item in value)
    if type(value) in (tuple, Object):
        pairs = enumerate(value) if type(value) is tuple else value.items()
        return (Member(key, item, sure=True) for key, item in pairs)
    return (ANY_MEMBERS,) if value is UNKNOWN else ()


def one_of(choices: Iterable[Found]) -> Found | None:
    """Return the value that covers each choice up to the first sure one. None if there is none."""
    found: Found | None = None
    for value, sure in choices:
        found = (value if found is None or found[0] == value else UNKNOWN, sure)
        if sure:
            break
    return found


def select(holder: Value, key: Value) -> Found | None:
    """Return `holder[key]`, or None if that is surely undefined."""
    if key is UNKNOWN:
        return MAYBE if next(iter(members_of(holder)), None) else None
    if is_known(key):
        if type(holder) is Object:
            return (holder[key], True) if key in holder else None
        if type(holder) is frozenset:
            return (key, True) if key in holder else None
        if type(holder) is Partial and key in holder.by_key:
            return holder.by_key[key], True
    fits = ((member, compare("Eq", member.key, key)) for member in members_of(holder))
    return one_of((it.value, it.sure and bool(same)) for it, same in fits if same is not False)


def contains(holder: Value, item: Value) -> bool | None:
    """Answer `item in holder`. Here and below, None means that either answer is possible."""
    if is_known(item) and type(holder) in (tuple, frozenset):
        return item in holder
    if item is UNKNOWN:
        return None if select(holder, UNKNOWN) else False
    fits = ((member, compare("Eq", member.value, item)) for member in members_of(holder))
    found = one_of((TRUE, it.sure and bool(same)) for it, same in fits if same is not False)
    return False if found is None else found[1] or None


_COMPARISONS = {name: getattr(operator, name.lower()) for name in "Eq Ne Lt Le Gt Ge".split()}  # noqa: SIM905
NUMBERS = {int, float}


def compare(name: str, left: Value, right: Value) -> bool | None:
    """Answer a comparison, which goes by the name that the syntax tree gives it."""
    is_equality, kinds = name in ("Eq", "Ne"), {kind_of(left), kind_of(right)}
    if is_known(left) and is_known(right):
        is_plain = is_equality or kinds <= NUMBERS or kinds == {str}
        return _COMPARISONS[name](left, right) if is_plain else None
    if left is POSITIVE and type(right) is int:
        counts = (1, max(right, 1), max(right, 1) + 1)
        answers = {_COMPARISONS[name](count, right) for count in counts}
        return answers.pop() if len(answers) == 1 else None
    if is_equality and type(left) is Partial and left.has_members and is_known(right) and not right:
        return name == "Ne"
    return None
