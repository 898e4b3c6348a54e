"""Values that reach Python as text, and how OPA prints them: as JSON, Rego or by `sprintf`."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from twogate.permission.engines.regorus import USE_OPA, numbers

_TOKEN = re.compile(r'"(?>(?:[^"\\]++|\\.)*)"|\[\]|\{\}|[\[\]{}:,]|[^\s\[\]{}:,]+')
_WORDS = {"true": True, "false": False, "null": None}
_ESCAPES = dict(zip('\a\b\f\n\r\t\v"\\', 'abfnrtv"\\', strict=True))
_UNSAFE_IN_HTML = re.compile("[<>&\u2028\u2029]")
_DIRECTIVE = re.compile(r"%([-+# 0]*)([0-9]*)(?:\.([0-9]*))?(?:\[([0-9]+)\])?(.?)", re.DOTALL)
_BASES = {"d": "d", "v": "d", "b": "b", "o": "o", "x": "x", "X": "X"}
_TYPES = {str: "string", int: "int", float: "float64"}


# These are not dataclasses, whose import would add a quarter to the worker's start.
class Set:
    def __init__(self, items: list[Any]) -> None:
        self.items = items


class Object:
    def __init__(self, pairs: list[tuple[Any, Any]]) -> None:
        self.pairs = pairs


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


def _is_number(value: Any) -> bool:
    return isinstance(value, int | Decimal) and not isinstance(value, bool)


def _quote(text: str) -> str:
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
        return json.dumps(value, ensure_ascii=False) if for_regorus else _quote(value)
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
    if not isinstance(items, list) or not all(map(_is_number, items)):
        raise TypeError("expected an array or a set of numbers")
    return numbers.combine(sign, [int(sign == "*"), *items])


def template(shown: list[str]) -> str:
    """Fill in a template string. Each of its parts comes as the set of its values."""
    parts = read(shown)
    if any(len(part.items) > 1 for part in parts):
        raise ValueError("an expression in a template string has more than one value")
    found = [part.items[0] if part.items else "<undefined>" for part in parts]
    return "".join(one if isinstance(one, str) else as_rego(one) for one in found)


def sprintf(pattern: str, shown: list[str]) -> str:
    given = read(shown)
    if not isinstance(given, list):
        raise TypeError("the values must be an array")
    arguments = [_as_in_go(value) for value in given]
    used, reordered = 0, False

    def fill(directive: re.Match[str]) -> str:
        nonlocal used, reordered
        flags, width, precision, index, verb = directive.groups()
        if verb in ("%", ""):
            return verb or "%!(NOVERB)"
        if verb in "*[.TUOcp" or "#" in flags or (index and not 0 < int(index) <= len(given)):
            raise ValueError(f"the embedded engine has no {directive[0]}. {USE_OPA}")
        if index:
            used, reordered = int(index) - 1, True
        if used >= len(arguments):
            return f"%!{verb}(MISSING)"
        used += 1
        digits = None if precision is None else int(precision or 0)
        return _format(arguments[used - 1], verb, flags, int(width or 0), digits)

    text = _DIRECTIVE.sub(fill, pattern)
    if used < len(arguments) and not reordered:
        extras = (f"{_TYPES[type(one)]}={_format(one, 'v')}" for one in arguments[used:])
        text += f"%!(EXTRA {', '.join(extras)})"
    return text


def _as_in_go(value: Any) -> str | int | float:
    if _is_number(value):
        return float(value) if isinstance(value, Decimal) else int(value)
    return value if isinstance(value, str) else as_rego(value)


def _format(
    value: str | float, verb: str, flags: str = "", width: int = 0, digits: int | None = None
) -> str:
    sign = ""
    if isinstance(value, str):
        text = _string(value, verb, flags, digits)
    else:
        text = _number(abs(value), verb, digits)
        sign = "-" if value < 0 else "+" if "+" in flags and verb != "v" else " " * (" " in flags)
        if isinstance(value, int) and digits is not None:
            flags = flags.replace("0", "")
    if text is None:
        return f"%!{verb}({_TYPES[type(value)]}={_format(value, 'v', flags, width, digits)})"
    if "-" in flags:
        return (sign + text).ljust(width)
    return sign + text.rjust(width - len(sign), "0") if "0" in flags else (sign + text).rjust(width)


def _string(value: str, verb: str, flags: str, digits: int | None) -> str | None:
    if verb in "xX":
        text = (" " * (" " in flags)).join(f"{byte:02x}" for byte in value.encode()[:digits])
        return text.upper() if verb == "X" else text
    if verb == "q" and "+" in flags:
        raise ValueError(f"the embedded engine has no %+q. {USE_OPA}")
    return _quote(value[:digits]) if verb == "q" else value[:digits] if verb in "sv" else None


def _number(value: float, verb: str, digits: int | None) -> str | None:
    if isinstance(value, int):
        if verb == "q":
            raise ValueError(f"the embedded engine has no %q of an integer. {USE_OPA}")
        if verb not in _BASES:
            return None
        return "" if value == digits == 0 else format(value, _BASES[verb]).zfill(digits or 0)
    if verb in "eEfF":
        return format(value, f".{6 if digits is None else digits}{verb}")
    if verb in "bxXgG" or (verb == "v" and digits is not None):
        raise ValueError(f"the embedded engine has no such %{verb} of a fraction. {USE_OPA}")
    if verb != "v":
        return None
    exact = Decimal(repr(value))
    if -4 <= exact.adjusted() < 6:
        return f"{exact:f}"
    return format(value, f".{len(exact.normalize().as_tuple().digits) - 1}e")
