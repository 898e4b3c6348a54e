"""Storing the summary. Any process may bring it up to date, at any time.

Each batch is one transaction that also moves the watermark, so a kill or a full disk leaves the
tables right for fewer records. A batch is computed before the write lock is taken, and is dropped
if another process has moved the watermark meanwhile.
"""

from twogate_audit.read import lookup
from twogate_audit.stores.store import SUMMARY_TABLES, Store, Transaction
from twogate_audit.summary.changes import (
    BLOCK,
    WATERMARK,
    BitmapKey,
    Changes,
    CountKey,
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
