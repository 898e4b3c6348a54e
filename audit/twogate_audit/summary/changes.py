"""What a run of records changes in the summary.

A call adds to the summary according to its state. So a run takes back what each call that it
touches had added, and adds the call again. The sum is the same however the log is cut into runs.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TypeAlias

import msgspec
from msgspec import Struct

from twogate_audit.errors import IntegrityError
from twogate_audit.log.record_types import ANSWERS, DecisionRecord, Record
from twogate_audit.read import lookup
from twogate_audit.read.approvals import find_request, seconds_waited
from twogate_audit.read.calls import Call, call_from
from twogate_audit.stores.store import Transaction

HOUR, DAY = len("2026-03-01T14"), len("2026-03-01")
"""A period is named by so many characters of a time. The period of all time is named by none."""
BLOCK = 4096
"""How many records one bitmap covers. Bit N stands for the call that begins with the Nth."""
WAIT_BANDS = (10, 60, 300, 1800)
"""Upper bounds in seconds. One more band holds the longer waits."""
NO_RULE = "\nnone"
"""Stands for the rule of a call that no rule stopped. No label holds a newline."""

CountKey: TypeAlias = tuple[str, int, str, str, str]
"""What is counted, the length of the period's name, the period, a name and a second name."""
BitmapKey: TypeAlias = tuple[str, str, int]
"""A field of a call, its value, and the number of a block."""

WATERMARK: CountKey = ("records", 0, "", "", "")
SESSION_COUNT: CountKey = ("sessions", 0, "", "", "")

_DECIDED_BEFORE = """
    SELECT id FROM records WHERE seq >= ? AND seq < ? AND type = 'decision'
    AND (SELECT min(seq) FROM records AS same WHERE same.id = records.id) < ?
"""
_SESSIONS_BEFORE = """
    SELECT session, (SELECT max(seq) FROM records WHERE records.session = run.session AND seq < ?)
    FROM (SELECT DISTINCT session FROM records WHERE seq >= ? AND seq < ?) AS run
"""


class Changes(msgspec.Struct):
    """Amounts to add to the rows of the summary. They may be negative."""

    counts: Counter[CountKey] = msgspec.field(default_factory=Counter)
    bitmaps: Counter[BitmapKey] = msgspec.field(default_factory=Counter)
    """A bitmap is a number, so adding sets a bit and subtracting clears it."""
    sessions: dict[str, tuple[int | None, int]] = msgspec.field(default_factory=dict)
    """Each session's last record before and after."""

    def extend(self, later: "Changes") -> None:
        """Add the changes of the records that come next."""
        self.counts.update(later.counts)
        self.bitmaps.update(later.bitmaps)
        for key, (before, after) in later.sessions.items():
            self.sessions[key] = self.sessions.get(key, (before,))[0], after

    def count(
        self, kind: str, time: str, name: str = "", detail: str = "", amount: int = 1
    ) -> None:
        """Add to a count in the hour and the day of this time, and in all."""
        for length in (HOUR, DAY, 0):
            self.counts[kind, length, time[:length], name, detail] += amount


class _Traits(Struct, frozen=True, gc=False):
    """All that the summary knows of a call. Calls that have the same are added together."""

    block: int
    hour: str
    session: str
    workspace: str
    tool: str
    decision: str | None
    status: str
    rules: tuple[str, ...]
    stopping_rules: tuple[str, ...]
    blocked: tuple[str, ...]
    profile: str | None
    approver: str | None
    is_open: bool
    waived: bool
    changed_files: bool


def read_changes(transaction: Transaction, start: int, stop: int) -> Changes:
    """Return the changes by the records of a range. Raises `IntegrityError` at a damaged one."""
    run = lookup.records_between(transaction, start, stop)
    for seq, record in enumerate(run, start):
        if record.seq != seq:
            raise IntegrityError(f"record {seq} is out of place")
        if not _is_time(record.time):
            raise IntegrityError(f"record {seq} has no valid time")
    return changes_by(transaction, run)


def changes_by(transaction: Transaction, run: Sequence[Record]) -> Changes:
    """Return the changes by these consecutive records, given that all before them are counted."""
    changes, start, stop = Changes(), run[0].seq, run[-1].seq + 1
    changes.counts[WATERMARK] = len(run)
    added: dict[_Traits, int] = defaultdict(int)
    removed: dict[_Traits, int] = defaultdict(int)
    for earlier, later in _calls_touched(transaction, run):
        if earlier and (call := call_from(transaction, earlier, start)):
            removed[_traits(call)] += 1 << call.seq % BLOCK
        if call := call_from(transaction, earlier + later, stop):
            added[_traits(call)] += 1 << call.seq % BLOCK
    for sign, groups in ((1, added), (-1, removed)):
        for traits, bits in groups.items():
            _count_calls(changes, traits, sign * bits.bit_count())
            for name, value in _fields(traits):
                changes.bitmaps[name, value, traits.block] += sign * bits
    for record in run:
        if record.approval_id is not None:
            _count_approval(transaction, changes, record)
    _move_sessions(transaction, changes, run)
    return changes


