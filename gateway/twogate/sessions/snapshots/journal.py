"""A plain file that notes the calls during which nothing changes, to spare each a transaction.

One gateway at a time may append, under a token that the store holds too. Whoever next writes to the
store first closes the journal and replays it. So the store's readers see those calls, even if their
gateway was killed.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

if sys.platform == "linux":
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    _read, _write = os.pread, os.pwrite

else:  # Without inotify no call is known to have changed nothing, so no journal is started.

    def _lock(descriptor: int) -> None: ...

    def _unlock(descriptor: int) -> None: ...

    def _read(descriptor: int, size: int, at: int, /) -> bytes:
        os.lseek(descriptor, at, os.SEEK_SET)
        return os.read(descriptor, size)

    def _write(descriptor: int, data: bytes, at: int, /) -> int:
        os.lseek(descriptor, at, os.SEEK_SET)
        return os.write(descriptor, data)


_OPEN, _CLOSED = b"+", b"-"
# Replaying the journal holds up a call, so it is kept short.
_LONGEST = 1 << 16
_encode = json.JSONEncoder(check_circular=False).encode


class Journal:
    """Every method but `append` needs the store's write lock, and may raise `BlockingIOError`."""

    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._heading = b""
        self._size = 0

    def start(self, token: str) -> None:
        """Empty the journal and open it for appends under this token."""
        heading = _OPEN + token.encode() + b"\n"
        self.clear()
        self._heading, self._size = heading, _write(self._file, heading, 0)

    def append(self, entry: object) -> bool:
        """Append an entry. Return False if the journal is full, or is no longer ours."""
        file, heading = self._file, self._heading
        if not heading or self._size > _LONGEST:
            return False
        line, self._heading = f"{_encode(entry)}\n".encode(), b""
        try:
            _lock(file)
        except OSError:
            return False
        try:
            is_ours = _read(file, len(heading), 0) == heading
            if is_ours and _write(file, line, self._size) == len(line):
                self._heading, self._size = heading, self._size + len(line)
        except OSError:
            return False
        finally:
            _unlock(file)
        return bool(self._heading)

    def close_to_appends(self, token: str) -> list[Any]:
        """Stop appends and return the entries, which stay in the file in case of a rollback."""
        self._heading = b""
        _lock(self._file)
        try:
            _write(self._file, _CLOSED, 0)
            heading, *lines = _read(self._file, os.fstat(self._file).st_size, 0).split(b"\n")
        finally:
            _unlock(self._file)
        complete = lines[:-1] if heading[1:] == token.encode() else []
        while True:
            try:
                return list(json.loads(b"[%b]" % b",".join(complete)))
            except ValueError:  # a power cut may leave any part unwritten
                complete.pop()

    def clear(self) -> None:
        self._heading = b""
        if os.fstat(self._file).st_size:
            os.ftruncate(self._file, 0)

    def close(self) -> None:
        self._heading = b""
        if self._file >= 0:
            os.close(self._file)
            self._file = -1
