"""The store for several machines: the schema `twogate` in a PostgreSQL database."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TypeVar

from twogate_audit.errors import StorageError, UnreachableError
from twogate_audit.stores import migrations
from twogate_audit.stores.migrations import Step
from twogate_audit.stores.postgres import schema
from twogate_audit.stores.postgres.connection import Connection, LockedError, Server
from twogate_audit.stores.postgres.running import SharedRunning
from twogate_audit.stores.store import MOST_READERS, Row, Transaction, Value

T = TypeVar("T")

_WRITE_LOCK = "SELECT pg_advisory_xact_lock(1953984359, 1)"
# Or a replica that freezes while it has the write lock would stop all the others.
_IMPATIENT = "SET LOCAL idle_in_transaction_session_timeout = '10s'"
# A gateway has few readers, so calls would pile up for as long as a table is locked.
_HASTY = "SELECT set_config('lock_timeout', '1s', false)"
REST_SECONDS = 4.0
"""For so long after a read has met a lock, others fail at once."""
_VERSION = "SELECT steps FROM version"
_OWNS = """
    SELECT 1 FROM pg_class
    WHERE oid = 'twogate.version'::regclass AND pg_has_role(relowner, 'USAGE')
"""


class _Session(Connection):
    is_hasty = False

    def damage(self) -> str | None:
        """Pages and indexes are for the server's own checksums and amcheck."""
        return schema.alteration(self, guards=True)


def _revived(
    server: Server, idle: _Session | None, start: Callable[[_Session], T]
) -> tuple[_Session, T]:
    """Do what can be done twice on a connection, or on a new one if that has died while idle."""
    server.refuse_if_away()
    is_old = idle is not None and not idle.is_closed
    session = idle if idle and is_old else _Session(server)
    try:
        return session, start(session)
    except BaseException as error:
        session.close()
        if not (is_old and isinstance(error, UnreachableError)):
            raise
    return _revived(server, None, start)


class _Snapshot:
    """Begins with its first query, so that one query takes one round trip."""

    def __init__(self, server: Server, idle: list[_Session]) -> None:
        self._server, self._idle = server, idle
        self._session: _Session | None = None

    def _ask(self, query: Callable[[_Session], T]) -> T:
        if self._session:
            return query(self._session)

        def start(session: _Session) -> T:
            if not session.is_hasty:
                session.all(_HASTY)
                session.is_hasty = True
            session.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            return query(session)

        try:
            idle = self._idle.pop()
        except IndexError:
            idle = None
        self._session, answer = _revived(self._server, idle, start)
        return answer

    def run(self, sql: str, *values: Value) -> None:
        self._ask(lambda session: session.all(sql, *values))

    def first(self, sql: str, *values: Value) -> Row | None:
        return self._ask(lambda session: session.first(sql, *values))

    def rows(self, sql: str, *values: Value) -> Iterator[Row]:
        return self._ask(lambda session: session.rows(sql, *values))

    def damage(self) -> str | None:
        return self._ask(_Session.damage)

    def end(self) -> None:
        if session := self._session:
            session.roll_back()
            if session.is_closed or self._server.closed.is_set() or len(self._idle) >= MOST_READERS:
                session.close()
            else:
                self._idle.append(session)


