"""Finds what calls wrote outside the snapshots, which an undo cannot restore."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from twogate.isolation.inside.view import covering
from twogate.sessions.snapshots import trees
from twogate.sessions.snapshots.attribution import Attribution
from twogate.sessions.snapshots.store import SnapshotStore, Span
from twogate.sessions.snapshots.trees import WHY_LEFT_OUT, Entry, Read

Paths = Mapping[str, Sequence[str]]
"""The absolute paths of each call's read or write actions, by the call's id."""

_MOST_NAMED = 10


def losses(
    store: SnapshotStore,
    workspace: str,
    spans: Sequence[Span],
    written: Paths,
    now: dict[str, Entry],
) -> dict[str, dict[str, str]]:
    """Return, by call, the paths that an undo cannot restore, each with the reason."""
    by_call = {id_: dict(_not_stored(workspace, paths, now)) for id_, paths in written.items()}
    for span in spans:
        lost = by_call.setdefault(span.id, {})
        lost.update(_gone(store.read, span.before, span.after))
        seen = (
            loss.path for loss in Attribution.of(store, span).losses if loss.changed < spans[0].time
        )
        unnamed = (path for path in seen if not covering(lost, _relative(workspace, path)))
        lost.update(list(islice(_not_stored(workspace, unnamed, now), _MOST_NAMED)))
    return by_call


def removed_scratch_files(store: SnapshotStore, spans: Sequence[Span]) -> set[str]:
    """Return the files that calls created outside the snapshots, and that are gone again."""
    return {
        _relative(os.fsdecode(span.workspace), path)
        for span in spans
        for path in Attribution.of(store, span).scratch
        if not os.path.lexists(path)
    }


def sources_gone(
    store: SnapshotStore, span: Span, lost: Iterable[str], read: Iterable[str]
) -> list[str]:
    """Return what a call read or removed outside the snapshots, and that no longer exists."""
    workspace, find = os.fsdecode(span.workspace), trees.finder(store.read)

    def is_gone(path: str) -> bool:
        return not os.path.lexists(os.path.join(workspace, path))

    def was_left_out(path: str) -> bool:
        entries = (find(span.before, each) for each in (path, *trees.folders_of(path)))
        return any(entry and not entry.is_stored for entry in entries)

    missing = (_relative(workspace, path) for path in read if is_gone(path))
    return [*filter(is_gone, lost), *filter(was_left_out, missing)]


def _relative(workspace: str, path: str) -> str:
    return path.removeprefix(os.path.join(workspace, "")).replace(os.sep, "/")


def _not_stored(
    workspace: str, paths: Iterable[str], now: dict[str, Entry]
) -> Iterator[tuple[str, str]]:
    for path in map(Path, paths):
        if not path.is_relative_to(workspace):
            if not path.is_char_device() and not path.is_relative_to("/dev"):
                yield str(path), "it is outside the workspace"
            continue
        parts = path.relative_to(workspace).parts
        for depth in range(1, len(parts) + 1):
            entry = now.get("/".join(parts[:depth]))
            # The snapshots themselves show a change to any other file that is left out.
            if entry and not entry.is_stored and (entry.kind == "ignored" or not entry.ref):
                if entry.kind != "special":
                    yield "/".join(parts), WHY_LEFT_OUT[entry.kind]
            elif entry and entry.kind == "folder" and not entry.ref:
                yield "/".join(parts), "its folder cannot be read, or is too large"


def _gone(read: Read, before: str, after: str | None, at: str = "") -> Iterator[tuple[str, str]]:
    """Yield the names that a snapshot left out and that a call removed."""
    if before == after or "" in (before, after):
        return
    new = trees.listing(read, after) if after else {}
    for name, entry in trees.listing(read, before).items():
        path, later = trees.join(at, name), new.get(name)
        if entry.kind == "folder":
            inner = later.ref if later and later.kind == "folder" else None
            yield from _gone(read, entry.ref, inner, path)
        elif not entry.is_stored and not later:
            yield path, WHY_LEFT_OUT[entry.kind]
