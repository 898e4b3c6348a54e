"""Begins and ends the spans of one workspace."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from twogate.config.settings import Settings
from twogate.diagnostics import log
from twogate.errors import GatewayError
from twogate.isolation.attribution.writes import Writes
from twogate.sessions.snapshots.attribution import NamedFiles, attribute, with_handlers
from twogate.sessions.snapshots.store import OPEN, BusyError, SnapshotStore, Span
from twogate.sessions.snapshots.stores import Quota
from twogate.sessions.snapshots.tracker import Snapshot, Tracker
from twogate_audit.stores.sqlite.running import LocalRunning


class _QuietPeriod(msgspec.Struct):
    """A time in which the workspace and the store are unchanged, so the journal can be used."""

    snapshot: Snapshot
    running: set[str]
    """The open spans that began with this snapshot."""
    sessions: set[str]
    """The sessions that are known to follow this snapshot's ignore rules."""


class Spans:
    """Takes a snapshot as each span begins and ends. Use it from one thread at a time.

    With `on_loop`, a step that would have to wait or to read the workspace raises `BusyError`.
    """

    def __init__(self, settings: Settings, store: SnapshotStore, *, prunes: bool = True) -> None:
        self._settings, self.store = settings, store
        self._quota = Quota(settings.state_dir, store) if prunes else None
        self._workspace = os.fsencode(settings.workspace)
        self._tracker = Tracker(settings, store)
        self._running = LocalRunning(settings.state_dir)
        self._own: set[str] = set()
        self._quiet: _QuietPeriod | None = None

    @property
    def hears_of_links(self) -> bool:
        return self._tracker.hears_of_links

    def begin_in_journal(self, span: Span) -> bool:
        """Begin a span in the journal, if the workspace is unchanged. Return whether it did."""
        if span.id in self._own or not self._tracker.is_quiet():
            return False
        if not (period := self._quiet or self._start_quiet_period(span.session)):
            return False
        if span.session not in period.sessions:
            last = self.last(span.session)
            if last is None or last.rules != period.snapshot.rules:
                return False
            period.sessions.add(span.session)
        # Lock first: a reader of the journal takes a span without a lock for an abandoned one.
        self._hold(span)
        if not self.store.journal_begin(span):
            self.release(span.id)
            self._quiet = None
            return False
        period.running.add(span.id)
        return True

    def end_in_journal(self, span_id: str) -> bool:
        """End a span in the journal, if nothing changed while it ran. Return whether it did."""
        period = self._quiet
        if not (period and span_id in period.running and self._tracker.is_quiet()):
            return False
        if not self.store.journal_end(span_id):
            self._quiet = None
            return False
        period.running.remove(span_id)
        self.release(span_id)
        return True

    def _start_quiet_period(self, session: str) -> _QuietPeriod | None:
        with self._writing(on_loop=True):
            last, running = self.last(session), self.store.spans(OPEN, self._workspace)
            same = self._tracker.unchanged(last and last.rules)
            # Another process's call may lose its gateway, which each new span must check.
            if not same or any(span.id not in self._own for span in running):
                return None
            if not self.store.start_journal(self._workspace, same.rules, same.root):
                return None
        quiet = {span.id for span in running if (span.before, span.rules) == same}
        self._quiet = _QuietPeriod(same, quiet, {session})
        return self._quiet

    def begin(self, span: Span, *, on_loop: bool = False, by_person: bool = True) -> Span:
        """Take a span's first snapshot. `by_person` accepts edits to the ignore rules."""
        store = self.store
        with self._writing(on_loop):
            if self._quota and not on_loop:
                store.prune()
            running = self._end_abandoned(on_loop)
            last = self.last(span.session)
            by_person = last is None or (by_person and not running)
            root, rules = self._take(last and last.rules, on_loop, by_person=by_person)
            if running:
                store.run(f"UPDATE spans SET overlaps = overlaps + 1 WHERE {OPEN}", span.workspace)
            store.add(span := span._replace(before=root, rules=rules, overlaps=running))
            self._hold(span)
        self._enforce_quota(span, on_loop)
        return span

    def end(
        self,
        span_id: str,
        *,
        on_loop: bool = False,
        thorough: bool = False,
        finished: bool = True,
        again: bool = False,
        seen: Sequence[Writes] = (),
        named: NamedFiles | None = None,
    ) -> Span | None:
        """Take a span's second snapshot, and return the span.

        Returns None if there is no such span, or if it has finished already and `again` is false.
        `seen` is what the observer saw of the call's commands, or with `again` of its handlers.
        `thorough` checks every file instead of trusting the kernel's notices.
        """
        store = self.store
        with self._writing(on_loop):
            found = store.spans("id = ? AND (? OR NOT finished)", span_id, again)
            span = None
            if found:
                span = self._close(found[0], on_loop, thorough, finished, seen, named)
                if finished:
                    store.drop_uneventful(span.session, span.workspace, before=span.id)
        self.release(span_id)
        if span:
            self._enforce_quota(span, on_loop)
        return span

    def _enforce_quota(self, span: Span, on_loop: bool) -> None:
        """Remove old snapshots if need be. A step on the event loop adds no file, so skip it."""
        try:
            if self._quota and not on_loop:
                self._quota.enforce(span.session)
        except (GatewayError, OSError) as error:
            log.error("old snapshots could not be removed", cause=str(error))

    def withdraw(self, span_id: str) -> None:
        """Delete the span of a call that never ran."""
        try:
            with self.store.writing():
                if self.store.run("DELETE FROM spans WHERE id = ? RETURNING 1", span_id):
                    fewer = "overlaps = max(0, overlaps - 1)"
                    self.store.run(f"UPDATE spans SET {fewer} WHERE {OPEN}", self._workspace)
        finally:
            self.release(span_id)

    def end_abandoned(self) -> None:
        """End the spans whose gateways are gone."""
        with self._writing(on_loop=False):
            self._end_abandoned(on_loop=False)

    @contextmanager
    def temporary_snapshot(self, session: str) -> Iterator[str]:
        """Take a snapshot that is rolled back after the block, and give its root's digest."""
        with self._writing(on_loop=False):
            last = self.last(session)
            earlier = self.store.run("SAVEPOINT look; SELECT total_changes()")
            yield self._take(last and last.rules, False, by_person=False, thorough=True).root
            has_stored = self.store.run("ROLLBACK TO look; SELECT total_changes()") != earlier
        if has_stored:
            self._reset_tracker()

    def reread(self, paths: Iterable[str]) -> None:
        """Have the next snapshot read these paths again, and check the status of all others."""
        self._tracker.reread(paths)

    def last(self, session: str) -> Span | None:
        """Return a session's newest span in this workspace."""
        newest = "session = ? AND workspace = ? ORDER BY rowid DESC LIMIT 1"
        return next(iter(self.store.spans(newest, session, self._workspace)), None)

    def _hold(self, span: Span) -> None:
        self._running.hold(_key(span.id))
        self._own.add(span.id)
        if span.targets and span.targets.startswith('["'):
            self._tracker.saves[span.id] = Counter()

    def release(self, span_id: str) -> None:
        """Give up a span's lock. If it is still open, it now counts as abandoned."""
        self._own.discard(span_id)
        self._tracker.saves.pop(span_id, None)
        if self._quiet and span_id in self._quiet.running:  # it is open, with nobody to end it
            self._quiet = None
        self._running.release(_key(span_id))

    def close(self) -> None:
        self._running.release_all()
        self._tracker.close()

    def _end_abandoned(self, on_loop: bool) -> int:
        """End the spans whose gateways are gone, and return how many others are open."""
        running = 0
        for span in self.store.spans(OPEN, self._workspace):
            if self._running.includes(_key(span.id)):
                running += 1
            else:
                self._close(span, on_loop, thorough=True, finished=False)
        return running

    def _close(
        self,
        span: Span,
        on_loop: bool,
        thorough: bool,
        finished: bool,
        seen: Sequence[Writes] = (),
        named: NamedFiles | None = None,
    ) -> Span:
        ended = time.time()
        root, rules = self._take(span.rules, on_loop, by_person=False, thorough=thorough)
        # It was closed before, so calls that began since were not counted.
        later = "workspace = ? AND time > ? LIMIT 1"
        missed = span.after is not None and self.store.spans(later, span.workspace, span.time)
        overlaps = span.overlaps + bool(missed)
        closed = span._replace(
            after=root, rules=rules, finished=finished, overlaps=overlaps, ended=ended
        )
        if span.finished:
            notes = with_handlers(self.store, span, root, seen)
        else:
            notes = attribute(self.store, closed, seen, self._tracker.saves.get(span.id), named)
        closed = closed._replace(notes=notes.stored(self.store))
        columns = "after = ?, rules = ?, finished = ?, overlaps = ?, ended = ?, notes = ?"
        values = root, rules, finished, overlaps, closed.ended, closed.notes
        self.store.run(f"UPDATE spans SET {columns} WHERE id = ?", *values, span.id)
        return closed

    def _take(
        self, rules: str | None, on_loop: bool, *, by_person: bool, thorough: bool = False
    ) -> Snapshot:
        if not on_loop:
            return self._tracker.take(rules, by_person=by_person, thorough=thorough)
        if thorough or not (same := self._tracker.unchanged(rules)):
            raise BusyError("the workspace must be read")
        return same

    @contextmanager
    def _writing(self, on_loop: bool) -> Iterator[None]:
        self._quiet = None
        try:
            with self.store.writing(on_loop=on_loop):
                yield
        except BusyError:
            raise
        except Exception as error:
            self._reset_tracker()
            if isinstance(error, GatewayError):
                raise GatewayError(f"{error}; `session.snapshots: false` does without") from error
            raise

    def _reset_tracker(self) -> None:
        """Replace the tracker, after a rollback has removed what it stored."""
        self._tracker.close()
        self._tracker = Tracker(self._settings, self.store)


def _key(span_id: str) -> str:
    return f"snapshot {span_id}"