class PostgresStore:
    def __init__(self, url: str, steps: Sequence[Step], *, writes: bool = True) -> None:
        self._server, self._steps = Server(url, writes=writes), steps
        self._idle: list[_Session] = []
        self._writer: _Session | None = None
        self._turn = threading.Lock()
        self._resting_until = 0.0
        self.running = SharedRunning(self.reading, self._refresh, self._server.closed)
        self.warnings: list[str] = []

    @classmethod
    def create(cls, url: str, steps: Sequence[Step] = schema.STEPS) -> "PostgresStore":
        """Open for writing, making or upgrading the tables if need be."""
        store = cls(url, steps)
        try:
            store._migrate()
        except BaseException:
            store.close()
            raise
        return store

    @classmethod
    def existing(cls, url: str, steps: Sequence[Step] = schema.STEPS) -> "PostgresStore | None":
        """Open for reading. None if no log has been made there. An older schema is upgraded."""
        store, ready = cls(url, steps, writes=False), False
        try:
            with store.reading() as transaction:
                version = store._version(transaction)
            if 0 < version < len(steps):
                store._migrate()
            ready = version > 0
        finally:
            if not ready:
                store.close()
        return store if ready else None

    def _migrate(self) -> None:
        """All steps or none. Of several replicas, the first to get the write lock runs them."""
        with self._locked("SELECT current_setting('fsync')") as (transaction, fsync):
            version = self._version(transaction)
            if steps := self._steps[version:]:
                if version and not transaction.first(_OWNS):
                    raise StorageError(
                        f"{self._server} has schema version {version}, from an earlier release;"
                        " upgrade it with `twogate state init`, as the role that owns the log"
                    )
                migrations.apply(steps, transaction)
                transaction.run("UPDATE version SET steps = ?", len(self._steps))
            self.refuse_altered(transaction)
        if not version:
            self.warnings.append(
                f"the log's tables were made in {self._server}, so this role owns them and could"
                " change records. Give gateways another: `twogate state init --grant ROLE`"
            )
        if fsync != ("on",):
            self.warnings.append(f"{self._server} has fsync off, so a crash can lose records")

    def _version(self, transaction: Transaction) -> int:
        made = "SELECT 1 FROM pg_tables WHERE schemaname = 'twogate' AND tablename = 'version'"
        row = transaction.first(made) and transaction.first("SELECT steps FROM twogate.version")
        version = int(row[0]) if row else 0
        migrations.refuse_newer(self._steps, version, str(self._server))
        return version

    def refuse_altered(self, transaction: Transaction) -> None:
        if found := schema.alteration(transaction, guards=False):
            raise StorageError(f"{self._server} was altered: {found}")

    def grant(self, role: str) -> None:
        """Give a role just what a gateway needs. Only the owner of the tables can."""
        with self.writing() as transaction:
            schema.grant(transaction, role)

    def scrub(self) -> None:
        """Frees the dead rows for reuse. Until then their bytes stay, as they do in the WAL."""
        with closing(Connection(self._server)) as connection:
            connection.all("VACUUM (TRUNCATE false) payloads, parts, part_uses")

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        if time.monotonic() < self._resting_until:
            raise StorageError(f"{self._server}: another session holds a lock")
        snapshot = _Snapshot(self._server, self._idle)
        try:
            yield snapshot
        except LockedError:
            self._resting_until = time.monotonic() + REST_SECONDS
            raise
        finally:
            snapshot.end()

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        with self._locked(_VERSION) as (transaction, version):
            # A newer release may have upgraded it meanwhile.
            migrations.refuse_newer(self._steps, version[0] if version else 0, str(self._server))
            yield transaction

    @contextmanager
    def _locked(self, question: str) -> Iterator[tuple[Transaction, Row | None]]:
        """READ COMMITTED, so that what follows the lock sees all that was written before it."""

        def start(session: _Session) -> Row | None:
            session.run("BEGIN")
            self.running.catch_up(session, session.backend)
            session.run(_IMPATIENT)
            session.run(_WRITE_LOCK)
            return session.first(question)

        with self._turn:
            session, answer = _revived(self._server, self._writer, start)
            self._writer = session
            try:
                yield session, answer
                session.commit()
            except BaseException:
                session.roll_back()
                raise

    def _refresh(self) -> None:
        def start(session: _Session) -> None:
            self.running.catch_up(session, session.backend)
            session.all("SELECT 1")

        with self._turn:
            self._writer, _ = _revived(self._server, self._writer, start)

    def close(self) -> None:
        self._server.closed.set()
        with self._turn:
            for session in filter(None, (self._writer, *self._idle)):
                session.close()
