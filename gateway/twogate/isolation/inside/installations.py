"""Tells from a call's path alone that it only reads the system's files or a toolchain's.

Most traced calls do. Under a FUSE root they need no further look, since a miss outside those
folders or an open of a hidden file in them raises an alarm.
"""

import os
import re
from collections.abc import Mapping

from . import kernel, view
from .channel import Message
from .filters import WRITING
from .syscalls import LOOKUPS

_MOST_REMEMBERED = 10_000
_OPENAT = kernel.NUMBERS["openat"]
# Which argument is the path, by the call's number.
_PATHS = {_OPENAT: 1} | {
    kernel.NUMBERS[name]: index
    for name, (_, index) in LOOKUPS.items()
    if name in kernel.NUMBERS and name != "execve"
}


class Installations:
    """Remembers which folders lie in one of the mounts that `setup["installed"]` lists."""

    def __init__(self, setup: Message) -> None:
        self._kinds: Mapping[str, str] = setup["kinds"]
        self._mounts = {path: self._kinds[path] for path in setup["installed"]}
        self._could_be_secret = re.compile(setup["secret_names"]).match
        self._folders: dict[str, bool] = {}

    def forget(self) -> None:
        """Note that the mounts have changed. Another thread calls this."""
        self._folders = {}

    def is_read_by(self, pid: int, entry: tuple[int, ...]) -> bool:
        """Return whether the call with this number and these arguments is such a read."""
        index = _PATHS.get(entry[0])
        if index is None or (entry[0] == _OPENAT and entry[3] & (WRITING | os.O_NOCTTY)):
            return False
        path = kernel.read_string(pid, entry[index + 1]).decode("utf-8", "surrogateescape")
        folder, _, name = path.rpartition("/")
        folders = self._folders
        if (is_installed := folders.get(folder)) is None:
            if len(folders) > _MOST_REMEMBERED:
                folders.clear()
            # The way there must not depend on a current folder, or on a link in the workspace.
            is_direct = self._holds(folder) or view.kind_at(self._kinds, folder) == view.ABSENT
            is_direct &= folder.startswith("/")
            is_installed = folders[folder] = is_direct and self._holds(os.path.realpath(folder))
        if not is_installed or name == ".." or path in self._kinds:
            return False
        return entry[0] != _OPENAT or not self._could_be_secret(name)

    def _holds(self, path: str) -> bool:
        root = view.covering(self._kinds, path) or ""
        return root in self._mounts and self._mounts[root] == self._kinds.get(root)
