"""Named queries for records. Each uses one of the log's indexes, and none scans it."""

from collections.abc import Generator

from twogate_audit.errors import IntegrityError
from twogate_audit.log import records
from twogate_audit.log.record_types import (
    DecisionRecord,
    ErasureRecord,
    EventRecord,
    OutcomeRecord,
    PolicyRecord,
    R,
    Record,
    expect,
    parse_record,
)
from twogate_audit.stores.store import Store, Transaction, Value

_PAGE = 500


def select(transaction: Transaction, kind: type[R], where: str, *values: Value) -> list[R]:
    """Return the records that meet an SQL condition, which must all be of this type.

    Only this package and the gateway's `state` write conditions, and never from outside text.
    """
    rows = transaction.rows(f"SELECT seq, body FROM records WHERE {where}", *values)
    return [expect(kind, parse_record(seq, body)) for seq, body in rows]


def latest(transaction: Transaction, kind: type[R], where: str, *values: Value) -> R | None:
    """Return the last record that `select` would."""
    found = select(transaction, kind, f"{where} ORDER BY seq DESC LIMIT 1", *values)
    return found[0] if found else None


def paged(
    store: Store, kind: type[R], where: str, *values: Value
) -> Generator[tuple[Transaction, R], None, None]:
    """Yield what `select` would, oldest first, each with the transaction that read it.

    Each page has its own transaction, since a long one keeps the write-ahead log from being reused.
    """
    after, more = -1, f"{where} AND seq > ? ORDER BY seq LIMIT {_PAGE}"
    while True:
        with store.reading() as transaction:
            page = select(transaction, kind, more, *values, after)
            yield from ((transaction, record) for record in page)
        if len(page) < _PAGE:
            return
        after = page[-1].seq


def log_size(transaction: Transaction) -> int:
    """Return how many records the log has."""
    (last,) = transaction.first("SELECT max(seq) FROM records") or (None,)
    return 0 if last is None else int(last) + 1


def has_checkpoint(transaction: Transaction) -> bool:
    """Return whether the log was ever signed, which it is as soon as it has keys."""
    return transaction.first("SELECT 1 FROM checkpoints LIMIT 1") is not None


def bodies_between(transaction: Transaction, start: int, stop: int) -> list[tuple[int, bytes]]:
    """Return the `seq` and the signed bytes of each record of a range. None may be missing."""
    sql = "SELECT seq, body FROM records WHERE seq >= ? AND seq < ? ORDER BY seq"
    rows = list(transaction.rows(sql, start, stop))
    if len(rows) < stop - start:
        missing = min(set(range(start, stop)) - {seq for seq, _ in rows})
        raise IntegrityError(f"record {missing} is missing")
    return rows


def body_at(transaction: Transaction, seq: int) -> bytes:
    """Return the signed bytes of the record at this position, which must exist."""
    return bodies_between(transaction, seq, seq + 1)[0][1]


def records_between(transaction: Transaction, start: int, stop: int) -> list[Record]:
    """Return the records of a range. None may be missing."""
    return [parse_record(seq, body) for seq, body in bodies_between(transaction, start, stop)]


def record_at(transaction: Transaction, seq: int) -> Record:
    """Return the record at this position, which must exist."""
    return parse_record(seq, body_at(transaction, seq))


def records_of_call(transaction: Transaction, call: str) -> list[Record]:
    """Return the records of the call with this gateway id, oldest first."""
    return select(transaction, Record, "id = ? ORDER BY seq", call)


def last_decision(transaction: Transaction, call: str) -> DecisionRecord | None:
    """Return the latest decision on the call with this gateway id."""
    return latest(transaction, DecisionRecord, "id = ? AND type = 'decision'", call)


def is_decision_erased(transaction: Transaction, call: str) -> bool:
    """Return whether the latest decision on the call with this gateway id has lost its payload."""
    row = transaction.first(
        "SELECT payloads.seq FROM records LEFT JOIN payloads ON payloads.seq = records.seq"
        " WHERE id = ? AND type = 'decision' ORDER BY records.seq DESC LIMIT 1",
        call,
    )
    return row == (None,)


def outcome_of(transaction: Transaction, call: str) -> OutcomeRecord | None:
    """Return the outcome of the call with this gateway id."""
    return latest(transaction, OutcomeRecord, "id = ? AND type = 'outcome'", call)


def records_of_session(
    transaction: Transaction, key: str, after: int = -1, limit: int = 2**62
) -> list[Record]:
    """Return a session's records past the one at `after`, oldest first."""
    where = "session = ? AND seq > ? ORDER BY seq LIMIT ?"
    return select(transaction, Record, where, key, after, limit)


def events_of_session(transaction: Transaction, key: str, name: str) -> list[EventRecord]:
    """Return a session's events of this name, oldest first."""
    events = select(transaction, EventRecord, "session = ? AND type = 'event' ORDER BY seq", key)
    return [event for event in events if event.event == name]


def policy_sources(transaction: Transaction, digest: str) -> PolicyRecord | None:
    """Return the record whose payload is, or was, the sources of the policy set."""
    return latest(transaction, PolicyRecord, "sources = ?", records.label(digest))


def erasure_records(transaction: Transaction) -> list[ErasureRecord]:
    """Return every erasure, oldest first."""
    return select(transaction, ErasureRecord, "type = 'erasure' ORDER BY seq")
