"""JSON with comments and trailing commas, edited in place so that all else stays as it is."""

import json
import re
from collections.abc import Sequence
from typing import Any

import msgspec

_COMMENT = r"//[^\n]*|/\*.*?\*/"
_BLANK = re.compile(rf"(?:[ \t\r\n]+|{_COMMENT})*", re.S)
_STRING_OR_COMMENT = re.compile(rf'("(?>(?:[^"\\\n]|\\.)*)")|{_COMMENT}', re.S)
_REST_OF_LINE = re.compile(r"(?:[ \t]+|//[^\n]*|/\*[^\n]*?\*/)*(?=\n)")
_INDENT = re.compile(r"^[ \t]+(?=\")", re.M)
_DECODER = json.JSONDecoder()


class Node(msgspec.Struct):
    """A value, and where the text has it."""

    start: int
    end: int
    value: Any
    members: list["_Member"] = msgspec.field(default_factory=list)


class _Member(msgspec.Struct):
    key: str | int
    start: int
    node: Node
    comma: int | None


def loads(text: str) -> Any:
    """Parse the text, or raise `json.JSONDecodeError`. An empty file is an empty object."""
    return {} if _skip(text, 0) == len(text) else parse(text).value


def without_comments(text: str) -> str:
    """Take the comments out, and leave the trailing commas."""
    return _STRING_OR_COMMENT.sub(r"\1", text)


def put(text: str, keys: Sequence[str | int], value: object) -> str:
    """Replace or add a member of a container that exists."""
    if _skip(text, 0) == len(text):
        text = f"{text.rstrip()}\n{{}}\n".lstrip()
    parent = _find(parse(text), keys[:-1])
    if member := _member(parent, keys[-1]):
        written = _written(text, value, _margin(text, member.start))
        return text[: member.node.start] + written + text[member.node.end :]
    label = f"{json.dumps(keys[-1], ensure_ascii=False)}: " if isinstance(keys[-1], str) else ""
    if not parent.members:
        outer = _margin(text, parent.start)
        inner = outer + _step(text)
        inside = text[parent.start + 1 : parent.end - 1].rstrip()
        added = f"{inside}\n{inner}{label}{_written(text, value, inner)}\n{outer}"
        return text[: parent.start + 1] + added + text[parent.end - 1 :]
    last = parent.members[-1]
    after = last.node.end if last.comma is None else last.comma + 1
    comma, last_comma = (",", "") if last.comma is None else ("", ",")
    if "\n" not in text[parent.start : parent.members[0].start]:
        return f"{text[:after]}{comma} {label}{json.dumps(value)}{last_comma}{text[after:]}"
    margin = _margin(text, last.start)
    end = rest.end() if (rest := _REST_OF_LINE.match(text, after)) else after
    added = f"\n{margin}{label}{_written(text, value, margin)}{last_comma}"
    return text[:after] + comma + text[after:end] + added + text[end:]


def delete(text: str, keys: Sequence[str | int]) -> str:
    """Take a member out. Comments beside it stay."""
    parent = _find(parse(text), keys[:-1])
    if (member := _member(parent, keys[-1])) is None:
        return text
    start, end = member.start, member.node.end
    if member.comma is not None:
        text = text[: member.comma] + text[member.comma + 1 :]
    line_start = text.rfind("\n", 0, start)
    if not text[line_start + 1 : start].strip() and re.match(r"[ \t]*\n", text[end : end + 200]):
        start = line_start
    elif text[start - 1] == " ":
        start -= 1
    text = text[:start] + text[end:]
    if len(parent.members) > 1 and member.comma is None and (comma := parent.members[-2].comma):
        text = text[:comma] + text[comma + 1 :]
    elif len(parent.members) == 1 and (rest := text[parent.start + 1 :].lstrip())[0] in "]}":
        text = text[: parent.start + 1] + rest
    # A repeated key would come to light.
    return delete(text, keys) if isinstance(keys[-1], str) else text


def _written(text: str, value: object, margin: str) -> str:
    return json.dumps(value, indent=_step(text)).replace("\n", "\n" + margin)


def _step(text: str) -> str:
    return found[0] if (found := _INDENT.search(text)) else "  "


def _margin(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _member(node: Node, key: str | int) -> _Member | None:
    return next((member for member in reversed(node.members) if member.key == key), None)


def _find(node: Node, keys: Sequence[str | int]) -> Node:
    for key in keys:
        if (member := _member(node, key)) is None:
            raise KeyError(key)
        node = member.node
    return node


def _skip(text: str, at: int) -> int:
    return found.end() if (found := _BLANK.match(text, at)) else at


def parse(text: str) -> Node:
    """Do as `loads`, and keep the place of each value."""
    root = _node(text, _skip(text, 0))
    if (end := _skip(text, root.end)) < len(text):
        raise json.JSONDecodeError("expected the end of the file", text, end)
    return root


def _node(text: str, start: int) -> Node:
    if (closer := {"{": "}", "[": "]"}.get(text[start : start + 1])) is None:
        scalar, end = _DECODER.raw_decode(text, start)
        return Node(start, end, scalar)
    members: list[_Member] = []
    at = _skip(text, start + 1)
    while not text.startswith(closer, at):
        if members and members[-1].comma is None:
            raise json.JSONDecodeError(f"expected a comma or {closer}", text, at)
        key, value_at = _key(text, at) if closer == "}" else (len(members), at)
        node = _node(text, value_at)
        after = _skip(text, node.end)
        comma = after if text.startswith(",", after) else None
        members.append(_Member(key, at, node, comma))
        at = after if comma is None else _skip(text, comma + 1)
    values = {member.key: member.node.value for member in members}
    return Node(start, at + 1, values if closer == "}" else list(values.values()), members)


def _key(text: str, at: int) -> tuple[str, int]:
    if not text.startswith('"', at):
        raise json.JSONDecodeError("expected a key in double quotes", text, at)
    key, end = _DECODER.raw_decode(text, at)
    if not text.startswith(":", colon := _skip(text, end)):
        raise json.JSONDecodeError("expected a colon", text, colon)
    return key, _skip(text, colon + 1)
