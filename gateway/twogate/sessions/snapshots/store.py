"""Stores snapshots in a SQLite file in the state folder, shared by a workspace's processes.

Contents are encrypted, since any file may hold a token and undo needs every byte.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import apsw
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from twogate.config.settings import GIB
from twogate.errors import GatewayError
from twogate.sessions.snapshots import trees
from twogate.sessions.snapshots.journal import Journal
from twogate_audit.errors import AuditError
from twogate_audit.log.folder import Folder

KEPT_DAYS, MOST_BYTES = 14, 2 * GIB
UNDO = "undo-"
"""The prefix of an undo's id."""
OPEN = "workspace = ? AND after IS NULL"
DAY, _BUSY_MS = 86400, 120_000
KEY_NAME = "snapshots.key"
_NONCE_BYTES, _TAG_BYTES = 12, 16
_VERSION = 2
_SCHEMA = """
CREATE TABLE IF NOT EXISTS contents (digest TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS spans (
    id TEXT NOT NULL UNIQUE, session TEXT NOT NULL, workspace BLOB NOT NULL, time REAL NOT NULL,
    secrets TEXT NOT NULL, targets TEXT, rules TEXT NOT NULL, before TEXT NOT NULL, after TEXT,
    finished INTEGER NOT NULL, overlaps INTEGER NOT NULL, prompted INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS journal (
    token TEXT NOT NULL, workspace BLOB NOT NULL, rules TEXT NOT NULL, root TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS by_session ON spans (session);
CREATE INDEX IF NOT EXISTS still_open ON spans (workspace) WHERE after IS NULL;
CREATE INDEX IF NOT EXISTS uneventful ON spans (session) WHERE finished AND before = after;
"""
_TO_VERSION_2 = "ALTER TABLE spans ADD notes TEXT; ALTER TABLE spans ADD ended REAL;"


class Span(NamedTuple):
    """A call or an undo, between its two snapshots."""

    id: str
    session: str
    workspace: bytes
    time: float
    secrets: str
    """The config's path and secret patterns, as JSON, for later snapshots made without it."""
    targets: str | None
    """The paths that the call writes, as JSON.

    A list names all of them. An object's `named` lists only some.
    """
    rules: str = ""
    before: str = ""
    after: str | None = None
    finished: bool = False
    overlaps: int = 0
    prompted: bool = False
    """The agent asked its user after the first snapshot, who may have edited meanwhile."""
    notes: str | None = None
    """The digest of its `Attribution`. Empty if every change is simply the call's."""
    ended: float | None = None

    @property
    def uncertain(self) -> str | None:
        """Why the span's changes may not all be the call's, or None."""
        return "unfinished" if not self.finished else "overlapped" if self.overlaps else None


class BusyError(GatewayError):
    """A step cannot be done at once, as when another process is writing."""


