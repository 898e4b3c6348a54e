"""The store for several machines: the schema `twogate` in a PostgreSQL database."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TypeVar

from twogate_audit.errors import StorageError, UnreachableError
from twogate_audit.stores.postgres import rights, schema
from twogate_audit.stores.postgres.connection import Connection, LockedError, Server
from twogate_audit.stores.postgres.running import SharedRunning
from twogate_audit.stores.store import (
    MOST_READERS,
    Row,
    Step,
    Transaction,
    Value,
    apply_steps,
    refuse_newer,
)

T = TypeVar("T")

_WRITE_LOCK = "SELECT pg_advisory_xact_lock(1953984359, 1)"
# Without this, a replica that freezes with the write lock would stop all the others.
_END_IF_FROZEN = "SET LOCAL idle_in_transaction_session_timeout = '10s'"
# A gateway has few readers, so without this, calls would pile up while a table is locked.
_SHORT_LOCK_WAIT = "SELECT set_config('lock_timeout', '1s', false)"
REST_SECONDS = 4.0
"""For this long after a read has timed out on a lock, other reads fail at once."""
_VERSION = "SELECT steps FROM version"
_OWNS = """
    SELECT 1 FROM pg_class
    WHERE oid = 'twogate.version'::regclass AND pg_has_role(relowner, 'USAGE')
"""


class _Session(Connection):
    has_short_lock_wait = False

    def damage(self) -> str | None:
        """Check only the schema. The server's own checksums and amcheck cover pages and indexes."""
        return schema.alteration(self, guards=True)


def _with_reconnect(
    server: Server, idle: _Session | None, start: Callable[[_Session], T]
) -> tuple[_Session, T]:
    """Run `start` on the idle connection, and if that has died, run it again on a new one."""
    server.refuse_if_away()
    is_old = idle is not None and not idle.is_closed
    session = idle if idle and is_old else _Session(server)
    try:
        return session, start(session)
    except BaseException as error:
        session.close()
        if not (is_old and isinstance(error, UnreachableError)):
            raise
    return _with_reconnect(server, None, start)


class _Snapshot:
    """A read transaction. BEGIN is sent with its first query, which saves a round trip."""

    def __init__(self, server: Server, idle: list[_Session]) -> None:
        self._server, self._idle = server, idle
        self._session: _Session | None = None

    def _ask(self, query: Callable[[_Session], T]) -> T:
        if self._session:
            return query(self._session)

        def start(session: _Session) -> T:
            if not session.has_short_lock_wait:
                session.all(_SHORT_LOCK_WAIT)
                session.has_short_lock_wait = True
            session.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            return query(session)

        try:
            idle = self._idle.pop()
        except IndexError:
            idle = None
        self._session, answer = _with_reconnect(self._server, idle, start)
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
        """Apply all steps or none. Of several replicas, the first to get the lock does."""
        with self._locked("SELECT current_setting('fsync')") as (transaction, fsync):
            version = self._version(transaction)
            if steps := self._steps[version:]:
                if version and not transaction.first(_OWNS):
                    raise StorageError(
                        f"{self._server} has schema version {version}, from an earlier release;"
                        " upgrade it with `twogate state init`, as the role that owns the log"
                    )
                apply_steps(steps, transaction)
                transaction.run("UPDATE version SET steps = ?", len(self._steps))
            elif self._steps is schema.STEPS and transaction.first(_OWNS):
                schema.remake_lost_summary(transaction)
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
        refuse_newer(self._steps, version, str(self._server))
        return version

    def refuse_altered(self, transaction: Transaction) -> None:
        if found := schema.alteration(transaction, guards=False):
            raise StorageError(f"{self._server} was altered: {found}")

    def grant(self, role: str) -> None:
        """Give a role just what a gateway needs. Only the owner of the tables can."""
        with self.writing() as transaction:
            rights.grant(transaction, role)

    def scrub(self) -> None:
        """Free the dead rows for reuse. Their bytes stay until then, as they do in the WAL."""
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
            refuse_newer(self._steps, version[0] if version else 0, str(self._server))
            yield transaction

    @contextmanager
    def _locked(self, question: str) -> Iterator[tuple[Transaction, Row | None]]:
        """Take the write lock, and in the same round trip get the first row of `question`.

        The level is READ COMMITTED, so what follows the lock sees all that was written before it.
        """

        def start(session: _Session) -> Row | None:
            session.run("BEGIN")
            self.running.catch_up(session, session.backend)
            session.run(_END_IF_FROZEN)
            session.run(_WRITE_LOCK)
            return session.first(question)

        with self._turn:
            session, answer = _with_reconnect(self._server, self._writer, start)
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
            self._writer, _ = _with_reconnect(self._server, self._writer, start)

    def close(self) -> None:
        self._server.closed.set()
        with self._turn:
            for session in filter(None, (self._writer, *self._idle)):
                session.close()
