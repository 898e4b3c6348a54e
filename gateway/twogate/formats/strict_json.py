"""JSON that every reader understands alike, so that what is checked is what is run."""

import json
import math
import operator
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, islice
from typing import Any, NoReturn

from twogate.errors import InputError
from twogate.formats.text import shorten
from twogate_audit import large_json
from twogate_audit.event_loop import before_slow_step

MAX_DIGITS = 100
"""Room for a 256-bit integer. Converting one takes time that is quadratic in its length."""

_BOM = b"\xef\xbb\xbf"
# Read as signed bytes: +1 where a container opens, -1 where one closes.
_STEPS = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")
_NUMBER_SHAPES = bytes.maketrans(b"123456789E", b"000000000e")
_LARGE_NUMBER_SHAPES = (b"0" * (MAX_DIGITS + 1), b"e000", b"e+000")
_LONE_SURROGATE = re.compile(
    rb"\\ud(?:[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\ud)[c-f]..)", re.IGNORECASE
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_MEMBER = re.compile(rb'[\s,]*+("\0*+")\s*+:\s*+("\0*+"|[\[{]|[^\s,}"]++(?=[\s,}]))')
_SALVAGED_LEVELS, _SALVAGED_MEMBERS = 3, 32


def parse(data: bytes | str, max_bytes: int, max_depth: int) -> Any:
    """Read one JSON value, or raise InputError with the cause."""
    raw = _as_bytes(data)
    if len(raw) > max_bytes:
        raise InputError(f"the JSON is larger than the limit of {max_bytes:,} bytes")
    if len(raw) > large_json.LARGE:
        before_slow_step()
    raw = raw.removeprefix(_BOM)
    text = _decode(raw)
    plain = _without_escaped_quotes(raw)
    skeleton = b"".join(b'"'.join(block.split(b'"')[::2]) for block in _blocks(plain))
    steps = memoryview(skeleton.translate(_STEPS, _NOT_BRACKETS)).cast("b")
    if any(max(depths) > max_depth for depths in _depths(steps)):
        raise InputError(f"the JSON is nested deeper than the limit of {max_depth} levels")
    value = _load(text, skeleton)
    if lone := _lone_surrogate(plain):
        raise InputError(f"a string holds the lone surrogate {lone[0].decode()}, which is not text")
    return value


def salvage(data: bytes | str) -> dict[str, Any]:
    """Whatever can be read of a refused line: to address its error, never to act on.

    Objects are read three levels down. Arrays, and values that cannot be read, become None.
    """
    raw = _as_bytes(data).removeprefix(_BOM).lstrip()
    if not raw.startswith(b"{"):
        return {}
    if len(raw) > large_json.LARGE:
        before_slow_step()
    blanked = b"".join(map(_blanked, _blocks(_without_escaped_quotes(raw))))
    steps = memoryview(blanked.translate(_STEPS)).cast("b")

    def read_object(at: int, levels: int) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for _ in range(_SALVAGED_MEMBERS):
            if not (member := _MEMBER.match(blanked, at)):
                break
            start, at = member.span(2)
            if steps[start] == 1:
                wanted = levels > 1 and member[2] == b"{"
                value = read_object(at, levels - 1) if wanted else None
                at = _container_end(steps, start)
            else:
                value = _lenient_scalar(raw[start:at])
            found[_lenient_scalar(raw[member.start(1) : member.end(1)]) or ""] = value
        return found

    return read_object(1, _SALVAGED_LEVELS)


def _as_bytes(data: bytes | str) -> bytes:
    return data.encode("utf-8", "surrogatepass") if isinstance(data, str) else data


def _decode(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError as error:
        encoded_surrogate = re.match(rb"\xed[\xa0-\xbf]", raw[error.start : error.start + 2])
        what = "a lone surrogate" if encoded_surrogate else f"0x{raw[error.start]:02x}"
        raise InputError(f"not valid UTF-8: {what} at byte {error.start:,}") from error


def _without_escaped_quotes(raw: bytes) -> bytes:
    """Text of the same length, in which each quote bounds a string."""
    return raw.replace(b"\\\\", b"__").replace(b'\\"', b"__")


def _blocks(plain: bytes) -> Iterator[bytes]:
    """Each begins outside a string. Other threads get their turn between two of them."""
    start = 0
    while start < len(plain):
        end = start + large_json.LARGE
        if end < len(plain) and plain.count(b'"', start, end) % 2:
            end = plain.find(b'"', end) + 1 or len(plain)
        yield plain[start:end]
        start = end


def _blanked(block: bytes) -> bytes:
    """With runs of NUL in place of strings, at the same offsets."""
    parts = block.split(b'"')
    parts[1::2] = map(bytes, map(len, parts[1::2]))
    return b'"'.join(parts)


def _depths(steps: memoryview) -> Iterator[Iterator[int]]:
    """The depth after each step, in blocks that must be read in turn."""
    depths = accumulate(steps)
    return (islice(depths, large_json.LARGE) for _ in range(0, len(steps), large_json.LARGE))


def _lone_surrogate(plain: bytes) -> re.Match[bytes] | None:
    for start in range(0, len(plain), large_json.LARGE):
        end = start + large_json.LARGE
        # The search sees past the block's end, where the other half of a pair may be.
        if (found := _LONE_SURROGATE.search(plain, start, end + 12)) and found.start() < end:
            return found
    return None


def _load(text: str, skeleton: bytes) -> Any:
    # A hook for every number is slow, so they are set only if some number may be too large.
    shapes = skeleton.translate(_NUMBER_SHAPES)
    suspect = any(shape in shapes for shape in _LARGE_NUMBER_SHAPES)
    try:
        return large_json.loads(
            text,
            object_pairs_hook=unique,
            parse_constant=_refuse_constant,
            parse_int=_short_int if suspect else None,
            parse_float=_finite_float if suspect else None,
        )
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise InputError(f"not valid JSON: {cause} at character {error.pos + 1:,}") from error
    except RecursionError as error:
        raise InputError("the JSON is nested deeper than can be read") from error


def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"duplicate key {shorten(key, 80)!r} in a JSON object")
    return members


def _refuse_constant(name: str) -> NoReturn:
    raise InputError(f"not valid JSON: {name} is not a finite number")


def _short_int(digits: str) -> int:
    if len(digits.lstrip("-")) > MAX_DIGITS:
        raise InputError(f"an integer is longer than the limit of {MAX_DIGITS} digits")
    return int(digits)


def _finite_float(digits: str) -> float:
    if math.isinf(number := float(digits)):
        raise InputError(f"the number {shorten(digits, 40)} is too large to be finite")
    return number


def _container_end(steps: memoryview, start: int) -> int:
    for depths in _depths(steps[start:]):
        with suppress(ValueError):
            return start + operator.indexOf(depths, 0) + 1
        start += large_json.LARGE
    return len(steps)


def _lenient_scalar(token: bytes) -> Any:
    try:
        value = json.loads(
            token.decode(errors="replace"),
            strict=False,
            parse_constant=_refuse_constant,
            parse_int=_short_int,
            parse_float=_finite_float,
        )
    except (ValueError, InputError):
        return None
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value


def quick_ascii(value: object) -> bytes | None:
    """Its JSON, in half the time that `json` takes. None unless that is ASCII without escaping."""
    import pydantic_core  # here, since most commands write no large JSON

    with suppress(ValueError):
        if (text := pydantic_core.to_json(value)).isascii():
            return text
    return None
