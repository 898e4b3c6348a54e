"""Protected names that no mount can cover: those that are absent, and links.

Mounting over an absent name would leave a stray file in the user's project. So the tracer
refuses a call that names one, and because a second thread could change the name after it was
read, it also checks the names when the call returns, and puts back what was changed.
"""

import os
import time
from collections.abc import Iterable

from . import inotify

ABSENT, OTHER = "", "\0"


def state_of(path: str) -> str:
    """A link's target, ABSENT or OTHER."""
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
    def __init__(self, paths: Iterable[str], notices: int | None = None) -> None:
        """`notices` is an inotify descriptor on the names' folders, which spares most checks."""
        self.states = {path: state_of(path) for path in paths}
        self.names = {os.path.basename(path) for path in self.states}
        self._notices = notices
        self._watched: dict[int, list[str]] = {}
        if notices is None:
            return
        try:
            # Watching a folder again gives the number by which its notices are known.
            for path in self.states:
                watch = inotify.watch(notices, os.path.dirname(path))
                self._watched.setdefault(watch, []).append(path)
        except OSError:
            self._notices = None

    def add(self, paths: Iterable[str]) -> None:
        """Safe from another thread: nothing that a reader holds is changed in place."""
        if added := {path: state_of(path) for path in paths}:
            self._notices = None
            self.states = self.states | added
            self.names = self.names | {os.path.basename(path) for path in added}

    def changes(self) -> dict[str, str]:
        """The names that differ from when they were last accepted, with their earlier state."""
        paths: Iterable[str] = self.states
        if (notices := self._notices) is not None:
            notified = {watch for watch, _, _ in inotify.events(notices)}
            # The notice of an overflow belongs to no watch, and could stand for any.
            if notified <= self._watched.keys():
                paths = [path for watch in notified for path in self._watched[watch]]
        return {path: self.states[path] for path in paths if state_of(path) != self.states[path]}

    def accept(self) -> None:
        """Take the names as they are: whatever changed, no command did it."""
        for path in self.changes():
            self.states[path] = state_of(path)
