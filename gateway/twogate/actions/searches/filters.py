"""Which files grep, ripgrep, git and the archivers skip."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from glob import escape
from typing import Literal, Self

from twogate.actions.braces import expand_braces
from twogate.actions.limits import WorkLimit
from twogate.actions.repository import indexed_files
from twogate.actions.searches.ignores import GIT, RIPGREP, Ignores, matches_name, matches_path
from twogate.actions.searches.search import LARGEST_READ, PathTest, Search
from twogate.isolation import git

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
            if matches_name(pattern, name, if_unsure=opened) or (
                opened and matches_name(pattern, spelled, if_unsure=True)
            ):
                return opened
        return not (self.rules and self.rules[0][1])


def _surely_matches(patterns: tuple[str, ...], text: str) -> bool:
    return any(matches_name(pattern, text, if_unsure=False) for pattern in patterns)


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
            if matches_path(glob, path, self.base, is_folder=is_folder, if_unsure=wanted):
                return wanted
        if not is_folder and any(wanted for _, wanted in self._globs):
            return False
        if ignored := self._ignores.is_ignored(path, is_folder=is_folder):
            return False
        name = os.path.basename(path)
        if self.types and not is_folder:
            globs = (glob for kind in self.types for glob in _TYPES.get(kind, ["*"]))
            return any(matches_name(glob, name, if_unsure=True) for glob in globs)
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
                matches = is_below or matches_name(pattern, path, if_unsure=not excludes)
            if excludes and matches:
                return False
            chosen += [] if excludes else [matches]
        return any(chosen) or not chosen


def _differs(path: str, index: str) -> bool:
    """Whether the file holds something that git does not have already."""
    content = git.start_of(path, LARGEST_READ)
    return content is not None and not git.holds_content(index, content)
