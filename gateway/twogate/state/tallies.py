"""What a session has used. It follows from the log, so every process counts alike."""

from dataclasses import dataclass

from twogate.model import Caller, Status
from twogate_audit import records
from twogate_audit.store import Transaction

# None of these is the agent's doing, and a pending call counts when it is answered.
_UNCOUNTED = (Status.APPROVAL_PENDING, Status.BUDGET_EXHAUSTED, Status.GATEWAY_ERROR)
_MOST_REMEMBERED = 10_000


@dataclass(frozen=True)
class Tally:
    calls: int = 0
    seq: int = -1
    """The last record that it includes."""

    def after(self, record: records.Record) -> "Tally":
        counts = record["type"] == "decision" and record.get("status") not in _UNCOUNTED
        return Tally(self.calls + counts, record["seq"])


class Tallies:
    def __init__(self) -> None:
        self._known: dict[str, Tally] = {}

    def of(self, transaction: Transaction, caller: Caller, *, committed: bool) -> Tally:
        """What a writer sees may yet be rolled back, so only a `committed` view is remembered."""
        key = records.session_key(*map(records.label, (caller.principal.id, caller.session_id)))
        tally = self._known.get(key, Tally())
        newer = "SELECT seq, body FROM records WHERE session = ? AND seq > ? ORDER BY seq"
        for seq, body in transaction.rows(newer, key, tally.seq):
            tally = tally.after(records.parse_record(seq, body))
        if committed:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known = {}
            self._known[key] = tally
        return tally
