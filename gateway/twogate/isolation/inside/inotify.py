"""A thin wrapper of Linux's inotify."""

import ctypes
import os
import select
import struct
from collections.abc import Callable, Iterator

from .kernel import checked, libc

OVERFLOW, IS_FOLDER = 0x4000, 0x40000000
_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x40, 0x80, 0x100, 0x200
_ONLY_FOLDER, _DONT_FOLLOW = 0x01000000, 0x02000000
NAMES = _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE | _ONLY_FOLDER | _DONT_FOLLOW
"""The events of names that appear in a folder or leave it."""
_HEADER = struct.Struct("iIII")
STATUS = 0x4 | 0x400 | 0x800
"""The events of a change of mode or owner, and of the folder's own removal or move."""
_OVERLAY = 0x794C7630
# ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS, F2FS, bcachefs. Others may change from another machine.
_LOCAL = (
    *(0xEF53, 0x58465342, 0x9123683E, 0x01021994),
    *(_OVERLAY, 0x2FC12FC1, 0xF2F52010, 0xCA451A4E),
)


def create() -> int:
    """Return a new, non-blocking inotify descriptor."""
    return checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))


def watch(descriptor: int, path: str, mask: int = NAMES) -> int:
    """Watch a path and return the watch's id, which is the same each time for one file."""
    return checked(libc.inotify_add_watch(descriptor, os.fsencode(path), mask))


def is_local(opened: int | None) -> bool:
    """Return whether inotify sees every change to the file system of this open file."""
    return _file_system(opened) in _LOCAL


def is_overlay(opened: int) -> bool:
    return _file_system(opened) == _OVERLAY


def _file_system(opened: int | None) -> int | None:
    status = (ctypes.c_ulong * 32)()
    return None if libc.fstatfs(opened, status) else status[0] & 0xFFFFFFFF


def forget(descriptor: int, watch_id: int) -> None:
    """Remove a watch, if it still exists."""
    libc.inotify_rm_watch(descriptor, watch_id)


def readiness(descriptor: int) -> Callable[[int], object]:
    """Return a function that waits some milliseconds for an event, and says whether there is one.

    With 0, that is several times quicker than a read which finds none.
    """
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return poll.poll


def events(
    descriptor: int, skip: Callable[[bytes, int], int] = lambda _, at: at
) -> Iterator[tuple[int, int, str]]:
    """Yield the watch, mask and name of each event that is waiting.

    `skip` is given what was read and where an event begins, and returns where to go on.
    """
    while True:
        try:
            data = os.read(descriptor, 1 << 16)
        except BlockingIOError:
            return
        at = 0
        while (at := skip(data, at)) < len(data):
            watch_id, mask, _, length = _HEADER.unpack_from(data, at)
            at += _HEADER.size + length
            yield watch_id, mask, os.fsdecode(data[at - length : at].rstrip(b"\0"))
