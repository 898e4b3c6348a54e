"""Which files grep, ripgrep, git and the archivers skip. When unsure, a file is opened.

pathspec does not serve: it matches all that lies below a folder, though a search that starts inside
an ignored folder opens its files.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from glob import escape
from typing import Literal, Self

from twogate.actions.braces import expand_braces
from twogate.actions.limits import WorkLimit
from twogate.actions.repository import checkout_root, indexed_files
from twogate.actions.searches.search import LARGEST_READ, PathTest, Search
from twogate.isolation import git

GIT = ".gitignore"
RIPGREP = (".rgignore", ".ignore", GIT)
"""The ignore files that ripgrep reads. Earlier ones overrule later ones."""
_LARGEST = 1 << 20
_EXCLUDES_FILE = re.compile(r"\s*excludesfile\s*=\s*\"?([^\"]+)\"?", re.I)
# Programs differ on these, or they stand for a value that is not known.
_UNUSUAL = re.compile(r"\[[\]^]|\[[^\]]*[\[\\]|[{`]|\$[\w({]")
# Each covers at least the files that ripgrep gives that type. Any other type may match any file.
_TYPES = {
    name: globs.split()
    for names, globs in {
        "py python": "*.py *.pyi",
        "js": "*.js *.jsx *.cjs *.mjs *.vue",
        "ts typescript": "*.ts *.tsx *.cts *.mts",
        "c cpp": "*.[cChH] *.[ch]pp *.[ch]xx *.cc *.hh *.in *.inl *.cats",
        "java": "*.java *.jsp *.jspx *.properties",
        "ruby": "*.rb *.rbw *.rake *.gemspec .irbrc Gemfile Rakefile config.ru",
        "md markdown": "*.md* *.mkd* *.markdown",
        "json": "*.json *.sarif composer.lock",
        "toml": "*.toml Cargo.lock",
        "html": "*.htm *.html *.ejs",
        "php": "*.php* *.pht*",
        "yaml": "*.yaml *.yml",
        "css": "*.css *.scss",
        "sql": "*.sql *.psql",
        "kotlin": "*.kt *.kts",
        "rust": "*.rs",
        **{name: f"*.{name}" for name in ("go", "cs", "swift", "txt")},
    }.items()
    for name in names.split()
}


def _matches_name(pattern: str, text: str, *, if_unsure: bool) -> bool:
    """Match a glob. `if_unsure` is the answer for one that programs may read in several ways."""
    if _UNUSUAL.search(pattern) or not (text.isascii() or {"?", "["}.isdisjoint(pattern)):
        return if_unsure
    if "\\" in pattern:
        pattern = re.sub(r"\\(.)", lambda found: escape(found[1]), pattern)
    return fnmatchcase(text, pattern)


def _matches_path(
    pattern: str, path: str, base: str | None, *, is_folder: bool, if_unsure: bool
) -> bool:
    """Match a pattern as in .gitignore. It starts at `base`, or at an unknown folder for None."""
    if pattern.endswith("/") and not is_folder:
        return False
    parts = pattern.removesuffix("/").split("/")
    if not _matches_name(parts[-1], os.path.basename(path), if_unsure=if_unsure):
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
            reached = {
                at + 1 for at in ahead if _matches_name(part, names[at], if_unsure=if_unsure)
            }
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
                if _matches_path(line[keeps:], path, base, is_folder=is_folder, if_unsure=keeps):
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


@lru_cache(maxsize=1024)
def _lines(path: str, *_version: int) -> Sequence[str]:
    with open(path, encoding="utf-8") as file:
        lines = (line.rstrip(None if line.startswith("!") else "\n ") for line in file)
        return [line for line in lines if line and not line.startswith("#")]


@dataclass(frozen=True, kw_only=True)
class ByName(Search):
    """The search of a program with options such as `--include` and `--exclude`."""

    rules: tuple[tuple[str, bool], ...] = ()
    """Patterns of a file's name, each with whether such a file is opened.

    The last match decides. With no match, a file is treated in the opposite way to the first rule.
    """
    skipped_folders: tuple[str, ...] = ()
    skipped_paths: tuple[str, ...] = ()
    """Patterns of the whole path, as the program spells it."""
    spelling: str = "."
    """How the command spells `root`."""

    def opens(self, path: str, *, is_folder: bool) -> bool:
        name, inside = os.path.basename(path), path.startswith(self.root + os.sep)
        spelled = self.spelling.rstrip("/") + path.removeprefix(self.root)
        if inside and _surely_matches(self.skipped_paths, spelled):
            return False
        if is_folder:
            return not _surely_matches(self.skipped_folders, name)
        for pattern, opened in reversed(self.rules):
            # BSD's grep also matches an `--include` against the whole path.
            if _matches_name(pattern, name, if_unsure=opened) or (
                opened and _matches_name(pattern, spelled, if_unsure=True)
            ):
                return opened
        return not (self.rules and self.rules[0][1])


def _surely_matches(patterns: tuple[str, ...], text: str) -> bool:
    return any(_matches_name(pattern, text, if_unsure=False) for pattern in patterns)


BUILTIN_SEARCH = ByName(
    skipped_folders=(
        *(".git", ".hg", ".svn", "node_modules"),
        *("__pycache__", ".venv", ".tox", ".mypy_cache"),
    ),
    skips_secrets=True,
    can_leave_out=True,
)
"""The search of Twogate's own tool `search_codebase`."""


