"""Collects what the sandbox refused during a call, and decides whether that made it fail.

Output can give more weight to a refusal that was seen. It never stands in for one.
"""

import errno
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath

from twogate.formats.text import shorten
from twogate.isolation.attribution.blocks import (
    ANY_NAME,
    PROTECTED,
    Observation,
    Probe,
    Weight,
    endpoint_of,
    file_observations,
    is_housekeeping,
    network_observation,
)
from twogate.isolation.attribution.error_output import ErrorOutput
from twogate.isolation.attribution.kernel_features import feature_observation, is_blamed
from twogate.isolation.attribution.other_processes import Surveys, process_observation
from twogate.isolation.attribution.pointers import Pointers, expanded
from twogate.isolation.attribution.private_writes import PrivateWrites
from twogate.isolation.attribution.survived import remember_survived
from twogate.isolation.attribution.timeline import Timeline
from twogate.isolation.attribution.writes import Writes
from twogate.isolation.inside import view
from twogate.isolation.inside.channel import Message
from twogate.isolation.plan.layout import SandboxSpec
from twogate.model import Bearing, Blocked, Isolation, Outcome, Status

_MOST_RECORDED, _MOST_LISTED = 2000, 20
_MOST_INFERRED, _MOST_LINKS = 40, 200
_OF_ROUTES = ("credentials", "requests", "policy")
_OBSERVATIONS = {
    "trace": process_observation,
    "signal": process_observation,
    "feature": feature_observation,
}
_WORD = re.compile(r"""[^\s'"`;&|<>(){}\[\],=]+""")
_QUOTED = re.compile(r""""([^"\n]+)"|'([^'\n]+)'""")
_QUOTED_OR_SEMICOLON = re.compile(r""""[^"]*"|'[^']*'|;""")
_MAY_END_EARLY = re.compile(r"\b(exit|set -\w*e|done|fi)\b|<<")
# These look at a tree before they remove it, so only the look is seen to fail.
_REMOVING = re.compile(r", in rmtree\n|\bat (Object\.)?rmSync ")


@dataclass(frozen=True)
class Ending:
    """How a command ended: its exit status, and the name of the limit that stopped it, if any."""

    code: int | None
    """None if the sandbox was lost while the command ran."""
    limit: str | None = None
    ended: tuple[str, ...] = ()
    """Processes that were still running when the command finished."""
    unpublished: Mapping[int, str] = field(default_factory=dict)
    """The `listen` ports that could not be published on the host, each with the reason."""
    left: Sequence[Message] = ()
    """The processes that it left running for the session, each with its `pid` and `argv`."""
    news: Sequence[str] = ()
    """Sentences about what the session's commands left running."""


def named_processes(found: Sequence[Message]) -> str:
    """For example: pid 7 (sleep 60); pid 9 (node server.js)"""
    named = [f"pid {each['pid']} ({shorten(' '.join(each['argv']), 80)})" for each in found]
    return "; ".join(named[:5]) + ("; and more" if named[5:] else "")


def _paths_named(request: str, workspace: str, env: Mapping[str, str]) -> set[str]:
    text = expanded(request[: 1 << 16], env)
    words = {*_WORD.findall(text), *map("".join, _QUOTED.findall(text)), *text.splitlines()}
    return {os.path.normpath(os.path.join(workspace, os.path.expanduser(word))) for word in words}


def _last_statement(request: str) -> str:
    """Return the part of a command line whose exit status is that of the whole."""
    if _MAY_END_EARLY.search(request):
        return request
    marks = _QUOTED_OR_SEMICOLON.finditer(request.rstrip("; \n"))
    return request[max((mark.end() for mark in marks if mark[0] == ";"), default=0) :]


