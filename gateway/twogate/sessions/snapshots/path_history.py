"""Follows each path through a session's calls, to find the state that an undo should restore."""

import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from twogate.isolation.attribution.writes import OTHER
from twogate.sessions.snapshots import trees
from twogate.sessions.snapshots.attribution import MOVED, WHY_SET_ASIDE, Attribution
from twogate.sessions.snapshots.repositories import NAME, GitState, Repository
from twogate.sessions.snapshots.store import UNDO, SnapshotStore, Span
from twogate.sessions.snapshots.trees import Change, Entry

Attributed = Mapping[str, Sequence[tuple[Change, str | None]]]
"""Each span's changes with their reasons, by the span's id."""

SWITCHED, UNSTASHED = "switched", "unstashed"
"""The reasons not to undo a change that git made."""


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
    git, copies = _GitChanges(store, spans, root), set(_last_copies(store, spans, changes))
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


class _GitChanges:
    """Finds the changes that git made. Undo leaves `.git` alone, so files must keep matching it."""

    def __init__(self, store: SnapshotStore, spans: Sequence[Span], root: str) -> None:
        """`root` is the workspace as it is now."""
        self._store, self._spans, self._root = store, spans, root
        self._find = trees.finder(store.read)
        self._repository = functools.cache(Repository.around)
        self._stashed = functools.cache(self._stashed_by_calls)

    def reason(self, span: Span, change: Change, wanted: Entry | None) -> str | None:
        """Return why a change must not be reverted to `wanted`, or None if it may be."""
        for checkout in trees.folders_of(change.path):
            if later := self._state(span.after, checkout):
                break
        if not (later and (earlier := self._state(span.before, checkout))):
            return None
        stashes = set(earlier.stashes) - self._stashed(checkout)
        if stashes.difference(later.stashes):
            return UNSTASHED
        has_moved, now = earlier.position != later.position, self._state(self._root, checkout)
        workspace = os.fsdecode(span.workspace)
        git = self._repository(os.path.join(workspace, checkout))
        if not git or not (has_moved or stashes.difference(now.stashes if now else ())):
            return None
        old, new = self._content(wanted), self._content(change.after)
        is_from_git = new is not None and git.has_object(new)
        if not has_moved:  # perhaps `git stash apply`, and a later `git stash drop`
            return UNSTASHED if is_from_git else None
        path = os.path.join(workspace, change.path)
        start = self._state(self._spans[0].before, checkout)
        if old is None:
            is_own = not wanted and not is_from_git and not git.has_staged(path)
        elif later.was_reset and start and later.commits > start.commits:
            is_own = True  # a call may have committed a person's work, and then dropped the commit
        else:
            is_own = not git.has_object(old) or (old != new and git.has_staged(path, old))
            if (earlier.commits, earlier.stashes) == (later.commits, later.stashes):
                # Git keeps the object of work that was staged, though no commit leads to it.
                is_own |= git.was_added(old, earlier.logged or later.logged, later.logged)
        return None if is_own else SWITCHED

    def _state(self, root: str | None, checkout: str) -> GitState | None:
        entry = self._find(root, trees.join(checkout, NAME)) if root else None
        return GitState(*json.loads(entry.ref)) if entry and entry.ref else None

    def _stashed_by_calls(self, checkout: str) -> set[str]:
        """Return the stashes that the calls made. The snapshots hold all that went into those."""
        made: set[str] = set()
        for span in self._spans:
            earlier, later = self._state(span.before, checkout), self._state(span.after, checkout)
            made |= set(later.stashes if later else ()) - set(earlier.stashes if earlier else ())
        return made

    def _content(self, entry: Entry | None) -> bytes | None:
        """Return an entry's bytes as git would store them."""
        if entry and entry.kind == "link":
            return os.fsencode(entry.ref)
        is_held = entry and entry.kind == "file" and self._store.has(entry.ref)
        return self._store.read(entry.ref) if entry and is_held else None
