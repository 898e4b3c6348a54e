"""The builtins that rules on names and groups use. Any other gives an unknown answer.

One that fails stops the call. So it does not matter what is answered here in its place.
"""

import re
from collections.abc import Callable, Sequence

from twogate.permission.engines.regorus.extensions import EXTENSIONS
from twogate.permission.listing.values import (
    MAYBE,
    POSITIVE,
    UNKNOWN,
    Found,
    Object,
    Partial,
    Value,
    from_json,
    is_known,
    kind_of,
    members_of,
    one_of,
    select,
    truth,
)

_LISTS: Value = tuple | frozenset
_DIRECTIVE = re.compile("%[sv]")


def _sprintf(template: str, parts: tuple[Value, ...]) -> Value:
    is_plain = template.count("%") == len(_DIRECTIVE.findall(template)) == len(parts)
    if not (is_plain and all(type(part) is str for part in parts)):
        return UNKNOWN
    return _DIRECTIVE.sub("%s", template) % parts


def _concat(separator: str, parts: Value) -> str:
    return separator.join(sorted(parts) if type(parts) is frozenset else parts)


def _texts(value: Value) -> tuple[str, ...]:
    return (value,) if type(value) is str else tuple(value)


def _glob_match(pattern: str, delimiters: tuple[str, ...] | None, text: str) -> Value:
    return EXTENSIONS["glob.match"][0](pattern, delimiters and list(delimiters), text)


_SHARED = ("lower", "upper", "indexof", "substring", "regex.match", "regex.replace", "regex.split")
_ON_KNOWN_VALUES: dict[str, tuple[Callable[..., Value], tuple[Value, ...]]] = {
    **{name: EXTENSIONS[name] for name in _SHARED},
    "and": (frozenset.intersection, (frozenset, frozenset)),
    "array.concat": (tuple.__add__, (tuple, tuple)),
    "concat": (_concat, (str, _LISTS)),
    "contains": (str.__contains__, (str, str)),
    "count": (len, (str | Object | _LISTS,)),
    "endswith": (str.endswith, (str, str)),
    "glob.match": (_glob_match, (str, tuple | None, str)),
    "intersection": (lambda sets: frozenset.intersection(*sets), (frozenset,)),
    "is_null": (lambda value: value is None, (object,)),
    "is_string": (lambda value: type(value) is str, (object,)),
    "minus": (frozenset.difference, (frozenset, frozenset)),
    "object.keys": (frozenset, (Object,)),
    "or": (frozenset.union, (frozenset, frozenset)),
    "replace": (str.replace, (str, str, str)),
    "split": (str.split, (str, str)),
    "sprintf": (_sprintf, (str, tuple)),
    "startswith": (str.startswith, (str, str)),
    "strings.any_prefix_match": (
        lambda texts, starts: any(text.startswith(_texts(starts)) for text in _texts(texts)),
        (str | _LISTS, str | _LISTS),
    ),
    "strings.any_suffix_match": (
        lambda texts, ends: any(text.endswith(_texts(ends)) for text in _texts(texts)),
        (str | _LISTS, str | _LISTS),
    ),
    "trim": (str.strip, (str, str)),
    "trim_prefix": (str.removeprefix, (str, str)),
    "trim_suffix": (str.removesuffix, (str, str)),
    "union": (lambda sets: frozenset().union(*sets), (frozenset,)),
}
_ALWAYS_DEFINED = {
    *_ON_KNOWN_VALUES,
    *("abs", "div", "json.marshal", "mul", "plus", "rem", "round", "sort", "sum", "trim_space"),
    *("twogate_template", "type_name"),
}
"""A reason that is worded with these is defined, even if its words are unknown."""


def call(name: str, arguments: Sequence[Value]) -> Found:
    """Return what a builtin gives for these arguments, which are all defined."""
    if name == "object.get":
        return _get(*arguments), True
    if name == "count" and type(arguments[0]) is Partial and arguments[0].has_members:
        return POSITIVE, True
    if name in ("max", "min"):
        members = list(members_of(arguments[0]))
        if {(type(member.value), member.sure) for member in members} == {(int, True)}:
            return (max if name == "max" else min)(member.value for member in members), True
    if name in _ON_KNOWN_VALUES and all(map(is_known, arguments)):
        function, types = _ON_KNOWN_VALUES[name]
        try:
            if all(map(isinstance, arguments, types)):
                answer = function(*arguments)
                return (from_json(answer) if type(answer) is list else _flag(answer)), True
        except (TypeError, ValueError):
            return MAYBE
    return UNKNOWN, name in _ALWAYS_DEFINED


def _flag(answer: Value) -> Value:
    return truth(answer) if type(answer) is bool else answer


def _get(holder: Value, key: Value, fallback: Value) -> Value:
    if not is_known(key) or key == ():
        return UNKNOWN
    sure = True
    for part in key if type(key) is tuple else (key,):
        if kind_of(holder) is not Object:
            return UNKNOWN
        if (found := select(holder, part)) is None:
            return fallback
        holder, sure = found[0], sure and found[1]
    return (one_of([(holder, sure), (fallback, True)]) or MAYBE)[0]
