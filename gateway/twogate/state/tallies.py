"""What decisions need to know of a session: its use of budgets, its labels, failures and offers.

A tally follows from the session's records alone, so every process has the same.
"""

import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import msgspec

from twogate.config.settings import SessionSettings, Settings
from twogate.model import Caller, Status, ToolCall
from twogate.state import offers
from twogate.state.facts import OverBudget
from twogate.state.offers import OpenOffers
from twogate_audit.log import records
from twogate_audit.log.log import Appender
from twogate_audit.log.record_types import (
    ApprovalRecord,
    DecisionRecord,
    EventRecord,
    OutcomeRecord,
    Record,
    parse_record,
)
from twogate_audit.stores.store import Transaction

UNCOUNTED = (Status.APPROVAL_PENDING, Status.BUDGET_EXHAUSTED, Status.GATEWAY_ERROR)
"""These use no budget: none is the agent's doing, and a pending call counts when it is answered."""
_FAILURES = (
    Status.TOOL_ERROR,
    Status.INVALID_INPUT,
    Status.PERMISSION_DENIED,
    Status.SANDBOX_DENIED,
)
FAILURE_LASTS = 300.0
"""Seconds that a failure counts. By then the user may have mended its cause."""
_MOST_FAILURES = 64
_MOST_SESSIONS = 10_000


class Started(NamedTuple):
    """A call that has no outcome yet."""

    repeat_key: str
    policy: str | None
    may_change: bool


class Failure(NamedTuple):
    """How often one call has failed in a row, when it last did, and under which policy."""

    times: int
    last: float
    policy: str | None


class Remembered(NamedTuple):
    """A call that rules see in the session's history: its decision's `seq`, and how it ended."""

    seq: int
    status: str | None = None


@dataclass
class Tally:
    """One session's state. Copies share their dicts, so a change replaces a dict with a new one."""

    seq: int = -1
    """The last record that it includes."""
    calls: int = 0
    began: float | None = None
    turn_range: tuple[int, int] | None = None
    tokens: int = 0
    compactions: int = 0
    labels: frozenset[str] = frozenset()
    context_at: int | None = None
    """The last record whose payload holds a context."""
    unfinished: dict[str, Started] = field(default_factory=dict)
    remembered: dict[str, Remembered] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)
    """By repeat key, since anything last changed."""
    offers: OpenOffers = field(default_factory=dict)

    @property
    def memory(self) -> tuple[frozenset[str], list[str]]:
        """What rules see of the session. A decision is out of date if this has changed since."""
        return self.labels, list(self.remembered)

    def turns(self, including: int | None = None) -> int:
        """Return its number of turns. Callers count from 0 or 1, and a turn may make no call."""
        known = [*(self.turn_range or ()), *([] if including is None else [including])]
        return max(known) - min(*known, 1) + 1 if known else 0

    def add(self, record: Record) -> None:
        """Take in the session's next record."""
        self.seq = record.seq
        if isinstance(record, DecisionRecord):
            self._decision(record)
        elif isinstance(record, OutcomeRecord):
            self._outcome(record)
        elif isinstance(record, EventRecord):
            self.compactions += record.event == "compaction_finished"
            if record.event == "undone":
                self.failures = {}
        elif isinstance(record, ApprovalRecord):
            self.offers = offers.after_answer(self.offers, record.approval_id, record.scope)
            if record.approval == "approved":
                self.failures = {}

    def _decision(self, record: DecisionRecord) -> None:
        self.offers = offers.after_decision(self.offers, record)
        if record.labels and record.started:
            self.labels = self.labels.union(record.labels)
        self.tokens = max(self.tokens, record.tokens)
        if record.turn is not None:
            known = (*(self.turn_range or ()), record.turn)
            self.turn_range = min(known), max(known)
        if record.context:
            self.context_at = record.seq
        if record.status in UNCOUNTED:
            return
        self.calls += 1
        self.began = self.began or _seconds(record)
        call = Started(record.repeat_key or record.fingerprint, record.policy, record.may_change)
        if record.status is not None:
            self._failed(call, record)
            return
        self.unfinished = self.unfinished | {record.id: call}
        if record.remembered:
            self.remembered = self.remembered | {record.id: Remembered(record.seq)}

    def _outcome(self, record: OutcomeRecord) -> None:
        if record.labels:
            self.labels = self.labels.union(record.labels)
        self.unfinished, status = dict(self.unfinished), record.status
        if (call := self.unfinished.pop(record.id, None)) is None:
            return
        if self.offers or record.offer_keys:
            self.offers = offers.after_outcome(self.offers, record, may_change=call.may_change)
        if record.id in self.remembered:
            self.remembered = dict(self.remembered)
            if record.ran is False:
                del self.remembered[record.id]
            else:
                self.remembered[record.id] = self.remembered[record.id]._replace(status=status)
        if status in _FAILURES:
            # A call that fails the same way is no progress, even if it writes a log each time.
            if record.changed:
                self.failures = {k: v for k, v in self.failures.items() if k == call.repeat_key}
            self._failed(call, record)
        elif status == Status.OK or (status == Status.UNRESOLVED and record.ran):
            # A call whose end the agent does not report may well have been progress.
            others = {k: v for k, v in self.failures.items() if k != call.repeat_key}
            self.failures = {} if call.may_change else others

    def _failed(self, call: Started, record: Record) -> None:
        now = _seconds(record)
        failure = Failure(self.repeats(call.repeat_key, call.policy, now) + 1, now, call.policy)
        others = [each for each in self.failures.items() if each[0] != call.repeat_key]
        self.failures = dict([*others[-_MOST_FAILURES:], (call.repeat_key, failure)])

    def repeats(self, repeat_key: str, policy: str | None, now: float) -> int:
        """Return how often this call has failed under this policy, with nothing changed between."""
        failure = self.failures.get(repeat_key)
        if failure is None or failure.policy != policy:
            return 0
        return failure.times if now - failure.last < FAILURE_LASTS else 0


