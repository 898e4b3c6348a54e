"""Storing and checking the summary. Any process may bring it up to date, at any time.

Each batch is one transaction that also moves the watermark, so a kill or a full disk leaves the
tables right for fewer records. A batch is computed before the write lock is taken, and is dropped
if another process has moved the watermark meanwhile.
"""

import secrets
from hashlib import blake2b

from twogate_audit.errors import IntegrityError
from twogate_audit.log.record_types import Record, parse_record
from twogate_audit.read import lookup
from twogate_audit.stores.store import SUMMARY_TABLES, Store, Transaction
from twogate_audit.summary.changes import (
    BLOCK,
    WATERMARK,
    BitmapKey,
    Changes,
    CountKey,
    changes_by,
    read_changes,
)

_COUNT_IS = "kind = ? AND grain = ? AND period = ? AND name = ? AND detail = ?"
_ADD_COUNT = """
    INSERT INTO summary_counts VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT (kind, grain, period, name, detail)
    DO UPDATE SET amount = summary_counts.amount + excluded.amount
"""
_SET_BITMAP = """
    INSERT INTO summary_bitmaps VALUES (?, ?, ?, ?)
    ON CONFLICT (field, name, block) DO UPDATE SET bits = excluded.bits
"""
_DROP_BITMAP = "DELETE FROM summary_bitmaps WHERE field = ? AND name = ? AND block = ?"
_SET_SESSION = """
    INSERT INTO summary_sessions VALUES (?, ?)
    ON CONFLICT (session) DO UPDATE SET last_seq = excluded.last_seq
"""
_MISMATCH = (
    "the summary that the console reads does not match the records;"
    " rebuild it with `twogate state init`"
)


def stored_count(transaction: Transaction, key: CountKey) -> int:
    """Return one count as the table has it."""
    row = transaction.first(f"SELECT amount FROM summary_counts WHERE {_COUNT_IS}", *key)
    return int(row[0]) if row else 0


def watermark(transaction: Transaction) -> int:
    """Return how many of the log's first records the tables cover."""
    return stored_count(transaction, WATERMARK)


def advance(store: Store, most: int) -> bool:
    """Add one batch of at most so many records, and return whether more are left."""
    with store.reading() as transaction:
        start, size = watermark(transaction), lookup.log_size(transaction)
        if start >= size:
            return False
        changes = read_changes(transaction, start, min(start + most, size))
    with store.writing() as transaction:
        if watermark(transaction) == start:
            _save(transaction, changes)
    return start + most < size


def update(store: Store) -> None:
    """Bring the tables up to date. Raises `AuditError` if it cannot."""
    while advance(store, BLOCK):
        pass


def rebuild(store: Store) -> None:
    """Empty the tables, and fill them again from the records."""
    with store.writing() as transaction:
        for table in SUMMARY_TABLES:
            transaction.run(f"DELETE FROM {table}")
    update(store)


def _save(transaction: Transaction, changes: Changes) -> None:
    """No row is left at zero, so that the same records always give the same rows."""
    stored: dict[BitmapKey, bytes] = {}
    for block in {block for _, _, block in changes.bitmaps}:
        sql = "SELECT field, name, bits FROM summary_bitmaps WHERE block = ?"
        stored |= {(field, name, block): bits for field, name, bits in transaction.rows(sql, block)}
    for key, change in changes.bitmaps.items():
        if not (bits := abs(int.from_bytes(stored.get(key, b"")) + change)):
            transaction.run(_DROP_BITMAP, *key)
        elif change:
            transaction.run(_SET_BITMAP, *key, bits.to_bytes((bits.bit_length() + 7) // 8))
    for count, amount in changes.counts.items():
        if amount:
            transaction.run(_ADD_COUNT, *count, amount)
        if amount < 0:
            transaction.run(f"DELETE FROM summary_counts WHERE {_COUNT_IS} AND amount = 0", *count)
    for session, (_, last_seq) in changes.sessions.items():
        transaction.run(_SET_SESSION, session, last_seq)


class SummaryCheck:
    """Takes the log's records in order, as far as `size`, and then compares, in flat memory.

    The rows that the records give are never collected. Each row's key is hashed to a number, with a
    secret that is drawn for this check. The sum of those numbers, each times the row's value, must
    be the same for the changes that the records make and for the rows in the tables. Whoever
    altered a row could not know the secret, so the sums would agree by a chance of 1 in 2**128.
    """

    def __init__(self, transaction: Transaction) -> None:
        self._transaction, self._secret = transaction, secrets.token_bytes(32)
        self.size = watermark(transaction)
        """How many records the summary claims to cover."""
        self._run: list[Record] = []
        self._sum, self._is_wrong = 0, False

    def add(self, seq: int, body: bytes) -> None:
        """Take the next record. A fault is held back until `finish`."""
        if seq >= self.size or self._is_wrong:
            return
        try:
            self._run.append(parse_record(seq, body))
            if len(self._run) == BLOCK or seq + 1 == self.size:
                self.add_changes(changes_by(self._transaction, self._run))
                self._run = []
        except (IntegrityError, ValueError):  # no summary gets past a record that it cannot count
            self._is_wrong = True

    def add_changes(self, changes: Changes) -> None:
        """Take what the next records change."""
        for key, amount in (*changes.counts.items(), *changes.bitmaps.items()):
            self._sum += self._weight(key) * amount
        for session, (before, after) in changes.sessions.items():
            self._sum += self._weight((session, after))
            self._sum -= 0 if before is None else self._weight((session, before))

    def finish(self) -> None:
        """Raise `IntegrityError` unless the tables hold exactly what the records give."""
        rows, left = self._transaction.rows, self._sum
        for row in rows("SELECT kind, grain, period, name, detail, amount FROM summary_counts"):
            left -= self._weight(row[:-1]) * _nonzero(row[-1])
        for row in rows("SELECT field, name, block, bits FROM summary_bitmaps"):
            left -= self._weight(row[:-1]) * _nonzero(int.from_bytes(row[-1]))
        for row in rows("SELECT session, last_seq FROM summary_sessions"):
            left -= self._weight(row)
        if left or self._is_wrong:
            raise IntegrityError(_MISMATCH)

    def _weight(self, key: tuple[object, ...]) -> int:
        return int.from_bytes(
            blake2b(repr(key).encode(), digest_size=16, key=self._secret).digest()
        )


def _nonzero(value: int) -> int:
    """A row at zero would weigh nothing, and is never stored."""
    if not value:
        raise IntegrityError(_MISMATCH)
    return value


def repair(store: Store) -> bool:
    """Bring the summary up to date. Returns whether it was wrong, and so had to be rebuilt."""
    try:
        with store.reading() as transaction:
            check = SummaryCheck(transaction)
            covered = min(check.size, lookup.log_size(transaction))
            for start in range(0, covered, BLOCK):
                check.add_changes(read_changes(transaction, start, min(start + BLOCK, covered)))
            check.finish()
    except IntegrityError:
        rebuild(store)
        return True
    update(store)
    return False