def _calls_touched(
    transaction: Transaction, run: Sequence[Record]
) -> Iterator[tuple[list[Record], list[Record]]]:
    """Yield the records of each call that the run changes: those before it, and those in it."""
    start, stop = run[0].seq, run[-1].seq + 1
    by_call: dict[str, list[Record]] = defaultdict(list)
    older = {call for (call,) in transaction.rows(_DECIDED_BEFORE, start, stop, start)}
    for record in run:
        if record.id is not None:
            by_call[record.id].append(record)
        if record.approval in ANSWERS and record.approval_id is not None:
            # An answer also gives an approver to each retry that waits for it.
            waiting = "SELECT id FROM records WHERE approval_id = ? AND seq + 0 < ?"
            older.update(call for (call,) in transaction.rows(waiting, record.approval_id, start))
    for call in (by_call.keys() | older) - {None}:
        later, earlier = by_call[call], []
        if call in older or not isinstance(later[0], DecisionRecord):
            where = "id = ? AND seq + 0 < ? ORDER BY seq"
            earlier = lookup.select(transaction, Record, where, call, start)
        yield earlier, later


def _traits(call: Call) -> _Traits:
    first, status = call.first, call.status
    return _Traits(
        first.seq // BLOCK,
        first.time[:HOUR],
        first.session,
        first.workspace,
        first.tool,
        call.decision,
        status,
        call.rules,
        call.stopping_rules,
        call.blocked if status == "sandbox_denied" else (),
        call.profile,
        call.answer.approver if call.answer else None,
        call.is_open,
        call.waived,
        bool(call.outcome and call.outcome.changed),
    )


def _count_calls(changes: Changes, calls: _Traits, amount: int) -> None:
    """An open call counts as `unresolved`, since no record tells whether it is still running."""
    changes.count("status", calls.hour, calls.status, amount=amount)
    changes.counts["session", 0, "", calls.session, calls.status] += amount
    for rule in set(calls.rules):
        changes.counts["rule", 0, "", rule, calls.decision or ""] += amount
    if calls.status in ("permission_denied", "approval_pending"):
        for rule in set(calls.stopping_rules) or (NO_RULE,):
            changes.count("stop", calls.hour, rule, calls.status, amount)
    for resource in calls.blocked:
        changes.count("block", calls.hour, resource, calls.profile or "none", amount)
    if calls.waived:
        changes.count("waived", calls.hour, amount=amount)


def _fields(calls: _Traits) -> Iterator[tuple[str, str]]:
    """Yield the bitmaps that these calls are in. Most are named like a field of `Selection`."""
    session_id, _, principal = calls.session.partition("\n")
    yield from (("session_id", session_id), ("principal", principal), ("tool", calls.tool))
    yield from (("workspace", calls.workspace), ("status", calls.status), ("is", "call"))
    yield from (("rule", rule) for rule in set(calls.rules))
    if calls.decision is not None:
        yield "decision", calls.decision
    if calls.approver is not None:
        yield "approver", calls.approver
    if calls.is_open:
        yield "is", "open"
    if calls.changed_files:
        yield "is", "writer"


def _count_approval(transaction: Transaction, changes: Changes, record: Record) -> None:
    """An answer counts at the time of its request."""
    if record.approval == "requested":
        changes.count("approval", record.time, "requested")
    elif record.approval in ANSWERS:
        request = find_request(transaction, record.approval_id or "")
        if request is None or request.seq > record.seq:
            raise IntegrityError(f"record {record.seq} answers a request that is missing")
        seconds = max(seconds_waited(request.time, record.time), 0)
        milliseconds = round(seconds * 1000)
        changes.count("approval", request.time, record.approval)
        changes.count("wait_band", request.time, str(bisect_right(WAIT_BANDS, seconds)))
        changes.count("waited", request.time, amount=milliseconds)
        # A maximum cannot be added up, so each wait has a row, whose name sorts by its length.
        changes.count("wait", request.time, f"{milliseconds:016}")


def _move_sessions(transaction: Transaction, changes: Changes, run: Sequence[Record]) -> None:
    start, stop = run[0].seq, run[-1].seq + 1
    before = dict[str, int | None](transaction.rows(_SESSIONS_BEFORE, start, start, stop))
    for record in {(record.session_id, record.principal): record for record in run}.values():
        if (key := record.session) is not None:
            changes.sessions[key] = before.get(key), record.seq
            changes.counts[SESSION_COUNT] += before.get(key) is None


def _is_time(text: str) -> bool:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return False
    return text[DAY : HOUR + 1 : 3] == "T:" and text.endswith("Z")
