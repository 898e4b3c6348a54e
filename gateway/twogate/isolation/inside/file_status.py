"""A file's status, as the observer reports it and the gateway compares it."""

import os
from typing import NamedTuple


class FileStatus(NamedTuple):
    """The fields of `stat` that identify a file and its version. Times are in nanoseconds."""

    inode: int
    """The device and the inode, in one number."""
    mode: int
    links: int
    size: int
    modified: int
    changed: int
    accessed: int

    @property
    def stamp(self) -> tuple[int, int]:
        """The parts that a write changes and a move keeps, even to another file system."""
        return self.size, self.modified


def status_of(path: str) -> FileStatus | None:
    """Return a path's status without following a link, or None if it cannot be read."""
    try:
        found = os.lstat(path)
    except OSError:
        return None
    times = found.st_mtime_ns, found.st_ctime_ns, found.st_atime_ns
    inode = found.st_dev << 64 | found.st_ino
    return FileStatus(inode, found.st_mode, found.st_nlink, found.st_size, *times)
