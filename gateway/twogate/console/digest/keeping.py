"""Keeping the digest up with the log, only when a page asks and never in the way of a call."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from twogate.console.digest import reading, sessions, stretches
from twogate.console.digest.counts import HOUR, KEPT_HOURS, Counts, Ledger, Matches
from twogate.console.digest.sessions import Sessions, SessionSummary
from twogate.errors import TwogateError
from twogate_audit.errors import AuditError
from twogate_audit.log.records import Record, timestamp
from twogate_audit.read.selection import Selection
from twogate_audit.stores.store import Transaction

PATIENCE = 1.5
RUN = 128
"""Records to a transaction. Calls use the same reader, so it is held for a few milliseconds."""
_PAUSE = 0.0005
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError)


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    fault: str | None = None
    under_way: bool = False

    @property
    def complete(self) -> bool:
        return self.fault is None and not self.under_way


class Digest:
    """Any thread may call it, except the event loop's: its methods block."""

    def __init__(
        self,
        open_reader: Callable[[], AbstractContextManager[Transaction]],
        is_running: Callable[[str], bool],
    ) -> None:
        self._reading, self._is_running = open_reader, is_running
        self._ledger, self._sessions = Ledger(), Sessions()
        self._stretches = stretches.Stretches()
        self._running: dict[str, Record] = {}
        self._guard = threading.Condition()
        self._done = self._total = self._asked = self._served = 0
        self._fault: str | None = None
        self._spoiled = False

    def catch_up(self, patience: float | None = PATIENCE) -> Progress:
        """Count what is new. After `patience` seconds it returns, and the counting goes on."""
        with self._guard:
            if self._spoiled:
                return Progress(self._done, self._total, self._fault, under_way=not self._fault)
            if self._served == self._asked:
                threading.Thread(target=self._serve, name="digest", daemon=True).start()
            self._asked = ticket = self._asked + 1
            if self._guard.wait_for(lambda: self._served >= ticket, patience):
                return Progress(self._done, self._total, self._fault)
            return Progress(self._done, self._total, under_way=True)

    def counts(self, since: str = "") -> Counts:
        """From a UTC day (`2026-03-01`) or a recent hour (`2026-03-01T14`) on, or of all time."""
        with self._guard:
            return self._ledger.since(since)

    def statuses(self, since: str = "") -> dict[str, Counter[str]]:
        """Calls by status, for each hour if `since` is an hour, else for each day."""
        with self._guard:
            return self._ledger.statuses(since)

    def rules(self) -> dict[str, Matches]:
        """By id, as records hold it. Past `counts.MOST_NAMES` ids, the rest are `counts.OTHERS`."""
        with self._guard:
            return self._ledger.rules()

    def session_count(self) -> int:
        with self._guard:
            return len(self._sessions)

    def sessions(self, limit: int, before: int | None = None) -> list[SessionSummary]:
        """The last active first, of those whose `last_seq` is below `before`."""
        with self._guard:
            rows = self._sessions.page(limit, before)
            running = [reading.session_of(call) for call in self._running.values()]
        with self._reading() as transaction:
            return [sessions.summary(transaction, last, row, running) for last, row in rows]

    def stretches(
        self,
        selection: Selection,
        after: int = -1,
        before: int | None = None,
        *,
        newest_first: bool = True,
    ) -> Iterator[range]:
        """Runs of seq between `after` and `before`, outside which no admitted call begins.

        They may hold other calls too. What is not counted yet comes as one run.
        """
        done, touched = self._done, set()
        with self._reading() as transaction:
            span = selection.seq_range(transaction)
            # A record that is not counted yet can change a call that is.
            if _size(transaction) - done > RUN:
                selection = replace(selection, status=None, decision=None, approver=None)
            else:
                touched = reading.calls_touched(transaction, done)
        stop = span.stop if before is None else min(span.stop, before)
        start, wanted = max(span.start, after + 1), stretches.traits_of(selection)
        with self._guard:
            counted = range(start, min(stop, done) if wanted else start)
            blocks = self._stretches.candidates(wanted, counted, touched) if counted else []
        rest = range(max(start, counted.stop), stop)
        if rest and newest_first:
            yield rest
        for block in reversed(blocks) if newest_first else blocks:
            runs = stretches.runs(*block)
            yield from runs if newest_first else reversed(list(runs))
        if rest and not newest_first:
            yield rest

    def _serve(self) -> None:
        while True:
            with self._guard:
                ticket = self._asked
            fault: str | None = "an unexpected error; see the server's log"
            try:
                while self._count_all():
                    pass
                fault = None
            except (AuditError, TwogateError) as error:
                fault = str(error)
            except _MALFORMED as error:
                fault = f"a record from {self._done} on is malformed ({error!r})"
            finally:
                with self._guard:
                    self._fault, self._served = fault, self._asked if fault else ticket
                    idle = self._served == self._asked
                    self._guard.notify_all()
            if idle:
                return

    def _count_all(self) -> bool:
        """True if a call seemed lost. It may have ended meanwhile, which another pass will see."""
        # Asked before the log is read, or a call that ends just now would seem lost.
        ended = [call for call in self._running if not self._is_running(call)]
        with self._reading() as transaction:
            total = _size(transaction)
        if total < self._done:
            raise AuditError(f"the log has been cut short, to {total} records")
        self._total, in_doubt = total, False
        for start in range(self._done, total, RUN):
            batch = self._count(range(start, min(start + RUN, total)))
            in_doubt |= any(new["status"] == "unresolved" for _, new in batch.changes)
            time.sleep(_PAUSE)  # neither the reader's lock nor the interpreter's is fair
        with self._guard:
            for call in ended:
                if lost := self._running.pop(call, None):
                    self._ledger.count_call(lost, -1)
                    self._ledger.count_call(lost | {"status": "unresolved"}, 1)
        return in_doubt

    def _count(self, run: range) -> reading.Batch:
        with self._reading() as transaction:
            batch = reading.read(transaction, run, self._running, self._is_running)
        with self._guard:
            self._spoiled = True  # a run that fails halfway must not be counted again
            for old, new in batch.changes:
                if old:
                    self._ledger.count_call(old, -1)
                    self._running.pop(old["id"], None)
                self._ledger.count_call(new, 1)
                self._stretches.add(old, new)
                if new["status"] == "running":
                    self._running[new["id"]] = new
            for requested in batch.requests:
                self._ledger.count_request(requested)
            for answer in batch.answers:
                self._ledger.count_answer(answer)
                for seq in answer.calls:
                    self._stretches.add_approver(seq, answer.approver)
            self._sessions.add(batch)
            self._ledger.forget_hours(timestamp(time.time() - KEPT_HOURS * 3600)[:HOUR])
            self._done, self._spoiled = run.stop, False
        return batch


def _size(transaction: Transaction) -> int:
    (last,) = transaction.first("SELECT max(seq) FROM records") or (None,)
    return 0 if last is None else int(last) + 1
