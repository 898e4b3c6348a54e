"""Watches what a plan read from the host, so that it is remade only when some of that changes.

The kernel queues an inotify event before the system call that caused it returns, so a check that
finds no event has missed nothing. Where inotify is unavailable or unreliable, the cached plan is
never valid.
"""

import contextlib
import os
import select
import unicodedata
from collections.abc import Callable, Hashable, Iterator

from twogate.isolation import plan_inputs
from twogate.isolation.inside import inotify
from twogate.isolation.paths import follow, opened
from twogate.isolation.plan.quiet_files import Status, quiet_files


def _folded(name: str) -> str:
    """Normalise a name, since a folder may ignore case."""
    return unicodedata.normalize("NFD", name).casefold()


class PlanCache:
    """Knows whether the last plan of one sandbox is still valid. See `plan_inputs`."""

    def __init__(self, pid: int) -> None:
        """`pid` is a process in the sandbox. A change to its mounts or the host's ends a plan."""
        self._resources = contextlib.ExitStack()
        self._changes = select.poll()
        self._inotify: int | None = None
        self._names: dict[int, set[str | None]] = {}
        self._watches: dict[str, int | None] = {}
        self._conditions: dict[Hashable, Callable[[], bool]] = {}
        self._files: dict[str, Status] = {}
        self._is_valid = self._is_complete = self._has_watched_files = False
        with contextlib.suppress(OSError):
            for process in ("self", pid):
                self._poll_for(os.open(f"/proc/{process}/mountinfo", os.O_RDONLY), select.POLLPRI)
            self._quiet_files = quiet_files()
            self._inotify = self._poll_for(inotify.create(), select.POLLIN)

    def _poll_for(self, descriptor: int, event: int) -> int:
        self._resources.callback(os.close, descriptor)
        self._changes.register(descriptor, event)
        return descriptor

    def is_valid(self) -> bool:
        """Return whether the inputs are unchanged. Once false, it stays so until `recording`."""
        was_valid, self._is_valid = self._is_valid, False
        self._is_valid = (
            was_valid
            and not self._has_changes()
            and self._quiet_files.are_unchanged(
                self._files, start_watching=not self._has_watched_files
            )
            and all(holds() for holds in self._conditions.values())
        )
        self._has_watched_files = True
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
        """Replace the watched inputs with those that the block declares."""
        self._is_valid = False
        if self._inotify is None:
            yield
            return
        self._has_changes()
        earlier, self._names, self._watches, self._conditions = self._names, {}, {}, {}
        self._files, self._is_complete = {}, True
        token = plan_inputs.recorder.set(self)
        try:
            yield
            self._is_valid, self._has_watched_files = self._is_complete, False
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

    def note_file(self, path: str) -> None:
        if path not in self._files:
            self.note_path(path, listed=False)
            if status := Status.of(path):
                self._files[path] = status

    def has_file(self, path: str) -> bool:
        return path in self._files

    def note_condition(self, key: Hashable, holds: Callable[[], bool]) -> None:
        # Keep the first: if two reads of one input disagree, the first is out of date.
        self._conditions.setdefault(key, holds)

    def _watch(self, folder: str) -> int | None:
        """Watch a folder. If it is absent or closed to us, the watch on its parent is enough."""
        if self._inotify is None or not self._is_complete:
            return None
        try:
            with opened(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW) as descriptor:
                self._is_complete = inotify.is_local(descriptor)
            return inotify.watch(self._inotify, folder, inotify.NAMES | inotify.STATUS)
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
