"""Which calls a reviewer asks for."""

import heapq
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256

from twogate_audit.errors import IntegrityError
from twogate_audit.log import records
from twogate_audit.log.records import Record
from twogate_audit.stores.store import Transaction

_NAMES = ("workspace", "principal", "approver", "session_id", "tool")


@dataclass(frozen=True)
class Selection:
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

    def seq_range(self, transaction: Transaction) -> range:
        """Every record of the period. If the clock was set back, others may lie among them."""
        (last,) = transaction.first("SELECT max(seq) FROM records") or (None,)
        whole = range(0 if last is None else last + 1)
        if not (self.since or self.until):
            return whole

        def reached(seq: int) -> str:
            if (row := transaction.first("SELECT body FROM records WHERE seq = ?", seq)) is None:
                raise IntegrityError(f"record {seq} is missing")
            return records.reached(records.parse_record(seq, row[0]))

        start = bisect_left(whole, self.since, key=reached) if self.since else 0
        stop = bisect_left(whole, self.until, key=reached) if self.until else len(whole)
        if self.until:
            # `+ 0` keeps a planner on the index of late records, and off a walk along `seq`.
            late = "SELECT min(seq + 0), max(seq + 0) FROM records WHERE late >= ? AND late < ?"
            low, high = transaction.first(late, self.since or "", self.until) or (None, None)
            if low is not None and high is not None:
                return range(start if start < stop else low, max(stop, high + 1))
        return whole[start:stop]

    def admits(self, call: Record) -> bool:
        """Takes a call's summary, whose names may be spelled out or be digests."""
        return (
            (self.since is None or call["time"] >= self.since)
            and (self.until is None or call["time"] < self.until)
            and (self.decision is None or self.decision == call["decision"])
            and (self.status is None or self.status == call["status"])
            and (self.rule is None or any(_same(self.rule, rule) for rule in call["rules"]))
            and all(
                _same(wanted, call[key])
                for key in _NAMES
                if (wanted := getattr(self, key)) is not None
            )
        )


def _same(wanted: str, held: str | None) -> bool:
    return held is not None and (
        held in (wanted, records.label(wanted)) or wanted == records.label(held)
    )


def sample(calls: Iterable[Record], size: int, seed: str) -> list[Record]:
    """The calls with the least SHA-256 of seed, newline and id, oldest first.

    A hash, unlike `random`, draws alike everywhere, and a reviewer can redo it with other tools.
    """

    def lot(call: Record) -> bytes:
        return sha256(f"{seed}\n{call['id']}".encode(errors="surrogatepass")).digest()

    return sorted(heapq.nsmallest(size, calls, key=lot), key=lambda call: call["seq"])
