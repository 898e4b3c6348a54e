"""Answering questions about the whole log from the summary.

    with reader.snapshot() as summary:
        summary.counts("2026-03-01")

An answer covers every record. Those past the watermark, which are a second's worth while a gateway
runs, are added in memory, so reading never writes and works on a full disk.
"""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from itertools import chain

import msgspec

from twogate_audit.errors import IntegrityError
from twogate_audit.log import records
from twogate_audit.log.record_types import Record
from twogate_audit.read import lookup
from twogate_audit.read.calls import RUNNING, UNRESOLVED, Call, call_from, with_names
from twogate_audit.read.selection import Selection
from twogate_audit.read.sessions import Session, read_session
from twogate_audit.stores.store import Store, Transaction
from twogate_audit.summary import tables
from twogate_audit.summary.changes import BLOCK, DAY, SESSION_COUNT, Changes, read_changes

MOST_NAMES = 2000
OTHERS = "\nothers"
"""Stands for the rarest names past `MOST_NAMES`. A policy may build ids from an agent's words."""
_STEP = 512
_NAME_FILTERS = ("session_id", "approver", "tool", "rule", "principal", "workspace", "decision")

_Bitmap = dict[int, int]
"""A set of calls: the bits of each block that has any."""


class Counts(msgspec.Struct, frozen=True):
    """The calls that began in a period, and the approvals that were requested in it."""

    statuses: Counter[str]
    stops: Counter[tuple[str, str]]
    """Calls that were denied or are held, by rule and status. The rule may be `NO_RULE`."""
    blocks: Counter[tuple[str, str]]
    """Calls that the sandbox stopped, by resource and profile."""
    observed: int
    """Calls that ran only because the mode was `observe`."""
    approvals: Counter[str]
    """How many were `requested`, and of those `approved` and `denied`."""
    waits: Counter[int]
    """Answers by their place in `WAIT_BANDS`."""
    waited: float
    longest_wait: float
    """Both in seconds."""


