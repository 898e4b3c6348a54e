"""Counts for each recent hour, for each day and in all. A call belongs to the time it began."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from twogate.console.digest.reading import Answer
from twogate_audit.log.records import Record

HOUR, DAY = len("2026-03-01T14"), len("2026-03-01")
KEPT_HOURS = 72
WAIT_BANDS = (10, 60, 300, 1800)
"""Upper bounds in seconds. One more band holds the rest."""
MOST_NAMES = 2000
OTHERS, NO_RULE = "\nothers", "\nnone"
"""Stand for the names past `MOST_NAMES`, and for a call with no rule. No label holds a newline."""


@dataclass
class Counts:
    statuses: Counter[str] = field(default_factory=Counter)
    stops: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Calls that a rule kept from running, by rule and status."""
    blocks: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Calls that the sandbox stopped, by resource and profile."""
    observed: int = 0
    """Calls that ran only because the mode was `observe`."""
    approvals: Counter[str] = field(default_factory=Counter)
    """How many were `requested`, and of those `approved` and `denied`."""
    waits: Counter[int] = field(default_factory=Counter)
    """Answers by their place in `WAIT_BANDS`."""
    waited: float = 0
    longest_wait: float = 0

    def add(self, other: "Counts") -> None:
        self.statuses += other.statuses
        self.stops += other.stops
        self.blocks += other.blocks
        self.observed += other.observed
        self.approvals += other.approvals
        self.waits += other.waits
        self.waited += other.waited
        self.longest_wait = max(self.longest_wait, other.longest_wait)


@dataclass
class Matches:
    """The calls that a rule decided."""

    decisions: Counter[str] = field(default_factory=Counter)
    last: str = ""


class Ledger:
    def __init__(self) -> None:
        self._all = Counts()
        self._days: dict[str, Counts] = defaultdict(Counts)
        self._hours: dict[str, Counts] = defaultdict(Counts)
        self._rules: dict[str, Matches] = defaultdict(Matches)
        self._names: dict[str, str] = {}

    def count_call(self, call: Record, sign: int) -> None:
        """A sign of -1 takes back what was counted."""
        status, decision = call["status"], call["decision"]
        rules = {self._name(rule) for rule in call["rules"]}
        for rule in rules:
            matches = self._rules[rule]
            matches.decisions[decision] += sign
            matches.last = max(matches.last, call["time"])
        for counts in self._holding(call["time"]):
            counts.statuses[status] += sign
            if status in ("permission_denied", "approval_pending"):
                # A call that a rule allowed can still be refused, by the agent's own prompt.
                for rule in (decision != "allow" and rules) or (NO_RULE,):
                    counts.stops[rule, status] += sign
            elif status == "sandbox_denied":
                for resource in call["blocked"]:
                    counts.blocks[resource, self._name(call["profile"] or "none")] += sign
            if call["mode"] == "observe" and call["started"] and decision in ("ask", "deny"):
                counts.observed += sign

    def count_request(self, time: str) -> None:
        for counts in self._holding(time):
            counts.approvals["requested"] += 1

    def count_answer(self, answer: Answer) -> None:
        for counts in self._holding(answer.requested):
            counts.approvals[answer.answer] += 1
            counts.waits[bisect_right(WAIT_BANDS, answer.waited)] += 1
            counts.waited += answer.waited
            counts.longest_wait = max(counts.longest_wait, answer.waited)

    def forget_hours(self, before: str) -> None:
        for hour in [hour for hour in self._hours if hour < before]:
            del self._hours[hour]

    def since(self, start: str) -> Counts:
        total = Counts()
        for counts in dict(self._from(start)).values() if start else (self._all,):
            total.add(counts)
        return total

    def statuses(self, start: str) -> dict[str, Counter[str]]:
        found = ((time, +counts.statuses) for time, counts in self._from(start))
        return {time: statuses for time, statuses in found if statuses}

    def rules(self) -> dict[str, Matches]:
        return {rule: replace(one, decisions=+one.decisions) for rule, one in self._rules.items()}

    def _from(self, start: str) -> Iterator[tuple[str, Counts]]:
        periods = self._hours if len(start) == HOUR else self._days
        return ((time, counts) for time, counts in periods.items() if time >= start)

    def _holding(self, time: str) -> tuple[Counts, ...]:
        return self._all, self._days[time[:DAY]], self._hours[time[:HOUR]]

    def _name(self, name: str) -> str:
        """A policy may build a rule's id from an agent's words, so their number has a limit."""
        if len(self._names) < MOST_NAMES:
            return self._names.setdefault(name, name)
        return self._names.get(name, OTHERS)
