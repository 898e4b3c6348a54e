"""Which calls are running now, in any process on this machine.

A running call holds a lock on one byte of an empty file. The kernel lets go when the process
dies, so nothing is left to clean up, and letting go needs no room on the disk.
"""

import os
import sys
import threading
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from twogate_audit.errors import StorageError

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
_files: dict[str, _LockFile] = {}
_guard = threading.Lock()


class _Opened:
    """Lends the lock file to one thread. As a generator it would cost more than the lock does."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)

    def __enter__(self) -> _LockFile:
        _guard.acquire()
        try:
            if self._path not in _files:
                _files[self._path] = _LockFile(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600))
            return _files[self._path]
        except BaseException as error:
            self.__exit__(None, error, None)
            raise

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        try:
            if self._path in _files and not _files[self._path].held:
                os.close(_files.pop(self._path).descriptor)
        finally:
            _guard.release()
        if isinstance(error, OSError):
            raise StorageError(f"{self._path}: {error.strerror}") from error


class LocalRunning:
    def __init__(self, folder: Path) -> None:
        self._opened = _Opened(folder.resolve() / "running.lock")
        self._own: set[str] = set()

    def hold(self, call: str) -> bool:
        with self._opened as file:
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
        with self._opened as file:
            file.held.remove(call)
            _unlock(file.descriptor, _byte(call))

    def release_all(self) -> None:
        for call in list(self._own):
            self.release(call)

    def includes(self, call: str) -> bool:
        with self._opened as file:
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
