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


class Premises:
    def __init__(self, pid: int) -> None:
        """`pid` is in the sandbox, whose mounts must stay as they are, like the host's."""
        self._resources = contextlib.ExitStack()
        self._changes = select.poll()
        self._inotify: int | None = None
        self._names: dict[int, set[str | None]] = {}
        self._watches: dict[str, int | None] = {}
        self._facts: dict[Hashable, Callable[[], bool]] = {}
        self._holding = self._complete = False
        with contextlib.suppress(OSError):
            for process in ("self", pid):
                self._follow(os.open(f"/proc/{process}/mountinfo", os.O_RDONLY), select.POLLPRI)
            self._inotify = self._follow(inotify.create(), select.POLLIN)

    def _follow(self, descriptor: int, event: int) -> int:
        self._resources.callback(os.close, descriptor)
        self._changes.register(descriptor, event)
        return descriptor

    def hold(self) -> bool:
        """Once false, it stays so until the next recording."""
        held, self._holding = self._holding, False
        self._holding = held and not self._noticed() and all(f() for f in self._facts.values())
        return self._holding

    def _noticed(self) -> bool:
        noticed = False
        for descriptor, _ in self._changes.poll(0):
            if descriptor != self._inotify:
                noticed = True
                continue
            for watch, mask, name in inotify.events(descriptor):
                if (names := self._names.get(watch)) is None:
                    noticed |= bool(mask & inotify.OVERFLOW)
                else:
                    noticed |= not name or None in names or _folded(name) in names
        return noticed

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """The premises become whatever the block looks at."""
        self._holding = False
        if self._inotify is None:
            yield
            return
        self._noticed()
        earlier, self._names, self._watches, self._facts = self._names, {}, {}, {}
        self._complete = True
        token = plan_inputs.recorder.set(self)
        try:
            yield
            self._holding = self._complete
        finally:
            plan_inputs.recorder.reset(token)
            for watch in earlier.keys() - self._names.keys():
                inotify.forget(self._inotify, watch)

    def name(self, folder: str, name: str | None) -> None:
        if folder not in self._watches:
            self._watches[folder] = self._watch(folder)
        if (watch := self._watches[folder]) is not None:
            self._names.setdefault(watch, set()).add(name and _folded(name))

    def path(self, path: str, *, listed: bool) -> None:
        if self._complete:
            real, _ = follow(path)
            if listed:
                self.name(real, None)

    def fact(self, key: Hashable, holds: Callable[[], bool]) -> None:
        # If two looks disagree, the first is the one that no longer holds.
        self._facts.setdefault(key, holds)

    def _watch(self, folder: str) -> int | None:
        """For a folder that is absent or shut, the watch on the one above it is enough."""
        if self._inotify is None or not self._complete:
            return None
        try:
            opened = os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                self._complete = inotify.is_local(opened)
            finally:
                os.close(opened)
            return inotify.watch(self._inotify, folder, inotify.STATUS)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except PermissionError:
            self._complete &= not os.access(folder, os.X_OK)
        except OSError:
            self._complete = False
        return None

    def close(self) -> None:
        self._holding, self._inotify = False, None
        self._resources.close()
