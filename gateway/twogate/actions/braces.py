"""Bash's brace expansion. A word is a list of unquoted characters and of opaque other parts."""

import re
from typing import TypeVar

_Other = TypeVar("_Other")
_RANGE = re.compile(
    r"(-?\d{1,9})\.\.(-?\d{1,9})(?:\.\.-?(\d{1,9}))?|([a-z])\.\.([a-z])|([A-Z])\.\.([A-Z])"
)
MOST_WORDS = 16_384
_MOST_BRACES = 64


def expand_braces(word: list[str | _Other]) -> list[list[str | _Other]] | None:
    """Return the words, or None if there are too many or bash might expand them differently."""
    if word.count("{") > _MOST_BRACES:
        return None
    done, waiting, room = [], [word], 50 * MOST_WORDS
    while waiting:
        word = waiting.pop()
        room -= len(word)
        try:
            found = _first_group(word)
        except ValueError:
            return None
        if found is None:
            done.append(word)
            continue
        start, end, choices = found
        if len(done) + len(waiting) + len(choices) > MOST_WORDS or len(choices) * len(word) > room:
            return None
        waiting += (word[:start] + choice + word[end + 1 :] for choice in reversed(choices))
    return done


def _first_group(word: list[str | _Other]) -> tuple[int, int, list[list[str | _Other]]] | None:
    """Return the start, end and choices of the first `{a,b}` or `{1..3}`, if there is one."""
    for start in (n for n, item in enumerate(word) if item == "{"):
        depth, cuts = 0, [start]
        for at in range(start, len(word)):
            depth += (word[at] == "{") - (word[at] == "}")
            if word[at] == "," and depth == 1:
                cuts.append(at)
            if depth:
                continue
            if len(cuts) > 1:
                ends = [*cuts[1:], at]
                return start, at, [word[a + 1 : b] for a, b in zip(cuts, ends, strict=True)]
            inside = "".join(c if isinstance(c, str) else "\0" for c in word[start + 1 : at])
            if items := _range(inside):
                return start, at, [list(item) for item in items]
            if "," in word[at:] and word[at:].count("}") > word[at:].count("{") + 1:
                raise ValueError("bash looks on for a later closing brace")
            break
    return None


def _range(text: str) -> list[str]:
    if not (found := _RANGE.fullmatch(text)):
        if re.fullmatch(r"[-+\w]+\.\.[-+\w]+(\.\.[-+\d]+)?", text):
            raise ValueError("an unusual range")
        return []
    ends = [end for end in (*found.group(1, 2), *found.groups()[3:]) if end]
    first, last = map(int if found[1] else ord, ends)
    step = max(int(found[3] or 1), 1)
    numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    if len(numbers) > MOST_WORDS:
        raise ValueError("too long a range")
    width = max(map(len, ends)) if any(re.match(r"-?0\d", end) for end in ends) else 0
    return [f"{number:0{width}d}" if found[1] else chr(number) for number in numbers]
