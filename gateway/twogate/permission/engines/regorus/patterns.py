"""OPA's `regex.*` and `glob.match`, on RE2, whose syntax is Go's."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from twogate.formats.regex import compile_re2
from twogate.permission.engines.regorus import USE_OPA

_REFERENCE = re.compile(rb"\$(?:(\$)|(\w+)|\{(\w+)\})")
_GLOB_TOKEN = re.compile(r"\*\*+|\\.|\[!?[^\]]-.\]|\[(?:\\.|[^\]\\])*\]|.", re.DOTALL)
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
_ONE_CHARACTER = re.compile(r"\?|\[[^\]]+\]")
_PLAIN = r"((?:\\.|[^*?\[{\\])+)"
_AROUND_STARS = re.compile(rf"{_PLAIN}(\*+){_PLAIN}", re.DOTALL)


@lru_cache(maxsize=1024)
def _compile(pattern: str) -> Any:
    return compile_re2(pattern.encode())


def _matches(pattern: str, text: bytes, most: int = -1) -> Iterator[Any]:
    return islice(_all_matches(_compile(pattern), text), most if most >= 0 else None)


def _all_matches(compiled: Any, text: bytes) -> Iterator[Any]:
    """Yield the matches. As in Go, an empty one that touches the one before does not count."""
    position, last_end = 0, -1
    while position <= len(text) and (found := compiled.search(text, position)):
        if found.end() != last_end:
            yield found
        position = last_end = found.end()
        if found.start() == position:
            position += 1
            while position < len(text) and text[position] & 0xC0 == 0x80:
                position += 1


def match(pattern: str, text: str) -> bool:
    return _compile(pattern).search(text.encode()) is not None


def is_valid(pattern: object) -> bool:
    try:
        return isinstance(pattern, str) and _compile(pattern) is not None
    except ValueError:
        return False


def find_n(pattern: str, text: str, most: int) -> list[str]:
    return [found.group().decode() for found in _matches(pattern, text.encode(), most)]


def find_submatches(pattern: str, text: str, most: int) -> list[list[str]]:
    return [
        [(group or b"").decode() for group in (found.group(), *found.groups())]
        for found in _matches(pattern, text.encode(), most)
    ]


def split(pattern: str, text: str) -> list[str]:
    encoded, parts, start, last = text.encode(), [], 0, 0
    for found in _matches(pattern, encoded):
        last = found.start()
        if found.end():
            parts.append(encoded[start:last].decode())
        start = found.end()
    if last != len(encoded) or (pattern and not text):
        parts.append(encoded[start:].decode())
    return parts


def replace(text: str, pattern: str, template: str) -> str:
    encoded, parts, start = text.encode(), [], 0
    for found in _matches(pattern, encoded):
        parts += [encoded[start : found.start()], _expand(template.encode(), found)]
        start = found.end()
    return b"".join([*parts, encoded[start:]]).decode()


def _expand(template: bytes, found: Any) -> bytes:
    groups = {b"%d" % n: group for n, group in enumerate((found.group(), *found.groups()))}
    groups |= found.groupdict()
    return _REFERENCE.sub(lambda ref: ref[1] or groups.get(ref[2] or ref[3]) or b"", template)


def template_match(template: str, text: str, opening: str, closing: str) -> bool:
    if len(opening.encode()) != 1 or len(closing.encode()) != 1:
        raise ValueError("each delimiter must be one character")
    pattern, depth = "", 0
    for char in template:
        if char == opening:
            depth += 1
            pattern += "(" if depth == 1 else char
        elif char == closing:
            depth -= 1
            pattern += ")" if depth == 0 else char
        else:
            pattern += char if depth else _literal(char)
        if depth < 0:
            break
    if depth:
        raise ValueError("the template's delimiters are not balanced")
    return match(f"^{pattern}$", text)


def glob_match(pattern: str, delimiters: list[str] | None, text: str) -> bool:
    if delimiters and not all(isinstance(one, str) and len(one) == 1 for one in delimiters):
        raise ValueError("each delimiter must be one character")
    separators = "" if delimiters is None else "".join(delimiters) or "."
    if not text and _ONE_CHARACTER.fullmatch(pattern):
        return pattern == "?" or pattern.startswith("[!")  # OPA reads a character that is not there
    ends = _AROUND_STARS.fullmatch(pattern)
    if ends and (len(ends[2]) > 1 or not separators):
        # OPA lets the two ends overlap, so `/ws/**/x` matches `/ws/x`.
        prefix, suffix = (_ESCAPED.sub(r"\1", end) for end in (ends[1], ends[3]))
        return text.startswith(prefix) and text.endswith(suffix)
    matches = match(_translate(pattern, separators), text)
    if matches and not text.isascii() and _ONE_CHARACTER.search(_ESCAPED.sub("", pattern)):
        cause = "OPA counts `?` and `[]` unreliably in text beyond ASCII; use `*` or `regex.match`"
        raise ValueError(f"{cause}. {USE_OPA}")
    return matches


def _literal(text: str) -> str:
    return "".join(f"\\x{{{ord(char):x}}}" for char in text)


@lru_cache(maxsize=1024)
def _translate(glob: str, separators: str) -> str:
    one = f"[^{_literal(separators)}]" if separators else "."
    wildcards = {"*": f"{one}*", "?": one, "{": "(?:"}
    pattern, depth = "", 0
    for token in _GLOB_TOKEN.findall(glob):
        if token.startswith("**"):
            pattern += ".*"
        elif token in wildcards:
            pattern += wildcards[token]
            depth += token == "{"
        elif depth and token in ",}":
            pattern += "|" if token == "," else ")"
            depth -= token == "}"
        elif token.startswith("["):
            pattern += _character_class(token)
        else:
            pattern += _literal(token.removeprefix("\\"))
    if depth:
        raise ValueError("the glob has a { that is not closed")
    return f"(?s)^{pattern}$"


def _character_class(token: str) -> str:
    negated = "^" if token.startswith("[!") else ""
    members = token[1 + len(negated) : -1]
    if not members or (members[1:2] == "-" and len(members) != 3):
        raise ValueError("in a glob, [] holds either one range or a list of characters")
    if members[1:2] == "-":
        return f"[{negated}{_literal(members[0])}-{_literal(members[2])}]"
    listed = _ESCAPED.sub(r"\1", members)
    return f"[{negated}{_literal(listed)}]"