def _seconds(record: Record) -> float:
    return datetime.fromisoformat(record.time).timestamp()


def key_of(caller: Caller) -> str:
    """Return the key of the caller's session in the log."""
    return records.session_key(*map(records.label, (caller.principal.id, caller.session_id)))


class Budget(msgspec.Struct, frozen=True):
    """What each session may use. The state holds a call to it as the decision is recorded."""

    limits: SessionSettings
    history: int
    """How many calls the rules may have to remember."""

    @classmethod
    def of(cls, settings: Settings) -> "Budget | None":
        """Return the config's budget, or None under `mode: observe`, which stops nothing."""
        return None if settings.observing else cls(settings.session, settings.limits.history)

    def spent(self, tally: Tally, call: ToolCall) -> OverBudget | None:
        """The limit that leaves no room for this call, if there is one."""
        most = self.limits
        if most.max_calls is not None and tally.calls >= most.max_calls:
            return OverBudget("max_calls", most.max_calls)
        if most.max_turns is not None and tally.turns(call.turn) > most.max_turns:
            return OverBudget("max_turns", most.max_turns)
        if most.max_tokens is not None and max(tally.tokens, call.tokens or 0) >= most.max_tokens:
            return OverBudget("max_tokens", most.max_tokens)
        if most.max_time is not None and tally.began and time.time() > tally.began + most.max_time:
            return OverBudget("max_time", most.max_time)
        # To forget the oldest would let an agent outlast a rule that adds them up.
        if call.tool in most.remember and len(tally.remembered) >= self.history:
            return OverBudget("history", self.history)
        return None

    def repeated(self, tally: Tally, repeat_key: str, policy: str | None) -> OverBudget | None:
        """Return the limit on repeats if this call has failed too often under this policy."""
        failed = tally.repeats(repeat_key, policy, time.time())
        if not (failed and self.limits.max_repeats):
            return None
        running = sum(call.repeat_key == repeat_key for call in tally.unfinished.values())
        is_stuck = failed + running >= self.limits.max_repeats
        return OverBudget("max_repeats", failed) if is_stuck else None


class Tallies:
    """A cache of tallies, each of which is brought up to date when it is asked for."""

    def __init__(self) -> None:
        self._known: dict[str, Tally] = {}
        self._drafts: tuple[Appender | None, dict[str, Tally]] = None, {}

    def of(self, transaction: Transaction, key: str) -> Tally:
        """Return the session's tally as of the committed records."""
        tally = _brought_up_to_date(transaction, key, self._known.get(key))
        if len(self._known) >= _MOST_SESSIONS:
            self._known = {}
        self._known[key] = tally
        return tally

    def within(self, log: Appender, key: str) -> Tally:
        """Return the session's tally as a write transaction sees it.

        That may yet be rolled back, so it is cached only until the next transaction.
        """
        if self._drafts[0] is not log:
            self._drafts = log, {}
        drafts = self._drafts[1]
        known = drafts.get(key) or self._known.get(key)
        if known is None or known.seq + 1 != log.frontier.size:
            known = drafts[key] = _brought_up_to_date(log.transaction, key, known)
        return known


def _brought_up_to_date(transaction: Transaction, key: str, known: Tally | None) -> Tally:
    tally = Tally(**vars(known)) if known else Tally()
    newer = "SELECT seq, body FROM records WHERE session = ? AND seq > ? ORDER BY seq"
    for seq, body in transaction.rows(newer, key, tally.seq):
        tally.add(parse_record(seq, body))
    return tally
