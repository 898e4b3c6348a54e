"""Which records a report is about, and what was erased or masked of them."""

from dataclasses import dataclass, field

from twogate_audit.log.erasures import Erasures
from twogate_audit.log.record_types import Record
from twogate_audit.read import lookup
from twogate_audit.read.payloads import payload_of
from twogate_audit.read.selection import Selection
from twogate_audit.report.lists import Listing
from twogate_audit.stores.store import Transaction


@dataclass
class Coverage:
    period: Selection
    span: range
    """Every record of the period, and others too if the clock was set back."""
    count: int = 0
    first_time: str = ""
    last_time: str = ""
    late: int = 0
    """Those written while the clock stood behind an earlier record."""
    erased: int = 0
    """Their payloads that were erased, whenever that was."""
    damaged: int = 0
    """Those of them that did not match their hash when they were erased."""
    masked: int = 0
    erasures: Listing = field(default_factory=Listing)
    """Those made in the period, or reaching into it."""
    _strays: list[range] = field(default_factory=list)
    """The runs of the span that belong to other periods."""

    def holds(self, record: Record) -> bool:
        return record.seq in self.span and self.period.includes_time(record.time)

    def add(self, record: Record, erasures: Erasures) -> None:
        seq, time = record.seq, record.time
        if self.holds(record):
            self.count += 1
            self.first_time = min(self.first_time or time, time)
            self.last_time = max(self.last_time, time)
            self.late += record.behind is not None
            self.erased += record.payload is not None and seq in erasures
            self.damaged += seq in erasures.damaged
            self.masked += record.masked
        elif seq in self.span:
            joins = self._strays and self._strays[-1].stop == seq
            self._strays.append(range(self._strays.pop().start if joins else seq, seq + 1))

    def add_erasures(self, transaction: Transaction) -> None:
        """List the erasures that touch the period. Call this after every record has been added."""
        for record in lookup.erasure_records(transaction):
            if record.restates is not None:  # a bundle's copy of another, which erased nothing
                continue
            within = sum(self.among(first, last + 1) for first, last in record.erased)
            if within or self.holds(record):
                reason = (payload_of(transaction, record) or {}).get("reason")
                shown = {k: getattr(record, k) for k in ("seq", "time", "by", "of", "payloads")}
                damaged = len(record.damaged)
                self.erasures.add({**shown, "within": within, "damaged": damaged, "reason": reason})

    def among(self, start: int, stop: int) -> int:
        """Return how many records of this range are the period's."""

        def shared(run: range) -> int:
            return len(range(max(start, run.start), min(stop, run.stop)))

        return shared(self.span) - sum(map(shared, self._strays))
