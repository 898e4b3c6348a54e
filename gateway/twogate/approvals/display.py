"""Text that someone is to approve: all of it, with no blank stretch for a tail to hide behind."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from markupsafe import Markup

from twogate.console.render import shown

_BLANKS = re.compile(r"([ \t\r\n]{5,})")
_NAMES = {"\n": "line break", "\r": "carriage return", "\t": "tab", " ": "space"}
_MOST_LINES, _MOST_COLUMNS = 4, 48
_TONES = {"+": "added", "-": "removed", "@": "hunk"}


def whole(text: str) -> Markup:
    """Like `shown`, but a long run of white space is counted in a box."""
    done: list[Markup] = []
    plain: list[str] = []
    for number, piece in enumerate(_BLANKS.split(text)):
        if number % 2 and _is_long(piece):
            done += [shown("".join(plain)), _counted(piece)]
            plain = ["\n"] if "\n" in piece else []
        else:
            plain.append(piece)
    return Markup().join([*done, shown("".join(plain))])


def diff_lines(diff: str) -> Iterator[tuple[str, Markup]]:
    """Each line with its class."""
    for line, same in groupby(diff.removesuffix("\n").split("\n")):
        tone, count = _TONES.get(line[:1], ""), len(list(same))
        if count > _MOST_LINES and not line[1:].strip():
            yield tone, whole(line) + _box(f"{count:,} such blank lines")
        else:
            yield from [(tone, whole(line))] * count


def _is_long(blanks: str) -> bool:
    lines = blanks.expandtabs(4).split("\n")
    return len(lines) - 1 > _MOST_LINES or max(map(len, lines)) > _MOST_COLUMNS


def _counted(blanks: str) -> Markup:
    counts = Counter(blanks).items()
    return _box(", ".join(f"{n:,} {_NAMES[char]}{'s' * (n > 1)}" for char, n in counts))


def _box(words: str) -> Markup:
    return Markup('<mark class="unseen blanks">{}</mark>').format(words)
