"""What happened in a period, as plain data that stays small however long the log is."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any

from twogate_audit.errors import IntegrityError
from twogate_audit.log.erasures import Erasures
from twogate_audit.log.record_types import DecisionRecord, EventRecord, OutcomeRecord, Record
from twogate_audit.read import lookup
from twogate_audit.read.approvals import Approval, list_approvals
from twogate_audit.read.calls import Call, call_from
from twogate_audit.read.listing import list_calls
from twogate_audit.read.payloads import payload_of
from twogate_audit.read.selection import Selection
from twogate_audit.report.charts import hour_of
from twogate_audit.report.policies import PolicyHistory
from twogate_audit.stores.store import Store, Transaction

_MOST_NAMES = 10_000
_MOST_APPROVALS = 5000
"""How many approvals of each kind are listed."""
_CALL_LISTS = ("permission", "sandbox", "survived", "unisolated", "unresolved", "observed")
_APPROVAL_LISTS = ("independent", "own", "inferred", "refused", "unanswered")


def excerpt(text: str, most: int = 300) -> str:
    rest = len(text) - most
    return f"{text[:most]}… ({rest:,} more characters)" if rest > 0 else text


@dataclass
class Listing:
    """The first rows, and how many there were."""

    most: int = 100
    rows: list[dict[str, Any]] = field(default_factory=list)
    total: int = 0

    def add(self, row: dict[str, Any]) -> None:
        self.total += 1
        if len(self.rows) < self.most:
            self.rows.append({k: excerpt(v) if isinstance(v, str) else v for k, v in row.items()})

    @property
    def left_out(self) -> int:
        return self.total - len(self.rows)


@dataclass
class Ranking:
    """Counts by name. An agent can invent names without end, so late ones count only in total."""

    counts: Counter[str] = field(default_factory=Counter)
    total: int = 0

    def add(self, name: str) -> None:
        self.total += 1
        if name in self.counts or len(self.counts) < _MOST_NAMES:
            self.counts[name] += 1

    def top(self, most: int = 8) -> list[tuple[str, int]]:
        """The commonest names, then the rest together."""
        top = self.counts.most_common(most)
        rest = self.total - sum(count for _, count in top)
        return [*top, ("(all others)", rest)] if rest else top


@dataclass
class Coverage:
    """Which records a report is about, and what was erased or masked of them."""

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


@dataclass
class Facts:
    """All that the report shows."""

    coverage: Coverage
    policies: PolicyHistory = field(default_factory=PolicyHistory)
    statuses: Counter[str] = field(default_factory=Counter)
    observing: int = 0
    by_hour: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    rankings: dict[str, Ranking] = field(default_factory=lambda: defaultdict(Ranking))
    handlers: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """Each handler's verdicts before calls."""
    calls: dict[str, Listing] = field(default_factory=lambda: {k: Listing() for k in _CALL_LISTS})
    approvals: dict[str, Listing] = field(
        default_factory=lambda: {kind: Listing(_MOST_APPROVALS) for kind in _APPROVAL_LISTS}
    )


def gather(store: Store, period: Selection, zone: tzinfo | None, size: int | None = None) -> Facts:
    """Return the facts of a period. With `size`, only what began within so many records counts."""
    with store.reading() as transaction:
        span = period.seq_range(transaction, before=size)
        erasures = Erasures.of(transaction)
    facts = Facts(coverage := Coverage(period, span))
    if not span:
        return facts
    for _, record in lookup.paged(store, Record, "seq < ?", span.stop):
        coverage.add(record, erasures)
        facts.policies.add(record, in_period := coverage.holds(record))
        if in_period:
            _count_record(facts, record)
    for call in list_calls(store, period, before=span.stop):
        _count_call(facts, call, hour_of(call.time, zone))
    for approval, row in list_approvals(store, period):
        if row["seq"] >= span.stop:
            break
        facts.approvals[_kind_of(approval)].add(row)
    with store.reading() as transaction:
        coverage.add_erasures(transaction)
        facts.policies.add_diffs(transaction)
    for listing in (*facts.calls.values(), *facts.approvals.values()):
        with store.reading() as transaction:
            listing.rows = [row | _details(transaction, row["id"]) for row in listing.rows]
    return facts


def _count_record(facts: Facts, record: Record) -> None:
    if isinstance(record, EventRecord):
        facts.rankings["event"].add(record.event)
    # A call that is held for approval repeats its handlers' verdicts when it is released.
    elif isinstance(record, DecisionRecord) and record.approval not in ("used", "reported"):
        for handler in record.handlers:
            facts.handlers[handler.name][handler.verdict] += 1


def _count_call(facts: Facts, call: Call, hour: str) -> None:
    status = call.status
    facts.statuses[status] += 1
    facts.observing += call.latest.mode == "observe"
    facts.by_hour["calls"][hour] += 1
    for key in ("tool", "principal", "workspace"):
        facts.rankings[key].add(getattr(call.first, key))
    belongs = {
        "permission": status == "permission_denied",
        "sandbox": status == "sandbox_denied",
        "survived": status != "sandbox_denied" and call.blocked,
        "unisolated": call.ran_unisolated,
        "unresolved": status == "unresolved",
        "observed": call.waived,
    }
    for name in filter(belongs.get, belongs):
        rules = call.stopping_rules if name == "permission" else call.rules
        facts.calls[name].add(call.to_json() | {"rules": rules})
        facts.by_hour[name][hour] += 1
    if belongs["permission"]:
        facts.rankings["denied_by"].add(call.by or "gateway")
        for rule in call.stopping_rules:
            facts.rankings["rule"].add(rule)
    if belongs["sandbox"]:
        facts.rankings["profile"].add(call.profile or "none")
        for resource in call.blocked:
            facts.rankings["resource"].add(resource)
    if belongs["unisolated"]:
        facts.rankings["unisolated"].add(call.first.tool)


def _kind_of(approval: Approval) -> str:
    if approval.answer is None:
        return "unanswered"
    if approval.answer.approval == "denied":
        return "refused"
    if approval.inferred:
        return "inferred"
    return "own" if approval.self_approved else "independent"


def _details(transaction: Transaction, call_id: str) -> dict[str, Any]:
    """Return what only a call's payloads tell. `arguments` and `targets` are None if erased."""
    if (call := call_from(transaction, lookup.records_of_call(transaction, call_id))) is None:
        raise IntegrityError(f"the call {call_id} has no decision")
    asked, ended = payload_of(transaction, call.first), payload_of(transaction, call.latest)
    result = (ended or {}).get("result") or {}
    blocks = (result.get("isolation") or {}).get("blocked", [])
    targets = ", ".join(block["target"] for block in blocks)
    return {
        "arguments": None if asked is None else excerpt(_spelled(asked.get("arguments"))),
        "targets": None if ended is None else excerpt(targets),
        "masked": any(
            r.masked for r in call.records if isinstance(r, DecisionRecord | OutcomeRecord)
        ),
        "mode": call.first.mode,
        "objectors": [one.name for one in call.first.handlers if one.verdict in ("ask", "deny")],
    }


def _spelled(arguments: object) -> str:
    if not isinstance(arguments, dict):
        return json.dumps(arguments, ensure_ascii=False)
    # Shortest first, so that a file's content does not crowd out its path.
    texts = (
        f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in arguments.items()
    )
    return " · ".join(sorted(texts, key=len))
