"""Reaches the places where mounts go, for the programs that add them."""

import contextlib
import os
from collections.abc import Iterator

from . import kernel

FOLDER, FILE, NOTHING = "\0folder", "\0file", ""
"""What to put at a place, where that is not a link's target."""
_BY_DESCRIPTORS = 0x4 | 0x40


@contextlib.contextmanager
def opened(path: str, start: int | None = None) -> Iterator[int]:
    """Open a path one name at a time, following no link, since a command may be racing us."""
    at = os.open("/", os.O_PATH) if start is None else os.dup(start)
    try:
        for name in filter(None, path.split("/")):
            at, above = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=at), at
            os.close(above)
        yield at
    finally:
        os.close(at)


def attach(tree: int, target: str, start: int | None = None) -> None:
    """Put a loose mount at a path, or move one there."""
    with opened(target, start) as place:
        kernel.syscall("move_mount", tree, b"", place, b"", _BY_DESCRIPTORS)
