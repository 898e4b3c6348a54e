"""Applies `.gitignore` files as a person last left them, so that a call's edit hides nothing."""

import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from pathspec import GitIgnoreSpec

from twogate.formats.text import decode
from twogate.isolation.inside.view import covering
from twogate.sessions.snapshots import trees
from twogate.sessions.snapshots.folders import OpenFolder

NAME = ".gitignore"
TRACKED = ".git"
"""Among the rules, the key of `Tracked.text`. No folder in a snapshot has this name."""
_LONGEST = 1 << 18


class Texts(NamedTuple):
    """A `.gitignore` file's text as it is applied, and as it was last seen on disk."""

    applied: str = ""
    on_disk: str = ""


Rules: TypeAlias = Mapping[str, Texts]
"""Each folder's `.gitignore`."""
Chain: TypeAlias = Sequence[tuple[str, str]]
"""The folders whose `.gitignore` applies to a name, innermost first, each with its text."""


class Tracked:
    """The files that are not ignored although a pattern matches them, because git tracks them.

    They are fixed when a session starts, so that its own `git add` or `git rm` shows no change.
    """

    def __init__(self, text: str = "") -> None:
        self.text = text
        self.matched: dict[str, list[str]] = json.loads(text or "{}")
        """The tracked files, by the file or folder that the pattern matches."""
        files = [path for paths in self.matched.values() for path in paths]
        self._kept = {each for path in files for each in (path, *trees.folders_of(path))}

    @classmethod
    def among(cls, tracked: Iterable[str], matched: Iterable[str]) -> "Tracked":
        tops, found = dict.fromkeys(matched), dict[str, list[str]]()
        for path in tracked:
            if top := covering(tops, path):
                found.setdefault(top, []).append(path)
        return cls(json.dumps(found) if found else "")

    def ignores(self, chain: Chain, path: str, *, is_folder: bool) -> bool:
        """Return whether a path is ignored, given the rules and these exceptions."""
        if self.matched and covering(self.matched, path):
            return path not in self._kept
        return matches(chain, path, is_folder=is_folder)


def read(place: OpenFolder) -> str:
    """Return the text of a folder's `.gitignore`, or "" if it cannot be read."""
    try:
        return decode(place.read(NAME, _LONGEST), "replace")
    except OSError:
        return ""


def matches(chain: Chain, path: str, *, is_folder: bool) -> bool:
    """Return whether the rules in `chain` ignore a path."""
    for folder, text in chain:
        relative = path[len(folder) :].lstrip("/") + "/" * is_folder
        found = _spec(text).check_file(relative.encode(errors="replace").decode()).include
        if found is not None:
            return found
    return False


@functools.lru_cache(maxsize=256)
def _spec(text: str) -> GitIgnoreSpec:
    valid = []
    for written in text.splitlines():
        # pathspec takes `a/**` to match `a` itself, which would hide its exceptions.
        line = f"{written}/*" if written.endswith("/**") else written
        with suppress(Exception):  # git, too, passes over a line that it cannot read
            GitIgnoreSpec.from_lines([line])
            valid.append(line)
    return GitIgnoreSpec.from_lines(valid)
