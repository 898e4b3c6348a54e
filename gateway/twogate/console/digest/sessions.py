"""The sessions in order of their last record, at 48 bytes each. Their names stay in the log."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from twogate.console.digest.reading import Batch, session_of
from twogate_audit.errors import IntegrityError
from twogate_audit.log import records
from twogate_audit.read import query
from twogate_audit.stores.store import Transaction

_COUNTED = ("permission_denied", "sandbox_denied", "unresolved")
_WIDTH = 2 + len(_COUNTED)
"""A row is the first record's seq, the number of calls, and the number with each status above."""


@dataclass(frozen=True)
class SessionSummary:
    principal: str
    session_id: str
    """Both as records hold them. `names` spells them out."""
    names: dict[str, str]
    """`principal`, `session_id`, `workspace` and `agent`, as far as the records tell."""
    first_time: str
    last_time: str
    last_seq: int
    """Give it as `before` to get the next page."""
    calls: int
    statuses: dict[str, int]
    """permission_denied, sandbox_denied, unresolved and running."""


class Sessions:
    def __init__(self) -> None:
        self._lasts, self._rows = array("q"), array("q")

    def __len__(self) -> int:
        return len(self._lasts)

    def add(self, batch: Batch) -> None:
        changes = defaultdict(list)
        for change in batch.changes:
            changes[session_of(change.new)].append(change)
        for key, activity in sorted(batch.sessions.items(), key=lambda item: item[1].last):
            row = [activity.first, *[0] * (_WIDTH - 1)]
            if activity.earlier is not None:
                row = self._take(activity.earlier)
            for old, new in changes[key]:
                row[1] += old is None
                for call, sign in ((old, -1), (new, 1)):
                    # A running call can be lost with no record, so `summary` tells the two apart.
                    status = call and call["status"].replace("running", "unresolved")
                    if status in _COUNTED:
                        row[2 + _COUNTED.index(status)] += sign
            self._lasts.append(activity.last)
            self._rows.extend(row)

    def page(self, limit: int, before: int | None) -> list[tuple[int, Sequence[int]]]:
        stop = len(self) if before is None else bisect_left(self._lasts, before)
        return [
            (self._lasts[at], self._rows[at * _WIDTH : (at + 1) * _WIDTH])
            for at in reversed(range(max(stop - limit, 0), stop))
        ]

    def _take(self, last: int) -> list[int]:
        at = bisect_left(self._lasts, last)
        if at == len(self) or self._lasts[at] != last:
            raise IntegrityError(f"record {last} does not match the index that queries read")
        row = self._rows[at * _WIDTH : (at + 1) * _WIDTH]
        del self._lasts[at], self._rows[at * _WIDTH : (at + 1) * _WIDTH]
        return row.tolist()


def summary(
    transaction: Transaction, last_seq: int, row: Sequence[int], running: list[str]
) -> SessionSummary:
    """`running` has the session of each running call."""
    first, last = (query.latest(transaction, "seq = ?", seq) for seq in (row[0], last_seq))
    if first is None or last is None:
        raise IntegrityError(f"record {last_seq if first else row[0]} is missing")
    names: dict[str, str] = {}
    for record in (last, first):
        keys = record.keys() & {"principal", "session_id", "workspace", "agent"}
        odd = any(str(record[key]).startswith(records.STAND_IN) for key in keys)
        spelled = (odd and query.payload(transaction, record)) or {}
        names |= {key: spelled.get("names", {}).get(key, record[key]) for key in keys}
    statuses = dict(zip(_COUNTED, row[2:], strict=True), running=running.count(session_of(last)))
    statuses["unresolved"] -= statuses["running"]
    labels = last["principal"], last["session_id"]
    return SessionSummary(*labels, names, first["time"], last["time"], last_seq, row[1], statuses)
