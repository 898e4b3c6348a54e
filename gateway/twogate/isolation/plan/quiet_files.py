"""Tells whether files are as they were, with no `stat` for those that nobody has touched.

inotify does not report a write through memory. But that needs the file to be open for writing. So
a file counts as quiet only if nobody had it open for writing when its watch began, and only until
it is next opened or changed. Any other file is checked each time.
"""

import contextlib
import fcntl
import functools
import os
import select
import signal
import stat
import threading
from collections.abc import Mapping
from typing import NamedTuple, Self

from twogate.isolation.inside import inotify
from twogate.isolation.paths import opened

_MODIFY, _OPEN, _ONCE = 0x2, 0x20, 0x80000000
_MOST_WATCHED = 256


class Status(NamedTuple):
    """What changes when a file's content, mode or number of names does."""

    device: int
    inode: int
    mode: int
    links: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, file: str | int) -> Self | None:
        try:
            it = os.stat(file)
        except OSError:
            return None
        identity, times = (it.st_dev, it.st_ino), (it.st_mtime_ns, it.st_ctime_ns)
        return cls(*identity, it.st_mode, it.st_nlink, it.st_size, *times)


class QuietFiles:
    """It follows inodes. That a path still leads to the same one is for the caller to know."""

    def __init__(self) -> None:
        self._inotify, self._waiting = inotify.create(), select.poll()
        self._waiting.register(self._inotify, select.POLLIN)
        self._lock = threading.Lock()
        self._watches: dict[int, Status] = {}
        self._quiet: set[Status] = set()

    def are_unchanged(self, files: Mapping[str, Status], *, start_watching: bool) -> bool:
        with self._lock:
            self._catch_up()
            for path, status in files.items():
                if status in self._quiet:
                    continue
                if Status.of(path) != status:
                    return False
                if start_watching and stat.S_ISREG(status.mode):
                    with contextlib.suppress(OSError):
                        self._watch(path, status)
        return True

    def _catch_up(self) -> None:
        for watch, mask, _ in inotify.events(self._inotify) if self._waiting.poll(0) else ():
            if mask & inotify.OVERFLOW:
                self._watches, self._quiet = {}, set()
            elif status := self._watches.pop(watch, None):
                self._quiet.discard(status)

    def _watch(self, path: str, status: Status) -> None:
        if len(self._watches) >= _MOST_WATCHED:
            return
        with opened(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY) as file:
            # In an overlay, a mapping holds only the file beneath, and so hinders no lease.
            if not inotify.is_local(file) or inotify.is_overlay(file):
                return
            events = _MODIFY | _OPEN | inotify.STATUS | _ONCE
            watch = inotify.watch(self._inotify, f"/proc/self/fd/{file}", events)
            _refuse_if_open_for_writing(file)
            if Status.of(file) == status and self._watches.setdefault(watch, status) == status:
                self._quiet.add(status)


def _refuse_if_open_for_writing(file: int) -> None:
    """Raise OSError if it is, or if that cannot be told. Only then is a read lease refused."""
    # A writer who comes just now makes the kernel send a signal. The usual one would be fatal.
    fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)


@functools.cache
def quiet_files() -> QuietFiles:
    """Return the one of this process. Two would take each other's opening of a file for a touch."""
    return QuietFiles()


os.register_at_fork(after_in_child=quiet_files.cache_clear)  # or each would take the other's events
