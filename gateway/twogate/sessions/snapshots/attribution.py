"""Decides who made each change in a span. That is done when the span ends, and stored with it."""

import functools
import json
import os
import stat
import struct
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import msgspec

from twogate.isolation.attribution.writes import OTHER, SHARED, Destroyed, Writes
from twogate.isolation.inside.file_status import FileStatus, status_of
from twogate.isolation.inside.view import covering
from twogate.sessions.snapshots import trees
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
# A file system's clock runs a little behind.
_LAG = 0.02
# A command that destroys more files than this is clearing a folder, not converting them.
_FEW = 8
# One that makes more files than this is a build, and the rest are not noted.
_MOST_SCRATCH_FILES = 64
_NO_FOLLOW, _BIRTH_TIME, _BIRTH_AT = 0x100, 0x800, 80

Stamp = tuple[int, int]
"""See `FileStatus.stamp`."""


class Loss(NamedTuple):
    """A file that no snapshot holds, and that a call removed or overwrote."""

    path: str
    size: int
    digest: str
    """Empty past the first few files of a command."""
    changed: float
    """When it last changed before that."""


class NamedFiles(NamedTuple):
    """The absolute paths in a call's read and write actions, by whether they existed before it."""

    present: Sequence[str] = ()
    absent: Sequence[str] = ()


class Attribution(msgspec.Struct):
    """What is known about a span's changes beyond its two snapshots. See `Span.notes`."""

    reasons: dict[str, str] = msgspec.field(default_factory=dict)
    """For each change that is not simply the call's: a key of `WHY_SET_ASIDE`, or `MOVED`."""
    losses: list[Loss] = msgspec.field(default_factory=list)
    scratch: dict[str, Stamp] = msgspec.field(default_factory=dict)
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
    had_company = any(writes.had_company for writes in seen)
    seen = seen if all(writes.is_complete for writes in seen) else ()
    if seen:
        reasons = _observed(span, changes, seen)
    else:
        reasons = _unobserved(store, span, changes, Counter(saves), had_company=had_company)
    # A write shows under each of a file's names.
    alike = {(c.before, c.after) for c in changes if c.path not in reasons and c.word == "modified"}
    for change in changes:
        if (change.before, change.after) in alike and reasons.get(change.path) == OTHER:
            del reasons[change.path]
    theirs = [change for change in changes if reasons.get(change.path) != OTHER]
    outside = _OutsideFiles(store, span, seen)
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
    store: SnapshotStore,
    span: Span,
    changes: Sequence[Change],
    saves: Counter[str],
    *,
    had_company: bool,
) -> dict[str, str]:
    """Credit the call with the paths it named, and with the rest if nobody else had a chance."""
    if span.targets is None or not changes:
        return {}
    targets = json.loads(span.targets)
    named = dict.fromkeys(targets if isinstance(targets, list) else targets["named"])
    folders = {folder for path in named for folder in trees.folders_of(path)}
    has_waited = span.prompted or (span.ended or span.time) - span.time > _SHORT_CALL
    other_sessions = "workspace = ? AND session != ? AND (after IS NULL OR ended > ?) LIMIT 1"
    is_doubtful = has_waited or had_company or not span.finished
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