@dataclass(frozen=True, kw_only=True)
class Ripgrep(Search):
    """The search of ripgrep, with its globs, types and ignore files."""

    globs: tuple[str, ...] = ()
    base: str | None = None
    """The folder that the globs start at, if that is known."""
    types: tuple[str, ...] = ()
    hidden: bool = False
    ignore_files: tuple[str, ...] = RIPGREP

    def without_ignore_files(self) -> Self:
        return replace(self, hidden=True, ignore_files=())

    @cached_property
    def _ignores(self) -> Ignores:
        return Ignores(self.ignore_files, self.root)

    @cached_property
    def _globs(self) -> list[tuple[str, bool]]:
        found = []
        # ripgrep reads each as a line of an ignore file.
        for glob in (each.rstrip() for each in self.globs if each.strip() and each[0] != "#"):
            wanted = not glob.startswith("!")
            is_plain = len(glob) < 1024 and not re.search(r"\{.*\.\.|\\[{},]", glob)
            spellings = expand_braces(list(glob[not wanted :])) if is_plain else None
            found += [("".join(each), wanted) for each in spellings or [["**" * wanted]]]
        return found

    def opens(self, path: str, *, is_folder: bool) -> bool:
        # A glob overrules all else. A type or an exception to an ignore rule shows a hidden file.
        for glob, wanted in reversed(self._globs):
            if _matches_path(glob, path, self.base, is_folder=is_folder, if_unsure=wanted):
                return wanted
        if not is_folder and any(wanted for _, wanted in self._globs):
            return False
        if ignored := self._ignores.is_ignored(path, is_folder=is_folder):
            return False
        name = os.path.basename(path)
        if self.types and not is_folder:
            globs = (glob for kind in self.types for glob in _TYPES.get(kind, ["*"]))
            return any(_matches_name(glob, name, if_unsure=True) for glob in globs)
        return self.hidden or ignored is False or not name.startswith(".")


@dataclass(frozen=True, kw_only=True)
class GitSearch(Search):
    """The files that a git command reads. `root` is the top of the checkout."""

    untracked: Literal["none", "unignored", "all"] = "none"
    only_changed: bool = False
    cwd: str
    pathspecs: tuple[str, ...] = ()
    remedy: str = "add the pathspecs {} at its end, after `--`"
    skip_file: tuple[str, ...] = (":(top,exclude)*{}",)
    skip_folder: tuple[str, ...] = (":(top,exclude)*{}/*",)

    def without_ignore_files(self) -> Self:
        return replace(self, untracked="all") if self.untracked == "unignored" else self

    @cached_property
    def _ignores(self) -> Ignores:
        return Ignores((GIT,) if self.untracked != "all" else (), self.root)

    def opens(self, path: str, *, is_folder: bool) -> bool:
        ignored = self._ignores.is_ignored(path, is_folder=is_folder)
        return not ignored and os.path.basename(path) != ".git"

    def files(self, budget: WorkLimit, is_wanted: PathTest) -> Iterator[str]:
        index = git.index_of(self.root) or ""
        names = indexed_files(index) if os.path.lexists(index) else []
        budget.spend_or_raise(len(names or ()))
        paths = [*filter(is_wanted, (f"{self.root}/{name}" for name in names or ()))]
        if names is None or self.untracked != "none":
            paths += super().files(budget, is_wanted)
        for path in filter(self._is_chosen, paths):
            if not os.path.islink(path) and (not self.only_changed or _differs(path, index)):
                yield path

    def _is_chosen(self, path: str) -> bool:
        """Whether the pathspecs select this file."""
        chosen = []
        for pathspec in self.pathspecs:
            found = re.fullmatch(r"(?::\(([^)]*)\)|:([!^/]*):?)?(.*)", pathspec, re.S)
            assert found
            marks = {*(found[1] or "").split(","), *(found[2] or "")} - {""}
            start = self.root if marks & {"top", "/"} else self.cwd
            excludes = bool(marks & {"exclude", "!", "^"})
            whole = os.path.normpath(os.path.join(start, found[3]))
            pattern = os.path.normpath(os.path.join(escape(start), found[3]))
            if marks - {"top", "/", "exclude", "!", "^"}:
                matches = not excludes
            else:
                is_below = f"{path}/".startswith(f"{whole}/")
                matches = is_below or _matches_name(pattern, path, if_unsure=not excludes)
            if excludes and matches:
                return False
            chosen += [] if excludes else [matches]
        return any(chosen) or not chosen


def _differs(path: str, index: str) -> bool:
    """Whether the file holds something that git does not have already."""
    content = git.start_of(path, LARGEST_READ)
    return content is not None and not git.holds_content(index, content)
