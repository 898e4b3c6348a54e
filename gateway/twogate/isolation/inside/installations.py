"""Tells from a call's path alone that it only reads the system's files or a toolchain's.

Most traced calls do. Under a FUSE root they need no further look, since a miss outside those
folders or an open of a hidden file in them raises an alarm.
"""

import os
import re
from collections.abc import Mapping

from . import view
from .channel import Message

_MOST_REMEMBERED = 20_000


def _remember(verdicts: dict[str, bool], path: str, verdict: bool) -> bool:
    if len(verdicts) > _MOST_REMEMBERED:
        verdicts.clear()
    verdicts[path] = verdict
    return verdict


class Installations:
    """Remembers which paths lie in one of the mounts that `setup["installed"]` lists."""

    def __init__(self, setup: Message) -> None:
        self._kinds: Mapping[str, str] = setup["kinds"]
        self._mounts = {path: self._kinds[path] for path in setup["installed"]}
        self._could_be_secret = re.compile(setup["secret_names"]).match
        self._folders: dict[str, bool] = {}
        self._files: dict[str, bool] = {}

    def forget(self) -> None:
        """Note that the mounts have changed. Another thread calls this."""
        self._folders, self._files = {}, {}

    def has(self, path: str) -> bool:
        """Return whether a look at this path, as the call spells it, stays in such a mount."""
        if path[:1] != "/":
            return False
        folder, _, name = path.rpartition("/")
        folders = self._folders
        if (is_installed := folders.get(folder)) is None:
            # The way there must not depend on a link in the workspace.
            is_direct = self._holds(folder) or view.kind_at(self._kinds, folder) == view.ABSENT
            is_installed = bool(folder) and is_direct and self._holds(os.path.realpath(folder))
            _remember(folders, folder, is_installed)
        return is_installed and name != ".." and path not in self._kinds

    def may_read(self, path: str) -> bool:
        """Return whether it does, and cannot lead to a secret that has no mask yet."""
        files = self._files
        if (verdict := files.get(path)) is not None:
            return verdict
        if not self.has(path):
            return False
        real = os.path.realpath(path) if os.path.islink(path) else path
        names = (each.rpartition("/")[2] for each in (path, real))
        verdict = (real == path or self._holds(real)) and not any(map(self._could_be_secret, names))
        # In a layer, a command can put a link in a file's place.
        is_fixed = all(view.kind_at(self._kinds, each) != view.PRIVATE for each in (path, real))
        return _remember(files, path, verdict) if is_fixed else verdict

    def _holds(self, path: str) -> bool:
        root = view.covering(self._kinds, path) or ""
        return root in self._mounts and self._mounts[root] == self._kinds.get(root)
