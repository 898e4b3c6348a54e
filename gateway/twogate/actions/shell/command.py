"""Turns a shell command into its actions."""

from collections import Counter
from dataclasses import replace
from typing import Any

from twogate.actions.files import Paths
from twogate.actions.limits import TooLargeError
from twogate.actions.searches.search import distinct
from twogate.actions.shell.effects import Effects
from twogate.actions.shell.evaluate.walker import Walker
from twogate.errors import InputError
from twogate.model import Action
from twogate_audit.event_loop import before_slow_step

_SHORT = 2000
_MOST_OPAQUE = 20


def command_actions(command: str, paths: Paths, cwd: str | None) -> tuple[Action, ...]:
    """Return what bash would do, starting in `cwd` (None if unknown). It is never empty."""
    if "\0" in command:
        raise InputError("a command cannot hold a NUL character")
    if len(command) > _SHORT:
        before_slow_step()
    effects = Effects(paths)
    try:
        Walker(effects).follow(command, cwd)
    except TooLargeError as error:
        effects.unfollowed(str(error))
    except RecursionError:
        effects.unfollowed("the command is nested too deeply to follow")
    # An unknown value that matters yields an `opaque`. One that is only printed does not.
    if effects.limit_met and any(action.kind == "opaque" for action in effects.actions):
        effects.unfollowed(effects.limit_met)
    if effects.relies_on_listing and any(action.kind == "write" for action in effects.actions):
        effects.opaque("it reads the files of a listing, which its own writes may change")
    if not effects.actions:
        Walker(effects).follow(":", cwd)
    actions = _with_redirects_marked(_with_few_opaque(effects.actions), effects.redirected)
    spelled = tuple(replace(action, facts=_escaped(dict(action.facts))) for action in actions)
    if spelled == actions:
        return actions
    return (*spelled, Action("opaque", {"why": "it reaches a file whose name is not UTF-8"}))


def _with_few_opaque(actions: list[Action]) -> tuple[Action, ...]:
    """Drop repeats, and all but the first few `opaque` actions, which tell a rule nothing new."""
    kept, seen = [], Counter[bool]()
    for action in distinct(actions):
        if action.kind == "opaque":
            seen[is_unfollowed := "unfollowed" in action.facts] += 1
            if seen[is_unfollowed] > _MOST_OPAQUE:
                continue
        kept.append(action)
    return tuple(kept)


def _with_redirects_marked(
    actions: tuple[Action, ...], redirected: list[Action]
) -> tuple[Action, ...]:
    """Of equal actions only one is left, so it is marked if any of them was a redirect."""

    def place(action: Action) -> tuple[object, ...]:
        return action.kind, action.facts.get("path"), action.facts.get("host")

    places = set(map(place, redirected))
    return tuple(replace(a, by_shell=True) if place(a) in places else a for a in actions)


def _escaped(value: Any) -> Any:
    """Escape the bytes of a name that are not UTF-8, which JSON cannot carry."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    return type(value)(map(_escaped, value)) if isinstance(value, list | tuple) else value