def _size(amount: int) -> str:
    units = (("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1))
    unit, size = next(each for each in units if amount >= each[1])
    return f"{round(amount / size, 2):.15g} {unit}"


class RefusalCollector:
    """Collects the refusals during one call. `uncertain` is set if another call overlapped it."""

    def __init__(
        self,
        spec: SandboxSpec,
        request: str,
        env: Mapping[str, str],
        open_files: Iterable[int] = (),
    ) -> None:
        self.uncertain = False
        self._writes = Writes(open_files, observed=spec.profile.isolated and spec.profile.observe)
        self._spec, self._request, self._env = spec, request, env
        self._observations: dict[tuple[Blocked, int | None, bool], Observation] = {}
        self._timeline = Timeline()
        self._codes = self._timeline.codes
        self._saw_name = self._kept_owner = False
        self._private_writes = PrivateWrites(spec.layout, lambda: self._named)
        self._surveys = Surveys()
        self._retried: set[str] = set()
        """The private paths that were written, so that an earlier refusal was overcome."""

    def follow(self, spec: SandboxSpec) -> None:
        """Go by a layout that has gained masks during the call."""
        self._spec = spec

    @cached_property
    def _named(self) -> set[str]:
        return _paths_named(self._request, self._spec.workspace, self._env)

    @cached_property
    def _named_earlier(self) -> set[str]:
        """The paths named only before the last statement, whose failure the command survived."""
        last = _last_statement(self._request)
        return self._named - _paths_named(last, self._spec.workspace, self._env)

    @cached_property
    def _behind_links(self) -> set[str]:
        """The real paths of what the command names through a link."""
        own = sorted(name for name in self._named if view.within(name, self._spec.workspace))
        return {os.path.realpath(name) for name in own[:_MOST_LINKS] if os.path.exists(name)}

    def record(self, message: Message) -> None:
        """Take in one of the observer's messages."""
        if message["type"] == "changes":
            self._writes.record(message)
        elif message["type"] == "exited":
            self._timeline.record_exit(message["pid"], message["code"])
        else:
            self._timeline.record(message)
            self._record_event(message)

    def _record_event(self, message: Message) -> None:
        if message["operation"] == "limit":
            # A lower limit than the profile's is one that the command set itself.
            if int(message["target"]) >= self._spec.profile.limits.file_size:
                self.add(Observation(self._limit("file_size"), Weight.STRONG, errno.EFBIG))
        elif message["operation"] == "owner":
            self._kept_owner = True
        elif message["operation"] == "survey":
            self._surveys.record(message)
        elif message["operation"] in _OBSERVATIONS:
            if observation := _OBSERVATIONS[message["operation"]](message):
                self.add(observation)
        elif message["operation"] == "undone":
            self.record_reverted(message["target"])
        elif message["operation"] in ("connect", "resolve", "socket"):
            self._record_network(message)
        elif message["operation"] in ("write", "create", "mkdir") and not message["error"]:
            self._private_writes.record(message)
            self._retried.add(message["target"])
            if message["operation"] == "mkdir":
                self._private_folder(message["target"], message["argv"])
        else:
            self._private_writes.record_failure(message)
            for observation in file_observations(self._spec, message):
                self.add(observation)

    def _record_network(self, message: Message) -> None:
        if not message["error"]:
            port = f":{endpoint_of(message)[1]}"
            self._observations = {
                key: observation
                for key, observation in self._observations.items()
                if observation.error != errno.ECONNREFUSED
                or not observation.block.target.endswith(port)
            }
        elif observation := network_observation(self._spec, message):
            self._saw_name |= message["operation"] == "resolve" and bool(message["target"])
            self.add(observation)

    def add(self, observation: Observation) -> None:
        """Record a refusal. Of two that are alike, the heavier is kept."""
        key = (observation.block, observation.pid, bool(observation.error))
        earlier = self._observations.get(key)
        self._timeline.record_refusal(observation.pid)
        most = _MOST_RECORDED * (2 if observation.weight is Weight.STRONG else 1)
        if earlier and (more := observation.block.lifted_by):
            block = replace(earlier.block, lifted_by=earlier.block.lifted_by | more)
            self._observations[key] = replace(earlier, block=block)
        elif observation.weight > earlier.weight if earlier else len(self._observations) < most:
            self._observations[key] = observation

    def record_reverted(self, path: str) -> None:
        """Record that a change to a protected name was reverted."""
        block = Blocked("fs_write", path, PROTECTED, "gateway")
        self.add(Observation(block, Weight.STRONG, errno.EROFS))

    def _private_folder(self, path: str, argv: list[str]) -> None:
        """Record a folder made in the private /tmp, if the command meant the host's own."""
        if view.covering(self._spec.layout.kinds, path) != "/tmp" or not os.path.isdir(path):
            return
        asked = min((name for name in self._named if view.within(name, path)), default=None)
        given = (word.rpartition("=")[2] for word in (*argv[1:], *self._env.values()))
        if asked or (os.path.dirname(path) == "/tmp" and any(view.within(w, path) for w in given)):
            block = Blocked("fs_write", asked or path, "write", circumstance="diverted")
            self.add(Observation(block, Weight.STRONG))
            self._private_writes.add(path)

    def _limit(self, name: str) -> Blocked:
        value = getattr(self._spec.profile.limits, "call_time" if name == "time" else name)
        unit = {"time": f"{value:g} s", "processes": str(value)}.get(name) or _size(value)
        by_kernel = name == "file_size"
        return Blocked(
            "limit", f"{name} {unit}", f"limits.{name}", "kernel" if by_kernel else "gateway"
        )

    def _asked_for(self, observation: Observation) -> str | None:
        """Return the path that the command named, if the refused one is that or a parent of it."""
        path, writing = observation.block.target, observation.block.resource == "fs_write"
        if not observation.error:
            # A shell expands `*` to hidden files too; only what was typed counts for those.
            return path if path in self._named else None
        for names in (self._named, observation.operands):
            below = (name for name in names if view.within(name, path))
            if asked := [name for name in below if writing or os.path.lexists(name)]:
                return min(asked, key=len)
        is_linked = observation.probe is not Probe.INCIDENTAL and not writing
        return path if is_linked and path in self._behind_links else None

    def _weigh(self, observation: Observation, output: str, *, failed: bool) -> Observation:
        """Adjust a refusal's weight by what the command named and what its output says."""
        block = observation.block
        if block.target == ANY_NAME and self._saw_name:
            return replace(observation, weight=Weight.ROUTINE)
        if block.resource not in ("fs_read", "fs_write"):
            return observation
        if block.rule == "read" and f"'{block.target}'" in output and _REMOVING.search(output):
            block = replace(block, resource="fs_write", rule="write", circumstance="entry")
            observation = replace(observation, block=block)
        if asked := self._asked_for(observation):
            return replace(observation, block=replace(block, target=asked), weight=Weight.STRONG)
        if self._was_harmless(observation, output, failed=failed):
            return replace(observation, weight=Weight.ROUTINE)
        if not failed or not observation.error:
            return observation
        spellings = (block.target, os.path.relpath(block.target, observation.cwd))
        present = (each for each in spellings if each in output)
        if any(re.search(rf"{re.escape(each)}(?![\w/.-])", output) for each in present):
            observation = replace(observation, weight=Weight.STRONG)
        if block.resource == "fs_write" and os.path.isdir(block.target):
            # `makedirs` has looked for the whole path before it stops at the first hidden folder.
            sought = self._timeline.sought_below(observation.pid, block.target)
            observation = replace(observation, meant=sought)
        return observation

    def _was_harmless(self, observation: Observation, output: str, *, failed: bool) -> bool:
        """Return whether what the command did not name was done after all, or was only a probe."""
        block, pid = observation.block, observation.pid
        folder, name = os.path.split(block.target)
        if block.resource == "fs_write" and observation.error and block.target in self._retried:
            return True
        if failed or not observation.error or self._codes.get(pid or 0) or name in output:
            return False
        if block.resource == "fs_read":
            is_above = view.within(observation.cwd, folder) and folder != "/"
            is_outside = not view.within(folder, self._spec.workspace)
            return is_above and is_outside and self._timeline.walked_up_for(pid, name)
        if observation.weight is not Weight.STRONG or not is_housekeeping(observation):
            return False
        script = Pointers(self._spec, self._env, " ".join(block.argv), observation.cwd, block.argv)
        is_sent_there = folder in self._named or folder in observation.operands
        return not (is_sent_there or folder in script.paths or script.to_path(block.target))

    def _is_cause(self, observation: Observation, error_output: ErrorOutput) -> bool:
        block = observation.block
        if block.resource == "limit" or block.by == "gateway" or block.rule in _OF_ROUTES:
            return True
        survived = observation.pid is not None and self._codes.get(observation.pid) == 0
        if block.circumstance == "filtered":
            return not survived and is_blamed(block.target, error_output)
        if survived or not observation.error or observation.weight < Weight.QUIET:
            return False
        if block.resource == "process":
            return (
                block.rule == "observe"
                or error_output.is_silent
                or error_output.mentions(block.target.split()[-1])
            )
        if error_output.is_silent:
            return block.target not in self._named_earlier
        if error_output.mentions(os.path.basename(block.target)):
            return True
        if observation.indirect:
            return error_output.has_file_error
        if block.resource == "network":
            host = block.target.rpartition(":")[0]
            return error_output.has_network_error() or (
                block.by == "proxy" and error_output.mentions(host)
            )
        writing = block.resource == "fs_write"
        if error_output.names_refused_file(block.target, observation.cwd, writing=writing):
            return True
        return error_output.has_unnamed_file_error and observation.weight is Weight.STRONG

    def _bearing(self, observation: Observation, output: str, *, failed: bool) -> Bearing:
        """Return whether a refusal that is not known to be the cause may have spoilt the work."""
        block, code = observation.block, self._codes.get(observation.pid or 0)
        name = os.path.basename(block.target)
        name = name.rpartition(":")[0] or name if block.resource == "network" else name
        # A pipe or a later statement hides a failure from the command's status.
        has_failed = bool(code) or (failed and code is None)
        if not (has_failed or block.target in self._named or name in output):
            return "none"
        return "weak" if observation.weight is Weight.WEAK else "suspect"

    def _is_near(self, observation: Observation) -> bool:
        """Return whether the command's failure followed closely on a refusal."""
        block = observation.block
        program = os.path.join(self._spec.workspace, "".join(block.argv[:1]))
        is_earlier = not self._named_earlier.isdisjoint((block.target, program))
        return (
            bool(observation.error) and not is_earlier and self._timeline.is_near(observation.pid)
        )

    def _weigh_failure(
        self, weighed: list[Observation], errors: ErrorOutput
    ) -> tuple[list[Observation], list[Observation]]:
        """Return the refusals that made the call fail, and all that are worth listing."""
        from twogate.isolation.attribution.inference import Inference  # only a failure needs it

        inference = Inference(self._spec, self._env, self._request, errors)
        doubtful = [each for each in weighed if _is_doubtful(each)][-_MOST_INFERRED:]
        followed = {id(each) for each in doubtful}
        causes, listed, unexplained = [], [], []
        for seen in weighed:
            is_followed = id(seen) in followed and self._codes.get(seen.pid or 0) != 0
            each = inference.narrowed(seen) if is_followed else seen
            is_reported = self._is_cause(seen, errors) or (
                is_followed and inference.is_reported(seen, each.block.target)
            )
            if is_reported and not inference.is_searched_in_vain(each):
                causes.append(each)
                continue
            if is_followed and self._is_near(each):
                unexplained.append(each)
            if each.weight >= Weight.WEAK and each.block.circumstance != "wide":
                listed.append(each)
            elif is_followed and inference.is_suspect(each):
                listed.append(replace(each, weight=Weight.WEAK))
        listings = [each for each in weighed if _is_listing(each)][-_MOST_INFERRED:]
        listed += inference.suspect_listings(listings)
        # Of several that could explain the failure, the last came nearest to it.
        inferred = filter(inference.is_cause, reversed(unexplained))
        return causes or list(itertools.islice(inferred, 1)), listed

    def _weigh_all(
        self, output: str, *, failed: bool
    ) -> tuple[list[Observation], list[Observation]]:
        if not self._observations:
            return [], []
        errors = ErrorOutput(output if failed else "")
        said = errors.output if failed else output
        weighed = [self._weigh(each, said, failed=failed) for each in self._observations.values()]
        if failed:
            return self._weigh_failure(weighed, errors)
        survived = (each for each in weighed if not self._codes.get(each.pid or 0))
        remember_survived(self._spec.workspace, filter(_is_doubtful, survived))
        return [], [each for each in weighed if each.weight is Weight.STRONG]

    def _caveat(self) -> str | None:
        """Return what to say of a failure with no block listed, if the sandbox is not cleared."""
        hidden = (
            each for each in self._observations.values() if _is_doubtful(each) or _is_listing(each)
        )
        paths = [*dict.fromkeys(each.block.target for each in hidden)][::-1]
        if not paths:
            return None
        named = ", ".join(shorten(path, 200) for path in paths[:3]) + " and more" * (len(paths) > 3)
        return f"It looked for {named}, which the sandbox hides. Programs often do without that."

    def judge(self, output: str, *, failed: bool, ending: Ending | None = None) -> Outcome:
        """Return the call's status with the evidence for it. The caller adds the content."""
        profile, ending = self._spec.profile, ending or Ending(0)
        if ending.limit:
            self.add(Observation(self._limit(ending.limit), Weight.STRONG))
        failed = failed or ending.limit is not None
        causes, listed = self._weigh_all(output, failed=failed)
        status = Status.SANDBOX_DENIED if causes else Status.TOOL_ERROR if failed else Status.OK
        if ending.code is None:
            status = Status.UNRESOLVED
        others = (replace(o.block, bearing=self._bearing(o, output, failed=failed)) for o in listed)
        ranked = sorted(others, key=lambda block: block.bearing == "none")
        blocks = _distinct([*(each.block for each in causes[::-1]), *ranked])
        isolation = Isolation(
            profile.name,
            enforced=profile.isolated,
            observed=profile.isolated and profile.observe,
            blocked=tuple(blocks[:_MOST_LISTED]),
            uncertain=self.uncertain and bool(blocks),
        )
        unseen = self._surveys.notes(profile, self._request, self._codes)
        caveat = "" if unseen else self._caveat() if failed else None
        notes = (*unseen, *self._notes(ending, blocks))
        return Outcome(status, isolation, notes=notes, caveat=caveat)

    def _notes(self, ending: Ending, blocks: list[Blocked]) -> tuple[str, ...]:
        unlisted = len(blocks) - _MOST_LISTED
        notes = [f"{unlisted} more blocks are not listed."] if unlisted > 0 else []
        direct = (b.target for b in blocks if b.rule == "network" and b.by == "kernel")
        ignored_proxy = any(not each.startswith(("127.", "[::1]")) for each in direct)
        if self._spec.profile.network and ignored_proxy:
            notes.append(
                "This profile reaches listed hosts only through the proxy in HTTPS_PROXY; a "
                "program that ignores it needs `network: host`."
            )
        for port, why in ending.unpublished.items():
            notes.append(f"Port {port} could not be published on the host: {why}.")
        notes += self._private_writes.notes()
        if self._kept_owner:
            notes.append("The files keep the user as their owner, since a sandbox has no other.")
        if ending.ended:
            ended = "; ".join(shorten(command, 80) for command in ending.ended[:5])
            notes.append(f"No process outlives a call like this one, so this was ended: {ended}.")
        if ending.left:
            notes.append(
                f"Left running until the session ends: {named_processes(ending.left)}. Later "
                "commands can reach it and stop it. Its further output is lost unless it was "
                "redirected to a file."
            )
        return (*notes, *ending.news)


def _is_listing(observation: Observation) -> bool:
    """Return whether it listed a stand-in for a folder, which works and shows next to nothing."""
    is_routine = observation.weight is Weight.ROUTINE and not observation.error
    return is_routine and os.path.isdir(observation.block.target)


def _is_doubtful(observation: Observation) -> bool:
    """Return whether it takes the circumstances to tell what a refusal meant."""
    is_routine = observation.weight is Weight.ROUTINE and not observation.probe
    is_access = observation.block.resource in ("fs_read", "fs_write", "network")
    is_idle = is_routine or observation.probe is Probe.INCIDENTAL
    return is_access and bool(observation.error) and not is_idle


def _distinct(blocks: list[Blocked]) -> list[Blocked]:
    """Drop repeats, and reads on the way to another block or of a path that was to be written."""
    written = {block.target for block in blocks if block.resource == "fs_write"}
    # git looks at a remote's folder before it connects.
    written |= {block.target for block in blocks if block.rule in ("fetch", "push")}
    # A folder that is the cause must not give way to a mere probe inside it.
    read = (block for block in blocks if block.resource == "fs_read" and block.bearing == "cause")
    deeper = written | {os.path.dirname(block.target) for block in read}
    passed = {str(folder) for path in deeper for folder in (path, *PurePath(path).parents)}
    return [b for b in dict.fromkeys(blocks) if b.resource != "fs_read" or b.target not in passed]
