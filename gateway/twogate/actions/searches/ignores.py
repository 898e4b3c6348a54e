"""Matches patterns and applies ignore files as search programs do. When unsure, a file is opened.

pathspec does not serve: it matches all that lies below a folder, though a search that starts inside
an ignored folder opens its files.
"""

import functools
import glob
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

GIT = ".gitignore"
RIPGREP = (".rgignore", ".ignore", GIT)
"""The ignore files that ripgrep reads. Earlier ones overrule later ones."""
_LARGEST = 1 << 20
_EXCLUDES_FILE = re.compile(r"\s*excludesfile\s*=\s*\"?([^\"]+)\"?", re.I)
# Programs differ on these, or they stand for a value that is not known.
_UNUSUAL = re.compile(r"\[[\]^]|\[[^\]]*[\[\\]|[{`]|\$[\w({]")


def matches_name(pattern: str, text: str, *, if_unsure: bool) -> bool:
    """Match a glob. `if_unsure` is the answer for one that programs may read in several ways."""
    if _UNUSUAL.search(pattern) or not (text.isascii() or {"?", "["}.isdisjoint(pattern)):
        return if_unsure
    if "\\" in pattern:
        pattern = re.sub(r"\\(.)", lambda found: glob.escape(found[1]), pattern)
    return fnmatchcase(text, pattern)


def matches_path(
    pattern: str, path: str, base: str | None, *, is_folder: bool, if_unsure: bool
) -> bool:
    """Match a pattern as in .gitignore. It starts at `base`, or at an unknown folder for None."""
    if pattern.endswith("/") and not is_folder:
        return False
    parts = pattern.removesuffix("/").split("/")
    if not matches_name(parts[-1], os.path.basename(path), if_unsure=if_unsure):
        return False
    if parts[:-1] in ([], ["**"]):
        return True
    if base is None or not path.startswith(base + os.sep):
        return if_unsure
    names, reached = path[len(base) + 1 :].split(os.sep), {0}
    for number, part in enumerate(parts, 1):
        if part == "**":
            reached = set(range(min(reached) + (number == len(parts)), len(names) + 1))
        elif part or number > 1:
            ahead = (at for at in reached if at < len(names))
            reached = {at + 1 for at in ahead if matches_name(part, names[at], if_unsure=if_unsure)}
        if not reached:
            return False
    return len(names) in reached


class Ignores:
    """The ignore files of the given names, for a search that begins at `start`."""

    def __init__(self, names: Sequence[str], start: str) -> None:
        """Above `start`, only patterns of a bare name count, since ripgrep's versions differ."""
        self._names, self._start = names, start
        self._files: dict[str, list[tuple[Sequence[str], str | None]]] = {}

    def is_ignored(self, path: str, *, is_folder: bool) -> bool | None:
        """Return True if it is ignored, False if a `!` line keeps it, None if no line matches."""
        if (folder := os.path.dirname(path)) not in self._files:
            self._files[folder] = [each for each in self._above(folder) if each[0]]
        for lines, base in self._files[folder]:
            for line in reversed(lines):
                keeps = line.startswith("!")
                if matches_path(line[keeps:], path, base, is_folder=is_folder, if_unsure=keeps):
                    return not keeps
        return None

    def _above(self, folder: str) -> Iterator[tuple[Sequence[str], str | None]]:
        """Yield each file's lines, with the folder where its patterns start if that is certain."""
        folders = [folder]
        while (parent := os.path.dirname(folders[-1])) != folders[-1]:
            folders.append(parent)
        top = checkout_root(folder)
        for name in self._names:
            for each in folders:
                if name != GIT or (top and len(each) >= len(top)):
                    base = each if len(each) >= len(self._start) else None
                    yield _patterns_in(os.path.join(each, name)), base
        if top and GIT in self._names:
            yield _patterns_in(os.path.join(top, ".git/info/exclude")), None
            yield _patterns_in(_users_file(), follow=True), None


def checkout_root(folder: str) -> str | None:
    """Return the top folder of the checkout that holds this folder, if there is one."""
    while not os.path.lexists(os.path.join(folder, ".git")):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder


def _users_file() -> str:
    settings = _patterns_in(os.path.expanduser("~/.gitconfig"), follow=True)
    named = [found[1] for line in settings if (found := _EXCLUDES_FILE.fullmatch(line))]
    usual = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore")
    return os.path.expanduser(named[-1] if named else usual)


def _patterns_in(path: str, *, follow: bool = False) -> Sequence[str]:
    """Return the patterns of an ignore file. One that cannot be relied on ignores nothing."""
    try:
        # A write to where a link leads would change it unseen.
        if not follow and os.path.islink(path):
            return ["!*"]
        found = os.stat(path)
        # Opening a named pipe would wait for ever.
        if not os.path.isfile(path) or found.st_size > _LARGEST:
            return ["!*"]
        return _lines(path, found.st_ino, found.st_size, found.st_ctime_ns)
    except UnicodeError:
        return ["!*"]
    except OSError:
        return []


@functools.lru_cache(maxsize=1024)
def _lines(path: str, *_version: int) -> Sequence[str]:
    with open(path, encoding="utf-8") as file:
        lines = (line.rstrip(None if line.startswith("!") else "\n ") for line in file)
        return [line for line in lines if line and not line.startswith("#")]
