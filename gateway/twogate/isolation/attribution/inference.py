"""Weighs a refusal that a failed program did not report, by the circumstances.

Many programs swallow the error and fail later in their own words. Others shrug it off and fail for
another reason. It counts as the cause if the command or the project points to the target, and the
failure is of a kind that would follow, with no other explanation.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

from twogate.isolation.attribution.blocks import Observation, Probe, Weight
from twogate.isolation.attribution.complaint import Complaint
from twogate.isolation.attribution.error_output import ErrorOutput
from twogate.isolation.attribution.pointers import Pointers, expanded, is_loopback, paths_in
from twogate.isolation.attribution.survived import was_survived
from twogate.isolation.inside.view import within
from twogate.isolation.paths import is_wide
from twogate.isolation.plan.layout import SandboxSpec
from twogate.masking.env_files import is_env_file

_DISPENSABLE = re.compile(
    r"(\b|_)(logs?|cache|history|telemetry|metrics|analytics|stats|updates?)(\b|_)", re.I
)
_PASSED = re.compile(r"(?m)^(?:\S+ [.s]+ +\[.*|.* PASSED\b.*|\s*(?:ok|PASS|\u2713|\u2714)\s.*)$")
_MOST_FOLLOWED = 4


class Inference:
    """The circumstances of one failed call."""

    def __init__(
        self, spec: SandboxSpec, env: Mapping[str, str], request: str, errors: ErrorOutput
    ) -> None:
        self._spec, self._env, self._request, self._errors = spec, env, request, errors
        self._complaint = Complaint(errors.lines)
        self._failing = _PASSED.sub("", errors.output)
        self._pointers = cache(partial(Pointers, spec, env))
        self._followed: set[tuple[str, tuple[str, ...]]] = set()
        self._lacked_in = cache(self._complaint.lacked_in)

    def _project(self, observation: Observation, *, only_failing: bool = False) -> Pointers:
        """Return the code that ran. Of a test suite, `only_failing` takes the failed tests'."""
        workspace, argv = self._spec.workspace, observation.block.argv
        cwd = observation.cwd if within(observation.cwd, workspace) else workspace
        if (cwd, argv) not in self._followed and len(self._followed) >= _MOST_FOLLOWED:
            cwd, argv = workspace, ()
        self._followed.add((cwd, argv))
        text = self._failing
        if not only_failing:
            text = f"{' '.join(argv)[:4000]}\n{self._request[:4000]}\n{text[-8000:]}"
        return self._pointers(text, cwd, argv)

    def _given(self, observation: Observation) -> set[str]:
        """Return the paths in the command and in the process's arguments, search paths too."""
        text = expanded(self._request[: 1 << 14], self._env)
        words = " ".join(observation.block.argv[1:])[: 1 << 14]
        return {*paths_in(text, self._spec.workspace), *paths_in(words, observation.cwd)}

    def narrowed(self, observation: Observation) -> Observation:
        """A program that resolves a path stops at its first hidden folder. Name the whole path."""
        block, folder = observation.block, observation.block.target
        if observation.meant:
            return replace(observation, block=replace(block, target=observation.meant))
        if (
            block.resource != "fs_read"
            or observation.probe is Probe.UPWARD
            or not os.path.isdir(folder)
        ):
            return observation
        reported = set(paths_in(self._errors.text, observation.cwd))
        for named in (reported, self._given(observation), self._project(observation).paths):
            below = [p for p in named if p != folder and within(p, folder) and os.path.exists(p)]
            if below:
                folder = os.path.commonpath(below)
                break
        if is_wide(folder, self._spec.workspace):
            folder = self._lacked_in(folder) or folder
        block = replace(block, target=folder)
        if is_wide(folder, self._spec.workspace) and not self._is_pointed_to(observation):
            # Programs look into such folders all the time, and nobody should open one whole.
            block = replace(block, circumstance="wide")
        return replace(observation, block=block)

    def is_reported(self, observation: Observation, narrowed: str) -> bool:
        """Return whether the error names it in another way: whole, by a link, or as a root."""
        path, cwd = observation.block.target, observation.cwd
        if narrowed != path and self._errors.mentions(narrowed):
            return True
        if observation.probe is None:
            return False
        if observation.probe is Probe.UPWARD:
            return self._complaint.lacks_a_root(os.path.basename(path))
        is_in_repository = "/.git/" in path and self._errors.mentions(os.path.dirname(path))
        is_file = not os.path.isdir(path) and self._errors.names_refused_file(
            path, cwd, writing=False
        )
        return is_in_repository or is_file

    def is_searched_in_vain(self, observation: Observation) -> bool:
        """Return whether the error lists a folder among others, and that lacks the name too."""
        folder = observation.block.target
        return (
            observation.block.resource == "fs_read"
            and self._errors.lists_among_others(folder)
            and os.path.isdir(folder)
            and self._complaint.lacks_a_name
            and not self._lacked_in(folder)
        )

    def _is_pointed_to(self, observation: Observation, *, only_failing: bool = False) -> bool:
        block = observation.block
        project = self._project(observation, only_failing=only_failing)
        if block.resource == "network":
            name = os.path.basename(block.target.rpartition(":")[0] or block.target)
            name = block.target.rpartition(":")[2] if is_loopback(block.target) else name
            is_given = not only_failing and any(name in word for word in block.argv[1:])
            return is_given or project.to_endpoint(block.target)
        is_given = not only_failing and block.target in self._given(observation)
        return is_given or project.to_path(block.target)

    def _is_ruled_out(self, observation: Observation) -> bool:
        target = observation.block.target
        return (
            was_survived(self._spec.workspace, observation)
            or self._complaint.blames_its_input
            or self._errors.warns_of(os.path.basename(target))
            or self._errors.lacks_another_file(observation.cwd, target)
        )

    def is_suspect(self, observation: Observation) -> bool:
        """Return whether a routine probe, or a look at a wide folder, is worth listing."""
        if observation.probe is Probe.INCIDENTAL or self._is_ruled_out(observation):
            return False
        if observation.block.circumstance == "wide":
            return not self._complaint.lacks_a_name
        is_file = not os.path.isdir(observation.block.target)
        if observation.probe is Probe.UPWARD:
            is_needed = self._complaint.lacks_a_value and not self._errors.is_silent
            return is_file and is_needed and not self._complaint.is_a_failed_check
        if self._is_pointed_to(observation):
            return True
        is_script = self._project(observation).is_run_by(observation.block.argv)
        return observation.probe is Probe.SETTINGS and (
            (is_file and (self._complaint.lacks_a_value or is_script))
            or bool(self._lacked_in(observation.block.target))
        )

    def suspect_listings(self, listings: Iterable[Observation]) -> Iterator[Observation]:
        """Yield those of a folder that the code names, as in a pattern that then found nothing."""
        for each in listings:
            if each.block.target in self._project(each).paths and not self._is_ruled_out(each):
                block = replace(each.block, circumstance="wide")
                yield replace(each, block=block, weight=Weight.WEAK)

    def is_cause(self, observation: Observation) -> bool:
        """Return whether a refusal explains the failure, given that it came close before it."""
        block, complaint = observation.block, self._complaint
        is_folder = block.resource == "fs_read" and os.path.isdir(block.target)
        if is_folder and observation.probe is not Probe.UPWARD and self._lacked_in(block.target):
            return True
        if observation.probe in (Probe.INCIDENTAL, Probe.UPWARD) or self._is_ruled_out(observation):
            return False
        if is_folder and (complaint.lacks_a_name or not self._is_pointed_to(observation)):
            return False
        if self._is_optional(observation):
            is_telling = (
                complaint.lacks_a_variable if is_env_file(block.target) else complaint.lacks_a_value
            )
            is_unrelated = complaint.is_a_failed_check or complaint.lacks_a_module
            return is_telling and not is_unrelated and self._is_pointed_to(observation)
        if block.resource != "fs_read" and _DISPENSABLE.search(_last_parts(block.target)):
            return False
        if complaint.is_a_failed_check:
            return self._is_pointed_to(observation, only_failing=True)
        if complaint.is_a_crash and not complaint.lacks_a_value:
            return False
        is_deliberate = observation.weight is Weight.STRONG and block.resource != "network"
        return is_deliberate or self._is_pointed_to(observation)

    def _is_optional(self, observation: Observation) -> bool:
        """Settings and other hosts are what programs most often try, and do without."""
        block = observation.block
        if block.resource == "network":
            is_told = any(block.target.partition(":")[0] in word for word in block.argv[1:])
            is_near = block.target.startswith("/") or is_loopback(block.target)
            return not (is_near or is_told or _DISPENSABLE.search(block.target))
        is_settings = observation.probe is not None or is_env_file(block.target)
        return block.resource == "fs_read" and is_settings


def _last_parts(target: str) -> str:
    return "/".join(target.split("/")[-2:])
