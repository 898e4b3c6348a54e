"""Which changes were git's. Undo leaves `.git` alone, so the files must go on matching it."""

import functools
import os
from collections.abc import Sequence

from twogate.sessions.snapshots import trees
from twogate.sessions.snapshots.repositories import NAME, Repository
from twogate.sessions.snapshots.store import Span, Store
from twogate.sessions.snapshots.trees import Change, Entry

SWITCHED, UNSTASHED = "switched", "unstashed"


class GitWork:
    def __init__(self, store: Store, spans: Sequence[Span], root: str) -> None:
        self._store, self._spans, self._root = store, spans, root
        self._find = trees.finder(store.read)
        self._repository = functools.cache(Repository.around)
        self._stashed = functools.cache(self._stashed_by_calls)

    def reason(self, span: Span, change: Change, wanted: Entry | None) -> str | None:
        """Why this change must stay, if it must. An undo would otherwise restore `wanted`."""
        after = span.after or span.before
        checkout = next((f for f in trees.folders_of(change.path) if self._state(after, f)), None)
        if checkout is None or not (earlier := self._state(span.before, checkout)):
            return None
        later, workspace = self._state(after, checkout), os.fsdecode(span.workspace)
        stashes = set(earlier[1:]) - self._stashed(checkout)
        if stashes.difference(later):
            return UNSTASHED
        is_dropped = stashes.difference(self._state(self._root, checkout))
        git = self._repository(os.path.join(workspace, checkout))
        if not git or (earlier[0] == later[0] and not is_dropped):
            return None
        path, old, new = (
            os.path.join(workspace, change.path),
            *map(self._content, (wanted, change.after)),
        )
        is_from_git = new is not None and git.has_object(new)
        if earlier[0] == later[0]:  # perhaps `git stash apply`, and a later `git stash drop`
            return UNSTASHED if is_from_git else None
        if old is not None:
            is_uncommitted = not git.has_object(old)
            is_own = is_uncommitted or (old != new and git.has_staged(path, old))
        else:
            is_own = not wanted and not is_from_git and not git.has_staged(path)
        return None if is_own else SWITCHED

    def _state(self, root: str, checkout: str) -> list[str]:
        entry = self._find(root, trees.join(checkout, NAME))
        return entry.ref.split() if entry else []

    def _stashed_by_calls(self, checkout: str) -> set[str]:
        """The snapshots hold all that went into these."""
        return {
            stash
            for span in self._spans
            for stash in self._state(span.after or span.before, checkout)[1:]
            if stash not in self._state(span.before, checkout)
        }

    def _content(self, entry: Entry | None) -> bytes | None:
        """As git stores it."""
        if entry and entry.kind == "link":
            return os.fsencode(entry.ref)
        is_held = entry and entry.kind == "file" and self._store.has(entry.ref)
        return self._store.read(entry.ref) if entry and is_held else None
