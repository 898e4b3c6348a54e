"""Lets a command remove a repository below the project, whose hooks and config are protected.

No system call says that all of it is to go. So each file may go, and what became of the
repository is checked afterwards: one that stays gets its files back, and one that has taken its
place keeps nothing that would run a program.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator

import msgspec

from twogate.isolation import git, git_config
from twogate.isolation.held import git_keys, tree
from twogate.isolation.held.shadows import Shadows
from twogate.isolation.held.tree import Content
from twogate.isolation.inside.view import within
from twogate.isolation.paths import WritableFolders, within_any
from twogate.isolation.protected import Protected

_OF_A_CLONE = re.compile(
    r"core\.(bare|logallrefupdates|precomposeunicode)=.*|extensions\.(objectformat|refstorage)=.*"
    r"|remote\..+\.(url=(file://)?[^:]*|(promisor|partialclonefilter)=.*)"
)
_INERT = re.compile(r"/hooks/[^/]+\.sample$|/worktrees/[^/]+/gitdir$")


class _Touched(msgspec.Struct):
    """A repository that a command has begun to remove."""

    directory: str
    """Its `.git`, or a submodule's git directory."""
    parts: list[str]
    """What the user's git obeyed there."""
    files: dict[str, Content]
    is_gone: bool = False


