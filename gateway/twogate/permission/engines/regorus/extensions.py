"""Builtins that Regorus lacks, or answers differently from OPA.

Modules are imported on first use, so that the worker starts quickly.
"""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from twogate.permission.engines.regorus import numbers, patterns, values

_TYPE_NAMES = {str: "a string", int: "an integer", list: "an array", dict: "an object"}
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:[0-5]\d(\.\d+)?(Z|[-+]\d\d:\d\d)", re.ASCII)
_DAY = 86_400 * 10**9
_AMOUNT = re.compile(r'"?[-+]?[0-9.]+([eE][-+]?[0-9]+)?([kKmMgGtTpPeE][iI]?)?"?')


def _digest(algorithm: str, text: str) -> str:
    import hashlib

    return hashlib.new(algorithm, text.encode()).hexdigest()


def _hmac(algorithm: str, text: str, key: str) -> str:
    import hmac

    return hmac.new(key.encode(), text.encode(), algorithm).hexdigest()


def _network(text: str, or_address: bool = False) -> Any:
    """Parse a network. As in Go, `::ffff:10.0.0.1` is IPv4, so it cannot evade a rule on 10/8."""
    from ipaddress import ip_network

    if "%" in text or not (text.partition("/")[2].isdigit() or (or_address and "/" not in text)):
        raise ValueError(f"{text!r} is not a network such as 192.0.2.0/24")
    network = ip_network(text, strict=False)
    mapped = getattr(network.network_address, "ipv4_mapped", None)
    return network if mapped is None else ip_network((mapped, network.prefixlen - 96))


def _cidr_contains(outer: str, inner: str) -> bool:
    first, second = _network(outer), _network(inner, or_address=True)
    return bool(first.version == second.version and first.supernet_of(second))


def _cidr_intersects(one: str, other: str) -> bool:
    first, second = _network(one), _network(other)
    return bool(first.version == second.version and first.overlaps(second))


def _url_decode(text: str) -> str:
    from urllib.parse import unquote_plus

    if re.search("%(?![0-9A-Fa-f]{2})", text):
        raise ValueError("a % is not followed by two hexadecimal digits")
    return unquote_plus(text)


def _jwt_decode(token: str) -> list[Any]:
    from base64 import b64decode

    parts = [b64decode(p + "=" * (-len(p) % 4), "-_", validate=True) for p in token.split(".")]
    if len(parts) != 3:
        raise ValueError("a token has three parts")
    header, payload = json.loads(parts[0]), json.loads(parts[1])
    if not isinstance(header, dict) or not isinstance(payload, dict) or "enc" in header:
        raise ValueError("expected an unencrypted token whose header and payload are objects")
    return [header, payload, parts[2].hex()]


def _flatten(items: list[Any]) -> list[Any]:
    return [inner for item in items for inner in (item if isinstance(item, list) else [item])]


def _upper(text: str) -> str:
    """Change case as Go does: each character to exactly one, whatever stands around it."""
    if text.isascii():
        return text.upper()
    return "".join(next(c for c in (x.upper(), x.title(), x) if len(c) == 1) for x in text)


def _lower(text: str) -> str:
    return text.lower() if text.isascii() else "".join(char.lower()[0] for char in text)


def _integer(value: object) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError("expected an integer")
    return value


def _amount(text: str) -> str:
    if not _AMOUNT.fullmatch(text):
        raise ValueError("expected a number with a unit such as K, Mi or m")
    return text


def _timestamp(text: str) -> str:
    """Refuse a time that OPA would. Regorus takes more forms, and its errors name no line."""
    if not _TIMESTAMP.fullmatch(text):
        raise ValueError("cannot parse the time: expected one such as 2024-01-31T09:00:00Z")
    return text


