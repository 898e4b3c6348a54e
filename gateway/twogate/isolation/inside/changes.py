"""Reports what commands change in the host's folders, so that undo can tell whose a change was.

It costs no stop of its own: each of these calls stops anyway, in case it is refused.
"""

import _thread
import contextlib
import os
import select
import stat
from collections.abc import Callable, Sequence

from . import ancestry, inotify
from .channel import Channel, Message
from .file_status import FileStatus, status_of

# An event for each open keeps the kernel from merging two closes into one.
_CLOSE_WRITE, _OPEN = 0x8, 0x20
_MOST_WATCHED, _MOST_WAITING = 256, 64
_MOST_DIGESTS, _LARGEST_DIGESTED = 32, 16 << 20
_REMOVING, _OPENING = ("remove", "create", "overwrite"), ("write", "overwrite")


class ChangesByCommand:
    """Keeps each running command's changes apart. Those of finished commands go under 0."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._lock = channel, _thread.allocate_lock()
        self._open = {0: Changes(channel, self._lock)}
        # Closing an inotify instance takes milliseconds.
        self._spare: list[Changes] = []

    def send(self, message: Message, fds: Sequence[int] = ()) -> None:
        """Send a message under the lock, since two threads share the channel."""
        with self._lock:
            self._channel.send(message, fds)

    def open(self, command: int, *, at_once: bool) -> None:
        changes = self._spare.pop() if self._spare else Changes(self._channel, self._lock)
        changes.command, changes.at_once = command, at_once
        self._open[command] = changes

    def begin(self, pid: int, names: list[tuple[str, str]]) -> Callable[[int], None]:
        """Note a call's operations and real paths. Return a function to call with its result."""
        return self._open.get(ancestry.command_of(pid), self._open[0]).begin(pid, names)

    def is_under_way(self, path: str) -> bool:
        """Return whether a system call that changes this real path has begun and not ended."""
        return any(changes.is_under_way(path) for changes in tuple(self._open.values()))

    def poll(self) -> None:
        for changes in tuple(self._open.values()):
            changes.poll()

    def close(self, command: int) -> None:
        """Send a command's last events."""
        self._open[command].finish()
        if command:
            self._spare.append(self._open.pop(command))


class Changes:
    """Sends one command's changes. Writes are not traced, so inotify reports a file's close.

    A file that is closed more often than the command opened it was written by someone else too.
    """

    def __init__(self, channel: Channel, lock: _thread.LockType) -> None:
        self._channel, self._lock, self.command = channel, lock, 0
        self._inotify: int | None = None
        self._has_notices: Callable[[int], object] = lambda _: False
        self._watched: dict[int, tuple[str, int]] = {}
        """The path and the inode of each watch."""
        self._opens: dict[int, int] = {}
        self._written: set[int] = set()
        self._under_way: dict[int, set[str]] = {}
        """The paths of each thread's system call that has begun and not ended."""
        self._raced: set[int] = set()
        """The threads among those whose path another thread changed or closed meanwhile."""
        self._digests = 0
        self._waiting: list[Message] = []
        self.at_once = False
        """Whether to send each event at once. Batches wake the gateway less often."""

    def begin(self, pid: int, names: list[tuple[str, str]]) -> Callable[[int], None]:
        (operation, path), source = names[-1], names[0][1]
        paths = {source, path}
        with self._lock:
            self._read_notices()
            self._under_way.pop(pid, None)
            if self._under_way and self._note_race(paths):
                self._raced.add(pid)
            self._under_way[pid] = paths
        is_move = len(names) > 1
        moved, before = status_of(source) if is_move else None, status_of(path)
        digest = self._digest(path, before) if before and operation in _REMOVING else ""

        def ended(descriptor: int) -> None:
            told = []
            # The command's call may have finished meanwhile, and left this process running.
            if descriptor >= 0 and pid in self._under_way:
                if is_move:
                    told.append((*names[0], moved, status_of(source)))
                told.append((operation, path, before, after := status_of(path)))
                if operation in _OPENING and after and stat.S_ISREG(after.mode):
                    self._watch(f"/proc/{pid}/fd/{descriptor}", path, after.inode)
            with self._lock:
                raced = pid in self._raced
                self._under_way.pop(pid, None)
                self._raced.discard(pid)
                if told:
                    event = {"pid": pid, "names": told, "digest": digest, "raced": raced}
                    self._waiting.append(event)
                    if self.at_once or len(self._waiting) >= _MOST_WAITING:
                        self._flush()

        return ended

    def is_under_way(self, path: str) -> bool:
        with self._lock:
            return any(path in paths for paths in self._under_way.values())

    def poll(self) -> None:
        """Send waiting events unless that would block. The thread that checks limits calls it."""
        if (self._watched or self._waiting) and self._lock.acquire(False):
            try:
                if select.select((), [self._channel.connection], (), 0)[1]:
                    self._read_notices()
                    self._flush()
            finally:
                self._lock.release()

    def finish(self) -> None:
        """Send the last events, and be ready for another command."""
        with self._lock:
            self._read_notices()
            self._flush()
            for watch in list(self._watched):
                self._forget(watch)
        self._written.clear()
        self._under_way.clear()
        self._raced.clear()
        self._digests = 0

    def _note_race(self, paths: set[str]) -> bool:
        rivals = [pid for pid, own in self._under_way.items() if not own.isdisjoint(paths)]
        self._raced.update(rivals)
        return bool(rivals)

    def _digest(self, path: str, found: FileStatus) -> str:
        """Hash a file that is about to be destroyed, so that undo can recognise its last copy."""
        is_due = stat.S_ISREG(found.mode) and found.inode not in self._written
        if not is_due or self._digests >= _MOST_DIGESTS or not 0 < found.size <= _LARGEST_DIGESTED:
            return ""
        from hashlib import sha256  # here, since most commands would only wait for the import

        self._digests += 1
        with contextlib.suppress(OSError), open(os.open(path, os.O_NONBLOCK), "rb") as file:
            return sha256(file.read(found.size) or b"").hexdigest()
        return ""

    def _watch(self, opened: str, path: str, inode: int) -> None:
        self._written.add(inode)
        with self._lock, contextlib.suppress(OSError):
            if self._inotify is None:
                self._inotify = inotify.create()
                self._has_notices = inotify.readiness(self._inotify)
            watch = inotify.watch(self._inotify, opened, _CLOSE_WRITE | _OPEN)
            self._watched[watch] = path, inode
            self._opens[watch] = self._opens.get(watch, 0) + 1
            if len(self._watched) > _MOST_WATCHED:
                self._forget(next((w for w, count in self._opens.items() if not count), watch))

    def _forget(self, watch: int) -> None:
        assert self._inotify is not None
        inotify.forget(self._inotify, watch)
        del self._watched[watch], self._opens[watch]

    def _read_notices(self) -> None:
        if self._inotify is None or not self._has_notices(0):
            return
        closed: dict[int, FileStatus | None] = {}
        shared = set()
        for watch, mask, _ in inotify.events(self._inotify):
            if mask & _CLOSE_WRITE and watch in self._watched:
                path, inode = self._watched[watch]
                if not self._opens[watch]:
                    shared.add(inode)
                elif self._opens[watch] == 1:
                    self._note_race({path})
                    found = status_of(path)
                    closed[inode] = found if found and found.inode == inode else None
                self._opens[watch] = max(0, self._opens[watch] - 1)
        if closed or shared:
            self._waiting.append({"closed": [*closed.items()], "shared": [*shared]})

    def _flush(self) -> None:
        if events := self._waiting:
            self._waiting = []
            self._channel.send({"type": "changes", "command": self.command, "events": events})
