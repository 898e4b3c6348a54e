"""Reads what it can of JSON that may be broken, to address an answer. Never decide on the result.

The hook client imports this module, so it uses only the standard library.
"""

import json
import math
import re
from typing import Any

_LEVELS, _MEMBERS, _LONGEST_NUMBER = 3, 32, 100
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_MEMBER = rb'(?s)[\s,]*+(%s)\s*+:\s*+(%s|[\[{]|[^\s,}"]++(?=[\s,}]))' % (_STRING, _STRING)
_BRACKETS = rb"(?s)%s?|([\[{]+)|([\]}]+)" % _STRING
"""Matches a string, which may lack its end, or a run of opening or of closing brackets."""
_SHORT_TEXT = rb'"[^"\\]{0,512}"'
_LAST_ID = rb',\s*"id"\s*:\s*(-?\d{1,19}|%s)\s*(?:,\s*"\w+"\s*:\s*%s\s*){0,4}\}\s*\Z' % (
    _SHORT_TEXT,
    _SHORT_TEXT,
)


def loads(data: bytes) -> Any:
    """Parse JSON in spite of bad UTF-8, duplicate keys and NaN. Return None if that fails."""
    try:
        return json.loads(data.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return None


def salvage(data: bytes, end: bytes = b"") -> dict[str, Any]:
    """Return the members of an object up to where it breaks off, as JSON that is safe to store.

    Objects are read three levels down. Arrays, and values that cannot be read, become None.
    Some SDKs put `id` last, so it is also looked for in `end`, the last bytes of the object.
    """
    start = re.match(rb"(?:\xef\xbb\xbf)?\s*\{", data)
    members = _object(data, start.end(), _LEVELS) if start else {}
    if "id" not in members and (last := re.search(_LAST_ID, end)):
        members["id"] = _scalar(last[1])
    return members


def _object(data: bytes, at: int, levels: int) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for _ in range(_MEMBERS):
        if not (member := re.compile(_MEMBER).match(data, at)):
            break
        key, token, at = member[1], member[2], member.end()
        if token in (b"{", b"["):
            value = _object(data, at, levels - 1) if token == b"{" and levels > 1 else None
            at = _container_end(data, at)
        else:
            value = _scalar(token)
        members[_scalar(key) or ""] = value
    return members


def _container_end(data: bytes, inside: int) -> int:
    depth = 1
    for token in re.compile(_BRACKETS).finditer(data, inside):
        depth += len(token[1] or b"") - len(token[2] or b"")
        if depth <= 0:
            return token.end() + depth
    return len(data)


def _scalar(token: bytes) -> Any:
    value = loads(token)
    if isinstance(value, str):
        return re.sub("[\ud800-\udfff]", "\ufffd", value)
    if len(token) > _LONGEST_NUMBER or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value
