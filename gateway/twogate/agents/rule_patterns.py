"""Matches rules of the form `Tool(pattern)`, which several agents use."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from twogate.errors import ConfigError

_RULE = re.compile(r"\s*([^(]*?)\s*\((.*)\)\s*", re.DOTALL)
_STAR = re.compile(r"(?<!\\)\*")
_ESCAPE = re.compile(r"\\([*()\\])")


def split_rule(rule: str) -> tuple[str, str]:
    """Split `Tool(pattern)` in two. A bare `Tool` has an empty pattern."""
    found = _RULE.fullmatch(rule)
    return (found[1], found[2].strip()) if found else (rule.strip(), "")


def fits(pattern: str, texts: Iterable[str]) -> bool:
    """Whether one of the texts matches the pattern, in which `*` stands for anything."""
    pieces = [_ESCAPE.sub(r"\1", piece) for piece in _STAR.split(pattern)]
    return any(_holds(text, pieces) for text in texts)


def _holds(text: str, pieces: list[str]) -> bool:
    # A long command could keep a regular expression backtracking.
    if len(pieces) == 1:
        return text == pieces[0]
    first, *middle, last = pieces
    if not text.startswith(first):
        return False
    at = len(first)
    for piece in middle:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text.endswith(last, at)


def covers(roots: Iterable[Path], lines: Iterable[str], files: Iterable[str]) -> bool:
    """Whether these lines of a .gitignore in one of `roots` cover a file, whatever its case."""
    spec = _spec(tuple(lines))
    folders = {form(root) for root in roots for form in (os.path.abspath, os.path.realpath)}
    starts = [folder.lower().rstrip(os.sep) + os.sep for folder in folders]
    for file in files:
        name = file.lower() + (os.sep if os.path.isdir(file) else "")
        inside = (name.removeprefix(start) for start in starts if name.startswith(start))
        if any(relative and spec.match_file(relative) for relative in inside):
            return True
    return False


@lru_cache(maxsize=1024)
def _spec(lines: tuple[str, ...]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(map(_as_gitignore, lines))
    except (ValueError, re.error) as error:
        raise ConfigError(f"the path rule {lines[0]} is not a valid pattern") from error


def _as_gitignore(line: str) -> str:
    """`./a` and `a/**` both mean `a`: at any depth, and the folder itself too."""
    sign = "!" if line.startswith("!") else ""
    body = line.removeprefix(sign).removeprefix("./").lower()
    body = body.removesuffix("/**") or "**"
    # A comment mark is a letter here, and so is a backslash with nothing to escape.
    body = re.sub(r"^#|(?<!\\)\\$", r"\\\g<0>", body)
    return sign + body
