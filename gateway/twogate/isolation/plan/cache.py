"""What a plan took from the host, so that it is made again only when some of that has changed.

The kernel queues a notice before the call that made the change returns, so a check that finds
none has missed nothing. Where notices cannot be had or trusted, the premises never hold.
"""

import contextlib
import os
import select
import unicodedata
from collections.abc import Callable, Hashable, Iterator

from twogate.isolation import plan_inputs
from twogate.isolation.inside import inotify
from twogate.isolation.paths import follow


def _folded(name: str) -> str:
    """A folder may ignore case."""
    return unicodedata.normalize("NFD", name).casefold()


class PlanCache:
    def __init__(self, pid: int) -> None:
        """`pid` is in the sandbox, whose mounts must stay as they are, like the host's."""
        self._resources = contextlib.ExitStack()
        self._changes = select.poll()
        self._inotify: int | None = None
        self._names: dict[int, set[str | None]] = {}
        self._watches: dict[str, int | None] = {}
        self._conditions: dict[Hashable, Callable[[], bool]] = {}
        self._is_valid = self._is_complete = False
        with contextlib.suppress(OSError):
            for process in ("self", pid):
                self._poll_for(os.open(f"/proc/{process}/mountinfo", os.O_RDONLY), select.POLLPRI)
            self._inotify = self._poll_for(inotify.create(), select.POLLIN)

    def _poll_for(self, descriptor: int, event: int) -> int:
        self._resources.callback(os.close, descriptor)
        self._changes.register(descriptor, event)
        return descriptor

    def is_valid(self) -> bool:
        """Once false, it stays so until the next recording."""
        was_valid, self._is_valid = self._is_valid, False
        self._is_valid = (
            was_valid and not self._has_changes() and all(f() for f in self._conditions.values())
        )
        return self._is_valid

    def _has_changes(self) -> bool:
        changed = False
        for descriptor, _ in self._changes.poll(0):
            if descriptor != self._inotify:
                changed = True
                continue
            for watch, mask, name in inotify.events(descriptor):
                if (names := self._names.get(watch)) is None:
                    changed |= bool(mask & inotify.OVERFLOW)
                else:
                    changed |= not name or None in names or _folded(name) in names
        return changed

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """The premises become whatever the block looks at."""
        self._is_valid = False
        if self._inotify is None:
            yield
            return
        self._has_changes()
        earlier, self._names, self._watches, self._conditions = self._names, {}, {}, {}
        self._is_complete = True
        token = plan_inputs.recorder.set(self)
        try:
            yield
            self._is_valid = self._is_complete
        finally:
            plan_inputs.recorder.reset(token)
            for watch in earlier.keys() - self._names.keys():
                inotify.forget(self._inotify, watch)

    def note_name(self, folder: str, name: str | None) -> None:
        if folder not in self._watches:
            self._watches[folder] = self._watch(folder)
        if (watch := self._watches[folder]) is not None:
            self._names.setdefault(watch, set()).add(name and _folded(name))

    def note_path(self, path: str, *, listed: bool) -> None:
        if self._is_complete:
            real, _ = follow(path)
            if listed:
                self.note_name(real, None)

    def note_condition(self, key: Hashable, holds: Callable[[], bool]) -> None:
        # If two looks disagree, the first is the one that no longer holds.
        self._conditions.setdefault(key, holds)

    def _watch(self, folder: str) -> int | None:
        """For a folder that is absent or shut, the watch on the one above it is enough."""
        if self._inotify is None or not self._is_complete:
            return None
        try:
            opened = os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                self._is_complete = inotify.is_local(opened)
            finally:
                os.close(opened)
            return inotify.watch(self._inotify, folder, inotify.STATUS)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except PermissionError:
            self._is_complete &= not os.access(folder, os.X_OK)
        except OSError:
            self._is_complete = False
        return None

    def close(self) -> None:
        self._is_valid, self._inotify = False, None
        self._resources.close()
