"""Connections to PostgreSQL, on `psycopg.pq`, the binding to libpq.

Every wait has a time limit, and a statement whose result nobody needs is sent with the next one.
psycopg's cursors wait for ever for a server that hangs. With them and `pipeline()`, a call also
takes over half as much processor time again under load, and each read takes one more round trip.
"""

import re
import selectors
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import lru_cache

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from twogate_audit.errors import StorageError, UnreachableError, on_failure
from twogate_audit.stores.postgres.url import passwords, shown
from twogate_audit.stores.store import Row, Value

QUIET_SECONDS = 2.0
"""After this long a silence, a second connection asks whether the server is still working."""
_CONNECT_SECONDS = 2
_LONGEST_SECONDS = 120.0
_MOST_PREPARED, _MOST_QUEUED, _MOST_QUEUED_BYTES = 256, 256, 4 << 20
_MOST_FETCHED, _FETCHED_BYTES = 256, 2 << 20
_BYTEA, _BIGINT = 17, 20
_READ_ONLY, _FORBIDDEN, _LOCKED = b"25006", b"42501", b"55P03"
# A failed connection has no code, only these words of libpq's and psycopg's.
_NO_WRITES, _STANDBY, _TIMED_OUT = "is read-only", "hot standby", "timeout expired"

_SETTINGS = {
    "search_path": "twogate, pg_temp",
    "default_transaction_isolation": "read committed",
    "lock_timeout": "15s",
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    # So that the server soon drops the locks of a machine that has vanished.
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "2",
    "tcp_keepalives_count": "3",
    # Every query is written for an index, and must keep to it however the log grows.
    "plan_cache_mode": "force_generic_plan",
    "random_page_cost": "1",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    **{f"enable_{way}": "off" for way in ("seqscan", "bitmapscan", "hashjoin", "mergejoin")},
}
_SET_UP = "SELECT pg_backend_pid(), current_setting('server_encoding'), " + ", ".join(
    f"set_config('{name}', '{value}', false)" for name, value in _SETTINGS.items()
)
_DURABLE = (
    "SELECT set_config('synchronous_commit', 'on', false)"
    " WHERE current_setting('synchronous_commit') <> 'remote_apply'"
)
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class LockedError(StorageError):
    """Another session held a lock for longer than the timeout."""


class Server:
    """Makes connections. Once one has timed out, all fail at once until the server is back."""

    def __init__(self, url: str, *, writes: bool = True) -> None:
        """If `writes` is set, only the primary among the URL's hosts is used."""
        self._url, self._name, self._writes = url, shown(url), writes
        self._outage: str | None = None
        self._guard = threading.Lock()
        self.closed = threading.Event()

    def __str__(self) -> str:
        return self._name

    def explained(self, cause: object) -> str:
        """Return a message that names this server and holds none of its passwords."""
        text = str(cause)
        for password in passwords(self._url):
            text = text.replace(password, "***")
        return f"{self}: {' '.join(text.split())}"

    def refuse_if_away(self) -> None:
        """Raise at once if the store is closed or the server is known not to answer."""
        if self.closed.is_set():
            raise StorageError(f"{self}: the store is closed")
        if outage := self._outage:
            raise UnreachableError(outage)

    def connect(self) -> "psycopg.Connection[Row]":
        self.refuse_if_away()
        try:
            return self._connect()
        except psycopg.OperationalError as error:
            if _timed_out(error):
                raise self._begin_outage() from None
            advice = ". The URL must list the primary" if _NO_WRITES in str(error) else ""
            raise UnreachableError(self.explained(error) + advice) from None
        except (psycopg.Error, UnicodeError) as error:
            raise StorageError(self.explained(error)) from None

    def _connect(self) -> "psycopg.Connection[Row]":
        if self._writes:
            return self._connect_to("read-write")
        # A standby may lag, and does not know which calls are running, so it is the last choice.
        wanted = conninfo_to_dict(self._url).get("target_session_attrs")
        try:
            return self._connect_to(str(wanted or "primary"))
        except psycopg.OperationalError as error:
            if wanted or _STANDBY not in str(error):
                raise
        return self._connect_to("any")

    def _connect_to(self, kind_of_host: str) -> "psycopg.Connection[Row]":
        given = {"connect_timeout": _CONNECT_SECONDS, **conninfo_to_dict(self._url)}
        return psycopg.connect(
            self._url,
            autocommit=True,
            client_encoding="UTF8",
            fallback_application_name="twogate",
            connect_timeout=given["connect_timeout"],
            target_session_attrs=kind_of_host,
        )

    def is_at_work(self, backend: int) -> bool:
        """Ask over a new connection whether a backend process is running a statement."""
        with closing(Connection(self, is_probe=True)) as asking:
            active = "SELECT 1 FROM pg_stat_activity WHERE pid = ? AND state <> 'idle'"
            sql = f"{active} AND wait_event_type IS DISTINCT FROM 'Client'"
            return asking.first(sql, backend) is not None

    def _begin_outage(self) -> UnreachableError:
        message = f"{self}: the server does not answer"
        with self._guard:
            if self._outage is None:
                self._outage = message
                threading.Thread(target=self._watch, name="twogate-outage", daemon=True).start()
        return UnreachableError(message)

    def _watch(self) -> None:
        """End the outage once the server answers, even with a refusal."""
        while not self.closed.wait(0.1):
            try:
                self._connect().close()
            except psycopg.Error as error:
                if _timed_out(error):  # a refusal is quick, so each caller can get its own
                    continue
            break
        self._outage = None


