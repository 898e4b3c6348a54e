"""Empties inotify's queue as it fills, since a search of a large workspace would overflow it."""

import os
import re
import select
import struct
import sys
import threading
from collections import Counter

import msgspec

if sys.platform == "linux":
    from twogate.isolation.inside import inotify

_OPEN, _CLOSE_READ, _CLOSE = 0x20, 0x10, 0x18
_SAVED, _FOLDER_GONE, _IS_FOLDER = 0x8 | 0x80, 0xAC00, 0x40000000
_PAUSE_MS = 10
"""The time between reads. The queue holds 16,384 events, which is 50 ms of a fast search."""
_MOST_NAMES = 100_000


def _words(*numbers: int) -> bytes:
    return re.escape(struct.pack(f"{len(numbers)}I", *numbers))


# An event is its watch, its mask, a cookie, a length, and a name that is padded to that length.
_NAME = b"|".join(b"%b.{%d}" % (_words(0, size), size) for size in range(0, 257, 16))
_FILE_READ = b"(....)%b(%b)\\1%b\\2" % (_words(_OPEN), _NAME, _words(_CLOSE_READ))
_FOLDER_READ = b"....(?:%b|%b)(?:%b)" % (
    *(_words(_IS_FOLDER | each) for each in (_OPEN, _CLOSE_READ)),
    _NAME,
)
_READS = re.compile(b"(?:%b|%b)*" % (_FILE_READ, _FOLDER_READ), re.DOTALL)
"""A run of events that come to nothing. Those of a search are too many to take one by one."""

Key = tuple[int, str]
"""A folder's watch, and a name in that folder."""


class Notices(msgspec.Struct):
    """What a run of events comes to."""

    changed: Counter[Key] = msgspec.field(default_factory=Counter)
    """Each name that changed, with how often it was written and closed, or replaced."""
    opens: dict[Key, tuple[int, bool]] = msgspec.field(default_factory=dict)
    """For each file whose opens and closes differ: by how many, and whether an open came last."""
    gone: set[int] = msgspec.field(default_factory=set)
    """The watches whose folders were moved or removed."""
    are_incomplete: bool = False

    def add(self, watch: int, mask: int, name: str) -> None:
        if not name:
            self.are_incomplete |= bool(mask & inotify.OVERFLOW)
            if mask & _FOLDER_GONE:
                self.gone.add(watch)
            return
        key = watch, name
        if not mask & (_OPEN | _CLOSE_READ):
            self.changed[key] += bool(mask & _SAVED)
        if mask & (_OPEN | _CLOSE) and not mask & _IS_FOLDER:
            is_open = bool(mask & _OPEN)
            if count := self.opens.pop(key, (0,))[0] + (1 if is_open else -1):
                self.opens[key] = count, is_open


def _past_reads(data: bytes, at: int) -> int:
    return found.end() if (found := _READS.match(data, at)) else at


class NoticeReader:
    """Gathers an inotify descriptor's events in a thread, until they are taken."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._lock = descriptor, threading.Lock()
        self._gathered: Notices | None = None
        self._waiting = select.poll()
        self._waiting.register(descriptor, select.POLLIN)
        self._closed, self._close = os.pipe()
        self._thread = threading.Thread(target=self._run, name="notices", daemon=True)
        self._thread.start()

    def take(self) -> Notices | None:
        """Return all that has happened since the last time."""
        with self._lock:
            self._read()
            gathered, self._gathered = self._gathered, None
        return gathered

    def _read(self) -> None:
        if not self._waiting.poll(0):
            return
        notices = self._gathered = self._gathered or Notices()
        for event in inotify.events(self._descriptor, _past_reads):
            notices.add(*event)
        if len(notices.changed) + len(notices.opens) + len(notices.gone) > _MOST_NAMES:
            self._gathered = Notices(are_incomplete=True)

    def _run(self) -> None:
        closed, either = select.poll(), select.poll()
        closed.register(self._closed, select.POLLIN)
        for descriptor in (self._descriptor, self._closed):
            either.register(descriptor, select.POLLIN)
        while either.poll() and not closed.poll(_PAUSE_MS):
            with self._lock:
                self._read()

    def close(self) -> None:
        """End the thread, and close the inotify descriptor."""
        os.write(self._close, b".")  # a forked process may hold this end too
        self._thread.join()
        for descriptor in (self._close, self._closed, self._descriptor):
            os.close(descriptor)
