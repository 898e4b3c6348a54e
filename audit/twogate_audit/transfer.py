"""Moving a log from SQLite into PostgreSQL, so that at no moment both can be appended to.

SQLite's write lock is held while the log is verified and copied. The file is then frozen, and only
after that is the copy committed. So a move that is cut short has changed nothing, or has left a
frozen file, and the next one goes by whether the database has the log.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path

from twogate_audit.errors import IntegrityError, StorageError
from twogate_audit.log.erasures import Erasures
from twogate_audit.log.folder import Folder
from twogate_audit.log.log import Log
from twogate_audit.log.place import Place, postgres_store
from twogate_audit.read.listing import list_calls
from twogate_audit.read.selection import Selection
from twogate_audit.stores.postgres.schema import PRIMARY_KEYS
from twogate_audit.stores.sqlite.scrub import opened_directly, scrub
from twogate_audit.stores.store import Row, Store, Transaction
from twogate_audit.verify import Progress, Verified, verify

_TABLES = {table: key for table, key in PRIMARY_KEYS.items() if table != "version"}
"""The tables to copy, with their keys. Both stores have the same columns, in the same order."""
_BATCH_ROWS, _BATCH_BYTES = 200, 4 << 20


def retired_file(files: Folder) -> Path:
    """Return where a move leaves the SQLite file."""
    return files.path / "log.moved.sqlite"


def erase_from_retired(log: Log) -> None:
    """Delete the payloads that the log has erased from the file that a move left behind."""
    if not (path := retired_file(log.folder)).exists():
        return
    with log.store.reading() as transaction:
        erased = Erasures.of(transaction)
    with opened_directly(path) as file:
        file.execute("PRAGMA secure_delete = ON").fetchall()
        with file:
            seqs = [row for row in file.execute("SELECT seq FROM payloads") if row[0] in erased]
            file.executemany("DELETE FROM payloads WHERE seq = ?", seqs)
            if file.table_exists(None, "parts"):  # a frozen file keeps the schema that it had
                file.execute("DELETE FROM part_uses WHERE seq NOT IN (SELECT seq FROM payloads)")
                file.execute("DELETE FROM parts WHERE digest NOT IN (SELECT digest FROM part_uses)")
    scrub(path)


def move(place: Place, progress: Progress) -> Verified:
    """Move the log in the place's folder into its database, and verify it there."""
    files = place.files
    assert place.database
    if files.database.exists():
        files.make_private()
        # Its keys are where they were made, unless `keys` was set before the database was.
        has_own_keys = Folder(files.path).signing_key.exists()
        old = replace(place, database=None, keys=None if has_own_keys else place.keys)
        with closing(postgres_store().create(place.database)) as target:
            if not _has_arrived(files, target):
                _transfer(old, files, target, progress)
        _retire(old.files, files)
    elif not retired_file(files).exists():
        raise StorageError(f"there is no log in {files.path} to move")
    return verify(place, progress=progress)


def _has_arrived(files: Folder, target: Store) -> bool:
    """Return whether an earlier move was committed. If it was not, unfreeze the file."""
    with target.writing() as there, opened_directly(files.database) as file:
        version = file.execute("PRAGMA user_version").get
        if version < 0:
            last = file.execute(
                "SELECT seq, body FROM records ORDER BY seq DESC LIMIT 1"
            ).fetchone()
            note = file.execute(
                "SELECT size, note FROM checkpoints ORDER BY size DESC LIMIT 1"
            ).fetchone()
            has_last = not last or there.first(
                "SELECT 1 FROM records WHERE seq = ? AND body = ?", *last
            )
            signed = "SELECT 1 FROM checkpoints WHERE size = ? AND note = ?"
            if has_last and note and there.first(signed, *note):
                return True
        _refuse_used(there, files)
        if version < 0:
            file.execute(f"PRAGMA user_version = {-version}")
    return False