def _add_date(nanoseconds: int, years: int, months: int, days: int) -> int:
    """Add to a date. As in Go, a day past the end of a month runs over into the next."""
    from datetime import date, timedelta

    start = date(1970, 1, 1) + timedelta(nanoseconds // _DAY)
    year, month = divmod((start.year + years) * 12 + start.month - 1 + months, 12)
    end = date(year, month + 1, 1) + timedelta(start.day - 1 + days)
    result = nanoseconds + (end - start).days * _DAY
    if abs(result) >= 1 << 63:
        raise ValueError("the time is out of range")
    return result


def _fail(cause: str) -> None:
    raise ValueError(cause)


def _substring(text: str, start: int, length: int) -> str:
    if start < 0:
        raise ValueError("the offset is negative")
    return text[start : start + length] if length >= 0 else text[start:]


def _index_of(text: str, part: str) -> int:
    return text.find(part) if part else _indexes_of(text, part)[0]


def _indexes_of(text: str, part: str) -> list[int]:
    if not part:
        raise ValueError("the text to search for is empty")
    return [found.start() for found in re.finditer(f"(?={re.escape(part)})", text)]


def _replace_all(replacements: dict[str, str], text: str) -> str:
    """Replace in one pass, so that nothing is replaced twice."""
    if not all(isinstance(one, str) for pair in replacements.items() for one in pair):
        raise TypeError("expected an object of strings")
    if "" in replacements:
        raise ValueError("the text to search for is empty")
    pattern = "|".join(map(re.escape, sorted(replacements)))
    return re.sub(pattern, lambda found: replacements[found[0]], text) if pattern else text


def _remove(document: dict[str, Any], paths: Any) -> Any:
    return _without(document, [_parts(path) for path in paths])


def _parts(path: Any) -> list[Any]:
    if isinstance(path, list):
        return path
    if not isinstance(path, str):
        raise TypeError("a path is a string or an array")
    parts = path.lstrip("/").split("/") if path else []
    return [part.replace("~1", "/").replace("~0", "~") for part in parts]


def _without(value: Any, paths: list[list[Any]]) -> Any:
    if not paths or not isinstance(value, dict | list | set):
        return value
    if isinstance(value, set):
        return {item for item in value if [item] not in paths}
    pairs = value.items() if isinstance(value, dict) else ((str(n), v) for n, v in enumerate(value))
    kept = {
        key: _without(item, [path[1:] for path in paths if path[:1] == [key]])
        for key, item in pairs
        if [key] not in paths
    }
    return kept if isinstance(value, dict) else list(kept.values())


def _checked(function: Callable[..., Any], types: tuple[Any, ...], *arguments: Any) -> Any:
    for number, (argument, expected) in enumerate(zip(arguments, types, strict=True), 1):
        if not isinstance(argument, expected) or (expected is int and isinstance(argument, bool)):
            wanted = _TYPE_NAMES.get(expected, "an array")
            raise TypeError(f"argument {number} must be {wanted}")
    return function(*arguments)


EXTENSIONS: dict[str, tuple[Callable[..., Any], tuple[Any, ...]]] = {
    "array.flatten": (_flatten, (list,)),
    "crypto.hmac.equal": (str.__eq__, (str, str)),
    "glob.match": (patterns.glob_match, (str, list | None, str)),
    "indexof": (_index_of, (str, str)),
    "indexof_n": (_indexes_of, (str, str)),
    "json.remove": (_remove, (dict, list | set)),
    "io.jwt.decode": (_jwt_decode, (str,)),
    "lower": (_lower, (str,)),
    "net.cidr_contains": (_cidr_contains, (str, str)),
    "net.cidr_intersects": (_cidr_intersects, (str, str)),
    "regex.find_all_string_submatch_n": (patterns.find_submatches, (str, str, int)),
    "regex.find_n": (patterns.find_n, (str, str, int)),
    "regex.is_valid": (patterns.is_valid, (object,)),
    "regex.match": (patterns.match, (str, str)),
    "regex.replace": (patterns.replace, (str, str, str)),
    "regex.split": (patterns.split, (str, str)),
    "regex.template_match": (patterns.template_match, (str, str, str, str)),
    "strings.replace_n": (_replace_all, (dict, str)),
    "substring": (_substring, (str, int, int)),
    "twogate_amount": (_amount, (str,)),
    "twogate_timestamp": (_timestamp, (str,)),
    "twogate_fail": (_fail, (str,)),
    "twogate_integer": (_integer, (object,)),
    "time.add_date": (_add_date, (int, int, int, int)),
    "to_number": (numbers.to_number, (object,)),
    "twogate_calculate": (numbers.calculate, (str, str)),
    "twogate_marshal": (lambda shown: values.as_json(values.read(shown)), (list,)),
    "twogate_product": (partial(values.fold, "*"), (list,)),
    "twogate_sprintf": (values.sprintf, (str, list)),
    "twogate_sum": (partial(values.fold, "+"), (list,)),
    "twogate_template": (values.template, (list,)),
    "twogate_one_unit_each": (lambda text: "." * len(text), (str,)),
    "units.parse_bytes": (numbers.parse_bytes, (str,)),
    "upper": (_upper, (str,)),
    "urlquery.decode": (_url_decode, (str,)),
    **{f"crypto.{name}": (partial(_digest, name), (str,)) for name in ("md5", "sha1", "sha256")},
    **{
        f"crypto.hmac.{name}": (partial(_hmac, name), (str, str))
        for name in ("md5", "sha1", "sha256", "sha512")
    },
}


def install(engine: Any) -> None:
    for name, (function, types) in EXTENSIONS.items():
        engine.add_extension(name, len(types), partial(_checked, function, types))
