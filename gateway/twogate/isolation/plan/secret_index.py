"""Tracks the secrets and repositories under a folder, without walking it for each call."""

import contextlib
import os
import select
from collections.abc import Iterable

import msgspec

from twogate.isolation.agent_folders import AGENT_NAMES
from twogate.isolation.inside import inotify
from twogate.isolation.paths import opened
from twogate.isolation.secrets import Secrets

# A longer path could not be mounted over, so its folder is hidden whole.
_LONGEST_PATH = 2048
_NOT_FILES = ("/proc", "/sys", "/dev")
# Packages are installed in a folder of such a name, and beside a name with such an ending.
_INSTALLED_IN = ("node_modules", "site-packages")
_INSTALLED_BESIDE = ("pyvenv.cfg", "conda-meta", ".dist-info")


class _Folder(msgspec.Struct):
    watch: int | None
    stamp: int = 0
    is_installed: bool = False
    children: set[str] = msgspec.field(default_factory=set)


def _stamp(path: str) -> int:
    try:
        return os.lstat(path).st_ctime_ns
    except OSError:
        return -1


class SecretIndex:
    """The paths of interest under one folder, found by one walk and then kept current by inotify.

    A folder that cannot be watched, or that another machine can change without notice, is checked
    by its change time. No folder is skipped for its name, since a command could move a secret into
    it.
    """

    def __init__(self, root: str, secrets: Secrets, depth: int = _LONGEST_PATH) -> None:
        self.secrets: set[str] = set()
        self.unlisted: set[str] = set()
        """Folders that may hold anything, since they cannot be listed."""
        self.exempt_files: set[str] = set()
        """Files with a secret's name that a pattern exempts."""
        self.linked: set[str] = set()
        """Other files with an inode number that was given to `track_inodes`."""
        self._tracked_inodes: set[int] = set()
        self.repositories: set[str] = set()
        self.agent_folders: set[str] = set()
        """The folders and files that have the name of an agent's settings."""
        self.installed_changes: set[str] = set()
        """The folders of installed packages that have new names. Whoever reads it empties it."""
        self.version = 0
        """Goes up when `secrets`, `unlisted`, `linked` or `agent_folders` changes."""
        self._root, self._patterns, self._depth = root, secrets, depth
        self._folders: dict[str, _Folder] = {}
        self._watches: dict[int, str] = {}
        self._unwatched: set[str] = set()
        self._local: dict[int, bool] = {}
        self._inotify: int | None = None
        self._waiting = select.poll()
        with contextlib.suppress(OSError):
            self._inotify = inotify.create()
            self._waiting.register(self._inotify, select.POLLIN)
        self._visit(root, is_folder=True)

    @property
    def folders(self) -> Iterable[str]:
        return self._folders.keys()

    def is_unchanged_since(self, version: int) -> bool:
        """Catch up with the host, and return whether `version` is still the current one."""
        self.refresh()
        return self.version == version

    def track_inodes(self, inodes: set[int]) -> None:
        """Collect the names of these inodes in `linked`. A new inode costs a walk."""
        if not inodes <= self._tracked_inodes:
            self._tracked_inodes |= inodes
            self._update({self._root})

    def refresh(self) -> None:
        if not (self._unwatched or self.unlisted or self._waiting.poll(0)):
            return
        changed = self.unlisted | self._changed_paths()
        for path in self._unwatched:
            if (stamp := _stamp(path)) != self._folders[path].stamp:
                self._folders[path].stamp = stamp
                self._note_names(path)
                changed |= self._changes_in(path)
        if changed:
            self._update(changed)

    def _changes_in(self, path: str) -> set[str]:
        """Return the names to revisit in an unwatched folder, leaving out known subfolders."""
        try:
            entries = dict(self._entries(path))
        except OSError:
            return {path}
        names = self._folders[path].children | entries.keys()
        return {name for name in names if not (entries.get(name) and name in self._unwatched)}

    def _update(self, changed: set[str]) -> None:
        before = set(self.secrets), set(self.unlisted), set(self.linked), set(self.agent_folders)
        try:
            self._revisit(changed)
        finally:
            self.version += before != (self.secrets, self.unlisted, self.linked, self.agent_folders)

    def _revisit(self, changed: set[str]) -> None:
        for path in changed:
            self._drop(path)
        for path in sorted(changed):
            is_reached = path == self._root or os.path.dirname(path) in self._folders
            if is_reached and path not in self._folders and os.path.lexists(path):
                self._visit(path, is_folder=os.path.isdir(path) and not os.path.islink(path))

    def _depth_of(self, path: str) -> int:
        return path.removeprefix(self._root.rstrip("/")).count("/")

    def _changed_paths(self) -> set[str]:
        changed = set()
        for watch, mask, name in () if self._inotify is None else inotify.events(self._inotify):
            if mask & inotify.OVERFLOW:
                changed.add(self._root)
            elif (folder := self._watches.get(watch)) is not None:
                self._note_names(folder)
                if mask & inotify.IS_FOLDER or self._tracked_inodes or self._matters(name):
                    changed.add(os.path.join(folder, name))
        return changed

    def _note_names(self, path: str) -> None:
        if (folder := self._folders.get(path)) and folder.is_installed:
            self.installed_changes.add(path)

    def _note_installed(self, top: str) -> None:
        waiting = [top]
        for path in waiting:
            if (folder := self._folders.get(path)) and not folder.is_installed:
                folder.is_installed = True
                self.installed_changes.add(path)
                waiting += folder.children

    def _matters(self, name: str) -> bool:
        is_secret = self._patterns.could_be_named(name) is not None
        return is_secret or name in (".git", *_INSTALLED_BESIDE) or name in AGENT_NAMES

    def _visit(self, start: str, *, is_folder: bool) -> None:
        waiting = [(start, is_folder)]
        while waiting:
            path, is_folder = waiting.pop()
            parent, name = os.path.split(path)
            if parent in self._folders and path != self._root:
                self._folders[parent].children.add(path)
            if name == ".git":
                self.repositories.add(parent)
            elif name in AGENT_NAMES:
                self.agent_folders.add(path)
            elif name.endswith(_INSTALLED_BESIDE) and parent != self._root:
                self._note_installed(parent)
            if self._is_secret(path, is_folder):
                self.secrets.add(path)
            elif not is_folder:
                self._note_file(path)
            elif self._depth_of(path) <= self._depth and path not in _NOT_FILES:
                waiting += self._list(path)

    def _note_file(self, path: str) -> None:
        if self._patterns.could_be_named(os.path.basename(path)):
            self.exempt_files.add(path)
        with contextlib.suppress(OSError):
            if self._tracked_inodes and os.lstat(path).st_ino in self._tracked_inodes:
                self.linked.add(path)

    def _is_secret(self, path: str, is_folder: bool) -> bool:
        if path == self._root or not self._patterns.could_be_named(os.path.basename(path)):
            return False
        return self._patterns.covers_folder(path) if is_folder else self._patterns.covers(path)

    def _list(self, path: str) -> list[tuple[str, bool]]:
        if len(os.fsencode(path)) > _LONGEST_PATH:
            self.unlisted.add(path)
            return []
        # Watch first, so that nothing made during the listing is missed.
        folder = self._folders[path] = _Folder(self._watch(path))
        parent, name = os.path.split(path)
        if name in _INSTALLED_IN or ((above := self._folders.get(parent)) and above.is_installed):
            self._note_installed(path)
        if folder.watch is None or not self._is_local(path):
            folder.stamp = _stamp(path)
            self._unwatched.add(path)
        try:
            return self._entries(path)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError:
            self.unlisted.add(path)
            return []

    def _entries(self, path: str) -> list[tuple[str, bool]]:
        with os.scandir(path) as entries:
            return [
                (entry.path, is_folder)
                for entry in entries
                if (is_folder := entry.is_dir(follow_symlinks=False))
                or self._matters(entry.name)
                or entry.inode() in self._tracked_inodes
            ]

    def _is_local(self, path: str) -> bool:
        try:
            if (device := os.lstat(path).st_dev) not in self._local:
                with opened(path, os.O_PATH) as descriptor:
                    self._local[device] = inotify.is_local(descriptor)
        except OSError:
            return False
        return self._local[device]

    def _watch(self, path: str) -> int | None:
        if self._inotify is None:
            return None
        try:
            watch = inotify.watch(self._inotify, path)
        except OSError:
            return None
        # A folder that moved during a walk keeps its watch, which now belongs to the new path.
        if (earlier := self._folders.get(self._watches.get(watch, ""))) is not None:
            earlier.watch = None
        self._watches[watch] = path
        return watch

    def _drop(self, start: str) -> None:
        if parent := self._folders.get(os.path.dirname(start)):
            parent.children.discard(start)
        groups = self.secrets, self.unlisted, self.exempt_files, self.linked, self._unwatched
        waiting = [start]
        while waiting:
            path = waiting.pop()
            for group in (*groups, self.agent_folders, self.installed_changes):
                group.discard(path)
            if path.endswith("/.git"):
                self.repositories.discard(os.path.dirname(path))
            if folder := self._folders.pop(path, None):
                waiting += folder.children
                if folder.watch is not None and self._inotify is not None:
                    inotify.forget(self._inotify, folder.watch)
                    self._watches.pop(folder.watch, None)

    def close(self) -> None:
        if self._inotify is not None:
            os.close(self._inotify)
            self._inotify = None
