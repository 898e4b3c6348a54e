"""Which calls are running now, in any process on this machine.

A running call holds a lock on one byte of an empty file. The kernel lets go when the process
dies, so nothing is left to clean up, and letting go needs no room on the disk.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from twogate_audit.errors import file_errors

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, byte: int, *, shared: bool) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _unlock(descriptor: int, byte: int) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int, byte: int, *, shared: bool) -> None:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.lockf(descriptor, kind | fcntl.LOCK_NB, 1, byte)

    def _unlock(descriptor: int, byte: int) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, byte)


@dataclass
class _LockFile:
    descriptor: int
    held: set[str] = field(default_factory=set)


# POSIX locks belong to the process, and closing any descriptor of a file drops them all.
# So the process keeps one descriptor for each file, and a note of what it holds.
_files: dict[Path, _LockFile] = {}
_guard = threading.Lock()


class LocalRunning:
    def __init__(self, folder: Path) -> None:
        self._path = folder.resolve() / "running.lock"
        self._own: set[str] = set()

    @contextmanager
    def _opened(self) -> Iterator[_LockFile]:
        """Lend the lock file to one thread."""
        with _guard, file_errors(self._path):
            if (file := _files.get(self._path)) is None:
                descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
                file = _files[self._path] = _LockFile(descriptor)
            try:
                yield file
            finally:
                if not file.held:
                    os.close(_files.pop(self._path).descriptor)

    def hold(self, call: str) -> bool:
        with self._opened() as file:
            if call in file.held:
                return False
            _lock(file.descriptor, _byte(call), shared=False)
            file.held.add(call)
            self._own.add(call)
            return True

    def release(self, call: str) -> None:
        with _guard:
            if call not in self._own:
                return
            self._own.remove(call)
        with self._opened() as file:
            file.held.remove(call)
            _unlock(file.descriptor, _byte(call))

    def release_all(self) -> None:
        for call in list(self._own):
            self.release(call)

    def includes(self, call: str) -> bool:
        with self._opened() as file:
            if call in file.held:
                return True
            try:
                _lock(file.descriptor, _byte(call), shared=True)
            except (BlockingIOError, PermissionError):
                return True
            _unlock(file.descriptor, _byte(call))
            return False


def _byte(call: str) -> int:
    return int.from_bytes(sha256(call.encode()).digest()[:5])
