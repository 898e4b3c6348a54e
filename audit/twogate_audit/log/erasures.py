"""Erasing payloads, and finding which ones the log says were erased."""

from bisect import bisect_right
from collections.abc import Iterator

from twogate_audit.errors import IntegrityError
from twogate_audit.log import parts, records
from twogate_audit.log.log import Appender
from twogate_audit.log.records import Fields
from twogate_audit.stores.store import Store, Transaction

MOST_PAYLOADS, MOST_BYTES = 1000, 8 * 2**20
"""What one transaction erases, so that it is short and its record small."""


class Erasures:
    """The set of records whose payloads were erased: `seq in erasures`."""

    def __init__(self) -> None:
        self._edges: list[int] = []
        """Where runs begin and end, in turns."""
        self.damaged: set[int] = set()
        """Those whose payloads did not match their hash."""

    @classmethod
    def of(cls, transaction: Transaction) -> "Erasures":
        erasures = cls()
        erasures.reload(transaction)
        return erasures

    def reload(self, transaction: Transaction) -> None:
        """Add every erasure that the log has now."""
        for row in transaction.rows("SELECT seq, body FROM records WHERE type = 'erasure'"):
            self.add(records.parse_fields(*row))

    def add(self, record: Fields) -> None:
        """Add an erasure record, which may be a stranger's."""
        if isinstance(damaged := record.get("damaged"), list):
            self.damaged.update(seq for seq in damaged if isinstance(seq, int))
        for first, last in record["erased"]:
            end = min(last + 1, record["seq"])
            if first < end:
                left, right = bisect_right(self._edges, first), bisect_right(self._edges, end)
                self._edges[left:right] = [first] * (1 - left % 2) + [end] * (1 - right % 2)

    def __contains__(self, seq: int) -> bool:
        return bisect_right(self._edges, seq) % 2 == 1


def is_damaged(transaction: Transaction, seq: int) -> bool:
    """Return whether the payload is there, and is not the one that its record binds."""
    try:
        if row := transaction.first("SELECT body FROM records WHERE seq = ?", seq):
            parts.read(transaction, seq, records.parse_fields(seq, row[0]).get("payload"))
    except IntegrityError:
        return True
    return False


def require_right_to_erase(store: Store) -> None:
    """Raise `StorageError` if the database's role may not delete payloads."""
    with store.writing() as transaction:
        transaction.run("DELETE FROM payloads WHERE 1 = 0")


def erase_some(log: Appender, seqs: Iterator[int], fields: Fields, reason: str | None) -> int:
    """Delete the next batch of payloads, and append the erasure record. `seqs` must ascend.

    Returns how many went, which is 0 once `seqs` is used up.
    """
    runs: list[list[int]] = []
    damaged: list[int] = []
    count = size = 0
    for seq in seqs:
        if (found := parts.size(log.transaction, seq)) is None:
            continue
        if is_damaged(log.transaction, seq):  # the only evidence of that is about to go
            damaged.append(seq)
        parts.delete(log.transaction, seq)
        if runs and runs[-1][1] == seq - 1:
            runs[-1][1] = seq
        else:
            runs.append([seq, seq])
        count, size = count + 1, size + found
        if count >= MOST_PAYLOADS or size >= MOST_BYTES:
            break
    if count:
        payload = {"reason": reason} if reason else None
        found_damaged = {"damaged": damaged} if damaged else {}
        told = {**fields, "erased": runs, "payloads": count, **found_damaged}
        log.append("erasure", told, payload)
    return count
