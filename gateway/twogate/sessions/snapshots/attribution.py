"""Decides who made each change in a span. That is done when the span ends, and stored with it."""

import functools
import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from twogate.isolation.attribution.writes import OTHER, SHARED, Writes
from twogate.isolation.inside.file_status import status_of
from twogate.isolation.inside.view import covering
from twogate.sessions.snapshots import trees
from twogate.sessions.snapshots.moved_in import Loss, NamedFiles, OutsideFiles, Stamp
from twogate.sessions.snapshots.store import SnapshotStore, Span
from twogate.sessions.snapshots.trees import Change

UNSURE, MOVED = "unsure", "moved"
WHY_SET_ASIDE = {
    OTHER: "the call was not seen to change it",
    SHARED: "both the call and someone else changed it",
    UNSURE: "no observer saw whether the call or someone else changed it",
}
_SHORT_CALL = 10
"""Seconds. With no observer, a longer call has given a person time to edit."""
_MOST_RECALLED = 100


@dataclass
class Attribution:
    """What is known about a span's changes beyond its two snapshots. See `Span.notes`."""

    reasons: dict[str, str] = field(default_factory=dict)
    """For each change that is not simply the call's: a key of `WHY_SET_ASIDE`, or `MOVED`."""
    losses: list[Loss] = field(default_factory=list)
    scratch: dict[str, Stamp] = field(default_factory=dict)
    """The files that the call created outside the snapshots. None is anyone's only copy."""

    @classmethod
    def of(cls, store: SnapshotStore, span: Span) -> "Attribution":
        if not span.notes:
            return cls()
        reasons, losses, scratch = json.loads(store.read(span.notes))
        stamps = {path: tuple(stamp) for path, stamp in scratch.items()}
        return cls(reasons, [Loss(*loss) for loss in losses], stamps)

    def stored(self, store: SnapshotStore) -> str:
        """Store this and return its digest, or "" if there is nothing to store."""
        parts = [self.reasons, self.losses, self.scratch]
        return store.put(json.dumps(parts).encode()) if any(parts) else ""


def attributed(store: SnapshotStore, span: Span) -> list[tuple[Change, str | None]]:
    """Return a span's changes, each with the reason why it is not simply the call's, or None."""
    if span.after is None or span.before == span.after:
        return []
    # A span of version 1 has no notes, so the files as they are now must tell.
    notes = attribute(store, span) if span.notes is None else Attribution.of(store, span)
    changes = trees.compare(store.read, span.before, span.after)
    return [(change, notes.reasons.get(change.path)) for change in changes]


def attribute(
    store: SnapshotStore,
    span: Span,
    seen: Sequence[Writes] = (),
    saves: Mapping[str, int] | None = None,
    named: NamedFiles | None = None,
) -> Attribution:
    """Decide who made each of a span's changes, from the files as they are now.

    `seen` is what the observer saw. `saves` counts how often each file was written meanwhile.
    """
    changes = list(trees.compare(store.read, span.before, span.after))
    seen = seen if all(writes.is_complete for writes in seen) else ()
    if seen:
        reasons = _observed(span, changes, seen)
    else:
        reasons = _unobserved(store, span, changes, Counter(saves))
    # A write shows under each of a file's names.
    alike = {(c.before, c.after) for c in changes if c.path not in reasons and c.word == "modified"}
    for change in changes:
        if (change.before, change.after) in alike and reasons.get(change.path) == OTHER:
            del reasons[change.path]
    theirs = [change for change in changes if reasons.get(change.path) != OTHER]

    @functools.cache
    def scratch() -> set[Stamp]:
        latest = "session = ? AND time < ? AND notes != '' ORDER BY rowid DESC LIMIT ?"
        earlier = store.spans(latest, span.session, span.time, _MOST_RECALLED)
        return {stamp for each in earlier for stamp in Attribution.of(store, each).scratch.values()}

    outside = OutsideFiles(store, span, seen, scratch)
    moved, losses = dict.fromkeys(outside.moved_in(theirs), MOVED), outside.losses()
    # What a call makes while it destroys a file may be all that is left of that file.
    made = outside.scratch(named) if named and not losses else {}
    return Attribution(reasons | moved, losses, made)


def with_handlers(
    store: SnapshotStore, span: Span, root: str, seen: Sequence[Writes]
) -> Attribution:
    """Return an ended span's attribution, extended over what its handlers changed up to `root`."""
    notes, later = Attribution.of(store, span), list(trees.compare(store.read, span.after, root))
    earlier = {change.path for change in trees.compare(store.read, span.before, span.after)}
    is_observed = seen and all(writes.is_complete for writes in seen)
    reasons = _observed(span, later, seen) if is_observed else {}
    for change in later:
        first, second = notes.reasons.get(change.path), reasons.get(change.path)
        if change.path not in earlier:
            notes.reasons |= {change.path: second} if second else {}
        elif first != second and first != MOVED:
            notes.reasons[change.path] = SHARED
    return notes


def _observed(span: Span, changes: Iterable[Change], seen: Sequence[Writes]) -> dict[str, str]:
    reasons = {}
    for change in changes:
        path = os.path.join(os.fsdecode(span.workspace), change.path)
        now = status_of(path) if change.after else None
        verdicts = (writes.changed_by(path, now) for writes in reversed(seen))
        # The observer does not see the call that makes a socket.
        is_special = change.left_out == "special" and not change.before
        if (why := next((each for each in verdicts if each != OTHER), OTHER)) and not is_special:
            reasons[change.path] = why
    return reasons


def _unobserved(
    store: SnapshotStore, span: Span, changes: Sequence[Change], saves: Counter[str]
) -> dict[str, str]:
    """Credit the call with the paths it named, and with the rest if nobody else had a chance."""
    if span.targets is None or not changes:
        return {}
    targets = json.loads(span.targets)
    named = dict.fromkeys(targets if isinstance(targets, list) else targets["named"])
    folders = {folder for path in named for folder in trees.folders_of(path)}
    has_waited = span.prompted or (span.ended or span.time) - span.time > _SHORT_CALL
    other_sessions = "workspace = ? AND session != ? AND (after IS NULL OR ended > ?) LIMIT 1"
    is_doubtful = has_waited or not span.finished
    is_doubtful |= bool(store.spans(other_sessions, span.workspace, span.session, span.time))
    rest = UNSURE if is_doubtful else None
    names_all = isinstance(targets, list) and (named or is_doubtful or span.overlaps)
    reasons: dict[str, str | None] = {}
    for change in changes:
        if not ("" in named or change.path in folders or covering(named, change.path)):
            # An action names a link's target, even if it is the link that goes.
            is_link = change.before and change.before.kind == "link"
            reasons[change.path] = OTHER if names_all and not is_link else rest
        elif has_waited and saves[change.path] > 1:
            reasons[change.path] = UNSURE
        elif not span.finished and span.ended:
            now = status_of(os.path.join(os.fsdecode(span.workspace), change.path))
            is_late = now and now.changed / 1e9 > span.time + _SHORT_CALL
            reasons[change.path] = UNSURE if is_late or span.prompted else None
    return {path: why for path, why in reasons.items() if why}
