"""Checking the summary against the records, in flat memory.

The rows that the records give are never collected. Each row's key is hashed to a number, with a
secret that is drawn for this check. The sum of those numbers, each times the row's value, must be
the same for the changes that the records make and for the rows in the tables. Whoever altered a row
could not know the secret, so the sums would agree by a chance of 1 in 2**128.
"""

import secrets
from hashlib import blake2b

from twogate_audit.errors import IntegrityError
from twogate_audit.log.record_types import Record, parse_record
from twogate_audit.read import lookup
from twogate_audit.stores.store import Store, Transaction
from twogate_audit.summary import tables
from twogate_audit.summary.changes import BLOCK, Changes, changes_by, read_changes

_MISMATCH = (
    "the summary that the console reads does not match the records;"
    " rebuild it with `twogate state init`"
)


class SummaryCheck:
    """Takes the log's records in order, as far as `size`, and then compares."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction, self._secret = transaction, secrets.token_bytes(32)
        self.size = tables.watermark(transaction)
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
        tables.rebuild(store)
        return True
    tables.update(store)
    return False
