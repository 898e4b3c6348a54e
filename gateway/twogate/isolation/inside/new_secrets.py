"""Holds up the opening of a file that may be a secret which the user has only just saved.

A server that reloads on a change opens the file within milliseconds, long before the gateway's
next look at the host.
"""

import contextlib
import os
import re
import signal
import stat
import time
from collections.abc import Callable, Mapping

from . import kernel, masks, view
from .broker import Broker
from .changes import ChangesByCommand
from .file_status import status_of
from .target import Target

_MOST_REMEMBERED = 10_000
# Seconds for which the gateway's list of links is used, unless a command changes one.
_LINKS_CACHED_FOR = 1.0
# Seconds before the sandbox began, in which its plan may have missed a change.
_PLANNED_WITHIN = 5.0


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _inode(found: os.stat_result | None) -> tuple[int, int] | None:
    return found and (found.st_dev, found.st_ino)


class NewSecrets:
    """Has the gateway judge each version of a file that a secret's name leads to."""

    def __init__(
        self, names: str, kinds: Mapping[str, str], broker: Broker, changes: ChangesByCommand
    ) -> None:
        self._could_be_named = re.compile(names).match
        self._kinds, self._broker, self._changes = kinds, broker, changes
        self._judged: set[tuple[int, int, int]] = set()
        self._began, self._mask = time.time() - _PLANNED_WITHIN, _inode(os.stat(masks.MASK))
        self._symbolic: list[str] = []
        """The symbolic links with a secret's name."""
        self._hard: set[tuple[int, ...]] = set()
        """The inodes that have a secret's name and another one."""
        self._links_until = 0.0

    def is_ruled_out(self, name: str) -> bool:
        """Return whether a bare name, opened without following a link, cannot be a secret."""
        if "/" in name or self._could_be_named(name):
            return False
        self._update_links()
        return not (self._symbolic or self._hard)

    def before_open(self, pid: int, target: Target) -> Callable[[int], None] | None:
        """Return once the file has its mask, if it needs one. Call the result with the open's."""
        path, found = target.path, target.found
        is_plain = target.is_direct and not self._has_name(path)
        if self._hide(path, found, is_plain=is_plain):
            target.found = _status(path)

        def after(descriptor: int) -> None:
            # The file may have been saved since, and a link through /proc/self differs for us.
            opened = f"/proc/{pid}/fd/{descriptor}"
            now = _status(opened) if descriptor >= 0 else None
            if _inode(now) != _inode(found) and self._hide(opened, now, is_plain=False):
                os.kill(pid, signal.SIGKILL)

        return None if is_plain else after

    def before_link(self, source: str) -> None:
        """Hide a new secret before it gets another name."""
        self._hide(source, _status(source), is_plain=False)

    def before_removal(self, real: str) -> None:
        """Hide a new secret before it loses the name that shows it to be one."""
        if self._has_name(real):
            self._hide(real, _status(real), is_plain=False)

    def note_changed(self, operation: str, real: str) -> None:
        """Note a command's change, which may have made or moved a link with a secret's name."""
        if operation != "create":
            return
        found = status_of(real)
        is_hard_link = found and stat.S_ISREG(found.mode) and found.links > 1
        if is_hard_link or self._has_name(real) or (self._symbolic and os.path.isdir(real)):
            self._links_until = 0.0

    def _has_name(self, path: str) -> bool:
        return self._could_be_named(path.rpartition("/")[2]) is not None

    def _hide(self, path: str, found: os.stat_result | None, *, is_plain: bool) -> bool:
        """Return whether this was a secret with no mask. A plain path has no link, nor its name."""
        if not found or not stat.S_ISREG(found.st_mode) or not found.st_nlink:
            return False
        is_old = found.st_ctime < self._began
        version = found.st_dev, found.st_ino, found.st_ctime_ns
        if version in self._judged or version[:2] == self._mask:
            return False
        if is_plain and (is_old or not self._is_linked(found)):
            return False
        real = path
        with contextlib.suppress(OSError):
            real = kernel.real_path(path)
        kind = view.kind_at(self._kinds, real)
        # Some programs open each of the system's certificates.
        if kind not in (*view.SHOWN, view.SECRET) or (is_old and kind == view.READ):
            return False
        is_named = self._has_name(path) or self._has_name(real)
        if not is_named and (is_old or not self._is_linked(found)):
            return False
        # Until a change has ended, the gateway cannot know that it is the command's own.
        if self._changes.is_under_way(real):
            return False
        if self._broker.ask("open", real):
            return True
        if len(self._judged) > _MOST_REMEMBERED:
            self._judged.clear()
        self._judged.add(version)
        return False

    def _is_linked(self, found: os.stat_result) -> bool:
        """Return whether a secret's name leads to this file too."""
        if not found.st_size:
            return False
        self._update_links()
        inode = _inode(found)
        return inode in self._hard or any(_inode(_status(each)) == inode for each in self._symbolic)

    def _update_links(self) -> None:
        if time.monotonic() > self._links_until:
            self._symbolic, hard = self._broker.links_to_secrets()
            self._hard = set(map(tuple, hard))
            self._links_until = time.monotonic() + _LINKS_CACHED_FOR
