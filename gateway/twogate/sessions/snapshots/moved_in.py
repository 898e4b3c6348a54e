"""Finds the files that a call moved in from outside the snapshots. Each may be an only copy."""

import functools
import json
import os
import stat
import struct
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from twogate.isolation.attribution.writes import Destroyed, Writes
from twogate.isolation.inside.file_status import FileStatus, status_of
from twogate.sessions.snapshots import trees
from twogate.sessions.snapshots.store import SnapshotStore, Span
from twogate.sessions.snapshots.trees import Change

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


class OutsideFiles:
    """What one call did with the files that no snapshot holds.

    `earlier_scratch` returns the scratch files of the session's earlier calls, which are no loss.
    """

    def __init__(
        self,
        store: SnapshotStore,
        span: Span,
        seen: Sequence[Writes],
        earlier_scratch: Callable[[], set[Stamp]],
    ) -> None:
        self._store, self._span, self._seen = store, span, seen
        self._earlier_scratch = earlier_scratch
        self._was_held = _stored_in(store, span, span.before)
        self._lost = [gone for writes in seen for gone in writes.destroyed if self._is_lost(gone)]

    def _is_lost(self, gone: Destroyed) -> bool:
        if not gone.status.size or "/.git/" in gone.path or self._was_held(gone.path):
            return False
        return gone.status.stamp not in self._earlier_scratch()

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
            if is_arrival and now.stamp not in self._earlier_scratch():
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
