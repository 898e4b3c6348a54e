"""`.gitignore` files, as a person last left them: an edit that a call made hides nothing."""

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
    applied: str = ""
    on_disk: str = ""


Rules: TypeAlias = Mapping[str, Texts]
"""By folder."""
Chain: TypeAlias = Sequence[tuple[str, str]]
"""The folders that have a say about a name, innermost first, each with its text."""


class Tracked:
    """The files that git tracks although a pattern matches them, and which so are not ignored.

    They are settled when a session starts, so that no `git add` or `git rm` of its own shows as a
    change.
    """

    def __init__(self, text: str = "") -> None:
        self.text = text
        self.matched: dict[str, list[str]] = json.loads(text or "{}")
        """By the file or folder that the pattern matches."""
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
        if self.matched and covering(self.matched, path):
            return path not in self._kept
        return matches(chain, path, is_folder=is_folder)


def read(place: OpenFolder) -> str:
    try:
        data = place.read(NAME, _LONGEST)
    except OSError:
        return ""
    return decode(data, "replace")


def chosen(earlier: Rules, folder: str, on_disk: str, *, by_person: bool) -> Texts:
    known = earlier.get(folder, Texts())
    return Texts(on_disk if by_person and on_disk != known.on_disk else known.applied, on_disk)


def matches(chain: Chain, path: str, *, is_folder: bool) -> bool:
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
