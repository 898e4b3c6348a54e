"""Follows each path through a session's calls, to find the state that an undo should restore."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from twogate.isolation.attribution.writes import OTHER
from twogate.sessions.snapshots import trees
from twogate.sessions.snapshots.attribution import MOVED, WHY_SET_ASIDE, Attribution
from twogate.sessions.snapshots.git_changes import SWITCHED, GitChanges
from twogate.sessions.snapshots.store import UNDO, SnapshotStore, Span
from twogate.sessions.snapshots.trees import Change, Entry

Attributed = Mapping[str, Sequence[tuple[Change, str | None]]]
"""Each span's changes with their reasons, by the span's id."""


@dataclass
class PathHistory:
    """One path's states across the calls.

    `start` is its state before the first, `wanted` the state to restore, and `ends` the states in
    which the calls may have left it. `interrupted` is set if it was edited between two calls.
    """

    start: Entry | None
    wanted: Entry | None
    ends: set[Entry | None]
    overlapped: bool = False
    interrupted: bool = False
    why: str | None = None
    """Why one of its changes must not be undone."""
    wanted_from: dict[Entry | None, Entry | None] = field(default_factory=dict)
    """For each state that the path has been in, what was wanted then."""

    def follow(self, change: Change, overlapped: bool) -> None:
        """Add a change that may be undone."""
        if self.overlapped and overlapped:  # either may have ended last
            self.ends.add(change.after)
        else:
            if self.ends == {self.wanted}:
                self.wanted, self.interrupted = change.before, False
            else:
                self.interrupted |= change.before not in self.ends
            self.ends, self.overlapped = {change.after}, overlapped
        if not self.interrupted:
            self.wanted_from |= {change.before: self.wanted, change.after: self.wanted}

    def restart(self, state: Entry | None) -> None:
        """Stop an undo from going back past this state, unless the path has been in it before."""
        self.wanted = self.wanted_from.setdefault(state, state)
        self.ends, self.overlapped, self.interrupted = {state}, False, False


def path_histories(
    store: SnapshotStore, spans: Sequence[Span], changes: Attributed, root: str, *, others: bool
) -> dict[str, PathHistory]:
    """Return each changed path's history.

    `root` is the workspace as it is now. With `others`, it does not matter who made a change.
    """
    histories: dict[str, PathHistory] = {}
    git, copies = GitChanges(store, spans, root), set(_last_copies(store, spans, changes))
    for span in spans:
        is_undo = span.id.startswith(UNDO)
        for change, why in changes[span.id]:
            first = PathHistory(change.before, change.before, {change.before})
            history = histories.setdefault(change.path, first)
            history.wanted_from.setdefault(history.start, history.start)
            if others and why in WHY_SET_ASIDE:
                why = None
            elif why == OTHER:  # like an edit between two calls
                history.why = history.why or why
                continue
            if (is_undo or history.why == SWITCHED) and change.after == history.start:
                why = history.why
            elif (span.id, change.path) in copies:
                why = MOVED
            else:
                wanted = change.before if history.ends == {history.wanted} else history.wanted
                why = git.reason(span, change, wanted) or why
            if why:
                history.why = why if change.after not in history.wanted_from else history.why
                history.restart(change.after)
            else:
                history.follow(change, bool(span.overlaps))
    return histories


def _last_copies(
    store: SnapshotStore, spans: Sequence[Span], changes: Attributed
) -> Iterator[tuple[str, str]]:
    """Yield the span and path of each copy whose original is destroyed and in no snapshot."""
    losses = [loss for span in spans for loss in Attribution.of(store, span).losses]
    born = {
        loss.digest or (os.path.basename(loss.path), loss.size): loss.changed for loss in losses
    }
    names, held = {os.path.basename(loss.path) for loss in losses if not loss.digest}, None
    for span in spans if losses else ():
        for change, why in changes[span.id]:
            if why == OTHER or not change.after or change.after.kind != "file":
                continue
            digest, name = change.after.ref, os.path.basename(change.path)
            size = store.length(digest) if name in names else None
            # If it is the older of the two, then the lost file was the copy.
            if min(born.get(key, span.time) for key in (digest, (name, size or 0))) < span.time:
                held = trees.contents(store.read, spans[0].before) if held is None else held
                if digest not in held:
                    held.add(digest)  # a later move of it can be undone
                    yield span.id, change.path
