"""The store for one machine: a SQLite file that any number of processes share."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import apsw

from twogate_audit.errors import StorageError, file_error, file_errors, on_failure
from twogate_audit.stores.sqlite.running import LocalRunning
from twogate_audit.stores.sqlite.scrub import scrub
from twogate_audit.stores.store import (
    SUMMARY_TABLES,
    Row,
    Step,
    Transaction,
    Value,
    apply_steps,
    drop_summary,
    refuse_newer,
)

_BUSY_SECONDS = 15
UNREADABLE = (apsw.CorruptError, UnicodeDecodeError)
"""What a damaged row raises while it is being read."""

# `node` is the root of the largest complete subtree that ends with the record, so the tree at any
# size is a few lookups away. The columns after it are `records.Index`.
# INSERT OR REPLACE skips delete triggers, hence the guards on insert.
_SCHEMA = """
CREATE TABLE records (
    seq INTEGER PRIMARY KEY, body BLOB NOT NULL, node BLOB NOT NULL,
    type TEXT NOT NULL, id TEXT, call_id TEXT, started TEXT,
    approval_id TEXT, approval TEXT, binding TEXT, expires TEXT, sources TEXT, session TEXT,
    late TEXT
);
CREATE TABLE payloads (seq INTEGER PRIMARY KEY, salt BLOB NOT NULL, body BLOB NOT NULL);
CREATE TABLE checkpoints (size INTEGER PRIMARY KEY, note TEXT NOT NULL);
CREATE TABLE handovers (size INTEGER PRIMARY KEY, note TEXT NOT NULL);
CREATE TABLE kept (kind TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (kind, name));

CREATE INDEX by_id ON records (id) WHERE id IS NOT NULL;
CREATE INDEX by_call_id ON records (call_id) WHERE call_id IS NOT NULL;
CREATE INDEX by_started ON records (started) WHERE started IS NOT NULL;
CREATE INDEX by_approval ON records (approval_id, approval) WHERE approval_id IS NOT NULL;
CREATE INDEX by_binding ON records (binding) WHERE binding IS NOT NULL;
CREATE INDEX by_expires ON records (expires) WHERE expires IS NOT NULL;
CREATE INDEX by_sources ON records (sources) WHERE sources IS NOT NULL;
CREATE INDEX by_erasure ON records (type) WHERE type = 'erasure';
CREATE INDEX by_session ON records (session) WHERE session IS NOT NULL;
CREATE INDEX by_late ON records (late) WHERE late IS NOT NULL;

CREATE TRIGGER records_insert BEFORE INSERT ON records
    WHEN NEW.seq IS NOT coalesce((SELECT max(seq) FROM records) + 1, 0)
    BEGIN SELECT raise(ABORT, 'the log is append-only'); END;
CREATE TRIGGER payloads_insert BEFORE INSERT ON payloads
    WHEN NEW.seq <= (SELECT max(seq) FROM payloads)
    BEGIN SELECT raise(ABORT, 'the log is append-only'); END;
CREATE TRIGGER checkpoints_insert BEFORE INSERT ON checkpoints
    WHEN NEW.size <= (SELECT max(size) FROM checkpoints)
    BEGIN SELECT raise(ABORT, 'the log is append-only'); END;
CREATE TRIGGER handovers_insert BEFORE INSERT ON handovers
    WHEN NEW.size <= (SELECT max(size) FROM handovers)
    BEGIN SELECT raise(ABORT, 'the log is append-only'); END;
