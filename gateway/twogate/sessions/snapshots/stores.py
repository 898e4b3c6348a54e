"""All the stores together: opening them, erasing from them and keeping them below their cap.

Each workspace has its own, so a stalled writer holds up no other project. At version 1,
`snapshots.sqlite` held them all. It stays, empty, to state the format's version.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from twogate.errors import GatewayError
from twogate.sessions.snapshots import store as limits
from twogate.sessions.snapshots.attribution import attributed
from twogate.sessions.snapshots.store import DAY, KEY_NAME, SnapshotStore, Span, cipher_in
from twogate_audit.errors import AuditError
from twogate_audit.stores.sqlite.scrub import scrub

# Shares of the cap. The rest is for the next snapshot, and for SQLite's write-ahead log.
_THIN_FROM, _THIN_TO, _DROP_FROM, _STEP = 0.7, 0.6, 0.75, 0.02
# The stores take turns, so that one project's old sessions go before another's recent ones.
_IDLE_FOR = (7 * DAY, DAY, 3600, 0)


def open_store(state_dir: Path, workspace: bytes) -> SnapshotStore:
    """Open or create a workspace's store, migrating the shared one of version 1 first."""
    _prepare(state_dir)
    return SnapshotStore(state_dir, SnapshotStore.file(state_dir, workspace))


def stores_with(state_dir: Path, session: str) -> Iterator[SnapshotStore]:
    """Yield the stores that hold spans of a session, without waiting. The caller closes each."""
    if SnapshotStore.file(state_dir).exists():
        _prepare(state_dir)
    for file in SnapshotStore.files(state_dir):
        store = SnapshotStore(state_dir, file)
        if store.spans("session = ? LIMIT 1", session):
            yield store
        else:
            store.close()


def forget(
    state_dir: Path, sessions: Iterable[str] = (), calls: Iterable[str] = (), before: float = 0.0
) -> None:
    """Erase the chosen snapshots from the disk, with all contents that no other needs.

    A session is named by its key in the log, and a call by the gateway's id for it. Spans that
    began `before` that time are erased too.
    """
    chosen: list[tuple[str, object]] = [("time < ?", before)]
    chosen += [*(("session = ?", key) for key in sessions), *(("id = ?", id_) for id_ in calls)]
    faults = []
    for file in SnapshotStore.files(state_dir):
        try:
            with closing(SnapshotStore(state_dir, file)) as store:
                # The journal holds calls only of sessions that have an older span in the store.
                if any(store.spans(f"{where} LIMIT 1", value) for where, value in chosen):
                    with store.writing():
                        for where, value in chosen:
                            store.run(f"DELETE FROM spans WHERE {where}", value)
                        store.sweep()
                    with store.writing():
                        pass  # this empties the journal that the first replayed
            scrub(file)
        except (AuditError, GatewayError) as error:  # one store must not keep the others' copies
            faults.append(str(error))
    if faults:
        raise GatewayError("; ".join(faults))


def _prepare(state_dir: Path) -> None:
    with closing(SnapshotStore(state_dir)) as shared:
        if not (state_dir / KEY_NAME).exists():
            with shared.writing():
                cipher_in(state_dir, may_create=not any(_have_contents(state_dir)))
        if shared.spans("1 LIMIT 1"):
            _divide(state_dir, shared)


def _have_contents(state_dir: Path) -> Iterator[bool]:
    for file in SnapshotStore.files(state_dir):
        with closing(SnapshotStore(state_dir, file)) as store:
            yield not store.is_empty()


def _divide(state_dir: Path, shared: SnapshotStore) -> None:
    """Split the shared store by workspace. If interrupted, the next process starts again."""
    # The file is cut down to nothing, so its pages need not be overwritten first.
    shared.run("PRAGMA secure_delete = OFF")
    with shared.writing():
        for (workspace,) in shared.run("SELECT DISTINCT workspace FROM spans"):
            spans = shared.spans("workspace = ? ORDER BY rowid", workspace)
            with (
                closing(SnapshotStore(state_dir, SnapshotStore.file(state_dir, workspace))) as own,
                own.writing(),
            ):
                for digest in shared.needed_by(spans):
                    for row in shared.run("SELECT * FROM contents WHERE digest = ?", digest):
                        own.run("INSERT OR IGNORE INTO contents VALUES (?, ?)", *row)
                for span in spans:
                    own.add(span)
        shared.run("DELETE FROM spans; DELETE FROM contents; PRAGMA incremental_vacuum")
    with shared.writing():
        pass  # this empties the journal that the first replayed


class Quota:
    """Keeps all the stores together below their cap, on behalf of one of them.

    An undo needs only each file's first version, so the versions in between go first.
    """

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
