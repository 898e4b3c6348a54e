"""Works out the files that `find` or `git ls-files` may print, for the program that gets them.

Like a glob, a listing is worked out when the command is decided. It may come out too large, but
never too small.
"""

import fnmatch
import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from twogate.actions import repository
from twogate.actions.files import Paths
from twogate.actions.limits import TooLargeError, WorkLimit
from twogate.actions.searches.filters import GitSearch
from twogate.actions.searches.search import PathTest, Search
from twogate.actions.shell.state import Listing

TAKES_VALUE = re.compile(
    r"-(?:i?name|i?path|i?wholename|i?regex|i?lname|x?type|size|[acm](?:time|min)|perm|user|group"
    r"|uid|gid|links|inum|used|fstype|newer[aBcm]t|maxdepth|mindepth|regextype|printf)"
)
TAKES_FILE = re.compile(r"-(?:[ac]?newer|newer[aBcm][aBcm]|samefile)")
# What xargs and the shell take for one word, and no program for an option.
_ONE_WORD = re.compile(r"[\w.][\w@%+=:,./~-]*|/[\w@%+=:,./~-]*", re.A)
_SIMPLE_PATTERN = re.compile(r"[\w*./@+-]+", re.A)


class _UnknownError(Exception):
    """The files cannot be listed."""


def is_safe_to_read(listing: Listing, paths: Paths, budget: WorkLimit) -> bool:
    """Whether each file is in the workspace and no secret, links resolved."""
    secrets = paths.secrets
    places = tuple(place for place, _ in secrets.places)
    listed = _tracked if listing.program == "git" else _found
    try:
        for shown, path in listed(listing, paths, budget):
            may_split = listing.separator == "\n" and not _ONE_WORD.fullmatch(shown)
            if may_split or shown.startswith("-"):
                return False
            suspect = path.startswith(places) or any(map(secrets.could_be_named, path.split("/")))
            if suspect or os.path.islink(path):
                facts = paths.action("read", shown, listing.cwd).facts
                if facts["secret"] or not facts["in_workspace"] or shown.startswith("~"):
                    return False
    except (_UnknownError, TooLargeError, OSError, ValueError):
        return False
    return True


@dataclass(frozen=True, kw_only=True)
class ListedFiles(Search):
    """The files that a program gets from a listing."""

    listing: Listing
    paths: Paths
    inner: Search | None
    """How the program searches a folder among them."""
    follows_links: bool = True
    remedy: str = "add {} to find's tests, or name narrower folders"
    skip_file: tuple[str, ...] = ("!", "-name", "{}")
    skip_folder: tuple[str, ...] = ("!", "-path", "*/{}/*")

    def files(self, budget: WorkLimit, is_wanted: PathTest) -> Iterator[str]:
        listing = self.listing
        listed = _tracked if listing.program == "git" else _found
        tests = " ".join(listing.tests)
        only_files = listing.program == "git" or (
            "-type f" in tests and not re.search(r"(?:!|-not) (?:-type|\()|-or?\b|,", tests)
        )
        try:
            paths = [path for _, path in listed(listing, self.paths, budget)]
            inner = None if only_files else self.inner
        except (_UnknownError, OSError, ValueError):
            if listing.program == "git":
                here = os.path.realpath(listing.cwd)
                top = repository.checkout_root(here) or here
                tracked = GitSearch(root=top, cwd=here, pathspecs=listing.roots)
                yield from tracked.files(budget, is_wanted)
                return
            named = (os.path.join(listing.cwd, root) for root in listing.roots)
            paths, inner = [*map(os.path.realpath, named)], Search()
        for path in paths:
            if not os.path.isdir(path):
                yield from [path] if is_wanted(path) or os.path.islink(path) else []
            elif inner:
                yield from replace(inner, root=os.path.realpath(path)).files(budget, is_wanted)


