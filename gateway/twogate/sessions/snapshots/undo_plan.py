"""Plans an undo, and finds what it cannot restore. It changes nothing."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from twogate.isolation.attribution.writes import OTHER, SHARED
from twogate.isolation.inside.view import covering
from twogate.sessions.snapshots import trees
from twogate.sessions.snapshots.attribution import MOVED, WHY_SET_ASIDE, Attribution, is_named_after
from twogate.sessions.snapshots.path_history import (
    SWITCHED,
    UNSTASHED,
    Attributed,
    PathHistory,
    path_histories,
)
from twogate.sessions.snapshots.store import SnapshotStore, Span
from twogate.sessions.snapshots.trees import WHY_LEFT_OUT, Change, Entry, Read

_EDITED = "someone else has changed it since"
_UNLISTED = "its folder cannot be read, or is too large"
_WHY_NOT_UNDONE = WHY_SET_ASIDE | {
    MOVED: "it may have been moved here from a place that undo cannot restore",
    SWITCHED: "git changed it when HEAD moved, and undo cannot move HEAD; see `git reflog`",
    UNSTASHED: "it may hold work from a stash that git no longer has",
}
Paths = Mapping[str, Sequence[str]]
"""The absolute paths of each call's read or write actions, by the call's id."""

_MOST_NAMED = 10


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


@dataclass
class UndoPlan:
    """The steps of an undo, and the paths that it must leave as they are."""

    steps: list[Change] = field(default_factory=list)
    """Each goes from the present state to the earlier one. A folder precedes its contents."""
    conflicts: dict[str, str] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)
    """The paths that cannot go back to how they were, each with the reason."""
    others: dict[str, str] = field(default_factory=dict)
    """The paths whose changes may be someone else's, which are undone only on request."""
    separated: list[str] = field(default_factory=list)
    """The restored files that will no longer be hard links to the files that they are now."""


def make_plan(
    store: SnapshotStore, workspace: str, request: UndoRequest, changes: Attributed, root: str
) -> UndoPlan:
    """Plan the undo of the request's changes. `root` is the workspace as it is now."""
    spans, now, changes = request.spans, dict(trees.walk(store.read, root)), dict(changes)
    by_call = _losses(store, workspace, request, now)
    scratch = _removed_scratch_files(store, spans)
    for span in spans:
        # A new file that is named after one of these may be all that is left of it.
        gone = _sources_gone(store, span, by_call[span.id], request.read.get(span.id, ()))
        gone = [path for path in gone if path not in scratch]
        changes[span.id] = [
            (c, why or (MOVED if _may_come_from(c, gone) else None)) for c, why in changes[span.id]
        ]
    histories = path_histories(store, spans, changes, root, others=request.others)
    lost = {path: why for each in by_call.values() for path, why in each.items()}
    lost = {path: why for path, why in lost.items() if path not in scratch}
    plan = _plan_paths(store, histories, now, lost, request.paths)
    plan.separated = _separated(workspace, plan.steps)
    return plan


def _separated(workspace: str, steps: Sequence[Change]) -> list[str]:
    """Return the files to be replaced that have another name, unless the undo removes that."""
    found = {}
    for step in steps:
        if step.before and step.before.kind != "folder":
            with suppress(OSError):
                found[step] = os.lstat(os.path.join(workspace, step.path))
    removed = Counter((it.st_dev, it.st_ino) for step, it in found.items() if not step.after)
    return [
        step.path
        for step, it in found.items()
        if step.after and it.st_nlink - removed[it.st_dev, it.st_ino] > 1
    ]


def _may_come_from(change: Change, gone: Sequence[str]) -> bool:
    return not change.before and any(is_named_after(change.path, path) for path in gone)


