"""Keeps all the stores together below their cap.

An undo needs only each file's first version, so the versions in between go before anything else.
"""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from twogate.errors import GatewayError
from twogate.sessions.snapshots import store as limits
from twogate.sessions.snapshots.attribution import attributed
from twogate.sessions.snapshots.store import DAY, SnapshotStore, Span

# Shares of the cap. The rest is for the next snapshot, and for SQLite's write-ahead log.
_THIN_FROM, _THIN_TO, _DROP_FROM, _STEP = 0.7, 0.6, 0.75, 0.02
# The stores take turns, so that one project's old sessions go before another's recent ones.
_IDLE_FOR = (7 * DAY, DAY, 3600, 0)


class Quota:
    """Frees space in every workspace's store, on behalf of one of them."""

    def __init__(self, state_dir: Path, own: SnapshotStore) -> None:
        self._state_dir, self._own = state_dir, own
        self._checked = 0
        """The size of the own store when the stores were last added up."""

    def enforce(self, session: str) -> None:
        """Free space if needed, but never drop this session. Call it outside a transaction."""
        cap, size = limits.MOST_BYTES, self._own.size()
        if self._checked and size < self._checked + cap * _STEP:
            self._checked = min(self._checked, size)
            return
        self._expire()
        if self._total() > cap * _THIN_FROM:
            for store in self._each():
                _thin(store, self._total() - cap * _THIN_TO)
        if self._total() > cap * _DROP_FROM:
            for idle_for in _IDLE_FOR:
                for store in self._each():
                    _drop_sessions(store, self._total() - cap * _THIN_FROM, session, idle_for)
        self._checked = self._own.size()

    def _expire(self) -> None:
        """Prune every store once a day, including those in which nobody works any more."""
        mark = self._state_dir / "snapshots.pruned"
        if not mark.exists() or time.time() - mark.stat().st_mtime > DAY:
            mark.touch(0o600)
            for store in self._each(expired=True):
                store.prune()

    def _others(self) -> list[Path]:
        return [file for file in SnapshotStore.files(self._state_dir) if file != self._own.path]

    def _total(self) -> int:
        return self._own.size() + sum(file.stat().st_size for file in self._others())

    def _each(self, *, expired: bool = False) -> Iterator[SnapshotStore]:
        """Yield each store in a transaction, least recently used first, skipping busy ones."""
        for file in sorted(self._others(), key=lambda file: file.stat().st_mtime):
            with suppress(GatewayError), closing(SnapshotStore(self._state_dir, file)) as store:
                if store.has_expired() or not expired:
                    with store.writing(on_loop=True):
                        yield store
                    store.run("PRAGMA wal_checkpoint(TRUNCATE)")
        with self._own.writing():
            yield self._own


def _thin(store: SnapshotStore, excess: float) -> None:
    """Delete files' intermediate versions. Spans and listings stay, so no change is forgotten."""
    if excess <= 0:
        return
    spans = store.spans("1 ORDER BY rowid")
    # The next call starts from the newest snapshot.
    newest = {span.session: span for span in sorted(spans, key=lambda s: s.ended or s.time)}
    latest = [span._replace(before=span.after or span.before) for span in newest.values()]
    kept = store.needed_by([*latest, *(span for span in spans if span.after is None)])
    kept |= store.needed_by(spans, files=False)
    versions: dict[str, None] = {}
    first: dict[tuple[str, str, str | None], str] = {}
    for span in spans:
        for change, why in attributed(store, span):
            versions |= {side.ref: None for side in (change.before, change.after) if side}
            if change.before and change.before.kind == "file":
                first.setdefault((span.session, change.path, why), change.before.ref)
    # No call changed these, so no undo has a use for them.
    unused = store.needed_by(spans) - versions.keys()
    kept.update(first.values())
    for digest in (each for each in (*unused, *versions) if each not in kept):
        removed = store.run("DELETE FROM contents WHERE digest = ? RETURNING length(body)", digest)
        if (excess := excess - sum(size for (size,) in removed)) <= 0:
            break
    store.run("PRAGMA incremental_vacuum")


def _drop_sessions(store: SnapshotStore, excess: float, working: str, idle_for: float) -> None:
    """Delete whole sessions, least recently used first."""
    spans, goal = store.spans("1 ORDER BY rowid DESC"), store.size() - excess
    busy = {working, *(span.session for span in spans if _is_recent(span, idle_for))}
    idle = [each for each in dict.fromkeys(span.session for span in spans) if each not in busy]
    while idle and store.size() > goal:
        for _ in range(len(idle) // 4 + 1):
            store.run("DELETE FROM spans WHERE session = ?", idle.pop())
        store.sweep()


def _is_recent(span: Span, seconds: float) -> bool:
    """Return whether a span is recent. An open one may be running, so it counts for a day."""
    return time.time() - span.time < (seconds if span.after else max(seconds, DAY))
