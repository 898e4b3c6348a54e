"""Tracks, by the kernel's notices, which names may have changed since the last snapshot."""

import sys
from collections import Counter
from contextlib import suppress

from twogate.sessions.snapshots.file_marks import FileMarks, Name
from twogate.sessions.snapshots.folders import OpenFolder
from twogate.sessions.snapshots.notices import NoticeReader, Notices
from twogate.sessions.snapshots.trees import join

if sys.platform == "linux":
    from twogate.isolation.inside import inotify

_ALL_BUT_ACCESS = 0xFFE
_MOST_OPEN_FILES = 64


class Watcher:
    """Collects the changed names in `dirty`. Without inotify, every snapshot scans everything."""

    def __init__(self) -> None:
        self.dirty: set[Name] = set()
        self.open_files: dict[Name, None] = {}
        """Files that a process has open. A write through `mmap` causes no event until the close."""
        self.may_have_missed = True
        """A change may have gone unnoticed, so the next snapshot must look at everything."""
        self.saves: dict[str, Counter[str]] = {}
        """For each span that asks, how often each path has been written and closed, or replaced."""
        self.files = FileMarks()
        self._folders: dict[int, str] = {}
        self._inotify: int | None = None
        if sys.platform == "linux":
            with suppress(OSError):
                self._reader = NoticeReader(descriptor := inotify.create())
                self._inotify = descriptor

    def add(self, folder: str, place: OpenFolder) -> int | None:
        """Watch a folder and return the watch's id, or None if it cannot be watched."""
        if self._inotify is not None and inotify.is_local(place.fd):
            with suppress(OSError):
                watch = inotify.watch(self._inotify, f"/proc/self/fd/{place.fd}", _ALL_BUT_ACCESS)
                self._folders[watch] = folder
                return watch
        self.may_have_missed = True
        return None

    def remove(self, folder: str, watch: int | None) -> None:
        # A folder that has moved keeps its watch, which may belong to the new path by now.
        if self._inotify is not None and watch is not None and self._folders.get(watch) == folder:
            del self._folders[watch]
            inotify.forget(self._inotify, watch)

    def catch_up(self) -> None:
        for name in self.files.changed():
            if name:
                self.dirty.add(name)
            else:
                self.may_have_missed = True
        if self._inotify is not None and (notices := self._reader.take()):
            self._take_in(notices)

    def _take_in(self, notices: Notices) -> None:
        folders = self._folders
        if notices.are_incomplete or any(folders.get(watch) == "" for watch in notices.gone):
            self.may_have_missed = True
        for (watch, name), times_saved in notices.changed.items():
            if (folder := folders.get(watch)) is not None:
                self.dirty.add((folder, name))
                for saves in self.saves.values() if times_saved else ():
                    saves[join(folder, name)] += times_saved
        for (watch, name), (count, is_open) in notices.opens.items():
            if (folder := folders.get(watch)) is None:
                continue
            if count < 0:
                self.open_files.pop((folder, name), None)
            elif is_open:
                self.open_files[folder, name] = None
        while len(self.open_files) > _MOST_OPEN_FILES:
            del self.open_files[next(iter(self.open_files))]

    def close(self) -> None:
        self.files.close()
        if self._inotify is not None:
            self._reader.close()
            self._inotify = None
