"""Carrying a person's edit over to the accepted copy, past what an agent has changed.

The agent's lines may give the person's another meaning than they would have without them. So Rego
is merged by whole paragraphs, and merged YAML must differ by just what the edit did.
"""

import difflib
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import yaml

from twogate.config.syntax import read_tree
from twogate.errors import ConfigError
from twogate.formats.text import text_of

_MOST_PARTS = 5000
_BEFORE_BLANK_LINE = re.compile(rb"(?<=\n)(?=\r?\n\S)")

_Edit = tuple[int, int, tuple[bytes, ...]]


def carried_over(file: Path, before: bytes, after: bytes, accepted: bytes) -> bytes | None:
    """Make in `accepted` the edit that turned `before` into `after`. None if the two collide."""
    texts = (before, after, accepted)
    if file.suffix.lower() == ".rego":
        return _merged(*map(_BEFORE_BLANK_LINE.split, texts))
    if (merged := _merged(*(text.splitlines(keepends=True) for text in texts))) is None:
        return None
    try:
        old, new, kept, result = (_settings(text, file) for text in (*texts, merged))
    except ConfigError:
        return None
    return (
        merged if not (result - kept) - (new - old) and not (kept - result) - (old - new) else None
    )


def _merged(base: list[bytes], one: list[bytes], other: list[bytes]) -> bytes | None:
    if max(map(len, (base, one, other))) > _MOST_PARTS:
        return None
    parts: list[bytes] = []
    at, last_insertion = 0, -1
    for start, end, new in sorted(_edits(base, one) | _edits(base, other)):
        if start < at or start == end == last_insertion:
            return None
        parts += (*base[at:start], *new)
        at, last_insertion = end, start if start == end else -1
    parts += base[at:]
    # A last line without its end may no longer be the last.
    if not all(part.endswith((b"\n", b"\r")) for part in parts[:-1]):
        return None
    return b"".join(parts)


def _edits(base: list[bytes], parts: list[bytes]) -> set[_Edit]:
    steps = difflib.SequenceMatcher(None, base, parts).get_opcodes()
    return {(a, b, tuple(parts[c:d])) for tag, a, b, c, d in steps if tag != "equal"}


def _settings(data: bytes, file: Path) -> Counter[tuple[str, ...]]:
    """Each value, with the keys that lead to it."""
    root = read_tree(text_of(data, file), file)
    return Counter(_leaves(root) if root else ())


def _leaves(node: yaml.Node) -> Iterator[tuple[str, ...]]:
    if isinstance(node, yaml.MappingNode):
        yield from ((str(key.value), *rest) for key, each in node.value for rest in _leaves(each))
    elif isinstance(node, yaml.SequenceNode):
        yield from (rest for each in node.value for rest in _leaves(each))
    else:
        yield (node.value,)
