"""JSON that every reader understands alike, so that what is checked is what is run."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import jiter
import msgspec

from twogate.errors import InputError
from twogate.formats.lines import Line
from twogate.formats.text import shorten
from twogate_audit import large_json
from twogate_audit.event_loop import before_slow_step

_MAX_DIGITS = 100
"""Room for a 256-bit integer. Converting one takes time that is quadratic in its length."""
_TOO_LONG = 10**_MAX_DIGITS
_JITER_DEPTH = 200
_MANY_KEYS = 100_000


def parse(data: bytes | str, max_bytes: int, max_depth: int) -> Any:
    """Read one JSON value, or raise InputError with the cause."""
    raw = data.encode("utf-8", "surrogatepass") if isinstance(data, str) else data
    if len(raw) > max_bytes:
        raise InputError(f"the JSON is larger than the limit of {max_bytes:,} bytes")
    if len(raw) > large_json.LARGE:
        before_slow_step()
    raw, max_depth = raw.removeprefix(b"\xef\xbb\xbf"), min(max_depth, _JITER_DEPTH)
    try:
        value = _loaded(raw)
    except ValueError as error:
        # A limit that was passed before the text broke off is the earlier fault.
        with suppress(ValueError):
            start = jiter.from_json(raw, partial_mode=True, cache_mode="keys")
            _check_limits([start], max_depth, max_depth)
        raise InputError(_explained(str(error), raw, max_depth)) from error
    _check_limits([value], max_depth, max_depth)
    return value


def parse_line(line: Line, max_bytes: int, max_depth: int) -> Any:
    """Do as `parse` with a line of a stream that was cut at `limits.request`."""
    if line.too_long:
        raise InputError(
            f"the line is larger than the limit of {max_bytes:,} bytes (limits.request)"
        )
    return parse(line.data, max_bytes, max_depth)


def refuse_duplicate_keys(raw: bytes) -> None:
    """Raise InputError if an object in this valid JSON has a key twice. Other threads can run."""

    def check(members: list[tuple[str, object]]) -> None:
        seen = set()
        for key, _ in members:
            if key in seen:
                raise InputError(_duplicate(key))
            seen.add(key)

    large_json.loads(raw, object_pairs_hook=check)


def _loaded(raw: bytes) -> Any:
    if len(raw) > large_json.LARGE and raw.count(b":") > _MANY_KEYS:
        # jiter holds Python's lock for the whole of one object, and its own search for duplicate
        # keys would double that time.
        value = jiter.from_json(raw, cache_mode="none")
        refuse_duplicate_keys(raw)
        return value
    # Only keys are cached, since a value may be a secret.
    return jiter.from_json(raw, catch_duplicate_keys=True, cache_mode="keys")


def _check_limits(values: Iterable[Any], levels_left: int, max_depth: int) -> None:
    """Refuse what jiter accepts: deep nesting, long integers, and numbers that are not finite."""
    for value in values:
        kind = type(value)
        if kind is dict or kind is list:
            if not levels_left:
                raise InputError(_too_deep(max_depth))
            _check_limits(value.values() if kind is dict else value, levels_left - 1, max_depth)
        elif kind is int and abs(value) >= _TOO_LONG:
            raise InputError(f"an integer is longer than the limit of {_MAX_DIGITS} digits")
        elif kind is float and not math.isfinite(value):
            name = "NaN" if math.isnan(value) else "Infinity, or a number too large for a float,"
            raise InputError(f"not valid JSON: {name} is not a finite number")


def _explained(fault: str, raw: bytes, max_depth: int) -> str:
    """Reword those of jiter's messages that would not tell the sender what to mend."""
    try:
        raw.decode()
    except UnicodeDecodeError as error:
        is_surrogate = re.match(rb"\xed[\xa0-\xbf]", raw[error.start : error.start + 2])
        what = "a lone surrogate" if is_surrogate else f"0x{raw[error.start]:02x}"
        return f"not valid UTF-8: {what} at byte {error.start:,}"
    if b"\0" in raw:
        return "not valid JSON: it holds a NUL character; send it as UTF-8"
    cause, _, place = fault.rpartition(" at line ")
    if cause.startswith("Detected duplicate key "):
        return _duplicate(cause.partition("key ")[2][1:-1])
    if cause.endswith("hex escape"):
        return f"a string holds a lone surrogate at line {place}, which is not text"
    if cause.startswith("recursion limit"):
        return _too_deep(max_depth)
    return f"not valid JSON: {fault}"


def _duplicate(key: str) -> str:
    return f"duplicate key {shorten(key, 80)!r} in a JSON object"


def _too_deep(max_depth: int) -> str:
    return f"the JSON is nested deeper than the limit of {max_depth} levels"


def quick_ascii(value: object) -> bytes | None:
    """Write JSON in a tenth of the time that `json` takes. None unless it comes out as ASCII."""
    try:
        text = msgspec.json.encode(value)
    except (ValueError, TypeError, RecursionError):
        return None
    return text if text.isascii() else None
