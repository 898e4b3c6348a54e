"""Which records a report is about, and what was erased or masked of them."""

from dataclasses import dataclass, field

from twogate_audit.log import records
from twogate_audit.log.erasures import Erasures, damaged_in
from twogate_audit.log.records import Record
from twogate_audit.read import query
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
        since, until, time = self.period.since, self.period.until, record["time"]
        return (
            record["seq"] in self.span
            and (since is None or time >= since)
            and (until is None or time < until)
        )

    def add(self, record: Record, erasures: Erasures) -> None:
        """Takes each record in turn."""
        seq, time = record["seq"], record["time"]
        if self.holds(record):
            self.count += 1
            self.first_time = min(self.first_time or time, time)
            self.last_time = max(self.last_time, time)
            self.late += "behind" in record
            self.erased += "payload" in record and seq in erasures
            self.damaged += seq in erasures.damaged
            self.masked += bool(record.get("masked"))
        elif seq in self.span:
            joins = self._strays and self._strays[-1].stop == seq
            self._strays.append(range(self._strays.pop().start if joins else seq, seq + 1))

    def add_erasures(self, transaction: Transaction) -> None:
        """Comes after every record has been added."""
        for row in transaction.rows(
            "SELECT seq, body FROM records WHERE type = 'erasure' ORDER BY seq"
        ):
            record = records.parse_record(*row)
            if "restates" in record:  # a bundle's copy of an earlier one, which erased nothing
                continue
            within = sum(self.among(first, last + 1) for first, last in record["erased"])
            if within or self.holds(record):
                reason = (query.payload(transaction, record) or {}).get("reason")
                shown = {key: record[key] for key in ("seq", "time", "by", "of", "payloads")}
                damaged = len(damaged_in(record))
                self.erasures.add({**shown, "within": within, "damaged": damaged, "reason": reason})

    def among(self, start: int, stop: int) -> int:
        """How many of these records are the period's."""

        def shared(run: range) -> int:
            return len(range(max(start, run.start), min(stop, run.stop)))

        return shared(self.span) - sum(map(shared, self._strays))