class SummaryReader:
    """Opens snapshots of the summary. Any thread may use it, and its methods block."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lost: _Bitmap = {}
        """The open calls that were found not to be running. None of them starts again."""

    @contextmanager
    def snapshot(self) -> Iterator["Summary"]:
        """Give the summary of the log as it is now, within one read transaction."""
        with self._store.reading() as transaction:
            ids = Summary(transaction, self._lost).running_ids()
        # Asked before the log is read again, or a call that ends just now would seem lost.
        lost = dict(self._lost)
        for seq, call in ids.items():
            if not self._store.running.includes(call):
                lost[seq // BLOCK] = lost.get(seq // BLOCK, 0) | 1 << seq % BLOCK
        self._lost = lost
        with self._store.reading() as transaction:
            yield Summary(transaction, lost)


class Summary:
    """The summary at one moment. A period is a UTC hour (`2026-03-01T14`) or day, or "" for all."""

    def __init__(self, transaction: Transaction, lost: _Bitmap) -> None:
        self.transaction = transaction
        self.log_size = lookup.log_size(transaction)
        self.covered = tables.watermark(transaction)
        """How many records the answers cover. It is `log_size` unless there is a `fault`."""
        self.fault: str | None = None
        self._tail = Changes()
        try:
            self._read_tail()
        except IntegrityError as error:
            self.fault = str(error)
        self._running = _without(self._bitmap("is", "open"), lost)

    def _read_tail(self) -> None:
        if not 0 <= self.covered <= self.log_size:
            self.covered = self.log_size
            raise IntegrityError(
                f"the summary does not fit a log of {self.log_size} records. Either the log was cut"
                " short or the summary was changed, and `twogate audit verify` says which"
            )
        while self.covered < self.log_size:
            stop = min(self.covered + _STEP, self.log_size)
            self._tail.extend(read_changes(self.transaction, self.covered, stop))
            self.covered = stop

    def counts(self, since: str = "") -> Counts:
        """Return the counts from the start of a period until now."""
        # A changed row may hold any name, and the page that says so must still be shown.
        waits = self._by_name("wait_band", since)
        longest = (
            "SELECT max(name) FROM summary_counts WHERE kind = ? AND grain = ? AND period >= ?"
        )
        (stored,) = self.transaction.first(longest, "wait", len(since), since) or (None,)
        recent = (name for _, name, _, _ in self._tail_rows("wait", len(since), since))
        return Counts(
            statuses=sum(self._statuses(len(since), since).values(), Counter()),
            stops=self._by_names("stop", since),
            blocks=self._by_names("block", since),
            observed=self._by_name("waived", since).total(),
            approvals=self._by_name("approval", since),
            waits=Counter({int(band): n for band, n in waits.items() if band.isdecimal()}),
            waited=self._by_name("waited", since).total() / 1000,
            longest_wait=max(map(int, filter(str.isdecimal, ("0", stored or "", *recent)))) / 1000,
        )

    def statuses_by_period(self, since: str = "") -> dict[str, Counter[str]]:
        """Return calls by status, for each hour if `since` is an hour, and else for each day."""
        return self._statuses(len(since) or DAY, since)

    def calls_by_rule(self) -> dict[str, Counter[str]]:
        """Return the calls that each rule ever decided, by decision."""
        found: dict[str, Counter[str]] = defaultdict(Counter)
        for (rule, decision), calls in self._by_names("rule", "").items():
            found[rule][decision] = calls
        return dict(found)

    def session_count(self) -> int:
        stored = tables.stored_count(self.transaction, SESSION_COUNT)
        return stored + self._tail.counts[SESSION_COUNT]

    def sessions(self, limit: int, before: int | None = None) -> list[Session]:
        """Return the last active sessions first, of those whose `last_seq` is below `before`."""
        before = self.log_size if before is None else before
        rows = self.transaction.rows(
            "SELECT session, last_seq FROM summary_sessions WHERE last_seq < ?"
            " ORDER BY last_seq DESC LIMIT ?",
            before,
            limit + len(self._tail.sessions),
        )
        last = dict[str, int](rows) | {key: seq for key, (_, seq) in self._tail.sessions.items()}
        keys = heapq.nlargest(limit, (key for key in last if last[key] < before), last.__getitem__)
        return [session for key in keys if (session := read_session(self.transaction, key))]

    def session_statuses(self, key: str) -> Counter[str]:
        """Return a session's calls by status."""
        sql = """
            SELECT detail, amount FROM summary_counts
            WHERE kind = 'session' AND grain = 0 AND period = '' AND name = ?
        """
        statuses = Counter(dict[str, int](self.transaction.rows(sql, key)))
        if key in self._tail.sessions:
            recent = self._tail_rows("session", 0, "")
            statuses.update({status: calls for _, name, status, calls in recent if name == key})
        if statuses[UNRESOLVED] and self._running:
            running = sum(map(int.bit_count, _both(self._running, self._of_session(key)).values()))
            statuses.update({RUNNING: running, UNRESOLVED: -running})
        return +statuses

    def session_calls(
        self, key: str, status: str | None = None, *, writers: bool = False
    ) -> list[int]:
        """Return the `seq` of each call of a session, oldest first, for `call_at`.

        They are only those with this status if one is given, and with `writers` only those that
        changed files.
        """
        found = self._of_session(key)
        if status is not None:
            found = _both(found, self._with_status(status))
        return list(_members(_both(found, self._bitmap("is", "writer")) if writers else found))

    def calls(
        self,
        selection: Selection,
        *,
        after: int = -1,
        before: int | None = None,
        newest_first: bool = False,
    ) -> Iterator[Call]:
        """Yield what `list_calls` would, reading only the records of calls that match."""
        span = selection.seq_range(self.transaction, after, before)
        blocks = range(span.start // BLOCK, span.stop // BLOCK + 1)
        candidates = {
            block: bits for block, bits in self._matching(selection).items() if block in blocks
        }
        covered = (seq for seq in _members(candidates, newest_first) if seq in span)
        # Past a damaged record nothing is known, so any record may begin a call.
        rest = range(max(self.covered, span.start), span.stop)
        for seq in chain(rest[::-1], covered) if newest_first else chain(covered, rest):
            if (call := self.call_at(seq)) and selection.selects(call):
                yield call

    def call_at(self, seq: int) -> Call | None:
        """Return the call that begins with this record, if one does."""
        where = "id = (SELECT id FROM records WHERE seq = ?) ORDER BY seq"
        call = call_from(self.transaction, lookup.select(self.transaction, Record, where, seq))
        if call is None or call.seq != seq:
            return None
        running = bool(self._running.get(seq // BLOCK, 0) >> seq % BLOCK & 1)
        return with_names(self.transaction, call, running=running)

    def running_ids(self) -> dict[int, str]:
        """Return the id of each running call, by its `seq`. It is empty if the record is gone."""
        sql = "SELECT id FROM records WHERE seq = ?"
        rows = {seq: self.transaction.first(sql, seq) for seq in _members(self._running)}
        return {seq: (row and row[0]) or "" for seq, row in rows.items()}

    def _rows(self, kind: str, grain: int, since: str) -> Iterator[tuple[str, str, str, int]]:
        """Yield the period, the two names and the amount of each count, the largest first."""
        sql = """
            SELECT period, name, detail, amount FROM summary_counts
            WHERE kind = ? AND grain = ? AND period >= ? ORDER BY amount DESC
        """
        yield from self.transaction.rows(sql, kind, grain, since)
        yield from self._tail_rows(kind, grain, since)

    def _tail_rows(self, kind: str, grain: int, since: str) -> Iterator[tuple[str, str, str, int]]:
        for key, amount in self._tail.counts.items():
            if key[:2] == (kind, grain) and key[2] >= since:
                yield *key[2:], amount

    def _by_names(self, kind: str, since: str) -> Counter[tuple[str, str]]:
        found: Counter[tuple[str, str]] = Counter()
        names: set[str] = set()
        for _, name, detail, amount in self._rows(kind, len(since), since):
            if len(names) < MOST_NAMES:
                names.add(name)
            found[name if name in names else OTHERS, detail] += amount
        return +found

    def _by_name(self, kind: str, since: str) -> Counter[str]:
        return Counter({name: amount for (name, _), amount in self._by_names(kind, since).items()})

    def _statuses(self, grain: int, since: str) -> dict[str, Counter[str]]:
        found: dict[str, Counter[str]] = defaultdict(Counter)
        for period, status, _, calls in self._rows("status", grain, since):
            found[period][status] += calls
        for seq in _members(self._running):
            if (period := lookup.record_at(self.transaction, seq).time[:grain]) >= since:
                found[period].update({RUNNING: 1, UNRESOLVED: -1})
        return {period: +statuses for period, statuses in sorted(found.items()) if +statuses}

    def _matching(self, selection: Selection) -> _Bitmap:
        """Return the calls that pass every filter but the period."""
        sets = [
            self._bitmap(field, *records.possible_labels(wanted))
            for field in _NAME_FILTERS
            if (wanted := getattr(selection, field)) is not None
        ]
        if selection.status is not None:
            sets.append(self._with_status(selection.status))
        return reduce(_both, sets) if sets else self._bitmap("is", "call")

    def _with_status(self, status: str) -> _Bitmap:
        if status == RUNNING:
            return self._running
        return _without(self._bitmap("status", status), self._running)

    def _of_session(self, key: str) -> _Bitmap:
        session_id, _, principal = key.partition("\n")
        return _both(self._bitmap("session_id", session_id), self._bitmap("principal", principal))

    def _bitmap(self, field: str, *names: str) -> _Bitmap:
        """Return the calls in which a field has one of these values."""
        found: _Bitmap = {}
        for name in names:
            sql = "SELECT block, bits FROM summary_bitmaps WHERE field = ? AND name = ?"
            rows = self.transaction.rows(sql, field, name)
            own = Counter({block: int.from_bytes(bits) for block, bits in rows})
            own.update(
                {k[2]: bits for k, bits in self._tail.bitmaps.items() if k[:2] == (field, name)}
            )
            found |= {block: found.get(block, 0) | bits for block, bits in own.items() if bits > 0}
        return found


def _both(one: _Bitmap, other: _Bitmap) -> _Bitmap:
    return {block: shared for block, bits in one.items() if (shared := bits & other.get(block, 0))}


def _without(one: _Bitmap, other: _Bitmap) -> _Bitmap:
    return {block: left for block, bits in one.items() if (left := bits & ~other.get(block, 0))}


def _members(bitmap: _Bitmap, descending: bool = False) -> Iterator[int]:
    for block in sorted(bitmap, reverse=descending):
        digits = f"{bitmap[block]:b}"[::-1]
        seqs = [block * BLOCK + match.start() for match in re.finditer("1", digits)]
        yield from reversed(seqs) if descending else seqs
