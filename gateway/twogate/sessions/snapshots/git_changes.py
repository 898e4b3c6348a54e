"""Finds the changes that git made. Undo leaves `.git` alone, so files must keep matching it."""

import functools
import os
from collections.abc import Sequence

from twogate.sessions.snapshots import trees
from twogate.sessions.snapshots.repositories import NAME, GitState, Repository
from twogate.sessions.snapshots.store import SnapshotStore, Span
from twogate.sessions.snapshots.trees import Change, Entry

SWITCHED, UNSTASHED = "switched", "unstashed"


class GitChanges:
    """Compares the repositories' states across a session's spans. `root` is the workspace now."""

    def __init__(self, store: SnapshotStore, spans: Sequence[Span], root: str) -> None:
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
        path, start = (
            os.path.join(workspace, change.path),
            self._state(self._spans[0].before, checkout),
        )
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
        return GitState.parsed(entry.ref) if entry and entry.ref else None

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
