"""A file's status, as the observer reports it and the gateway compares it."""

import os
from typing import NamedTuple


class FileStatus(NamedTuple):
    inode: int
    """Its number includes its device's."""
    mode: int
    links: int
    size: int
    modified: int
    changed: int
    accessed: int


def status_of(path: str) -> FileStatus | None:
    """Of a link itself, and not of its target."""
    try:
        found = os.lstat(path)
    except OSError:
        return None
    times = found.st_mtime_ns, found.st_ctime_ns, found.st_atime_ns
    inode = found.st_dev << 64 | found.st_ino
    return FileStatus(inode, found.st_mode, found.st_nlink, found.st_size, *times)
