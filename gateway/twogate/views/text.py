"""Values, a call's arguments and named fields as lines of text for a person."""

import json
import re

from twogate.formats.text import leaves_no_mark, shorten, visible
from twogate.model import JsonObject

_NOT_ASCII = re.compile(r"[^\n -~]")
# A search's pattern comes before its path, since most searches of a session share the path.
_MOST_TELLING_FIRST = ("command", "pattern", "path", "file_path", "url", "uri", "query")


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


def arguments_summary(arguments: JsonObject, most: int = 200) -> str:
    """The argument that best tells a call from others in a list, or else all of them.

    It leaves things out, so nobody may be asked to approve a call on this alone.
    """
    for key in _MOST_TELLING_FIRST:
        if (value := arguments.get(key)) and isinstance(value, str):
            return shorten(value, most)
    return shorten(", ".join(f"{key}={value!r}" for key, value in arguments.items()), most)
