"""The store for several machines: the schema `twogate` in a PostgreSQL database."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from typing import TypeVar

from twogate_audit.errors import StorageError, UnreachableError, on_failure
from twogate_audit.stores.postgres import schema
from twogate_audit.stores.postgres.connection import Connection, LockedError, Server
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
_TICK_SECONDS = 0.2
_HELD_ELSEWHERE = """
    SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND pid <> ?
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND (classid::bigint << 32 | objid::bigint) = ?
"""


def _with_reconnect(
    server: Server, idle: Connection | None, start: Callable[[Connection], T]
) -> tuple[Connection, T]:
    """Run `start` on the idle connection, and if that has died, run it again on a new one."""
    server.refuse_if_away()
    is_old = idle is not None and not idle.is_closed
    session = idle if idle and is_old else Connection(server)
    try:
        return session, start(session)
    except BaseException as error:
        session.close()
        if not (is_old and isinstance(error, UnreachableError)):
            raise
    return _with_reconnect(server, None, start)


class _Snapshot:
    """A read transaction. BEGIN is sent with its first query, which saves a round trip."""

    def __init__(self, server: Server, idle: list[Connection]) -> None:
        self._server, self._idle = server, idle
        self._session: Connection | None = None

    def _ask(self, query: Callable[[Connection], T]) -> T:
        if self._session:
            return query(self._session)

        def start(session: Connection) -> T:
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
        self._idle: list[Connection] = []
        self._writer: Connection | None = None
        self._turn = threading.Lock()
        self._resting_until = 0.0
        self.running = _SharedRunning(self, self._server.closed)
        self.warnings: list[str] = []

    @classmethod
    def create(cls, url: str, steps: Sequence[Step] = schema.STEPS) -> "PostgresStore":
        """Open for writing, making or upgrading the tables if need be."""
        store = cls(url, steps)
        with on_failure(store.close):
            store._migrate()
        return store

    @classmethod
    def existing(cls, url: str, steps: Sequence[Step] = schema.STEPS) -> "PostgresStore | None":
        """Open for reading. None if no log has been made there. An older schema is upgraded."""
        store = cls(url, steps, writes=False)
        with on_failure(store.close):
            with store.reading() as transaction:
                version = store._version(transaction)
            if 0 < version < len(steps):
                store._migrate()
        if version:
            return store
        store.close()
        return None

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

    def damage(self) -> str | None:
        """Check only the schema. The server's own checksums and amcheck cover pages and indexes."""
        with self.reading() as transaction:
            return schema.alteration(transaction, guards=True)

    def grant(self, role: str) -> None:
        """Give a role just what a gateway needs. Only the owner of the tables can."""
        with self.writing() as transaction:
            schema.grant(transaction, role)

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

        def start(session: Connection) -> Row | None:
            session.run("BEGIN")
            self.running.catch_up(session)
            session.run(_END_IF_FROZEN)
            session.run(_WRITE_LOCK)
            return session.first(question)

        with self._turn:
            session, answer = _with_reconnect(self._server, self._writer, start)
            self._writer = session
            with on_failure(session.roll_back):
                yield session, answer
                session.commit()

    def refresh_locks(self) -> None:
        def start(session: Connection) -> None:
            self.running.catch_up(session)
            session.all("SELECT 1")

        with self._turn:
            self._writer, _ = _with_reconnect(self._server, self._writer, start)

    def close(self) -> None:
        self._server.closed.set()
        with self._turn:
            for session in filter(None, (self._writer, *self._idle)):
                session.close()


class _SharedRunning:
    """Which calls are running now, on any replica.

    A running call holds an advisory lock on the connection that writes its records. So the lock
    costs no round trip of its own, is there before the decision is, and goes when the replica does.
    """

    def __init__(self, store: "PostgresStore", closed: threading.Event) -> None:
        self._store, self._closed = store, closed
        self._guard = threading.Lock()
        self._held: set[str] = set()
        self._locked: set[str] = set()
        self._holder: Connection | None = None
        self._is_refreshing = False

    def hold(self, call: str) -> bool:
        with self._guard:
            if call in self._held:
                return False
            self._held.add(call)
            if not self._is_refreshing:
                threading.Thread(target=self._keep_up, name="twogate-running", daemon=True).start()
                self._is_refreshing = True
            return True

    def release(self, call: str) -> None:
        with self._guard:
            self._held.discard(call)

    def release_all(self) -> None:
        with self._guard:
            self._held.clear()

    def includes(self, call: str) -> bool:
        if call in self._held:
            return True
        backend = self._holder.backend if self._holder else 0
        with self._store.reading() as transaction:
            return transaction.first(_HELD_ELSEWHERE, backend, _key(call)) is not None

    def catch_up(self, connection: Connection) -> None:
        """Lock the running calls and unlock the rest. If that fails, close the connection."""
        with self._guard:
            held = set(self._held)
        locked = self._locked if connection is self._holder else set()
        self._holder, self._locked = connection, held
        # They are shared, so that this never waits for a lock that an abandoned connection holds.
        for call in held - locked:
            connection.run("SELECT pg_advisory_lock_shared(?)", _key(call))
        for call in locked - held:
            connection.run("SELECT pg_advisory_unlock_shared(?)", _key(call))

    def _keep_up(self) -> None:
        """Release locks while nothing is written, and take them again after a server's restart."""
        while not self._closed.wait(_TICK_SECONDS):
            with self._guard:
                if not (self._held or self._locked):
                    self._is_refreshing = False
                    return
            with suppress(StorageError):
                self._store.refresh_locks()


def _key(call: str) -> int:
    return int.from_bytes(sha256(call.encode(errors="surrogatepass")).digest()[:8]) >> 1
