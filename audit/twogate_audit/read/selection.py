"""Which calls a reviewer asks for."""

from bisect import bisect_left
from dataclasses import dataclass

from twogate_audit.log import records
from twogate_audit.read import lookup
from twogate_audit.read.calls import Call
from twogate_audit.stores.store import Transaction


@dataclass(frozen=True)
class Selection:
    """Filters on calls. None lets any pass, and a name may be spelled out or be its digest."""

    since: str | None = None
    until: str | None = None
    """Times as records hold them. `until` itself is left out."""
    workspace: str | None = None
    principal: str | None = None
    approver: str | None = None
    session_id: str | None = None
    tool: str | None = None
    decision: str | None = None
    status: str | None = None
    rule: str | None = None

    def seq_range(
        self, transaction: Transaction, after: int = -1, before: int | None = None
    ) -> range:
        """Return the positions of the period's records that lie between `after` and `before`.

        If the clock was set back, records of other times may lie among them.
        """
        span = self._period_range(transaction)
        stop = span.stop if before is None else min(span.stop, before)
        return range(max(span.start, after + 1), stop)

    def _period_range(self, transaction: Transaction) -> range:
        everything = range(lookup.log_size(transaction))

        def reached(seq: int) -> str:
            return records.reached(records.parse_fields(seq, lookup.body_at(transaction, seq)))

        start = bisect_left(everything, self.since, key=reached) if self.since else 0
        stop = bisect_left(everything, self.until, key=reached) if self.until else len(everything)
        if self.until:
            # `+ 0` keeps a planner on the index of late records, and off a walk along `seq`.
            late = "SELECT min(seq + 0), max(seq + 0) FROM records WHERE late >= ? AND late < ?"
            low, high = transaction.first(late, self.since or "", self.until) or (None, None)
            if low is not None and high is not None:
                return range(start if start < stop else low, max(stop, high + 1))
        return everything[start:stop]

    def includes_time(self, time: str) -> bool:
        """Return whether a record's time lies in the period."""
        return time >= (self.since or "") and (self.until is None or time < self.until)

    def selects(self, call: Call) -> bool:
        """Return whether the call passes every filter.

        Names are compared as the records hold them, since a payload may be masked or erased.
        """
        first = call.first
        return (
            self.includes_time(first.time)
            and (self.decision is None or self.decision == call.decision)
            and (self.status is None or self.status == call.status)
            and (self.rule is None or any(matches_name(self.rule, rule) for rule in call.rules))
            and matches_name(self.workspace, first.workspace)
            and matches_name(self.principal, first.principal)
            and matches_name(self.session_id, first.session_id)
            and matches_name(self.tool, first.tool)
            and matches_name(self.approver, call.answer.approver if call.answer else None)
        )


def matches_name(wanted: str | None, held: str | None) -> bool:
    """Return whether a filter, if there is one, names what a record holds."""
    return wanted is None or held in (wanted, records.label(wanted))
