"""Watches single files with fanotify, to learn of a write through a hard link.

A folder's watch hears only of writes through the names in that folder. inotify could watch files
too, but would use up the watches that the user's editor and development server need.
"""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress

from twogate.sessions.snapshots.folders import OpenFolder

if sys.platform == "linux":
    from twogate.isolation.inside.kernel import checked, libc

_CLOSE_ON_EXEC, _NON_BLOCKING, _REPORT_HANDLES = 0x1, 0x2, 0x200
_ADD, _DONT_FOLLOW = 0x1, 0x4
_MODIFY, _STATUS, _CLOSE_WRITE, _GONE = 0x2, 0x4, 0x8, 0x400
_MASK = ctypes.c_uint64(_MODIFY | _STATUS | _CLOSE_WRITE | _GONE)
_ONLY_TO_IDENTIFY, _LONGEST_HANDLE = 0x200, 128
_EVENT, _HANDLE = struct.Struct("IBBHQii"), struct.Struct("Ii")
_HANDLE_AT = _EVENT.size + 12  # after the record's header and the file system's id

Name = tuple[str, str]
"""A folder of the workspace, and a name in it."""


class FileMarks:
    """Needs Linux 5.13, and a file system that has file handles. Otherwise nothing is marked."""

    def __init__(self) -> None:
        self.unmarked: set[Name] = set()
        """The files that may change without any notice."""
        self._names: dict[bytes, tuple[Name, ...]] = {}
        """By file handle, the names under which a file was marked since its last event."""
        self._handle = ctypes.create_string_buffer(_HANDLE.size + _LONGEST_HANDLE)
        self._mount = ctypes.pointer(ctypes.c_int())
        self._handle_flags = _ONLY_TO_IDENTIFY
        self.descriptor: int | None = None
        if sys.platform == "linux":
            with suppress(OSError):
                flags = _CLOSE_ON_EXEC | _NON_BLOCKING | _REPORT_HANDLES
                self.descriptor = checked(libc.fanotify_init(flags, os.O_RDONLY))

    def add(self, name: Name, place: OpenFolder) -> None:
        """Mark a file in an open folder. After each notice of it, it must be marked again."""
        if self.descriptor is not None:
            file = os.fsencode(name[1])
            with suppress(OSError):
                known = self._names.get(handle := self._handle_of(place, file), ())
                flags = _ADD | _DONT_FOLLOW
                checked(libc.fanotify_mark(self.descriptor, flags, _MASK, place.fd, file))
                self._names[handle] = known if name in known else (*known, name)
                return
        self.unmarked.add(name)

    def _handle_of(self, place: OpenFolder, file: bytes) -> bytes:
        _HANDLE.pack_into(self._handle, 0, _LONGEST_HANDLE, 0)
        flags = self._handle_flags
        try:
            checked(libc.name_to_handle_at(place.fd, file, self._handle, self._mount, flags))
        except OSError as error:
            if not (flags and error.errno == errno.EINVAL):
                raise
            self._handle_flags = 0  # Linux before 6.5
            return self._handle_of(place, file)
        return _handle_in(self._handle.raw)

    def changed(self) -> Iterator[Name | None]:
        """Yield the names of the files that have changed, and None if some cannot be told."""
        while self.descriptor is not None:
            try:
                data = os.read(self.descriptor, 1 << 16)
            except BlockingIOError:
                return
            at = 0
            while at < len(data):
                length, _, _, _, mask, _, _ = _EVENT.unpack_from(data, at)
                # The event that tells of an overflow has no handle.
                handle = _handle_in(data[at + _HANDLE_AT : at + length])
                yield from self._names.pop(handle, [None])
                if handle and not mask & _GONE:
                    self._names[handle] = ()
                at += length

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None


def _handle_in(data: bytes) -> bytes:
    """Return the `struct file_handle` that these bytes begin with."""
    return data and data[: _HANDLE.size + _HANDLE.unpack_from(data)[0]]