def _plan_paths(
    store: SnapshotStore,
    histories: Mapping[str, PathHistory],
    now: Mapping[str, Entry],
    lost: Mapping[str, str],
    paths: Sequence[str],
) -> UndoPlan:
    """Plan the undo of `paths`, except the `lost` ones. `now` is the workspace as it is."""

    def is_chosen(path: str) -> bool:
        return any(trees.within(path, chosen) for chosen in paths)

    unlisted = [path for path, entry in now.items() if entry.kind == "folder" and not entry.ref]
    plan = UndoPlan(left={path: why for path, why in lost.items() if is_chosen(path)})
    for path, history in sorted(histories.items()):
        there, wanted, why = trees.without_contents(now.get(path)), history.wanted, history.why
        if path in lost or not is_chosen(path):
            continue
        is_settled = there == wanted or history.ends == {wanted}
        is_edited = not is_settled and (history.interrupted or there not in history.ends)
        if why == OTHER and is_edited:  # another of the session's calls changed it too
            why = SHARED
        if why and (there if is_settled or is_edited else wanted) != history.start:
            skipped = plan.others if why in WHY_SET_ASIDE else plan.left
            skipped[path] = _WHY_NOT_UNDONE[why]
        if is_settled or (is_edited and path in plan.others):
            continue
        if any(trees.within(path.rpartition("/")[0], folder) for folder in unlisted):
            plan.left[path] = _UNLISTED
        elif wanted and not wanted.is_stored:
            plan.left[path] = WHY_LEFT_OUT[wanted.kind]
        elif wanted and wanted.kind == "file" and not store.has(wanted.ref):
            plan.left[path] = "that version was removed to make room"
        elif is_edited:
            plan.conflicts[path] = _EDITED
        elif there and not there.is_stored and there.kind != "special" and not wanted:
            plan.left[path] = WHY_LEFT_OUT[there.kind]
        else:
            plan.steps.append(Change(path, there, wanted))
    _add_folders(plan, histories, now)
    _check_folders(plan, now, unlisted)
    parents = {path.rpartition("/")[0] for path in plan.others}
    plan.others = {path: why for path, why in plan.others.items() if path not in parents}
    return plan


def _add_folders(
    plan: UndoPlan, histories: Mapping[str, PathHistory], now: Mapping[str, Entry]
) -> None:
    """Add the steps that recreate the folders of restored files, even outside `paths`."""
    steps = {step.path: step for step in plan.steps}
    needed = {folder for step in plan.steps if step.after for folder in trees.folders_of(step.path)}
    for path in needed.intersection(histories).difference(now, steps):
        if (start := histories[path].start) and start.kind == "folder":
            steps[path] = Change(path, None, start)
            plan.left.pop(path, None)
    plan.steps = [steps[path] for path in sorted(steps)]


def _check_folders(plan: UndoPlan, now: Mapping[str, Entry], unlisted: list[str]) -> None:
    """Drop the steps that would remove a non-empty folder, or restore into a missing one."""
    steps = {step.path: step for step in plan.steps}
    occupied = set(unlisted)
    for path in sorted(now, reverse=True):
        step = steps.get(path)
        if step and path in occupied and not (step.after and step.after.kind == "folder"):
            del steps[path]
            why = "it holds files that are ignored, or that are not the session's"
            (plan.conflicts if step.after else plan.left)[path] = why
        if path not in steps or steps[path].after:
            occupied.add(path.rpartition("/")[0])
    for path, step in list(steps.items()):
        if step.after and (parent := path.rpartition("/")[0]):
            holder = steps[parent].after if parent in steps else now.get(parent)
            if holder is None or holder.kind != "folder":
                plan.conflicts[path] = "its folder is no longer there"
                del steps[path]
    plan.steps = list(steps.values())


def _losses(
    store: SnapshotStore, workspace: str, request: UndoRequest, now: dict[str, Entry]
) -> dict[str, dict[str, str]]:
    """Return, by call, the paths outside the snapshots that it wrote, each with the reason."""
    spans, written, find = request.spans, request.written, trees.finder(store.read)
    by_call = {id_: dict(_not_stored(workspace, paths, now)) for id_, paths in written.items()}
    for span in spans:
        lost = by_call.setdefault(span.id, {})
        lost.update(_unlisted_then(find, workspace, span, written.get(span.id, ())))
        lost.update(_gone(store.read, span.before, span.after))
        seen = (
            loss.path for loss in Attribution.of(store, span).losses if loss.changed < spans[0].time
        )
        unnamed = (path for path in seen if not covering(lost, _relative(workspace, path)))
        lost.update(list(islice(_not_stored(workspace, unnamed, now), _MOST_NAMED)))
    return by_call


def _unlisted_then(
    find: Callable[[str, str], Entry | None], workspace: str, span: Span, paths: Iterable[str]
) -> Iterator[tuple[str, str]]:
    """Yield the paths in folders that the span's snapshots did not list, as a later one may."""
    for path in (_relative(workspace, each) for each in paths):
        above = (find(span.before, folder) for folder in trees.folders_of(path))
        if any(entry and entry.kind == "folder" and not entry.ref for entry in above):
            yield path, _UNLISTED


def _removed_scratch_files(store: SnapshotStore, spans: Sequence[Span]) -> set[str]:
    """Return the files that calls created outside the snapshots, and that are gone again."""
    return {
        _relative(os.fsdecode(span.workspace), path)
        for span in spans
        for path in Attribution.of(store, span).scratch
        if not os.path.lexists(path)
    }


def _sources_gone(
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
                yield "/".join(parts), _UNLISTED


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
