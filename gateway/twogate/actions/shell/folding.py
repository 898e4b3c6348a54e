"""A glob or a loop can touch thousands of files. Fold their actions into a few."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from twogate.model import Action

# Rules name the files that may not be changed, so writes stay apart for longest.
_MOST = {"read": 100, "write": 400, "exec": 100, "opaque": 20, "connect": 100}
_KEPT_SECRETS = 10


def folded(actions: Iterable[Action]) -> tuple[Action, ...]:
    found = _distinct(actions)
    if len(found) <= min(_MOST.values()):
        return tuple(found)
    for kind, most in _MOST.items():
        if sum(action.kind == kind for action in found) > most:
            found = _distinct(_fold(found, kind))
    return tuple(found)


def _distinct(actions: Iterable[Action]) -> list[Action]:
    return list({repr(action): action for action in actions}.values())


def _fold(actions: list[Action], kind: str) -> list[Action]:
    ours = [action for action in actions if action.kind == kind]
    if kind in ("read", "write"):
        return _fold_files(actions, ours)
    if kind == "exec":
        return _by_group(actions, ours, _all_but_arguments, _common_start)
    why = "the command does more of this kind than can be listed"
    return _by_group(
        actions, ours[_MOST[kind] - 1 :], lambda _: 0, lambda _: [Action("opaque", {"why": why})]
    )


def _by_group(
    actions: list[Action],
    chosen: Iterable[Action],
    key: Callable[[Action], Hashable],
    merge: Callable[[list[Action]], list[Action]],
) -> list[Action]:
    """Each group's merged actions take the place of its first member."""
    groups: defaultdict[Hashable, list[Action]] = defaultdict(list)
    for action in chosen:
        groups[key(action)].append(action)
    changes: dict[int, list[Action]] = {}
    for group in groups.values():
        changes |= {id(action): [] for action in group} | {id(group[0]): merge(group)}
    return [new for action in actions for new in changes.get(id(action), [action])]


def _fold_files(actions: list[Action], files: list[Action]) -> list[Action]:
    kept = {id(a) for a in [a for a in files if a.facts["secret"]][:_KEPT_SECRETS]}
    files = [action for action in files if id(action) not in kept]

    def place(action: Action, depth: int) -> Hashable:
        facts = action.facts
        flags = facts["in_workspace"], facts["secret"], facts.get("removes")
        return flags, *facts["path"].split(os.sep)[:depth]

    # The deepest folders that leave few enough.
    room = _MOST[files[0].kind] // 2
    depth = min(max(action.facts["path"].count(os.sep) for action in files), 32)
    while depth > 1 and len({place(action, depth) for action in files}) > room:
        depth -= 1
    return _by_group(actions, files, lambda action: place(action, depth), _common_folder)


def _common_folder(group: list[Action]) -> list[Action]:
    if len(group) == 1:
        return group
    path = os.path.commonpath([action.facts["path"] for action in group])
    facts = {**group[0].facts, "path": path}
    if group[0].kind == "write":
        whole = any(action.facts.get("whole_home") for action in group)
        facts |= {"recursive": True, "whole_home": whole}
    return [Action(group[0].kind, facts)]


def _all_but_arguments(action: Action) -> Hashable:
    varying = ("argv", "args", "cwd")
    return json.dumps({key: value for key, value in action.facts.items() if key not in varying})


def _common_start(group: list[Action]) -> list[Action]:
    if len(group) <= 10:
        return group
    facts = dict(group[0].facts)
    for key in ("argv", "args"):
        facts[key] = _prefix([action.facts[key] for action in group])
    if any(action.facts["cwd"] != facts["cwd"] for action in group):
        facts["cwd"] = None
    why = f"it runs {facts['program']} too many times to list each one"
    return [
        Action("exec", facts),
        *([] if facts["read_only"] else [Action("opaque", {"why": why})]),
    ]


def _prefix(lists: Sequence[list[str]]) -> list[str]:
    first, last = min(lists), max(lists)
    pairs = enumerate(zip(first, last, strict=False))
    return first[: next((n for n, (a, b) in pairs if a != b), len(first))]