def _timed_out(error: psycopg.Error) -> bool:
    """Read the message, since with several hosts the error's type is only the last host's."""
    return _TIMED_OUT in str(error)


class Connection:
    """A connection for one thread at a time. It is closed after an `UnreachableError`."""

    def __init__(self, server: Server, *, is_probe: bool = False) -> None:
        self._server, self._is_probe = server, is_probe
        self._owner = server.connect()
        self._wire = self._owner.pgconn
        self._selector = _Selector()
        self._selector.register(self._wire.socket, selectors.EVENT_READ)
        self._prepared: dict[tuple[str, tuple[int, ...]], bytes] = {}
        self._awaited: deque[tuple[str, tuple[int, ...]] | None] = deque()
        """One entry for each result to come. That of a PREPARE names its statement."""
        self._spent: list[str] = []
        """The names of cursors that were read to their end, and can be used again."""
        self._names = self._cursors = self._queued_bytes = self._transaction = self.backend = 0
        self.has_short_lock_wait = False
        with on_failure(self.close):
            self._wire.enter_pipeline_mode()
            self.run(_DURABLE)
            self.backend, encoding, *_ = self.all(_SET_UP)[0]
            if encoding != "UTF8":
                raise StorageError(f"{server} has the encoding {encoding}, but UTF8 is needed")

    @property
    def is_closed(self) -> bool:
        return self._owner.closed

    def close(self) -> None:
        self._owner.close()

    def run(self, sql: str, *values: Value) -> None:
        """Send a statement without waiting. A later query or the commit raises its failure."""
        if len(self._awaited) >= _MOST_QUEUED or self._queued_bytes >= _MOST_QUEUED_BYTES:
            self._sync()
        self._send(sql, values)

    def all(self, sql: str, *values: Value) -> list[Row]:
        self._send(sql, values)
        return self._rows_of(self._sync())

    def first(self, sql: str, *values: Value) -> Row | None:
        found = self.all(sql if _is_bounded(sql) else f"{sql} LIMIT 1", *values)
        return found[0] if found else None

    def rows(self, sql: str, *values: Value) -> Iterator[Row]:
        """Read rows through a cursor, in pages that grow while the rows are small."""
        if _is_bounded(sql):
            return iter(self.all(sql, *values))
        if self._spent:
            self.run(f"CLOSE {(cursor := self._spent.pop())}")
        else:
            self._cursors += 1
            cursor = f"rows_{self._cursors}"
        self._send(f"DECLARE {cursor} NO SCROLL CURSOR FOR {sql}", values)
        return self._stream(cursor, self._fetch(cursor, 16), 16, self._transaction)

    def _fetch(self, cursor: str, count: int) -> list[Row]:
        self._send(f"FETCH {count} FROM {cursor}", (), prepare=False)
        return self._rows_of(self._sync())

    def _stream(self, cursor: str, page: list[Row], count: int, transaction: int) -> Iterator[Row]:
        while True:
            yield from page
            if transaction != self._transaction:
                raise StorageError(f"{self._server}: rows were read after their transaction ended")
            if len(page) < count:
                break
            largest = max(sum(len(v) for v in row if isinstance(v, bytes)) for row in page)
            count = max(1, min(count * 4, _MOST_FETCHED, _FETCHED_BYTES // (largest + 1)))
            page = self._fetch(cursor, count)
        self._spent.append(cursor)

    def commit(self) -> None:
        self._send("COMMIT", (), prepare=False)
        self._cursors, self._spent, self._transaction = 0, [], self._transaction + 1
        if self._sync().command_status != b"COMMIT":
            raise StorageError(f"{self._server}: the transaction had failed, and was undone")

    def roll_back(self) -> None:
        """Undo the transaction without waiting. If that fails, closing has the same effect."""
        self._cursors, self._spent, self._transaction = 0, [], self._transaction + 1
        with suppress(StorageError):
            if self._awaited:
                self._sync()
        try:
            self._send("ROLLBACK", (), prepare=False)
            self._wire.pipeline_sync()
            self._awaited.append(None)
        except (StorageError, psycopg.Error):
            self.close()

    def _send(self, sql: str, values: tuple[Value, ...], *, prepare: bool = True) -> None:
        types = tuple(
            _BYTEA if isinstance(v, bytes) else _BIGINT if isinstance(v, int) else 0 for v in values
        )
        sent, formats = [_encoded(v) for v in values], [int(kind == _BYTEA) for kind in types]
        self._queued_bytes += sum(len(v) for v in sent if v)
        try:
            name = self._prepared.get((sql, types))
            if name is None and prepare and len(self._prepared) < _MOST_PREPARED:
                self._names += 1
                name = self._prepared[sql, types] = b"twogate_%d" % self._names
                self._wire.send_prepare(name, _numbered(sql), types)
                self._awaited.append((sql, types))
            if name is None:
                self._wire.send_query_params(_numbered(sql), sent, types, formats, 1)
            else:
                self._wire.send_query_prepared(name, sent, formats, 1)
            self._awaited.append(None)
        except psycopg.Error as error:
            raise self._lost(error) from None

    def _sync(self) -> "pq.abc.PGresult":
        """Wait for all that was sent. Return the last result, or raise the first failure."""
        last = failure = None
        try:
            self._wire.pipeline_sync()
            self._awaited.append(None)
            self._queued_bytes = 0
            while self._awaited:
                result, preparing = self._next_result(), self._awaited.popleft()
                status = result.status
                if status == pq.ExecStatus.FATAL_ERROR and failure is None:
                    failure = result
                if preparing and status != pq.ExecStatus.COMMAND_OK:
                    del self._prepared[preparing]
                if status != pq.ExecStatus.PIPELINE_SYNC:
                    last = result
        except psycopg.Error as error:
            raise self._lost(error if failure is None else _message_of(failure)) from None
        except BaseException:
            self.close()
            raise
        if failure is not None:
            raise self._refusal(failure)
        if last is None:
            raise StorageError(f"{self._server}: nothing was asked")
        return last

    def _next_result(self) -> "pq.abc.PGresult":
        wire, began = self._wire, time.monotonic()
        while True:
            while (unsent := wire.flush()) or wire.is_busy():
                events = selectors.EVENT_READ | (selectors.EVENT_WRITE if unsent else 0)
                self._selector.modify(wire.socket, events)
                if not self._selector.select(QUIET_SECONDS) and not self._is_worth_waiting(began):
                    raise psycopg.OperationalError("the server does not answer")
                wire.consume_input()
            if (result := wire.get_result()) is not None:
                return result
            if wire.status != pq.ConnStatus.OK:
                raise psycopg.OperationalError("the connection was lost")

    def _is_worth_waiting(self, began: float) -> bool:
        if self._is_probe or not self.backend or time.monotonic() - began > _LONGEST_SECONDS:
            return False
        return self._server.is_at_work(self.backend) or bool(self._selector.select(0.2))

    def _lost(self, cause: object) -> UnreachableError:
        self.close()
        return UnreachableError(self._server.explained(cause))

    def _refusal(self, result: "pq.abc.PGresult") -> StorageError:
        code, cause = result.error_field(pq.DiagnosticField.SQLSTATE), _message_of(result)
        # After a failover, a new connection may find the new primary.
        if code in (None, _READ_ONLY) or self._wire.status != pq.ConnStatus.OK:
            return self._lost(cause)
        if code == _LOCKED:
            return LockedError(self._server.explained(f"another session holds a lock: {cause}"))
        if code == _FORBIDDEN:
            cause += (
                ". Making, upgrading and erasing need the role that owns the log, which gives a"
                " gateway its rights with `twogate state init --grant ROLE`"
            )
        return StorageError(self._server.explained(cause))

    @staticmethod
    def _rows_of(result: "pq.abc.PGresult") -> list[Row]:
        if not result.ntuples:
            return []
        readers = list(enumerate(_READERS[result.ftype(n)] for n in range(result.nfields)))
        cell = result.get_value
        return [
            tuple([None if (v := cell(row, n)) is None else read(v) for n, read in readers])
            for row in range(result.ntuples)
        ]


def _message_of(result: "pq.abc.PGresult") -> str:
    """Return the error's message without its detail, which may quote a row."""
    text = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
    return text.decode(errors="replace")


@lru_cache(maxsize=512)
def _numbered(sql: str) -> bytes:
    head, *rest = sql.split("?")
    return (head + "".join(f"${n}{part}" for n, part in enumerate(rest, 1))).encode()


@lru_cache(maxsize=512)
def _is_bounded(sql: str) -> bool:
    return re.search(r"\bLIMIT \d+\s*\Z", sql) is not None


# PostgreSQL's text has no NUL and no lone surrogate. U+0001 and four hex digits stand for one.
_UNFIT, _ESCAPED = re.compile("[\0\1\ud800-\udfff]"), re.compile("\1([0-9a-f]{4})")


def _encoded(value: Value) -> bytes | None:
    if isinstance(value, str):
        return _UNFIT.sub(lambda found: f"\1{ord(found[0]):04x}", value).encode()
    return b"%d" % value if isinstance(value, int) else value


def _text(value: bytes) -> str:
    text = value.decode(errors="replace")
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text) if "\1" in text else text


def _integer(value: bytes) -> int:
    return int.from_bytes(value, signed=True)


class _Readers(dict[int, Callable[[bytes], object]]):
    def __missing__(self, kind: int) -> Callable[[bytes], object]:
        raise StorageError(f"PostgreSQL gave a value of a type that no table has (OID {kind})")


_READERS = _Readers(
    {_BYTEA: bytes, 2278: bytes}  # and void
    | dict.fromkeys((16, _BIGINT, 21, 23), _integer)  # and boolean, smallint and integer
    | dict.fromkeys((19, 25), _text)  # name and text
)


def asks_for_password(url: str) -> bool:
    """Return whether the server wanted a password for this connection."""
    server = Server(url)
    try:
        with closing(server.connect()) as connection:
            return connection.pgconn.used_password
    finally:
        server.closed.set()
