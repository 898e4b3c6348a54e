"""The shadows of one workspace: which paths have one, and which of their changes reach the host."""

import contextlib
import hashlib
import os
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from twogate.diagnostics import log
from twogate.isolation import git, git_config
from twogate.isolation.agent_folders import AGENT_NAMES, WORKTREE_FOLDERS, agent_folder
from twogate.isolation.held import tree
from twogate.isolation.held.change import Change, file_change, way_back
from twogate.isolation.held.harmless import is_harmless
from twogate.isolation.held.shadow import Difference, Shadow
from twogate.isolation.held.tree import Content, digest_of
from twogate.isolation.held.waiting import shadows_folder
from twogate.isolation.inside import view
from twogate.isolation.paths import follow, parent_of, within_any
from twogate.isolation.plan.layout import Layout, Mount
from twogate.isolation.protected import Protected
from twogate.isolation.secrets import Secrets

# No agent is started in these, and packages often bring a stray settings file along.
_INSTALLED = frozenset({"node_modules", "site-packages", ".git"})
_HOOKS = "hooks"
_MOST_SHADOWS = 100
_KEPT_UNUSED = 30 * 24 * 3600


class Shadows:
    """Mounts shadows in the layouts of one workspace, and applies what commands wrote to them."""

    def __init__(
        self, workspace: str, state_dir: Path, secrets: Secrets, protected: Protected
    ) -> None:
        self._workspace, self._secrets, self._protected = workspace, secrets, protected
        self._worktree_folders = [os.path.join(workspace, each) for each in WORKTREE_FOLDERS]
        self._all = shadows_folder(state_dir)
        self._folder = self._all / hashlib.sha256(os.fsencode(workspace)).hexdigest()[:24]
        self.known: set[Path] = set()
        """The shadows whose paths existed at the last look."""
        self.faults: dict[str, OSError] = {}
        """Why a change to each of these paths took no force, until a call is told."""
        self.is_exposed = False
        """Whether a command has run since the last look, so that what is new may be its work."""
        self.has_lasting = False
        """The same, for what a command has left running."""
        self.consents: Counter[str] = Counter()
        """The tokens of the changes that a person has accepted for the calls that are running."""
        self.applied: list[str] = []
        """The host's paths that were changed for a command, until its call takes them."""

    def of(self, path: str) -> Shadow:
        """Return a path's shadow. It goes by its folder's inode, and so follows a move."""
        folder, name = os.path.split(path)
        return Shadow(self._folder / f"{os.stat(folder).st_ino}{name}", path)

    def always_guarded(self) -> dict[str, str]:
        """Return the real paths that govern now, whether or not they exist, with their names."""
        worktrees = [
            worktree
            for folder in self._worktree_folders
            if os.path.realpath(folder) == folder
            for worktree in git.subfolders(folder)
        ]
        checkouts = (*self._protected.project_folders, *worktrees)
        paths = {f"{checkout}/{name}": name for checkout in checkouts for name in AGENT_NAMES}
        for link in self._protected.agent_links:
            named = os.path.relpath(link, self._workspace)
            paths.setdefault(real := os.path.realpath(link), named)
            # A worktree has the same link, which leads to its own files.
            for same in self._in_each(worktrees, real):
                paths.setdefault(same, named)
        for hooks in map(os.path.realpath, git_config.hooks_folders(self._workspace)):
            if "/.git/" not in hooks and hooks.startswith(self._workspace + "/"):
                others = self._in_each(git.linked_worktrees(self._workspace), hooks)
                paths |= dict.fromkeys((hooks, *others), _HOOKS)
        return paths

    def _in_each(self, worktrees: Iterable[str], path: str) -> Iterator[str]:
        """Yield the paths that answer to one of the workspace's, in the worktrees below it."""
        for worktree in worktrees if path.startswith(self._workspace + "/") else ():
            same = worktree + path.removeprefix(self._workspace)
            is_below = worktree.startswith(self._workspace + "/") and os.path.isdir(worktree)
            if is_below and os.path.realpath(same) == same:
                yield same

    def _nested(self, found: Iterable[str]) -> dict[str, str]:
        paths = {}
        for path in found:
            relative = path.removeprefix(self._workspace + "/")
            if agent_folder(relative) == relative and _INSTALLED.isdisjoint(relative.split("/")):
                paths[path] = os.path.basename(path)
        return paths

    def look(self, found: Iterable[str]) -> tuple[dict[str, str], Collection[str]]:
        """Return all paths that may have a shadow, with their names, and those that are guarded.

        `found` has what is named like an agent's settings. A new one that no guard kept a command
        from making is taken off the host, as if it had been written to a shadow.
        """
        guarded, known = self.always_guarded(), set()
        paths, is_exposed = self._nested(found) | guarded, self.is_exposed or self.has_lasting
        for path, named in paths.items():
            if os.path.lexists(path):
                shadow = self.of(path)
                # No guard stood in a worktree while the command that made it was running.
                in_worktree = named != _HOOKS and within_any(path, self._worktree_folders)
                had_guard = path in guarded and not in_worktree
                if is_exposed and shadow.folder not in self.known and not had_guard:
                    self._take_over(shadow, named, paths)
                known.add(shadow.folder)
        self.known = known
        return paths, guarded

    def make(self, path: str, *, is_folder: bool) -> None:
        """Make a path on the host for a command, which is to write only to its shadow."""
        (shadow := self.of(path)).make(is_folder=is_folder)
        self.known.add(shadow.folder)

    def forget(self, path: str) -> None:
        """Note that a path is about to go, so that the next one of its name counts as new."""
        self.known.discard(self.of(path).folder)

    def _take_over(self, shadow: Shadow, named: str, shadowed: Collection[str]) -> None:
        # A new worktree has the project's own settings until its differing ones are accepted.
        is_worktree = os.path.isfile(os.path.join(os.path.dirname(shadow.path), ".git"))

        own = f"{self._workspace}/{named}"

        def stand_in(entry: str) -> Content | None:
            made, usual = tree.read(shadow.path + entry), tree.read(os.path.realpath(own) + entry)
            is_free = self.is_free(shadow.path + entry, named + entry, None, made)
            return made if is_free or made == usual else usual if is_worktree else None

        try:
            if os.path.islink(shadow.path):
                # The project's own link may stay, if what it leads to is taken over in its turn.
                is_followed = within_any(os.path.realpath(shadow.path), shadowed)
                if is_followed and tree.read(shadow.path) == tree.read(own):
                    return
                raise OSError("it is a link")
            # Nothing is kept apart: all of it is the command's own work.
            shadow.refresh(lambda path, _: path.endswith(WORKTREE_FOLDERS))
            shadow.take_over(stand_in)
        except OSError as error:
            self.faults[shadow.path] = error
            with parent_of(shadow.path) as (at, name):
                os.rename(name, f"{name}.refused-{time.time_ns()}", src_dir_fd=at, dst_dir_fd=at)

    def mount(self, layout: Layout, found: Iterable[str], for_agent: bool) -> Iterator[str]:
        """Cover the agents' settings in a layout. Yield the paths that are left to `protect`.

        Only the agent's own calls get shadows. A handler or a server must see what is in force.
        """
        paths, guarded = self.look(found)
        links = {*self._protected.agent_links, *filter(os.path.islink, paths)}
        for path in sorted(paths):
            if layout.kind_at(os.path.dirname(path)) not in view.WRITABLE or os.path.islink(path):
                yield from [] if path in links else [path]
                continue
            if for_agent and (path in guarded or len(layout.shadowed) < _MOST_SHADOWS):
                layout.shadowed[path] = paths[path]
            if not os.path.lexists(path) or layout.kind_at(path) == view.SECRET:
                yield path
                continue
            self._cover(layout, path)
            if path in guarded:
                layout.guarded.add(path)
                layout.pin_above(path)
        for link in links:
            yield from _guard_way_to_shadow(layout, link)

    def _cover(self, layout: Layout, path: str) -> None:
        worktrees = [each for each in [f"{path}/worktrees"] if each.endswith(WORKTREE_FOLDERS)]
        for below in layout.of_kind(*view.WRITABLE):
            if view.within(below, path) and not within_any(below, worktrees):
                del layout.mounts[below]
        layout.cover(path, view.PROTECTED)
        if path in layout.shadowed:
            try:
                self._mount_shadow(layout, path)
            except OSError as error:
                log.warning("read-only in the sandbox", path=path, cause=str(error))
                del layout.shadowed[path]
        for folder in worktrees:
            if os.path.isdir(folder) and not os.path.islink(folder):
                layout.cover(folder, view.WRITE)
            elif path in layout.shadowed and os.path.isdir(path):
                layout.guarded.add(folder)

    def _mount_shadow(self, layout: Layout, path: str) -> None:
        def is_apart(entry: str, is_folder: bool) -> bool:
            """A secret is never copied, since a command could move it from under its mount."""
            if is_folder:
                is_large = entry.endswith(WORKTREE_FOLDERS) or os.path.basename(entry) in _INSTALLED
                return is_large or entry in layout.mounts or self._secrets.covers_folder(entry)
            is_secret = entry in layout.mounts or self._secrets.covers(entry)
            return is_secret and not os.path.islink(entry)

        shadow, is_folder = self.of(path), layout.mounts[path].is_folder
        for entry in shadow.refresh(is_apart):
            if entry not in layout.mounts:
                layout.cover(entry, view.PROTECTED)
        layout.mounts[path] = Mount(view.SHADOW, is_folder, shadow=shadow.copy.top)

    def is_free(self, path: str, named: str, old: Content | None, new: Content | None) -> bool:
        """Return whether a change needs no person, or has a person's yes."""
        if self.consents[Change(path, digest_of(new)).token]:
            return True

        def is_open(mention: str) -> bool:
            starts = (self._workspace, os.path.dirname(path))
            reals = (os.path.realpath(os.path.join(start, mention)) for start in starts)
            return all(
                view.within(r, self._workspace) and not self._secrets.covers(r) for r in reals
            )

        return is_harmless(named, old, new, is_open)

    def apply(self, path: str, named: str) -> list[Change]:
        """Bring one shadow's free changes to the host, and return the others."""

        def accepts(found: Difference) -> bool:
            return self.is_free(path + found.entry, named + found.entry, found.old, found.new)

        applied, held = self.of(path).apply(
            accepts, lambda p: bool(self.consents[way_back(p).token])
        )
        self.applied += applied
        return [file_change(path + each.entry, each.old, each.new) for each in held]

    def settle(self, found: Iterable[str]) -> tuple[list[Change], dict[str, OSError]]:
        """Apply every shadow. Return the changes that are held, and the paths that failed."""
        held: list[Change] = []
        for path, named in self.look(found)[0].items():
            try:
                if os.path.lexists(path) and self.of(path).folder.exists():
                    held += self.apply(path, named)
            except OSError as error:
                self.faults[path] = error
        faults, self.faults = self.faults, {}
        return held, faults

    def sweep(self) -> None:
        """Remove the shadows, of any workspace, whose folder has been gone for a month."""
        for folder in self._all.glob("*/*"):
            with contextlib.suppress(OSError):
                is_old = folder.stat().st_mtime < time.time() - _KEPT_UNUSED
                if is_old and not os.path.isdir(os.path.dirname(Shadow.stored_in(folder).path)):
                    tree.remove(str(folder))
                    folder.parent.rmdir()


def _guard_way_to_shadow(layout: Layout, link: str) -> Iterator[str]:
    """Guard the links that lead to a shadow. Yield the link if it leads to anything else."""
    real, links = follow(link)
    if layout.kind_at(real) != view.SHADOW:
        yield link
        return
    for each in links:
        if layout.kind_at(each) in view.WRITABLE:
            layout.guarded.add(each)
            layout.pin_above(each)
