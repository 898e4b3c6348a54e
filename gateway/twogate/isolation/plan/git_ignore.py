"""Tells git in a sandbox to ignore the hidden files, since `git add -A` would fail on them."""

import fnmatch
import functools
import os
import re
from collections.abc import Iterable, Iterator

from twogate.isolation.inside import view
from twogate.isolation.plan.layout import Layout
from twogate.isolation.secrets import FILE_NAMES, SAMPLES

MOST_IGNORED_BY_PATH = 1000


def hidden_from_git(checkout: str, layout: Layout) -> tuple[str, str]:
    """Return the lines that go before the user's own ignore list, and those that go after.

    git tries every line on every file, so a name that very many hidden files have gets one line,
    with exceptions for the visible files that have it too.
    """
    names: list[str] = []
    left, exceptions = set(layout.of_kind(view.SECRET)), set[str]()
    shown = layout.exempt_files
    shown = shown.difference(*(_named(sample, shown) for sample in SAMPLES))
    for name in FILE_NAMES if len(left) > MOST_IGNORED_BY_PATH else ():
        if len(paths := _named(name, left)) > MOST_IGNORED_BY_PATH:
            names += (name, *(f"!{other}" for other in (f"{name}/", *SAMPLES)))
            left -= {path for path in paths if os.path.isfile(path)}
            exceptions |= _named(name, shown)
    spared = (f"!{line}" for line in _patterns(checkout, sorted(exceptions)))
    return "\n".join((*names, *spared)), "\n".join((*_patterns(checkout, sorted(left)), ""))


def _named(name: str, paths: Iterable[str]) -> set[str]:
    return {path for path in paths if fnmatch.fnmatchcase(path.rpartition("/")[2], name)}


def _patterns(checkout: str, paths: Iterable[str]) -> Iterator[str]:
    """Yield a line for each path, from the top of the repository or worktree that holds it."""

    @functools.cache
    def top_of(folder: str) -> str:
        while folder != checkout and not os.path.lexists(f"{folder}/.git"):
            folder = os.path.dirname(folder)
        return folder

    inside = (path for path in paths if path.startswith(checkout + "/"))
    relative = dict.fromkeys(path.removeprefix(top_of(os.path.dirname(path))) for path in inside)
    return (re.sub(r"([*?\[\\ ])", r"\\\1", path).replace("\n", "?") for path in relative)