class SnapshotStore:
    """Spans, and encrypted contents by digest. Use it from one thread at a time."""

    def __init__(self, state_dir: Path, file: Path | None = None) -> None:
        self.path = file or self.file(state_dir)
        with self._explained():
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            self._db = apsw.Connection(str(self.path), flags=apsw.SQLITE_OPEN_READWRITE)
            self._db.set_busy_timeout(_BUSY_MS)
            deadline = time.monotonic() + _BUSY_MS / 1000
            while self._must_wait_for_schema(deadline):
                time.sleep(0.01)
            self.run("PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 16777216")
            self._journal = Journal(self.path.with_name(f"{self.path.name}-calls"))
        self._is_durable: bool | None = None
        self._had_journal = False

    def _must_wait_for_schema(self, deadline: float) -> bool:
        """Create or upgrade the schema. Return True if it is locked, so as to try again."""
        try:
            if (version := self.run("PRAGMA user_version")[0][0]) in (0, 1):
                self.run("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
                self.run("BEGIN IMMEDIATE")
                if self.run("PRAGMA user_version")[0][0] < _VERSION:  # unless another was quicker
                    self.run(f"{_SCHEMA} {_TO_VERSION_2} PRAGMA user_version = {_VERSION}")
                self.run("COMMIT")
            elif version != _VERSION:
                self._db.close()
                raise GatewayError(
                    f"{self.path} has schema version {version}, but this release reads version"
                    f" {_VERSION}; upgrade Twogate"
                )
        except apsw.BusyError:  # the first switch to WAL ignores the busy timeout
            if time.monotonic() > deadline:
                raise
            return True
        return False

    @staticmethod
    def file(state_dir: Path, workspace: bytes | None = None) -> Path:
        """Return a workspace's store, or without one the file that holds only the version."""
        own = f"-{sha256(workspace).hexdigest()[:16]}" if workspace else ""
        return state_dir / f"snapshots{own}.sqlite"

    @staticmethod
    def files(state_dir: Path) -> list[Path]:
        return sorted(state_dir.glob("snapshots*.sqlite"))

    def run(self, sql: str, *values: Any) -> list[Any]:
        try:
            return self._db.execute(sql, values).fetchall()
        except apsw.BusyError:
            raise
        except (apsw.Error, OSError) as error:
            raise self._explanation(error) from error

    @contextmanager
    def writing(self, *, on_loop: bool = False) -> Iterator[None]:
        """Open a transaction, and first move the journal's calls into the store.

        Contents and the span that needs them are committed together, so no sweep can come between.
        With `on_loop` it waits neither for another process nor for the disk.
        """
        with self._explained():
            if self._is_durable is not (not on_loop):
                self.run(f"PRAGMA synchronous = {'NORMAL' if on_loop else 'FULL'}")
                self._db.set_busy_timeout(0 if on_loop else _BUSY_MS)
                self._is_durable = not on_loop
            self.run("BEGIN IMMEDIATE")
            try:
                self._had_journal = self._replay_journal(on_loop)
                yield
                self.run("COMMIT")
            finally:
                if self._db.in_transaction:
                    self.run("ROLLBACK")

    def start_journal(self, workspace: bytes, rules: str, root: str) -> bool:
        """Start a journal, unless this transaction replayed one that a rollback would need."""
        if self._had_journal:
            return False
        token = os.urandom(16).hex()
        self.run("INSERT INTO journal VALUES (?, ?, ?, ?)", token, workspace, rules, root)
        self._journal.start(token)
        return True

    def journal_begin(self, span: Span) -> bool:
        """Journal a span's start, outside a transaction. Return False if it is closed or full."""
        entry = span.id, span.session, span.time, span.secrets, span.targets, span.prompted
        return self._journal.append(entry)

    def journal_end(self, span_id: str) -> bool:
        """Journal the end of a span in which nothing changed, as `journal_begin` does."""
        return self._journal.append(span_id)

    def _replay_journal(self, on_loop: bool) -> bool:
        found = self.run("SELECT * FROM journal")
        if not found:
            self._journal.clear()
            return False
        token, workspace, rules, root = found[0]
        deadline = time.monotonic() + (0 if on_loop else _BUSY_MS / 1000)
        while True:
            try:
                entries = self._journal.close_to_appends(token)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise BusyError(f"another process holds {self.path}") from None
                time.sleep(0.001)
        self._replay(entries, workspace, rules, root)
        self.run("DELETE FROM journal")
        return True

    def _replay(self, entries: list[Any], workspace: bytes, rules: str, root: str) -> None:
        """Store the journal's spans, counting for each the others that were open during it."""
        stored = {span.id for span in self.spans(OPEN, workspace)}
        running: dict[str, tuple[int, int, list[Any]]] = {}
        ended: dict[str, list[tuple[int, int, list[Any]]]] = {}
        begun = 0
        for entry in entries:
            if isinstance(entry, list):
                begun += 1
                running[entry[0]] = begun, len(stored) + len(running), entry
            elif entry in running:
                turn, met, call = running.pop(entry)
                # As in `drop_uneventful`, a span is kept only until a newer one has ended.
                newer = [each for each in ended.get(call[1], ()) if each[0] > turn]
                ended[call[1]] = [*newer, (turn, met + begun - turn, call)]
            elif entry in stored:
                stored.remove(entry)
                closed = "after = before, finished = 1, overlaps = overlaps + ?"
                self.run(f"UPDATE spans SET {closed} WHERE id = ?", begun, entry)
        self.run(f"UPDATE spans SET overlaps = overlaps + ? WHERE {OPEN}", begun, workspace)
        rows = [(turn, met + begun - turn, call) for turn, met, call in running.values()]
        rows += (row for kept in ended.values() for row in kept)
        for _, overlaps, (id_, session, when, secrets, targets, prompted) in sorted(rows):
            after, finished = (None, False) if id_ in running else (root, True)
            span = Span(id_, session, workspace, when, secrets, targets, rules, root, after)
            self.add(span._replace(finished=finished, overlaps=overlaps, prompted=prompted))
        for session, kept in ended.items():
            self.drop_uneventful(session, workspace, before=kept[-1][2][0])

    def drop_uneventful(self, session: str, workspace: bytes, before: str) -> None:
        """Delete a session's spans that changed nothing and are older than the span `before`.

        That one stays, since the next snapshot needs its ignore rules.
        """
        uneventful = "session = ? AND finished AND before = after AND workspace = ?"
        older = "rowid < (SELECT rowid FROM spans WHERE id = ?)"
        chosen = f"{uneventful} AND {older} AND coalesce(notes, '') = ''"
        self.run(f"DELETE FROM spans WHERE {chosen}", session, workspace, before)

    @cached_property
    def _cipher(self) -> AESGCM:
        is_first = self.path == self.file(self.path.parent)
        return cipher_in(self.path.parent, may_create=is_first and self.is_empty())

    def is_empty(self) -> bool:
        return not self.run("SELECT 1 FROM contents LIMIT 1")

    def has(self, digest: str) -> bool:
        return bool(self.run("SELECT 1 FROM contents WHERE digest = ?", digest))

    def length(self, digest: str) -> int | None:
        """Return the size of a stored content, or None if it is absent."""
        found = self.run("SELECT length(body) FROM contents WHERE digest = ?", digest)
        return found[0][0] - _NONCE_BYTES - _TAG_BYTES if found else None

    def put(self, body: bytes) -> str:
        """Store a content, and return its digest."""
        digest = sha256(body).hexdigest()
        if not self.has(digest):
            nonce = os.urandom(_NONCE_BYTES)
            encrypted = nonce + self._cipher.encrypt(nonce, body, None)
            self.run("INSERT INTO contents VALUES (?, ?)", digest, encrypted)
        return digest

    def read(self, digest: str) -> bytes:
        """Return a content. Raises GatewayError if it is missing or damaged."""
        for (stored,) in self.run("SELECT body FROM contents WHERE digest = ?", digest):
            with suppress(InvalidTag, ValueError):
                body = self._cipher.decrypt(stored[:_NONCE_BYTES], stored[_NONCE_BYTES:], None)
                if sha256(body).hexdigest() == digest:
                    return body
        raise GatewayError(f"{self.path}: a snapshot has been removed, or is damaged")

    def spans(self, where: str, *values: Any) -> list[Span]:
        """Return the spans that match `where`, which is SQL and must never hold outside text."""
        return [Span(*row) for row in self.run(f"SELECT * FROM spans WHERE {where}", *values)]

    def add(self, span: Span) -> None:
        self.run(f"INSERT OR REPLACE INTO spans VALUES ({','.join('?' * len(span))})", *span)

    def has_expired(self) -> bool:
        """Return whether a span is a day past its time. The slack keeps the costly sweep rare."""
        first = self.spans("1 ORDER BY rowid LIMIT 1")
        return bool(first) and first[0].time < time.time() - (KEPT_DAYS + 1) * DAY

    def prune(self) -> None:
        """Delete the expired spans, and the contents that only they needed."""
        if self.has_expired():
            self.run("DELETE FROM spans WHERE time < ?", time.time() - KEPT_DAYS * DAY)
            self.sweep()

    def size(self) -> int:
        """Return the bytes in use."""
        pages, free, size = self.run("PRAGMA page_count; PRAGMA freelist_count; PRAGMA page_size")
        return int((pages[0] - free[0]) * size[0])

    def needed_by(self, spans: Sequence[Span], *, files: bool = True) -> set[str]:
        """Return the digests of the spans' rules, notes and listings, and optionally files."""
        needed = {digest for span in spans for digest in (span.rules, span.notes) if digest}
        waiting = [root for span in spans for root in (span.before, span.after) if root]
        # Kept separately from `needed`, since a file may hold the same bytes as a listing.
        listed = set()
        while waiting:
            if (folder := waiting.pop()) not in listed:
                listed.add(folder)
                entries = trees.listing(self.read, folder).values()
                needed.update(entry.ref for entry in entries if files and entry.kind == "file")
                waiting += (e.ref for e in entries if e.kind == "folder" and e.ref)
        return needed | listed

    def sweep(self) -> None:
        """Remove the contents that no span needs."""
        needed = self.needed_by(self.spans("1"))
        for (digest,) in self.run("SELECT digest FROM contents"):
            if digest not in needed:
                self.run("DELETE FROM contents WHERE digest = ?", digest)
        self.run("PRAGMA incremental_vacuum")

    def close(self) -> None:
        self._db.close(force=True)
        self._journal.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (apsw.Error, OSError) as error:
            raise self._explanation(error) from error

    def _explanation(self, error: Exception) -> GatewayError:
        kind = BusyError if isinstance(error, apsw.BusyError) else GatewayError
        return kind(f"snapshots cannot be kept in {self.path} ({error})")


def cipher_in(state_dir: Path, *, may_create: bool) -> AESGCM:
    """Load the key. With `may_create`, the caller must hold `snapshots.sqlite`'s write lock."""
    folder = Folder(state_dir)
    file = folder.path / KEY_NAME
    try:
        if (text := folder.read(file)) is None and may_create:
            folder.write(file, text := AESGCM.generate_key(256).hex())
        return AESGCM(bytes.fromhex(text or ""))
    except ValueError as error:
        raise GatewayError(
            f"{file} is missing or damaged. Restore it, or delete it and the snapshots"
        ) from error
    except AuditError as error:
        raise GatewayError(f"snapshots cannot be kept: {error}") from error
