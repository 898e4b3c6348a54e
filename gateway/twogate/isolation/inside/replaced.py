"""Keeps commands off a protected file while the user replaces it, as their own git does.

The new file has no mount until the gateway adds one, and the lock file that it is made from never
has. A process that lasts could wait for that moment.
"""

import errno
import os
from collections.abc import Mapping

from . import view
from .file_status import status_of

_LOCK = ".lock"
EXCLUSIVE = "exclusive"
"""The operation of an open that fails if the file exists."""


class Replaced:
    """Tells which changes to refuse whether or not a mount is in place just now."""

    def __init__(self, kinds: Mapping[str, str]) -> None:
        self._kinds = kinds
        self._own_locks: dict[str, int] = {}

    def refusal(self, operation: str, path: str) -> int:
        """Return the error for a change to a real path, or 0 if it may go on."""
        if self._kinds.get(path.removesuffix(_LOCK)) != view.PROTECTED or operation == "mkdir":
            return 0
        found = status_of(path)
        if path.endswith(_LOCK):
            # An absent one is refused too, since the user's git may make it at this very moment.
            is_own = found and self._own_locks.get(path) == found.inode
            if is_own or operation == EXCLUSIVE:
                return 0
            if not found and operation in ("remove", "alter"):
                return errno.ENOENT
        elif not found or os.path.isdir(path):
            return 0
        return errno.EBUSY if operation in ("remove", "create") else errno.EROFS

    def forget(self, path: str) -> None:
        """Note that the gateway has taken a lock away. The user's next one may get its inode."""
        self._own_locks.pop(path, None)

    def note_changed(self, path: str) -> None:
        """Note that a command has made or changed a file, so that a lock is known as its own."""
        is_lock = path.endswith(_LOCK) and self._kinds.get(path[: -len(_LOCK)]) == view.PROTECTED
        if is_lock:
            found = status_of(path)
            self._own_locks[path] = found.inode if found else 0
