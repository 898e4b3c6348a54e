"""Builtins on texts, times and documents, where Regorus's own answer differently from OPA's."""

import re
from typing import Any

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:[0-5]\d(\.\d+)?(Z|[-+]\d\d:\d\d)", re.ASCII)
_DAY = 86_400 * 10**9
_AMOUNT = re.compile(r'"?[-+]?[0-9.]+([eE][-+]?[0-9]+)?([kKmMgGtTpPeE][iI]?)?"?')


def integer(value: object) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError("expected an integer")
    return value


def amount(text: str) -> str:
    if not _AMOUNT.fullmatch(text):
        raise ValueError("expected a number with a unit such as K, Mi or m")
    return text


def timestamp(text: str) -> str:
    """Refuse a time that OPA would. Regorus takes more forms, and its errors name no line."""
    if not _TIMESTAMP.fullmatch(text):
        raise ValueError("cannot parse the time: expected one such as 2024-01-31T09:00:00Z")
    return text


def add_date(nanoseconds: int, years: int, months: int, days: int) -> int:
    """Add to a date. As in Go, a day past the end of a month runs over into the next."""
    from datetime import date, timedelta

    start = date(1970, 1, 1) + timedelta(nanoseconds // _DAY)
    year, month = divmod((start.year + years) * 12 + start.month - 1 + months, 12)
    end = date(year, month + 1, 1) + timedelta(start.day - 1 + days)
    result = nanoseconds + (end - start).days * _DAY
    if abs(result) >= 1 << 63:
        raise ValueError("the time is out of range")
    return result


def fail(cause: str) -> None:
    raise ValueError(cause)


def substring(text: str, start: int, length: int) -> str:
    if start < 0:
        raise ValueError("the offset is negative")
    return text[start : start + length] if length >= 0 else text[start:]


def index_of(text: str, part: str) -> int:
    return text.find(part) if part else indexes_of(text, part)[0]


def indexes_of(text: str, part: str) -> list[int]:
    if not part:
        raise ValueError("the text to search for is empty")
    return [found.start() for found in re.finditer(f"(?={re.escape(part)})", text)]


def replace_all(replacements: dict[str, str], text: str) -> str:
    """Replace in one pass, so that nothing is replaced twice."""
    if not all(isinstance(one, str) for pair in replacements.items() for one in pair):
        raise TypeError("expected an object of strings")
    if "" in replacements:
        raise ValueError("the text to search for is empty")
    pattern = "|".join(map(re.escape, sorted(replacements)))
    return re.sub(pattern, lambda found: replacements[found[0]], text) if pattern else text


def remove(document: dict[str, Any], paths: Any) -> Any:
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
