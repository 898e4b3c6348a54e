"""Clears what SQLite leaves on disk of deleted rows, while other processes use the file."""

import time
from contextlib import closing, suppress
from pathlib import Path

import apsw

from twogate_audit.errors import StorageError

PATIENCE_SECONDS = 10.0
PAUSE_SECONDS = 0.11
"""Longer than the longest sleep of a writer that waits for its turn, so that it gets one."""
_WAIT_MS = 100


def scrub(database: Path) -> None:
    """Empty the write-ahead log, which holds earlier versions of pages.

    The rows must have been deleted under `secure_delete`, which zeroes the room it frees.
    SQLite 3.40 leaves copies of the rows that it moves between pages, and 3.55 does not.
    """
    try:
        with closing(apsw.Connection(str(database), flags=apsw.SQLITE_OPEN_READWRITE)) as db:
            # A checkpoint holds writers up for as long as it waits for readers.
            db.set_busy_timeout(_WAIT_MS)
            deadline = time.monotonic() + PATIENCE_SECONDS
            while time.monotonic() <= deadline:
                with suppress(apsw.BusyError):
                    if not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").get[0]:
                        return
                time.sleep(PAUSE_SECONDS)
    except apsw.Error as error:
        raise StorageError(f"{database}: {error}") from error
    raise StorageError(f"another process is still reading {database} as it was before")
