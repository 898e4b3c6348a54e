"""Which calls are running now, in any process on this machine.

A running call holds a lock on one byte of an empty file. The kernel lets go when the process
dies, so nothing is left to clean up, and letting go needs no room on the disk.
"""

import os
import sys
import threading
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

import msgspec

from twogate_audit.errors import file_error

T = TypeVar("T")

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


class _LockFile(msgspec.Struct):
    descriptor: int
    held: dict[str, int] = msgspec.field(default_factory=dict)
    """The byte that is locked for each call."""


# POSIX locks belong to the process, and closing any descriptor of a file drops them all.
# So the process keeps one descriptor for each file, and a note of what it holds.
_files: dict[str, _LockFile] = {}
_guard = threading.Lock()


class LocalRunning:
    def __init__(self, folder: Path) -> None:
        self._path = str(folder.resolve() / "running.lock")
        self._own: set[str] = set()

    def hold(self, call: str) -> bool:
        return self._with_file(self._hold, call)

    def release(self, call: str) -> None:
        if call in self._own:
            self._with_file(self._release, call)

    def release_all(self) -> None:
        for call in list(self._own):
            self.release(call)

    def includes(self, call: str) -> bool:
        return self._with_file(self._includes, call)

    def _with_file(self, work: Callable[[_LockFile, str], T], call: str) -> T:
        """Lend the lock file to one thread."""
        with _guard:
            try:
                if (file := _files.get(self._path)) is None:
                    descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
                    file = _files[self._path] = _LockFile(descriptor)
                try:
                    return work(file, call)
                finally:
                    if not file.held:
                        os.close(_files.pop(self._path).descriptor)
            except OSError as error:
                raise file_error(self._path, error) from error

    def _hold(self, file: _LockFile, call: str) -> bool:
        if call in file.held:
            return False
        _lock(file.descriptor, byte := _byte(call), shared=False)
        file.held[call] = byte
        self._own.add(call)
        return True

    def _release(self, file: _LockFile, call: str) -> None:
        if call in self._own:  # unless another thread has just released it
            self._own.remove(call)
            _unlock(file.descriptor, file.held.pop(call))

    def _includes(self, file: _LockFile, call: str) -> bool:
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