""" + "".join(
    f"CREATE TRIGGER {table}_{change} BEFORE {change} ON {table}"
    " BEGIN SELECT raise(ABORT, 'the log is append-only'); END;"
    for table in ("records", "payloads", "checkpoints", "handovers")
    for change in ("update", "delete")
    if (table, change) != ("payloads", "delete")
)
_PART_TABLES = """
CREATE TABLE parts (digest TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE part_uses (seq INTEGER, digest TEXT, PRIMARY KEY (seq, digest)) WITHOUT ROWID;
"""
_PARTS = f"{_PART_TABLES} CREATE INDEX uses_of_part ON part_uses (digest);" + "".join(
    f"CREATE TRIGGER {table}_update BEFORE update ON {table}"
    " BEGIN SELECT raise(ABORT, 'the log is append-only'); END;"
    for table in ("parts", "part_uses")
)
_SUMMARY_TABLES = """
CREATE TABLE summary_counts (
    kind TEXT, grain INTEGER, period TEXT, name TEXT, detail TEXT, amount INTEGER NOT NULL,
    PRIMARY KEY (kind, grain, period, name, detail)
) STRICT, WITHOUT ROWID;
CREATE TABLE summary_bitmaps (
    field TEXT, name TEXT, block INTEGER, bits BLOB NOT NULL, PRIMARY KEY (field, name, block)
) STRICT, WITHOUT ROWID;
CREATE TABLE summary_sessions (
    session TEXT PRIMARY KEY, last_seq INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
"""
_SUMMARY = f"""{_SUMMARY_TABLES}
CREATE INDEX bitmaps_of_block ON summary_bitmaps (block);
CREATE INDEX sessions_by_recency ON summary_sessions (last_seq);
"""
_STEPS: tuple[Step, ...] = (_SCHEMA, _PARTS, _SUMMARY)
_ADDED_TABLES = ("", _PART_TABLES, _SUMMARY_TABLES)
"""The tables that each step adds. An older log on a read-only disk is read with empty ones."""


def _connect(path: Path | str) -> apsw.Connection:
    # A copy kept as evidence may lie where SQLite cannot make its files for sharing.
    if isinstance(path, Path) and not (
        os.access(path.parent, os.W_OK) or os.path.lexists(f"{path}-wal")
    ):
        flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
        return apsw.Connection(f"{path.absolute().as_uri()}?immutable=1", flags=flags)
    return apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE)


class _Connection:
    """One connection, lent to one thread at a time as a transaction."""

    def __init__(self, path: Path | str) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._cursors: list[apsw.Cursor] = []
        try:
            self._db = _connect(path)
        except apsw.Error as error:
            raise StorageError(f"{path}: {error}") from error
        self.is_read_only = self._db.readonly("main")
        self.wait_for_others(True)

    def run(self, sql: str, *values: Value) -> None:
        self._db.execute(sql, values).fetchall()

    def first(self, sql: str, *values: Value) -> Row | None:
        cursor = self._db.execute(sql, values)
        try:
            return cursor.fetchone()
        finally:
            cursor.close()

    def rows(self, sql: str, *values: Value) -> Iterator[Row]:
        self._cursors.append(self._db.execute(sql, values))
        return self._cursors[-1]

    def prepare_to_write(self) -> None:
        deadline = time.monotonic() + _BUSY_SECONDS
        try:
            while True:
                try:
                    self.run("PRAGMA journal_mode = WAL")
                    break
                except apsw.BusyError:  # the first switch to WAL ignores the busy timeout
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.01)
            self.run("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON")
        except apsw.Error as error:
            raise self._explained(error) from error

    def wait_for_others(self, waits: bool) -> None:
        self._db.set_busy_timeout(_BUSY_SECONDS * 1000 if waits else 0)

    @contextmanager
    def transaction(self, begin: str) -> Iterator[Transaction]:
        with self._lock:
            try:
                self.run(begin)
                try:
                    try:
                        yield self
                    finally:
                        # A half-read cursor would pin its snapshot past the transaction's end.
                        while self._cursors:
                            self._cursors.pop().close(force=True)
                    self.run("COMMIT")
                finally:
                    if self._db.in_transaction:
                        self.run("ROLLBACK")
            except (apsw.Error, UnicodeDecodeError) as error:
                raise self._explained(error) from error

    def _explained(self, error: Exception) -> StorageError:
        is_from_system = isinstance(error, apsw.IOError | apsw.CantOpenError)
        code = self._db.system_errno if is_from_system else 0
        return StorageError(f"{self._path}: {error}{f' ({os.strerror(code)})' if code else ''}")

    def close(self) -> None:
        with self._lock:
            self._db.close(force=True)


def _definitions(transaction: Transaction) -> dict[tuple[str, str], str]:
    rows = transaction.rows("SELECT lower(type), name, sql FROM sqlite_schema")
    return {(kind, name): sql for kind, name, sql in rows}


class SqliteStore:
    warnings: Sequence[str] = ()

    def __init__(self, path: Path, steps: Sequence[Step]) -> None:
        self._path, self._steps = path, steps
        self._file = self._identify()
        self.running = LocalRunning(path.parent)
        self._reader, self._writer = _Connection(path), _Connection(path)
        self._readers, self._idle = [self._reader], [self._reader]
        self._stand_ins = ""
        """SQL that gives a reader the tables that an old log lacks, if it cannot be upgraded."""

    @classmethod
    def create(cls, path: Path, steps: Sequence[Step] = _STEPS) -> "SqliteStore":
        """Open for writing, making the file and its tables if need be."""
        # Only a new file is opened here: closing an old one would drop SQLite's locks on it.
        with file_errors(path), suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        store = cls(path, steps)
        with on_failure(store.close):
            store._migrate()
        return store

    @classmethod
    def existing(cls, path: Path, steps: Sequence[Step] = _STEPS) -> "SqliteStore | None":
        """Open for reading. None if no log has been made there. An older schema is upgraded."""
        with file_errors(path):
            try:
                path.stat()
            except FileNotFoundError:
                return None
        store = cls(path, steps)
        with on_failure(store.close):
            with store.reading() as transaction:
                version = store._version(transaction)
            if 0 < version < min(len(steps), len(_ADDED_TABLES)) and store._writer.is_read_only:
                store._steps, store._idle = steps[:version], []
                lacking = "".join(_ADDED_TABLES[version:])
                store._stand_ins = lacking.replace("CREATE TABLE", "CREATE TEMP TABLE")
            elif 0 < version < len(steps):
                store._migrate()
        if version:
            return store
        store.close()
        return None

    def _migrate(self) -> None:
        """Apply all steps or none. Of several processes, the first to get the lock does."""
        self._writer.prepare_to_write()
        with self.writing() as transaction:
            if steps := self._steps[self._version(transaction) :]:
                apply_steps(steps, transaction)
                transaction.run(f"PRAGMA user_version = {len(self._steps)}")
            found = _definitions(transaction)
            if _SUMMARY in self._steps and any(("table", t) not in found for t in SUMMARY_TABLES):
                drop_summary(transaction)
                transaction.run(_SUMMARY)
            self.refuse_altered(transaction)

    def refuse_altered(self, transaction: Transaction) -> None:
        """Raise if the schema differs from a new log's.

        Tables that a backup tool adds do no harm, and nothing relies on the triggers being there.
        """
        with closing(_Connection(":memory:")) as blank, blank.transaction("BEGIN") as fresh:
            apply_steps(self._steps, fresh)
            made = _definitions(fresh)
        found = _definitions(transaction)
        for kind, name in made | found:
            ours, theirs = made.get((kind, name)), found.get((kind, name))
            if ours != theirs and (theirs if kind == "trigger" else ours):
                how = "is missing" if theirs is None else "is not as Twogate makes it"
                raise StorageError(f"{self._path} was altered: its {kind} {name!r} {how}")

    def _version(self, transaction: Transaction) -> int:
        (version,) = transaction.first("PRAGMA user_version") or (0,)
        if -len(self._steps) <= version < 0:
            raise StorageError(
                f"{self._path} was frozen by `twogate state move`. Use the config that names the"
                " database; if the move was cut short, run it again"
            )
        refuse_newer(self._steps, version, str(self._path))
        return int(version)

    def damage(self) -> str | None:
        with self.reading() as transaction:
            (finding,) = transaction.first("PRAGMA integrity_check(1)") or (None,)
        return None if finding == "ok" else str(finding)

    def scrub(self) -> None:
        scrub(self._path)

    def _identify(self) -> tuple[int, int]:
        try:
            status = os.stat(self._path)
        except OSError as error:
            raise file_error(self._path, error) from error
        return status.st_dev, status.st_ino

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        """Give each read a connection of its own, so that a long one delays no other."""
        try:
            reader = self._idle.pop()
        except IndexError:
            reader = self._new_reader()
        try:
            with reader.transaction("BEGIN") as transaction:
                yield transaction
        finally:
            self._idle.append(reader)

    def _new_reader(self) -> _Connection:
        if not self._readers or self._identify() != self._file:
            raise StorageError(f"{self._path} was closed or replaced; start Twogate again")
        self._readers.append(reader := _Connection(self._path))
        with reader.transaction("BEGIN") as transaction:
            transaction.run(self._stand_ins)
        return reader

    @contextmanager
    def without_waiting(self) -> Iterator[None]:
        """Make `writing` fail at once, within this block, if another process is writing."""
        self._writer.wait_for_others(False)
        try:
            yield
        finally:
            self._writer.wait_for_others(True)

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        # SQLite would go on committing to a deleted file.
        if self._identify() != self._file:
            raise StorageError(f"{self._path} was replaced while in use; start Twogate again")
        with self._writer.transaction("BEGIN IMMEDIATE") as transaction:
            self._version(transaction)  # a newer release may have upgraded it meanwhile
            yield transaction

    def close(self) -> None:
        while self._readers:
            self._readers.pop().close()
        self._writer.close()
