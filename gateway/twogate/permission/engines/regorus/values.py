"""Values that reach Python as text, and the ways in which OPA prints them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from twogate.permission.engines.regorus import numbers

_TOKEN = re.compile(r'"(?>(?:[^"\\]++|\\.)*)"|\[\]|\{\}|[\[\]{}:,]|[^\s\[\]{}:,]+')
_WORDS = {"true": True, "false": False, "null": None}
_ESCAPES = dict(zip('\a\b\f\n\r\t\v"\\', 'abfnrtv"\\', strict=True))
_UNSAFE_IN_HTML = re.compile("[<>&\u2028\u2029]")


@dataclass(frozen=True)
class Set:
    items: list[Any]


@dataclass(frozen=True)
class Object:
    pairs: list[tuple[Any, Any]]


def read(shown: list[str]) -> Any:
    """Rebuild a value from `shown` in support.py. Only its JSON tells an empty set from `{}`."""
    printed, marshalled = shown
    empties = (token for token in _tokens(marshalled) if token in ("[]", "{}"))
    tokens = _tokens(printed[1:-1])
    return _value(next(tokens), tokens, empties)


def _tokens(text: str) -> Iterator[str]:
    return (found[0] for found in _TOKEN.finditer(text))


def _value(token: str, rest: Iterator[str], empties: Iterator[str]) -> Any:
    if token in ("[]", "{}"):
        as_json = next(empties, token)
        return [] if token == "[]" else Object([]) if as_json == "{}" else Set([])
    if token[0] == '"':
        return json.loads(token)
    if token not in "[{":
        return _WORDS[token] if token in _WORDS else numbers.read(token)
    items, marks = [], [","]
    while marks[-1] in ",:":
        items.append(_value(next(rest), rest, empties))
        marks.append(next(rest))
    if marks[1] == ":":
        return Object(list(zip(items[::2], items[1::2], strict=True)))
    return items if token == "[" else Set(items)


def is_number(value: Any) -> bool:
    return isinstance(value, int | Decimal) and not isinstance(value, bool)


def quote(text: str) -> str:
    """Quote a string as Go does."""
    if text.isprintable():
        return json.dumps(text, ensure_ascii=False)
    return f'"{"".join(map(_escaped, text))}"'


def _escaped(char: str) -> str:
    if char in _ESCAPES:
        return f"\\{_ESCAPES[char]}"
    if char.isprintable():
        return char
    code = ord(char)
    return (
        f"\\x{code:02x}" if code < 128 else f"\\u{code:04x}" if code < 65536 else f"\\U{code:08x}"
    )


def as_rego(value: Any, for_regorus: bool = False) -> str:
    if isinstance(value, Object):
        pairs = (f"{as_rego(k, for_regorus)}: {as_rego(v, for_regorus)}" for k, v in value.pairs)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(as_rego(item, for_regorus) for item in value)}]"
    if isinstance(value, Set):
        return f"{{{as_rego(value.items, for_regorus)[1:-1]}}}" if value.items else "set()"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False) if for_regorus else quote(value)
    return f"{value:f}" if isinstance(value, Decimal) else json.dumps(value)


def as_json(value: Any) -> str:
    if isinstance(value, Object):
        members = {k if isinstance(k, str) else as_json(k): v for k, v in value.pairs}
        return f"{{{','.join(f'{as_json(k)}:{as_json(members[k])}' for k in sorted(members))}}}"
    if isinstance(value, list | Set):
        return f"[{','.join(map(as_json, value if isinstance(value, list) else value.items))}]"
    text = as_rego(value, for_regorus=True)
    return _UNSAFE_IN_HTML.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def fold(sign: str, shown: list[str]) -> int | float:
    """Compute `sum` or `product`."""
    value = read(shown)
    items = value.items if isinstance(value, Set) else value
    if not isinstance(items, list) or not all(map(is_number, items)):
        raise TypeError("expected an array or a set of numbers")
    return numbers.combine(sign, [int(sign == "*"), *items])