class _OutsideFiles:
    """What one call did with the files that no snapshot holds. One moved in may be an only copy."""

    def __init__(self, store: SnapshotStore, span: Span, seen: Sequence[Writes]) -> None:
        self._store, self._span, self._seen = store, span, seen
        self._was_held = _stored_in(store, span, span.before)
        self._lost = [gone for writes in seen for gone in writes.destroyed if self._is_lost(gone)]

    @functools.cached_property
    def _earlier_scratch(self) -> set[Stamp]:
        """The scratch files of the session's earlier calls, which are no loss."""
        store, span = self._store, self._span
        latest = "session = ? AND time < ? AND notes != '' ORDER BY rowid DESC LIMIT ?"
        earlier = store.spans(latest, span.session, span.time, _MOST_RECALLED)
        return {stamp for each in earlier for stamp in Attribution.of(store, each).scratch.values()}

    def _is_lost(self, gone: Destroyed) -> bool:
        if not gone.status.size or "/.git/" in gone.path or self._was_held(gone.path):
            return False
        return gone.status.stamp not in self._earlier_scratch

    def losses(self) -> list[Loss]:
        return [Loss(g.path, g.status.size, g.digest, g.status.changed / 1e9) for g in self._lost]

    def scratch(self, named: NamedFiles) -> dict[str, Stamp]:
        """Return the files that the call created, as `sort a > /tmp/b` does."""
        created = (path for writes in self._seen for path in writes.created_files())
        is_held = _stored_in(self._store, self._span, self._span.after)
        found = {
            path: now.stamp
            for path in islice(created if self._seen else named.absent, _MOST_SCRATCH_FILES)
            if "/.git/" not in path and not is_held(path) and (now := status_of(path))
            if stat.S_ISREG(now.mode) and now.modified / 1e9 >= self._span.time - _LAG
        }
        # What is made from a file that no snapshot holds may come to be all that is left of it.
        return found if found and all(map(self._was_held, named.present)) else {}

    def moved_in(self, changes: Sequence[Change]) -> list[str]:
        """Return the changed paths whose content may have come from outside the snapshots."""
        span, seen = self._span, self._seen
        targets = json.loads(span.targets or "null")
        if not seen and isinstance(targets, dict) and targets["only_copies"]:
            return []
        replaced = {c.before.ref for c in changes if c.before and c.before.is_stored}
        removed = {os.path.basename(c.path) for c in changes if not c.after and not c.left_out}
        found = {}
        for change in changes:
            entry, path = change.after, os.path.join(os.fsdecode(span.workspace), change.path)
            if not entry or entry.kind in ("folder", "special") or entry.ref in replaced:
                continue
            if not (now := status_of(path)):
                continue
            if not seen:
                is_new = not change.before and os.path.basename(path) not in removed
                is_arrival = _is_older(path, now, span, is_new=is_new)
            else:
                origins = (origin for writes in seen for origin in writes.origins(path, now))
                is_arrival = not all(map(self._was_held, origins)) or (
                    len(self._lost) <= _FEW
                    and any(_may_be_made_from(change, now, gone, seen) for gone in self._lost)
                )
            if is_arrival and now.stamp not in self._earlier_scratch:
                found[change.path] = entry.ref
        held = trees.contents(self._store.read, span.before) if found else set()
        return [path for path, digest in found.items() if digest not in held]


def is_named_after(path: str, other: str) -> bool:
    """Return whether two files have the same name, or differ by one added suffix."""
    shorter, longer = sorted(map(os.path.basename, (path, other)), key=len)
    return shorter in (longer, longer.rpartition(".")[0])


def _stored_in(store: SnapshotStore, span: Span, root: str | None) -> Callable[[str], bool]:
    """Return a function that says whether a snapshot holds the file at an absolute path."""
    inside, find = os.path.join(os.fsdecode(span.workspace), ""), trees.finder(store.read)

    @functools.cache
    def holds(path: str) -> bool:
        entry = find(root, path[len(inside) :]) if root and path.startswith(inside) else None
        return bool(entry and entry.is_stored)

    return holds


def _may_be_made_from(
    change: Change, now: FileStatus, gone: Destroyed, seen: Sequence[Writes]
) -> bool:
    """Return whether a new file may be a conversion of one that the call then removed."""
    if gone.pid is None or (change.before and not change.left_out):
        return False
    if is_named_after(change.path, gone.path) or any(gone.path in writes.inputs for writes in seen):
        return True
    # Linux notes only the first read since a file was written, and then one a day.
    return gone.status.accessed > gone.status.modified and any(
        gone.status.accessed > writes.since or writes.writer(now) == gone.pid for writes in seen
    )


def _is_older(path: str, now: FileStatus, span: Span, *, is_new: bool) -> bool:
    """Return whether a file predates the call. A move keeps its times, an edit only its birth."""
    began = span.time - _LAG
    return now.modified / 1e9 < began or (is_new and _birth(path) < began)


def _birth(path: str) -> float:
    """Return when a file was created, or infinity if the file system does not say."""
    with suppress(OSError, KeyError, ValueError):
        if sys.platform != "linux":
            return float(getattr(os.lstat(path), "st_birthtime", "inf"))
        import ctypes

        from twogate.isolation.inside import kernel

        found = ctypes.create_string_buffer(256)
        at = ctypes.addressof(found)
        kernel.syscall("statx", kernel.AT_FDCWD, os.fsencode(path), _NO_FOLLOW, _BIRTH_TIME, at)
        if struct.unpack_from("I", found)[0] & _BIRTH_TIME:
            seconds, nanoseconds = struct.unpack_from("qI", found, _BIRTH_AT)
            return float(seconds + nanoseconds / 1e9)
    return float("inf")