def _tracked(listing: Listing, paths: Paths, budget: WorkLimit) -> Iterator[tuple[str, str]]:
    """Yield each file of `git ls-files`, as it is printed and as an absolute path."""
    top, here = repository.plain_repository_root(listing.cwd), os.path.realpath(listing.cwd)
    names = repository.indexed_files(f"{top}/.git/index") if top and paths.holds(top) else None
    patterns = [os.path.normpath(root) for root in listing.roots]
    odd = any(not _SIMPLE_PATTERN.fullmatch(p) or p.startswith(("/", "..")) for p in patterns)
    if top is None or names is None or odd:
        raise _UnknownError
    budget.spend_or_raise(len(names))
    real = functools.cache(os.path.realpath)
    for name in names:
        path = f"{top}/{name}"
        shown = path.removeprefix(here + "/")
        if shown != path and any(
            p == "." or fnmatch.fnmatch(shown.lower(), f"{p.lower()}*") for p in patterns
        ):
            folder = os.path.dirname(path)
            if real(folder) != folder or name.endswith((".", "/")) or "//" in path:
                raise _UnknownError
            yield shown, path


def _found(listing: Listing, paths: Paths, budget: WorkLimit) -> Iterator[tuple[str, str]]:
    """Yield each file that `find` may match, as it is printed and as an absolute path."""
    words = list(listing.tests)
    limited = words[:1] == ["-maxdepth"] and words.count("-maxdepth") == 1
    deepest = int(words[1]) if limited else None
    # Finds differ on how many slashes they print after such a root.
    if "-path" in words and any(root.endswith("/") for root in listing.roots):
        raise _UnknownError
    may_match = _alternatives(words[::-1], nested=False)
    for root in listing.roots:
        facts = paths.action("read", root, listing.cwd).facts
        named = os.path.abspath(os.path.join(listing.cwd, root))
        # Through a link, a file has a second name, which may be a secret's.
        is_direct = facts["path"] == named and not root.startswith("~")
        if not is_direct or facts["secret"] or not facts["in_workspace"]:
            raise _UnknownError
        if root.endswith("/") or may_match(root):
            yield root, named
        waiting = [(root, named, 1)]
        while waiting:
            shown, folder, depth = waiting.pop()
            if deepest is not None and depth > deepest:
                continue
            for entry in budget.entries(folder):
                name = os.path.join(shown, entry.name)
                if entry.is_dir(follow_symlinks=False):
                    waiting.append((name, entry.path, depth + 1))
                if may_match(name):
                    yield name, entry.path


def _alternatives(rest: list[str], *, nested: bool) -> PathTest:
    """Parse find's expression from `rest`, its words in reverse. Unknown tests always pass."""
    groups: list[list[PathTest]] = [[]]
    while rest and not (nested and rest[-1] == ")"):
        if rest[-1] in ("-o", "-or"):
            rest.pop()
            groups.append([])
        else:
            groups[-1].append(_term(rest))
    return lambda path: any(all(test(path) for test in group) for group in groups)


def _term(rest: list[str]) -> PathTest:
    negated = False
    while rest and rest[-1] in ("!", "-not"):
        negated = not negated
        rest.pop()
    word = rest.pop() if rest else ","
    if word in (",", ")"):
        raise _UnknownError
    if word == "(":
        inner = _alternatives(rest, nested=True)
        if not rest:
            raise _UnknownError
        rest.pop()
        return _passes if negated else inner
    has_value = TAKES_VALUE.fullmatch(word) or TAKES_FILE.fullmatch(word)
    value = rest.pop() if has_value and rest else ""
    if word not in ("-name", "-iname", "-path") or not _SIMPLE_PATTERN.fullmatch(value):
        return _passes
    fits = re.compile(fnmatch.translate(value), re.I if word == "-iname" else 0).match

    def test(path: str) -> bool:
        text = path if word == "-path" else path.rpartition("/")[2]
        # Beyond ASCII, what matches depends on the locale.
        return not text.isascii() or bool(fits(text)) != negated

    return test


def _passes(_: str) -> bool:
    return True