def _transfer(old: Place, files: Folder, target: Store, progress: Progress) -> None:
    with closing(Log.open(old)) as log, ExitStack() as committed_last, log.store.writing() as here:
        _refuse_running(log.store)
        size = verify(old, progress=progress).size
        keys = _keys_to_copy(old.files, files)
        there = committed_last.enter_context(target.writing())
        there.run("SET LOCAL idle_in_transaction_session_timeout = 0")  # a slow disk is no fault
        _refuse_used(there, files)
        for table in _TABLES:
            _copy(table, here, there, lambda done: progress(min(done, size), size))
        for file, text in keys.items():
            files.write(file, text)
        # Every release checks the version in each write, and refuses one that it does not know.
        (version,) = here.first("PRAGMA user_version") or (0,)
        here.run(f"PRAGMA user_version = {-version}")


def _refuse_used(there: Transaction, files: Folder) -> None:
    used = {table for table in _TABLES if there.first(f"SELECT 1 FROM {table} LIMIT 1")}
    only_keys = used <= {"checkpoints", "kept"} and not there.first(
        "SELECT 1 FROM kept WHERE kind NOT IN ('key', 'probe')"
    )
    if used and only_keys:
        raise StorageError(
            f"{files.server} was set up for a new log, with keys of its own, and has no record"
            " yet. To move this log there instead, stop its gateways, run `DROP SCHEMA twogate"
            " CASCADE` as its owner, delete those new keys, and run `twogate state init` again"
            f" with the state folder {files.path}"
        )
    if used:
        raise StorageError(f"{files.server} holds a log already; name an empty database")


def _refuse_running(store: Store) -> None:
    running = list_calls(store, Selection(status="running"))
    if call := next(running, None):
        raise StorageError(
            f"call {call.id} is running, and its outcome would be lost; stop its gateway first"
        )


def _key_files(files: Folder) -> tuple[Path, ...]:
    return files.verifier_key, files.fingerprint_key, files.signing_key


def _keys_to_copy(old: Folder, new: Folder) -> dict[Path, str]:
    absent = {}
    for source, file in zip(_key_files(old), _key_files(new), strict=True):
        text, found = old.read(source), new.read(file)
        if text is not None and found is None:
            absent[file] = text
        elif text is not None and text != found:
            raise IntegrityError(f"{file} is not this log's key; name an empty folder for the keys")
    return absent


def _copy(
    table: str, here: Transaction, there: Transaction, reached: Callable[[int], None]
) -> None:
    every, done = f"SELECT * FROM {table} ORDER BY {_TABLES[table]}", 0
    for batch in _batches(here.rows(every)):
        slots = ", ".join([f"({', '.join('?' * len(batch[0]))})"] * len(batch))
        there.run(f"INSERT INTO {table} VALUES {slots}", *chain(*batch))
        if table == "records":
            reached(done := done + len(batch))
    # Read back now, since the gateway's role could not remove a bad copy once it is committed.
    if any(ours != theirs for ours, theirs in zip_longest(here.rows(every), there.rows(every))):
        raise IntegrityError(f"the copy of the table {table!r} differs from the original")


def _batches(rows: Iterator[Row]) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += sum(len(value) for value in row if isinstance(value, str | bytes))
        if len(batch) == _BATCH_ROWS or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _retire(old: Folder, new: Folder) -> None:
    """Put the SQLite file aside. Each step before the renaming can safely be repeated."""
    new.mark()
    with opened_directly(old.database) as file:
        file.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    retired = retired_file(old)
    try:
        # A second copy of the signing key would outlive its rotation.
        for ours, theirs in zip(_key_files(old), _key_files(new), strict=True):
            if ours.exists() and theirs.exists() and not ours.samefile(theirs):
                ours.unlink()
        for suffix in ("", "-wal", "-shm"):
            if (part := Path(f"{old.database}{suffix}")).exists():
                part.replace(f"{retired}{suffix}")
    except OSError as error:
        raise StorageError(f"{error.filename}: {error.strerror}") from error
