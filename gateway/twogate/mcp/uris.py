"""One spelling for each resource, so that a rule judges the one that the server will read."""

import re
from urllib.parse import unquote

_PARTS = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*:)?(//[^/?#]*)?([^?#]*)(.*)", re.DOTALL)
_ESCAPE = re.compile("%[0-9A-Fa-f]{2}")
_NEEDS_NO_ESCAPE = re.compile("[A-Za-z0-9._-]")
_IGNORED = re.compile(r"\A[\x00- ]+|[\x00- ]+\Z|[\t\r\n]")
"""What URL parsers drop."""


def plain_spelling(uri: str) -> str:
    """Normalize a URI's escapes, dot segments, scheme and host."""
    parts = _PARTS.fullmatch(_ESCAPE.sub(_unescaped, _IGNORED.sub("", uri)))
    assert parts is not None
    scheme, host, path, rest = parts.groups("")
    if (scheme := scheme.lower()) in ("http:", "https:"):
        user, at, name = host.rpartition("@")
        host = user + at + name.lower()
    # A template's variable is decoded before use, so an escaped slash can lead upwards too.
    if ".." in re.split(r"[/\\]", unquote(path)):
        path = re.sub(r"(?i)%2F|%5C|\\", "/", path)
    return scheme + host + _without_dots(path) + rest


def names_a_file(uri: str) -> bool:
    """Tell whether a URI is a `file:` one or a bare path."""
    scheme = re.match("([A-Za-z][A-Za-z0-9+.-]+):", _IGNORED.sub("", uri))
    return scheme is None or scheme[1].lower() == "file"


def _unescaped(escape: re.Match[str]) -> str:
    character = unquote(escape[0])
    return character if _NEEDS_NO_ESCAPE.fullmatch(character) else escape[0]


def _without_dots(path: str) -> str:
    kept: list[str] = []
    for segment in path.split("/"):
        if segment not in (".", ".."):
            kept.append(segment)
        elif segment == ".." and kept not in ([], [""]):
            kept.pop()
    return "/".join(kept)
