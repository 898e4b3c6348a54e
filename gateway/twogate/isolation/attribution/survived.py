"""Remembers the refusals in calls that succeeded, for as long as the gateway runs."""

import os
from collections.abc import Iterable

from twogate.isolation.attribution.blocks import Observation

_MOST = 4000

_survived: dict[tuple[str, ...], None] = {}


def _key(workspace: str, observation: Observation) -> tuple[str, ...]:
    """An interpreter is told apart by its script."""
    program, *words = observation.block.argv or ("",)
    script = next((word for word in words if not word.startswith("-")), "")
    return workspace, os.path.basename(program), script[:200], observation.block.target


def remember_survived(workspace: str, observations: Iterable[Observation]) -> None:
    _survived.update(dict.fromkeys(_key(workspace, each) for each in observations))
    while len(_survived) > _MOST:
        del _survived[next(iter(_survived))]


def was_survived(workspace: str, observation: Observation) -> bool:
    """Return whether the same program has done without the same thing before."""
    return _key(workspace, observation) in _survived
