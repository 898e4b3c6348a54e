"""Tracks with inotify which names may have changed since the last snapshot."""

import os
import select
import sys
from collections import Counter
from contextlib import suppress

from twogate.sessions.snapshots.folders import OpenFolder
from twogate.sessions.snapshots.trees import join

if sys.platform == "linux":
    from twogate.isolation.inside import inotify

_OPEN, _CLOSE_READ, _CLOSE = 0x20, 0x10, 0x18
_SAVED = 0x8 | 0x80
_ALL_BUT_ACCESS, _FOLDER_GONE = 0xFFE, 0xAC00
_MOST_OPEN_FILES = 64

Name = tuple[str, str]
"""A folder of the workspace, and a name in it."""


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
        self._folders: dict[int, str] = {}
        self._inotify: int | None = None
        if sys.platform == "linux":
            with suppress(OSError):
                self._inotify = inotify.create()
                self._notices = select.poll()
                self._notices.register(self._inotify, select.POLLIN)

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
        if self._inotify is None or not self._notices.poll(0):
            return
        opens: Counter[Name] = Counter()
        is_open: dict[Name, bool] = {}
        for watch, mask, name in inotify.events(self._inotify):
            folder = self._folders.get(watch)
            if mask & inotify.OVERFLOW or (folder == "" and mask & _FOLDER_GONE):
                self.may_have_missed = True
            elif folder is not None and name:
                if not mask & (_OPEN | _CLOSE_READ):
                    self.dirty.add((folder, name))
                for saves in self.saves.values() if mask & _SAVED else ():
                    saves[join(folder, name)] += 1
                if mask & (_OPEN | _CLOSE) and not mask & inotify.IS_FOLDER:
                    is_open[folder, name] = bool(mask & _OPEN)
                    opens[folder, name] += 1 if mask & _OPEN else -1
        for file, count in opens.items():
            if count < 0:
                self.open_files.pop(file, None)
            elif count and is_open[file]:
                self.open_files[file] = None
        while len(self.open_files) > _MOST_OPEN_FILES:
            del self.open_files[next(iter(self.open_files))]

    def close(self) -> None:
        if self._inotify is not None:
            os.close(self._inotify)
            self._inotify = None