class Repositories:
    """Follows the removals in one workspace. `checkouts` is the list that plans protect."""

    def __init__(
        self, workspace: str, shadows: Shadows, writable: WritableFolders, protected: Protected
    ) -> None:
        self._workspace, self._shadows = workspace, shadows
        self._writable, self._protected = writable, protected
        self._touched: dict[str, _Touched] = {}
        self.checkouts: list[str] = []

    def let_go(self, path: str) -> bool:
        """Return whether a protected path may be removed with its repository, and remember it."""
        if any(within_any(path, each.parts) for each in self._touched.values()):
            return True
        for top, directory, checkout in self._around(path):
            parts = [part for part in git_config.obeyed([checkout]) if within(part, top)]
            if within_any(path, parts) and not self._governs_more(top, checkout):
                files = {file: found for file in _files(parts) if (found := tree.read(file))}
                self._touched[top] = _Touched(directory, parts, files)
                return True
        return False

    def _around(self, path: str) -> Iterator[tuple[str, str, str]]:
        """Yield the top, git directory and checkout of each repository that holds a path."""
        for checkout in self.checkouts:
            if checkout != self._workspace and within(path, checkout):
                yield checkout, f"{checkout}/.git", checkout
        for directory in git.submodule_directories(self._workspace):
            if within(path, directory):
                yield directory, directory, self._workspace

    def _governs_more(self, top: str, checkout: str) -> bool:
        own = set(git_config.obeyed([self._workspace]))
        own -= set(git.runs_outside(checkout) if checkout == self._workspace else ())
        links = self._protected.agent_links
        needed = (self._workspace, *self._protected.fixed, *self._protected.hidden, *links, *own)
        return any(within(os.path.realpath(path), top) for path in needed)

    def note_removed(self, path: str) -> None:
        """Note that a path has gone. If it was a git directory, another may be made there."""
        for top, touched in self._touched.items():
            if within(touched.directory, path):
                touched.is_gone = True
                if top in self.checkouts:
                    self.checkouts.remove(top)

    def below(self, folder: str) -> list[str]:
        return [each for each in self.checkouts if within(each, folder)]

    def can_move(self, folder: str) -> bool:
        """Whether the repositories in a folder would obey the same files in another place."""
        is_touched = any(within(top, folder) and not t.is_gone for top, t in self._touched.items())
        own = set(git_config.obeyed([self._workspace]))
        parts = set(git_config.obeyed(self.below(folder))) - own
        return not is_touched and not any("/../" in f"{part}/" for part in parts)

    def note_moved(self, source: str, path: str) -> list[str]:
        """Protect the repositories of a moved folder where they now are. Return those places."""
        moved = {each: path + each.removeprefix(source) for each in self.below(source)}
        self.checkouts[:] = sorted(moved.get(each, each) for each in self.checkouts)
        return list(moved.values())

    def settle(self) -> None:
        """Protect again each touched repository that is there, less what a command planted."""
        is_exposed = self._shadows.is_exposed or self._shadows.has_lasting
        for top, touched in tuple(self._touched.items()):
            if not os.path.lexists(touched.directory):
                self.note_removed(touched.directory)
            elif os.path.realpath(top) == top:
                checkout = self._workspace if top == touched.directory else top
                if is_exposed:
                    self._check(top, checkout, touched)
                if checkout not in self.checkouts:
                    self.checkouts.append(checkout)
                del self._touched[top]

    def _check(self, top: str, checkout: str, touched: _Touched) -> None:
        try:
            if not touched.is_gone:
                self._set_aside(_files(touched.parts), checkout, touched)
                self._put_back(top, touched)
            # A config that is set aside no longer says what else is obeyed.
            while any(
                self._set_aside(_files([part]), checkout, touched)
                for part in git_config.obeyed([checkout])
                if within(part, top) or part == touched.directory
            ):
                pass
            if os.path.islink(touched.directory):
                self._refuse(touched.directory)
        except OSError as error:
            self._refuse(touched.directory)
            self._shadows.faults[touched.directory] = error

    def _put_back(self, top: str, touched: _Touched) -> None:
        for path, content in touched.files.items():
            # What lay in the record of a worktree or submodule goes with that.
            record = re.match(r".*/(worktrees|modules)/[^/]+", path.removeprefix(top))
            if not os.path.lexists(path) and (not record or os.path.isdir(top + record[0])):
                tree.Tree(top).write(path.removeprefix(top), content)
                self._shadows.applied.append(path)
                self._shadows.faults[top] = OSError(
                    "its hooks and config go only with the whole repository, and were put back"
                )

    def _set_aside(self, files: Iterable[str], checkout: str, touched: _Touched) -> bool:
        """Rename the files that would run a program. Return whether there were any."""
        planted = [path for path in files if self._is_planted(path, checkout, touched)]
        for path in planted:
            self._refuse(path)
        return bool(planted)

    def _refuse(self, path: str) -> None:
        tree.move(path, f"{path}.refused-{time.time_ns()}")
        self._shadows.faults[path] = OSError(
            "the user's git would obey it, where a repository of theirs was; it is renamed"
        )

    def _is_planted(self, path: str, checkout: str, touched: _Touched) -> bool:
        old, new = touched.files.get(path), tree.read(path)
        if new is None or new == old or _INERT.search(path) or re.search(r"\.refused-\d+$", path):
            return False
        name = os.path.basename(path)
        if new.kind == "link":
            return True
        if name == ".git":
            return not self._leads_to_known(checkout)
        if name == "commondir":
            return new.data != b"../..\n" or not re.search(r"/worktrees/[^/]+/commondir$", path)
        if name in ("config", "config.worktree"):
            return self._needs_consent(path, checkout, None if touched.is_gone else old, new)
        hooks = (os.path.realpath(f"{each}/hooks/{name}") for each in git_config.templates())
        return new not in map(tree.read, hooks)

    def _leads_to_known(self, checkout: str) -> bool:
        """Whether a `.git` file leads to a git directory that another checkout protects."""
        config = f"{git.common_directory(git.own_directory(checkout) or '')}/config"
        return any(config in git.runs_outside(each) for each in self.checkouts if each != checkout)

    def _needs_consent(self, path: str, checkout: str, old: Content | None, new: Content) -> bool:
        with contextlib.suppress(OSError):
            if program := self._writable.find_program("git"):
                after = git_keys.parse(program, new.data)
                cloned = [entry for entry in after if _OF_A_CLONE.fullmatch("=".join(entry))]
                before = git_keys.parse(program, old.data) if old else cloned
                edit = git_keys.ConfigEdit(path, checkout, before, after, self._writable.touches)
                return bool(edit.needing_consent())
        return True


def _files(parts: Iterable[str]) -> Iterator[str]:
    """Yield the files and links at or below these paths, or else the link that leads to one."""
    for part in parts:
        folder = os.path.dirname(part)
        while os.path.realpath(folder) != os.path.normpath(folder):
            part, folder = folder, os.path.dirname(folder)
        if os.path.lexists(part := os.path.normpath(part)):
            yield from (part + entry for entry in tree.Tree(part).digests(lambda *_: False))
