"""Writes to the log, one batch at a time. Jobs that queue up during a commit share the next one.

Handing a job to a thread costs more than a commit to a fast local disk does. So while commits are
quick and no other process is writing, the event loop makes them itself. A thread makes the rest,
and those of large values.
"""

import asyncio
import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from twogate.errors import GatewayError, TwogateError
from twogate.state.publisher import warn
from twogate_audit.errors import AuditError, StorageError, UnreachableError
from twogate_audit.event_loop import SlowStep, run_on_loop
from twogate_audit.log.checkpoints import Checkpoint
from twogate_audit.log.log import Appender, Log
from twogate_audit.stores.sqlite.store import SqliteStore
from twogate_audit.summary import tables

T = TypeVar("T")

CHECKPOINT_SECONDS = 1.0
OUTAGE_SECONDS = 15.0
_LARGEST_BATCH = 128
_SUMMARY_BATCH = 512
"""Records that are added to the summary between two commits, which takes a few milliseconds."""
_QUICK_SECONDS = 0.003
"""The event loop stops committing once a commit takes longer than this, on average."""


class _Job(NamedTuple):
    work: Callable[[Appender], Any]
    future: asyncio.Future[Any]
    thread: int
    """The thread that runs the future's event loop."""
    then: Callable[[], None] | None
    until: float
    """Until when it is retried while the database is unreachable."""

    def end(self, value: Any = None, error: Exception | None = None) -> None:
        """Call `then`, and resolve the future in its own event loop."""
        if self.then:
            with contextlib.suppress(GatewayError):
                self.then()
        loop = self.future.get_loop()
        if threading.get_ident() == self.thread:
            self._resolve(value, error)
        else:
            with contextlib.suppress(RuntimeError):  # the loop has closed, and nobody waits
                loop.call_soon_threadsafe(self._resolve, value, error)

    def _resolve(self, value: Any, error: Exception | None) -> None:
        if self.future.done() or self.future.get_loop().is_closed():
            return
        if error is None:
            self.future.set_result(value)
        else:
            self.future.set_exception(error)
            self.future.exception()  # not every job is awaited


