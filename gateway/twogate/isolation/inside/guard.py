"""Guards the protected names that no mount can cover: those that are absent, and links.

Mounting over an absent name would leave a stray file in the user's project. So the tracer
refuses a call that names one, and because a second thread could change the name after it was
read, it also checks the names when the call returns, and puts back what was changed.
"""

import contextlib
import os
import time
from collections.abc import Collection, Iterable

from . import inotify

ABSENT, OTHER = "", "\0"


def state_of(path: str) -> str:
    """Return a link's target, or else ABSENT or OTHER."""
    try:
        return os.readlink(path)
    except FileNotFoundError:
        return ABSENT
    except OSError:
        return OTHER


def put_back(path: str, state: str) -> None:
    """Restore a name. What took its place is kept beside it, in case the user put it there."""
    if os.path.lexists(path):
        # The command may have locked the folder against its owner.
        folder = os.path.dirname(path)
        if not os.access(folder, os.W_OK | os.X_OK):
            os.chmod(folder, os.stat(folder).st_mode | 0o300)
        os.rename(path, f"{path}.refused-{time.time_ns()}")
    if state not in (ABSENT, OTHER):
        os.symlink(state, path)


class Guard:
    """Remembers the state of each guarded name, and detects changes to it."""

    def __init__(self, paths: Collection[str], *, watch: bool = False) -> None:
        """With `watch`, inotify watches the names' folders, which spares most checks."""
        self._notices: int | None = None
        self._watched: dict[int, list[str]] = {}
        # Watch first, so that no change after the names are read is missed.
        if watch:
            self._watch_folders(paths)
        self.states = {path: state_of(path) for path in paths}
        self.names = {os.path.basename(path) for path in self.states}

    def _watch_folders(self, paths: Iterable[str]) -> None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            notices = inotify.create()
            on_failure.callback(os.close, notices)
            for path in paths:
                watch = inotify.watch(notices, os.path.dirname(path))
                self._watched.setdefault(watch, []).append(path)
            on_failure.pop_all()
            self._notices = notices

    def add(self, paths: Iterable[str]) -> None:
        """Guard more names. Another thread may call this, since it changes nothing in place."""
        if added := {path: state_of(path) for path in paths}:
            self._notices = None
            self.states = self.states | added
            self.names = self.names | {os.path.basename(path) for path in added}

    def changes(self) -> dict[str, str]:
        """Return the names that changed since they were accepted, with their earlier state."""
        paths: Iterable[str] = self.states
        if (notices := self._notices) is not None:
            notified = {watch for watch, _, _ in inotify.events(notices)}
            # The notice of an overflow belongs to no watch, and could stand for any.
            if notified <= self._watched.keys():
                paths = [path for watch in notified for path in self._watched[watch]]
        return {path: self.states[path] for path in paths if state_of(path) != self.states[path]}

    def accept(self) -> None:
        """Accept the names' present state. Call this only when no command can have changed them."""
        for path in self.changes():
            self.states[path] = state_of(path)
