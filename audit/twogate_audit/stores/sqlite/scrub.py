"""Clears what SQLite leaves on disk of deleted rows, while other processes use the file."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import apsw

from twogate_audit.errors import StorageError

_GIVE_UP_SECONDS = 10.0
PAUSE_SECONDS = 0.11
"""Longer than the longest sleep of a writer that waits for its turn, so that it gets one."""
_WAIT_MS = 100


@contextmanager
def opened_directly(path: Path, wait_ms: int = 15_000) -> Iterator[apsw.Connection]:
    """Open a database without a store, which would refuse one that a move has frozen."""
    try:
        with closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE)) as db:
            db.set_busy_timeout(wait_ms)
            yield db
    except apsw.Error as error:
        raise StorageError(f"{path}: {error}") from error


def scrub(database: Path) -> None:
    """Empty the write-ahead log, which holds earlier versions of pages.

    The rows must have been deleted under `secure_delete`, which zeroes the room it frees.
    SQLite 3.40 leaves copies of the rows that it moves between pages, and 3.55 does not.
    """
    # A checkpoint holds writers up for as long as it waits for readers.
    with opened_directly(database, _WAIT_MS) as db:
        deadline = time.monotonic() + _GIVE_UP_SECONDS
        while time.monotonic() <= deadline:
            with suppress(apsw.BusyError):
                if not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").get[0]:
                    return
            time.sleep(PAUSE_SECONDS)
    raise StorageError(f"another process is still reading {database} as it was before")
