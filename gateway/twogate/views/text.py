"""Values and named fields as lines of text for a person."""

import json
import re

from twogate.formats.text import leaves_no_mark, visible

_NOT_ASCII = re.compile(r"[^\n -~]")


def readable_json(value: object, indent: int | None = None) -> str:
    """JSON for people: letters of any script as they are, and whatever leaves no mark escaped."""
    text = json.dumps(value, ensure_ascii=False, indent=indent, sort_keys=indent is not None)
    return _NOT_ASCII.sub(_escaped_if_blank, text)


def _escaped_if_blank(match: re.Match[str]) -> str:
    char = match[0]
    return json.dumps(char)[1:-1] if leaves_no_mark(char) else char


def field_line(name: str, text: str) -> str:
    """One line, whatever the text holds, so that no value can pass for another field."""
    return f"  {name:<10} {visible(text)}"
