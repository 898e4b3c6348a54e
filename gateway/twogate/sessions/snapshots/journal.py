"""A plain file that notes the calls during which nothing changes, to spare each a transaction.

One gateway at a time may append, under a token that the store holds too. Whoever next writes to the
store first closes the journal and replays it. So the store's readers see those calls, even if their
gateway was killed.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

if sys.platform == "linux":
    import fcntl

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
        self._heading, self._size = heading, self._write(heading, 0)

    def append(self, entry: object) -> bool:
        """Append an entry. Return False if the journal is full, or is no longer ours."""
        heading = self._heading
        if not heading or self._size > _LONGEST:
            return False
        line, self._heading = f"{_encode(entry)}\n".encode(), b""
        with suppress(OSError), self._locked():
            if self._read(len(heading)) == heading and self._write(line, self._size) == len(line):
                self._heading, self._size = heading, self._size + len(line)
        return bool(self._heading)

    def close_to_appends(self, token: str) -> list[Any]:
        """Stop appends and return the entries, which stay in the file in case of a rollback."""
        self._heading = b""
        with self._locked():
            self._write(_CLOSED, 0)
            heading, *lines = self._read(os.fstat(self._file).st_size).split(b"\n")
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

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # Without inotify no call is known to have changed nothing, so only Linux starts a journal.
        if sys.platform == "linux":
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            yield
        finally:
            if sys.platform == "linux":
                fcntl.flock(self._file, fcntl.LOCK_UN)

    def _read(self, size: int) -> bytes:
        os.lseek(self._file, 0, os.SEEK_SET)
        return os.read(self._file, size)

    def _write(self, data: bytes, at: int) -> int:
        os.lseek(self._file, at, os.SEEK_SET)
        return os.write(self._file, data)
