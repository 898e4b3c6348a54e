"""Tracks what the observer saw one command change, so that snapshots can tell who changed what.

An editor may save a file at any moment, so each file is compared with how the command left it.
"""

import stat
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

import msgspec

from twogate.isolation.inside.channel import Message
from twogate.isolation.inside.file_status import FileStatus, status_of
from twogate.isolation.inside.view import covering

OTHER, SHARED = "other", "shared"
_OPENING = ("write", "overwrite")
_MOST_NAMES = 250_000

collected: ContextVar[list["Writes"] | None] = ContextVar("collected", default=None)
"""The list to which each command of this task's call, or of its handlers, adds its `Writes`."""


class Destroyed(NamedTuple):
    """A file that was there before the command, and that it removed or overwrote."""

    path: str
    status: FileStatus
    digest: str
    pid: int | None
    """The process that removed it, or None if it was overwritten."""


class _File(msgspec.Struct):
    left: tuple[int, int] | None
    """Its `FileStatus.stamp` as the command left it, if that is known."""
    origins: frozenset[str] = frozenset()
    """Where it, and the files that it replaced, lay before the command. "" if that is unknown."""
    is_new: bool = False
    is_shared: bool = False
    writer: int | None = None


def note_open_files(inodes: set[int], message: Message) -> None:
    """Keep track of the files that are open for writing. A server holds some across its calls."""
    for event in message["events"] if message["type"] == "changes" else ():
        for inode, _ in event.get("closed", ()):
            inodes.discard(inode)
        for how, _, _, new in event.get("names", ()):
            if new and how in _OPENING:
                inodes.add(new[0])


def note_company() -> None:
    """Note that other calls' processes were alive beside this task's call."""
    for writes in collected.get() or ():
        writes.had_company = True


class Writes:
    """The files that one command changed. Unless `is_complete`, it proves nothing."""

    def __init__(self, open_files: Iterable[int], *, observed: bool) -> None:
        calls = collected.get()
        self.is_complete, self.since = observed and calls is not None, time.time_ns()
        self.had_company = False
        """Whether processes of other calls were alive, which matters if there is no observer."""
        self.destroyed: list[Destroyed] = []
        self.inputs: set[str] = set()
        """The files that the command line reads. The caller sets them, as reads are not reported.
        """
        self._open = set(open_files)
        self._files = {inode: _File(None) for inode in self._open}
        self._names: dict[str, bool] = {}
        """Whether the command left anything at each path that it changed."""
        self._shared: set[str] = set()
        self._placed: set[str] = set()
        """The paths to which it moved or linked something."""
        self._moved_folders: dict[str, str] = {}
        """The origin of each folder that it moved, by each path that the folder has had."""
        if calls is not None:
            calls.append(self)

    def record(self, message: Message) -> None:
        """Take in one of the observer's batches of changes."""
        self.is_complete &= len(self._names) < _MOST_NAMES
        for event in message["events"] if self.is_complete else ():
            if "names" in event:
                self._record_change(event)
                continue
            for inode, found in event["closed"]:
                self._open.discard(inode)
                if inode in self._files:
                    self._files[inode].left = found and FileStatus(*found).stamp
            for inode in event["shared"]:
                if inode in self._files:
                    self._files[inode].is_shared = True

    def record_applied(self, path: str) -> None:
        """Take in a change that the gateway has just made on the command's behalf."""
        now = status_of(path)
        self._names[path] = now is not None
        if now:
            self._files[now.inode] = _File(now.stamp)

    def changed_by(self, path: str, now: FileStatus | None) -> str | None:
        """Return None if only the command changed a path, `OTHER` if it did not, else `SHARED`."""
        is_moved = covering(self._moved_folders, path) is not None
        is_touched = is_moved or path in self._names
        if now is None:
            is_own = is_moved or not self._names.get(path)
        elif stat.S_ISDIR(now.mode):
            is_own = True
        else:
            is_own = not self._is_changed_by_another(now)
            is_touched |= is_own and now.inode in self._files  # through another of its names
        return OTHER if not is_touched else None if is_own and path not in self._shared else SHARED

    def origins(self, path: str, now: FileStatus) -> frozenset[str]:
        """Return the earlier paths of the content that the command moved or linked to this path."""
        file = self._files.get(now.inode)
        if path not in self._placed and covering(self._moved_folders, path) is None:
            return frozenset()
        return file.origins if file else frozenset([self._origin(path)])

    def created_files(self) -> Iterator[str]:
        """Yield the paths of the new files that only the command wrote."""
        for path in filter(self._names.get, self._names):
            if not (now := status_of(path)) or not (file := self._files.get(now.inode)):
                continue
            if file.is_new and not (file.origins or self._is_changed_by_another(now)):
                yield path

    def writer(self, now: FileStatus) -> int | None:
        """Return the process that last opened this file for writing."""
        return file.writer if (file := self._files.get(now.inode)) else None

    def _record_change(self, message: Message) -> None:
        names = [
            (how, path, old and FileStatus(*old), new and FileStatus(*new))
            for how, path, old, new in message["names"]
        ]
        (how, path, old, new), (_, source, moved, _) = names[-1], names[0]
        if path != source and moved and stat.S_ISDIR(moved.mode):
            self._moved_folders |= {path: self._origin(source), source: self._origin(source)}
        for _, name, before, after in names:
            if before and not stat.S_ISDIR(before.mode):
                self._note_existing(name, before, raced=message["raced"])
            self._names[name] = after is not None
        replaced = self._files.get(old.inode) if old and stat.S_ISREG(old.mode) else None
        if old and replaced and (how == "overwrite" or not new or new.inode != old.inode):
            if not replaced.is_new:
                pid = None if new else message["pid"]
                origin = min(replaced.origins, default=path) or path
                self.destroyed.append(Destroyed(origin, old, message["digest"], pid))
            replaced.is_new = how == "overwrite" or replaced.is_new
        if new and not stat.S_ISDIR(new.mode):
            is_link = how == "create" and path == source and new.links > 1
            if new.inode not in self._files or (not old and path == source and not is_link):
                origins = frozenset([""] if is_link else ())
                self._files[new.inode] = _File(None, origins, is_new=not is_link)
            file = self._files[new.inode]
            if how in _OPENING:
                self._open.add(new.inode)
                file.writer = message["pid"]
            file.left = None if new.inode in self._open else new.stamp
            if how == "create":
                self._placed.add(path)
                # An editor such as sed writes a new file, and puts it in the old one's place.
                file.origins |= replaced.origins if replaced else frozenset()
                file.is_shared |= bool(replaced and replaced.is_shared)

    def _note_existing(self, path: str, found: FileStatus, *, raced: bool) -> None:
        """Note a file's state before a change. If threads raced for it, that proves nothing."""
        is_shared = not raced and self._is_changed_by_another(found)
        if found.inode not in self._files:
            self._files[found.inode] = _File(found.stamp, frozenset([self._origin(path)]))
        if is_shared:
            self._files[found.inode].is_shared = True
            self._shared.add(path)

    def _is_changed_by_another(self, found: FileStatus) -> bool:
        if file := self._files.get(found.inode):
            return file.is_shared or file.left not in (None, found.stamp)
        # Removing one name of a file with several changes its status, but not its content.
        return (found.changed if found.links == 1 else found.modified) >= self.since

    def _origin(self, path: str) -> str:
        folder = covering(self._moved_folders, path)
        return path if folder is None else self._moved_folders[folder] + path[len(folder) :]