class Writer:
    """The only writer of a gateway's log. Soon after a commit it signs, and updates the summary."""

    def __init__(self, log: Log, on_signed: Callable[[Checkpoint], None] = lambda _: None) -> None:
        self._log, self._on_signed = log, on_signed
        self._sqlite = log.store if isinstance(log.store, SqliteStore) else None
        self._jobs: deque[_Job] = deque()
        self._queue_lock, self._committing = threading.Lock(), threading.Lock()
        self._wake_up = threading.Event()
        self._closed = False
        self.refusals = 0
        """How often the store has refused a write, as it does when its disk is full."""
        self._scheduled_on: asyncio.AbstractEventLoop | None = None
        self._commit_seconds = 0.0
        self._checkpoint_due = math.inf
        self._summary_due = False
        with contextlib.suppress(Exception):  # as in `_advance_summary`
            tables.update(log.store)  # after an upgrade, this is what fills it
        self._thread = threading.Thread(target=self._serve, name="twogate-log", daemon=True)
        self._thread.start()

    def submit(
        self,
        work: Callable[[Appender], T],
        then: Callable[[], None] | None = None,
        *,
        retries: bool = False,
    ) -> asyncio.Future[T]:
        """Queue work that cannot be cancelled. The future is done once the work is durable.

        `work` may be run again after a rollback, so it changes nothing but the log. `then` is
        called once the work is durable or has failed, whether or not anyone still waits.
        With `retries`, work outlasts a short outage, so it must notice if it is already done.
        """
        loop = asyncio.get_running_loop()
        until = time.monotonic() + OUTAGE_SECONDS if retries else 0.0
        job = _Job(work, loop.create_future(), threading.get_ident(), then, until)
        with self._queue_lock:
            if self._closed:
                job.end(error=GatewayError("the log cannot be written: it is closed"))
                return job.future
            self._jobs.append(job)
        if self._sqlite is None or self._commit_seconds > _QUICK_SECONDS:
            self._wake_up.set()
        elif self._scheduled_on is not loop:
            self._scheduled_on = loop
            loop.call_soon(self._commit_on_loop, self._sqlite)
        return job.future

    def close(self) -> None:
        """Write what is queued, and sign it."""
        with self._queue_lock:
            self._closed = True
        self._wake_up.set()
        self._thread.join()

    def _commit_on_loop(self, store: SqliteStore) -> None:
        self._scheduled_on, was_due = None, self._checkpoint_due
        if self._committing.acquire(blocking=False):
            try:
                if jobs := self._next_batch():
                    with store.without_waiting():
                        run_on_loop(lambda: self._commit(jobs, on_loop=True))
            finally:
                self._committing.release()
        if self._jobs or self._checkpoint_due != was_due:
            self._wake_up.set()

    def _serve(self) -> None:
        closing = False
        while not closing:
            wait = max(0, self._checkpoint_due - time.monotonic())
            is_busy = self._jobs or self._summary_due
            self._wake_up.wait(0 if is_busy else None if wait == math.inf else wait)
            self._wake_up.clear()
            with self._committing:
                closing = self._closed and not self._jobs
                if jobs := self._next_batch():
                    self._commit(jobs)
                if self._checkpoint_due < (math.inf if closing else time.monotonic()):
                    self._checkpoint()
                if self._summary_due:
                    self._advance_summary()
            if self._closed:
                self._wake_up.set()

    def _next_batch(self) -> list[_Job]:
        return [self._jobs.popleft() for _ in range(min(len(self._jobs), _LARGEST_BATCH))]

    def _commit(self, jobs: list[_Job], on_loop: bool = False) -> None:
        begun = False
        try:
            with self._log.appending() as appender:
                begun = True
                values = [job.work(appender) for job in jobs]
                worked = time.monotonic()
        except SlowStep:
            self._jobs.extendleft(reversed(jobs))
            return
        except UnreachableError as error:
            self._retry_after_outage(jobs, error)
            return
        except Exception as error:  # noqa: BLE001 - fail closed: every caller must hear
            if on_loop and not begun:  # most likely, another process is writing
                self._jobs.extendleft(reversed(jobs))
                return
            self.refusals += isinstance(error, StorageError)
            for job in jobs:
                if begun and len(jobs) > 1:
                    self._commit([job], on_loop)  # so that one job's fault is not the others'
                else:
                    job.end(error=_explained(error))
            return
        now = time.monotonic()
        self._commit_seconds += (now - worked - self._commit_seconds) / 16
        self._checkpoint_due = min(self._checkpoint_due, now + CHECKPOINT_SECONDS)
        for job, value in zip(jobs, values, strict=True):
            job.end(value)

    def _retry_after_outage(self, jobs: list[_Job], error: UnreachableError) -> None:
        """Requeue the jobs with `retries`, and fail the rest: the commit may have been made."""
        now = time.monotonic()
        for job in jobs:
            if job.until > now:
                self._jobs.append(job)
            else:
                job.end(error=_explained(error))
        if any(job.until > now for job in jobs):
            time.sleep(0.05)

    def _checkpoint(self) -> None:
        try:
            self._on_signed(self._log.checkpoint())
        except Exception as error:  # noqa: BLE001 - the thread must live to refuse later writes
            self._checkpoint_due = time.monotonic() + 10 * CHECKPOINT_SECONDS
            warn(f"the log could not be signed: {error}")
        else:
            self._checkpoint_due = math.inf
            self._summary_due = True

    def _advance_summary(self) -> None:
        """No call depends on the summary. The console adds what it lacks, or says why it cannot."""
        self._summary_due = False
        with contextlib.suppress(Exception):
            self._summary_due = tables.advance(self._log.store, _SUMMARY_BATCH)


def _explained(error: Exception) -> Exception:
    if isinstance(error, TwogateError):
        return error
    cause = str(error) if isinstance(error, AuditError) else repr(error)
    failure = GatewayError(f"the log cannot be written: {cause}")
    failure.__cause__ = error
    return failure
