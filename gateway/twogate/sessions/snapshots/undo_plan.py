"""Plans an undo, without changing anything."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from twogate.isolation.attribution.writes import OTHER, SHARED
from twogate.sessions.snapshots import trees
from twogate.sessions.snapshots.attribution import MOVED, WHY_SET_ASIDE
from twogate.sessions.snapshots.path_history import SWITCHED, UNSTASHED, PathHistory
from twogate.sessions.snapshots.store import SnapshotStore
from twogate.sessions.snapshots.trees import WHY_LEFT_OUT, Change, Entry

_EDITED = "someone else has changed it since"
_WHY_NOT_UNDONE = WHY_SET_ASIDE | {
    MOVED: "it may have been moved here from a place that undo cannot restore",
    SWITCHED: "git changed it when HEAD moved, and undo cannot move HEAD; see `git reflog`",
    UNSTASHED: "it may hold work from a stash that git no longer has",
}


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


def make_plan(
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
            plan.left[path] = "its folder cannot be read, or is too large"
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
