"""Applies the ignore files, such as .gitignore, of the folders above a path."""

import functools
import os
import re
from collections.abc import Iterator, Sequence

from twogate.actions.searches.patterns import matches_path

GIT = ".gitignore"
RIPGREP = (".rgignore", ".ignore", GIT)
"""The ignore files that ripgrep reads. Earlier ones overrule later ones."""
_LARGEST = 1 << 20
_EXCLUDES_FILE = re.compile(r"\s*excludesfile\s*=\s*\"?([^\"]+)\"?", re.I)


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
