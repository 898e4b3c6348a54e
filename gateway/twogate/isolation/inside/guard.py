"""Guards the protected names that no mount can cover: those that are absent, and links.

Mounting over an absent name would leave a stray file in the user's project. So the tracer
refuses a call that names one, and because a second thread could change the name after it was
read, it also checks the names when the call returns, and puts back what was changed. A name that
has a mount is guarded too if the host may remove it, since the kernel then takes the mount off.
"""

import contextlib
import os
import time
from collections.abc import Collection, Iterable, Iterator

from . import inotify

ABSENT, OTHER, COVERED = "", "\0", "\0\0"
_NOT_LINKS = (ABSENT, OTHER, COVERED)


def state_of(path: str) -> str:
    """Return a link's target, or else ABSENT, COVERED by a mount, or OTHER."""
    try:
        return os.readlink(path)
    except FileNotFoundError:
        return ABSENT
    except OSError:
        with contextlib.suppress(OSError):
            if _mount_id(path) != _mount_id(os.path.dirname(path)):
                return COVERED
        return OTHER


def _mount_id(path: str) -> str:
    opened = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        with open(f"/proc/self/fdinfo/{opened}") as facts:
            return next((line for line in facts if line.startswith("mnt_id")), "")
    finally:
        os.close(opened)


def put_back(path: str, state: str) -> None:
    """Restore a name. What took its place is kept beside it, in case the user put it there."""
    if os.path.lexists(path):
        # The command may have locked the folder against its owner.
        folder = os.path.dirname(path)
        if not os.access(folder, os.W_OK | os.X_OK):
            os.chmod(folder, os.stat(folder).st_mode | 0o300)
        os.rename(path, f"{path}.refused-{time.time_ns()}")
    if state not in _NOT_LINKS:
        os.symlink(state, path)


class Guard:
    """Remembers the state of each guarded name, and detects changes to it."""

    def __init__(self, paths: Collection[str], *, watch: bool = False) -> None:
        """With `watch`, inotify watches the names' folders, which spares most checks."""
        self._notices: int | None = None
        self._watched: dict[tuple[int, str], str] = {}
        self.states: dict[str, str] = {}
        self.names: set[str] = set()
        with contextlib.suppress(OSError):
            if watch:
                self._notices = inotify.create()
                self._has_notices = inotify.readiness(self._notices)
        self.add(paths)

    def add(self, paths: Collection[str]) -> None:
        """Guard more names. Another thread may call this, since it changes nothing in place."""
        # Watch first, so that no change after the names are read is missed.
        if self._notices is not None:
            try:
                self._watched = self._watched | dict(_watches(self._notices, paths))
            except OSError:
                self._notices = None
        self.states = {path: state_of(path) for path in paths} | self.states
        self.names = self.names | {os.path.basename(path) for path in paths}

    def keep_only(self, paths: Collection[str]) -> None:
        """Guard these names and no others, after the gateway has changed the mounts."""
        self.states = {path: self.states[path] for path in paths if path in self.states}
        self.add(paths)
        self._changes_among(paths)

    def changes(self) -> dict[str, str]:
        """Return the names that changed since they were accepted, with their earlier state."""
        if (notices := self._notices) is None:
            return self._changes_among(self.states)
        if not self._has_notices(0):
            return {}
        events = [(watch, name) for watch, _, name in inotify.events(notices)]
        # An event with no name is an overflow, or the end of a watch, and could stand for any.
        if not all(name for _, name in events):
            return self._changes_among(self.states)
        notified = (self._watched.get((watch, name.casefold())) for watch, name in events)
        return self._changes_among({path for path in notified if path in self.states and path})

    def _changes_among(self, paths: Iterable[str]) -> dict[str, str]:
        """A name that has gone, or has got a mount, governs nothing. That is just noted."""
        changed = {}
        for path in paths:
            earlier, now = self.states[path], state_of(path)
            if now in (ABSENT, COVERED) and earlier in _NOT_LINKS:
                self.states[path] = now
            elif now != earlier:
                changed[path] = earlier
        return changed

    def accept(self) -> list[str]:
        """Accept the names' present state, and return those that changed.

        Call this only when no command can have changed them.
        """
        changed = list(self.changes())
        for path in changed:
            self.states[path] = state_of(path)
        return changed


def _watches(notices: int, paths: Iterable[str]) -> Iterator[tuple[tuple[int, str], str]]:
    for path in paths:
        folder, name = os.path.split(path)
        yield (inotify.watch(notices, folder), name.casefold()), path
