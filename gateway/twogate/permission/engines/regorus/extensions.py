"""Builtins that Regorus lacks, or answers differently from OPA.

Modules are imported on first use, so that the worker starts quickly.
"""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from twogate.permission.engines.regorus import numbers, patterns, sprintf, texts, values

_TYPE_NAMES = {str: "a string", int: "an integer", list: "an array", dict: "an object"}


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


def _checked(function: Callable[..., Any], types: tuple[Any, ...], *arguments: Any) -> Any:
    for number, (argument, expected) in enumerate(zip(arguments, types, strict=True), 1):
        if not isinstance(argument, expected) or (expected is int and isinstance(argument, bool)):
            wanted = _TYPE_NAMES.get(expected, "an array")
            raise TypeError(f"argument {number} must be {wanted}")
    return function(*arguments)


_EXTENSIONS: dict[str, tuple[Callable[..., Any], tuple[Any, ...]]] = {
    "array.flatten": (_flatten, (list,)),
    "crypto.hmac.equal": (str.__eq__, (str, str)),
    "glob.match": (patterns.glob_match, (str, list | None, str)),
    "indexof": (texts.index_of, (str, str)),
    "indexof_n": (texts.indexes_of, (str, str)),
    "json.remove": (texts.remove, (dict, list | set)),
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
    "strings.replace_n": (texts.replace_all, (dict, str)),
    "substring": (texts.substring, (str, int, int)),
    "twogate_amount": (texts.amount, (str,)),
    "twogate_timestamp": (texts.timestamp, (str,)),
    "twogate_fail": (texts.fail, (str,)),
    "twogate_integer": (texts.integer, (object,)),
    "time.add_date": (texts.add_date, (int, int, int, int)),
    "to_number": (numbers.to_number, (object,)),
    "twogate_calculate": (numbers.calculate, (str, str)),
    "twogate_marshal": (lambda shown: values.as_json(values.read(shown)), (list,)),
    "twogate_product": (partial(values.fold, "*"), (list,)),
    "twogate_sprintf": (sprintf.sprintf, (str, list)),
    "twogate_sum": (partial(values.fold, "+"), (list,)),
    "twogate_template": (sprintf.template, (list,)),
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
    """Add these builtins to a Regorus engine."""
    for name, (function, types) in _EXTENSIONS.items():
        engine.add_extension(name, len(types), partial(_checked, function, types))
