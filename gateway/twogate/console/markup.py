"""Outside text as HTML in which nothing can hide."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from markupsafe import Markup, escape

from twogate.formats.text import leaves_no_mark

_NOT_PLAIN = re.compile(r"[^\t\n -~]")
_BLANKS = re.compile(r"([ \t\r\n]{5,})")
_NAMES = {"\n": "line break", "\r": "carriage return", "\t": "tab", " ": "space"}
_MOST_LINES, _MOST_COLUMNS = 4, 48
_TONES = {"+": "added", "-": "removed", "@": "hunk"}


def shown(value: object) -> Markup:
    """Escape text as an element's content, and box each character that leaves no mark."""
    named = name_invisible(str(escape(str(value))), '<mark class="unseen">U+{:04X}</mark>')
    return Markup(f"<bdi>{named}</bdi>")


def name_invisible(text: str, pattern: str) -> str:
    """Replace each character that leaves no mark by the pattern, filled with its code point."""
    return _NOT_PLAIN.sub(
        lambda found: pattern.format(ord(found[0])) if leaves_no_mark(found[0]) else found[0], text
    )


def in_full(text: str) -> Markup:
    """Like `shown`, but a long run of white space is counted in a box.

    It is for text that someone approves, whose end could otherwise be pushed out of view.
    """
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
    """Yield each line's CSS class and HTML. A long run of blank lines is counted in a box."""
    for line, same in groupby(diff.removesuffix("\n").split("\n")):
        tone, count = _TONES.get(line[:1], ""), len(list(same))
        if count > _MOST_LINES and not line[1:].strip():
            yield tone, in_full(line) + _box(f"{count:,} such blank lines")
        else:
            yield from [(tone, in_full(line))] * count


def _is_long(blanks: str) -> bool:
    lines = blanks.expandtabs(4).split("\n")
    return len(lines) - 1 > _MOST_LINES or max(map(len, lines)) > _MOST_COLUMNS


def _counted(blanks: str) -> Markup:
    counts = Counter(blanks).items()
    return _box(", ".join(f"{n:,} {_NAMES[char]}{'s' * (n > 1)}" for char, n in counts))


def _box(words: str) -> Markup:
    return Markup('<mark class="unseen blanks">{}</mark>').format(words)
