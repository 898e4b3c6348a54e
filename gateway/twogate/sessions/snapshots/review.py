"""Shows a person what a session changed in one workspace, and undoes it."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from twogate.config.settings import Settings
from twogate.errors import GatewayError, TwogateError
from twogate.isolation.attribution.writes import OTHER
from twogate.sessions.snapshots import trees
from twogate.sessions.snapshots.attribution import MOVED, UNSURE, attributed
from twogate.sessions.snapshots.moved_in import is_named_after
from twogate.sessions.snapshots.path_history import Attributed, path_histories
from twogate.sessions.snapshots.restore import restore
from twogate.sessions.snapshots.spans import Spans
from twogate.sessions.snapshots.store import UNDO, SnapshotStore, Span
from twogate.sessions.snapshots.stores import stores_with
from twogate.sessions.snapshots.trees import Change
from twogate.sessions.snapshots.undo_plan import UndoPlan, make_plan
from twogate.sessions.snapshots.untracked_writes import (
    Paths,
    losses,
    removed_scratch_files,
    sources_gone,
)
from twogate.stages import new_id

_UNSEEN = (OTHER, UNSURE)


@dataclass(frozen=True)
class UndoRequest:
    """What a person asks to have undone."""

    spans: Sequence[Span]
    written: Paths
    read: Paths
    paths: Sequence[str] = ("",)
    """The paths to undo, relative to the workspace, which is itself the empty path."""
    others: bool = False
    """Whether to undo the changes that may be someone else's, too."""


class Review:
    """One session's snapshots in one workspace."""

    def __init__(self, state_dir: Path, store: SnapshotStore, last: Span) -> None:
        self.workspace, self.store, self._last = os.fsdecode(last.workspace), store, last
        # The command may run anywhere, and must leave out the same secrets as the session did.
        file, secrets = json.loads(last.secrets)
        self.config_file = Path(file) if file else None
        settings = Settings(
            Path(self.workspace), state_dir, self.config_file, secrets=tuple(secrets)
        )
        self._spans = Spans(settings, store, prunes=False)

    def spans(self) -> list[Span]:
        """Return the session's spans, oldest first."""
        own = "session = ? AND workspace = ? ORDER BY rowid"
        with self.store.writing():  # which replays the journal
            return self.store.spans(own, self._last.session, self._last.workspace)

    def end_abandoned(self) -> None:
        """End the spans whose gateways are gone."""
        self._spans.end_abandoned()

    def left_out(self) -> dict[str, str]:
        """Return the paths that the newest snapshot does not hold, each with the reason."""
        entries = trees.walk(self.store.read, self._last.after or self._last.before)
        return {
            path: "excess" if entry.kind == "folder" else entry.kind
            for path, entry in entries
            if not entry.is_stored or (entry.kind == "folder" and not entry.ref)
        }

    def changes(self, spans: Sequence[Span]) -> Attributed:
        """Return each span's changes, without those that an overlapping call accounts for."""
        found = {span.id: attributed(self.store, span) for span in spans}
        own = {
            (c.path, c.after) for each in found.values() for c, why in each if why not in _UNSEEN
        }
        for span in (span for span in spans if span.overlaps):
            found[span.id] = [
                (change, why)
                for change, why in found[span.id]
                if why not in _UNSEEN or (change.path, change.after) not in own
            ]
        return found

    def has_changed(self, path: str) -> bool:
        """Return whether the session has changed anything at or below this path."""
        changes = (c for s in self.spans() for c, _ in attributed(self.store, s))
        return any(trees.within(change.path, path) for change in changes)

    def plan(self, request: UndoRequest) -> UndoPlan:
        """Plan an undo. Raises TwogateError if a call of the session is still running."""
        if any(span.after is None for span in self.spans()):
            raise TwogateError(
                "a call of this session is still running; nothing was changed. "
                "Let it end, or stop it if it is a server, and undo again"
            )
        with self._spans.temporary_snapshot(self._last.session) as root:
            return self._plan(request, root)

    def _plan(self, request: UndoRequest, root: str) -> UndoPlan:
        store, spans = self.store, request.spans
        now, changes = dict(trees.walk(store.read, root)), dict(self.changes(spans))
        by_call = losses(store, self.workspace, spans, request.written, now)
        scratch = removed_scratch_files(store, spans)
        for span in spans:
            # A new file that is named after one of these may be all that is left of it.
            gone = sources_gone(store, span, by_call[span.id], request.read.get(span.id, ()))
            gone = [path for path in gone if path not in scratch]
            changes[span.id] = [
                (c, why or (MOVED if _may_come_from(c, gone) else None))
                for c, why in changes[span.id]
            ]
        histories = path_histories(store, spans, changes, root, others=request.others)
        lost = {path: why for each in by_call.values() for path, why in each.items()}
        lost = {path: why for path, why in lost.items() if path not in scratch}
        return make_plan(store, histories, now, lost, request.paths)

    def undo(self, request: UndoRequest, agreed: UndoPlan, record: Callable[[str], None]) -> str:
        """Carry out the agreed plan, and return the undo's id.

        `record` is given that id before any file changes. If the plan no longer fits the workspace,
        nothing is changed and TwogateError is raised.
        """
        last = self._last
        own = Span(UNDO + new_id(), last.session, last.workspace, time.time(), last.secrets, None)
        own = self._spans.begin(own, by_person=False)
        try:
            if self._plan(request, own.before).steps != agreed.steps:
                raise TwogateError("files changed while you were asked; nothing was changed")
            for step in agreed.steps:  # a damaged store must show before the first file changes
                if step.after and step.after.kind == "file":
                    self.store.read(step.after.ref)
            record(own.id)
        except BaseException:
            self._spans.withdraw(own.id)
            raise
        try:
            restore(self.workspace, agreed.steps, self.store.read)
        except OSError as error:
            raise GatewayError(
                f"the undo stopped part way ({error}). Undo again to go on, or add "
                f"`--to {own.id}` to take it back"
            ) from error
        finally:
            self._spans.end(own.id, thorough=True)
        return own.id

    def close(self) -> None:
        self._spans.close()


def _may_come_from(change: Change, gone: Sequence[str]) -> bool:
    return not change.before and any(is_named_after(change.path, path) for path in gone)


@contextmanager
def reviews(
    state_dir: Path, session: str, is_chosen: Callable[[str], bool]
) -> Iterator[list[Review]]:
    """Open a `Review` for each chosen workspace in which the session has snapshots."""
    with ExitStack() as stack:
        found = []
        for store in stores_with(state_dir, session):
            stack.enter_context(closing(store))
            (last,) = store.spans("session = ? ORDER BY rowid DESC LIMIT 1", session)
            if is_chosen(os.fsdecode(last.workspace)):
                with store.writing():  # which replays the journal
                    (last,) = store.spans("session = ? ORDER BY rowid DESC LIMIT 1", session)
                found.append(stack.enter_context(closing(Review(state_dir, store, last))))
                found[-1].end_abandoned()
        yield found
