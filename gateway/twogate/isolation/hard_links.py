"""Finds hard links to secrets. Such a link gives a secret a name that no pattern matches."""

import contextlib
import functools
import glob
import os
import stat
import time
from collections.abc import Iterable, Iterator

from twogate.isolation.secrets import Secrets

Inode = tuple[int, int]
"""A device, and a file's number on it."""

# Enough for `~/.gnupg/private-keys-v1.d/KEY`. These folders are listed for every call.
_DEPTH = 2
# The kernel stamps files from a clock that lags by up to a tick.
_TICK = 0.02


def shared_inode(found: os.stat_result) -> Inode | None:
    """Return the inode of a non-empty file with several names. Package managers link empty ones."""
    is_shared = stat.S_ISREG(found.st_mode) and found.st_nlink > 1 and found.st_size > 0
    return (found.st_dev, found.st_ino) if is_shared else None


def shared_files(paths: Iterable[str], depth: int = _DEPTH) -> Iterator[tuple[str, Inode]]:
    """Yield the files with more than one name, among these paths and in these folders."""
    for path in paths:
        with contextlib.suppress(OSError):
            found = os.stat(path)
            if inode := shared_inode(found):
                yield path, inode
            elif depth and stat.S_ISDIR(found.st_mode):
                yield from shared_files(
                    (os.path.join(path, n) for n in os.listdir(path)), depth - 1
                )


def is_link_to_secret(path: str, workspace: str, secrets: Secrets) -> bool:
    """Return whether a file is a hard link to a secret. The policy asks this for every tool."""
    try:
        found = os.stat(path)
    except OSError:
        return False
    if (inode := shared_inode(found)) is None:
        return False
    # A new name changes the file's change time, so a search since then has seen all its names.
    if found.st_ctime > _search(workspace, secrets)[0] - _TICK:
        _search.cache_clear()
    return inode in _search(workspace, secrets)[1]


@functools.lru_cache(maxsize=4)
def _search(workspace: str, secrets: Secrets) -> tuple[float, set[Inode]]:
    """Return when the search began, and the inodes of the secrets that have several names."""
    began, named = time.time(), [path for _, place in secrets.places for path in glob.glob(place)]
    for parent, folders, files in os.walk(workspace):
        named += (os.path.join(parent, n) for n in filter(secrets.could_be_named, folders + files))
    return began, {inode for path, inode in shared_files(named) if secrets.covers(path)}
