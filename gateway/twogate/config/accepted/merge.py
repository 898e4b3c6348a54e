"""Carrying a person's edit over to the accepted copy, past lines that an agent has changed."""

import difflib

_MOST_LINES = 5000

_Edit = tuple[int, int, tuple[bytes, ...]]


def carried_over(before: bytes, after: bytes, accepted: bytes) -> bytes | None:
    """Make in `accepted` the edit that turned `before` into `after`. None if the two collide."""
    base, *sides = (text.splitlines(keepends=True) for text in (before, after, accepted))
    if max(map(len, (base, *sides))) > _MOST_LINES:
        return None
    lines: list[bytes] = []
    at, last_insertion = 0, -1
    for start, end, new in sorted(_edits(base, sides[0]) | _edits(base, sides[1])):
        if start < at or start == end == last_insertion:
            return None
        lines += (*base[at:start], *new)
        at, last_insertion = end, start if start == end else -1
    lines += base[at:]
    # A last line without its end may no longer be the last.
    if not all(line.endswith((b"\n", b"\r")) for line in lines[:-1]):
        return None
    return b"".join(lines)


def _edits(base: list[bytes], lines: list[bytes]) -> set[_Edit]:
    steps = difflib.SequenceMatcher(None, base, lines).get_opcodes()
    return {(a, b, tuple(lines[c:d])) for tag, a, b, c, d in steps if tag != "equal"}
