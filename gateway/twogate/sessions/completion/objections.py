"""Checks from the log whether an agent's work is done. The agent is told of each objection once."""

import math
import posixpath
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from hashlib import sha256
from itertools import takewhile

import msgspec

from twogate import known_agents
from twogate.config.settings import Requirement, Settings
from twogate.formats.text import shorten, visible
from twogate.masking import masked_text
from twogate.model import Caller, JsonObject, Status
from twogate.sessions.completion.exit_status import Proof, proof_of
from twogate.state import State
from twogate.state.history import (
    UNDONE,
    History,
    Payloads,
    completion_checks,
    read_history,
    record_completion_check,
)
from twogate.state.tallies import key_of
from twogate.threads import in_thread
from twogate.views.session import subject_of
from twogate_audit.read.calls import Call

_MOST_IN_A_ROW = 3
"""After this many objections in a row, the agent may stop anyway."""
_MOST_LISTED = 10
_CACHES = (
    *("__pycache__", "*.py[co]", ".pytest_cache", ".hypothesis", ".mypy_cache", ".ruff_cache"),
    *(".tox", ".nox", ".coverage", ".coverage.*", "htmlcov", "coverage.xml", "junit.xml"),
    *(".nyc_output", ".eslintcache", "*.tsbuildinfo", ".cache", ".vite", ".gradle"),
    *(".phpunit.cache", ".phpunit.result.cache", ".rspec_status"),
)
_HOOKED_AGENTS = known_agents.names()


class _Objection(msgspec.Struct, frozen=True):
    kind: str
    name: str
    message: str
    occasion: object
    """When this changes, the objection is a new one."""

    @property
    def key(self) -> str:
        return sha256(ascii((self.kind, self.name, self.occasion)).encode()).hexdigest()[:16]

    def to_json(self) -> JsonObject:
        return {"kind": self.kind, "name": self.name, "message": self.message}


class _Edit(msgspec.Struct, frozen=True):
    ended: float
    """The place in the log where it ended. Infinite while it goes on."""
    call: Call | None = None
    """None for an undo."""


async def check(
    state: State, settings: Settings, caller: Caller, handlers: Sequence[tuple[str, str]]
) -> JsonObject:
    """Check and record. `handlers` are the name and the words of each that has objected."""
    found = await in_thread(lambda: list(_objections(state, settings, caller, handlers)))
    keys, objections = {each.key for each in found}, [each.to_json() for each in found]
    is_recorded = False
    while not is_recorded:  # of two checks at once, only one tells the agent
        earlier = await state.query(completion_checks, caller)
        heard = set(earlier[-1].told if earlier else ())
        new = [each for each in found if each.key not in heard]
        in_a_row = len(list(takewhile(lambda check: check.tells, reversed(earlier))))
        tells = bool(new) and in_a_row < _MOST_IN_A_ROW and not settings.observing
        told = keys if tells else keys & heard
        is_recorded = await record_completion_check(
            state, caller, settings.workspace, len(earlier), objections, told, tells=tells
        )
    return {
        "session_id": caller.session_id,
        "holds": not found,
        "objections": objections,
        "already_told": bool(found) and not new,
        "message": _message(new) if tells else None,
    }


def _objections(
    state: State, settings: Settings, caller: Caller, handlers: Sequence[tuple[str, str]]
) -> Iterator[_Objection]:
    with read_history(state.reading, key_of(caller), state.is_running) as past:
        work, payloads = _EditsAndChecks(past, settings.completion), past.payloads
        for requirement in settings.completion:
            if edit := work.unmet(requirement):
                message = _unmet(requirement, edit, payloads)
                yield _Objection("requirement", requirement.name, message, work.last_work)
            elif run := work.failed_last(requirement):
                failed = _mention(run, payloads)
                message = f"'{requirement.name}' passed, but a later run failed ({failed})."
                yield _Objection("requirement", requirement.name, message, work.last_work)
        for call in past.calls:
            if _is_lost(call) and not work.is_superseded(call):
                message = (
                    f"A call is unresolved ({_mention(call, payloads)}): it started and no result "
                    "came. Check what it did before you repeat it."
                )
                yield _Objection("unresolved", call.names["call_id"], message, call.id)
        for name, words in handlers:
            message = f"Handler '{name}' says: {masked_text(words)}"
            yield _Objection("handler", name, message, work.last_work)


def _message(objections: list[_Objection]) -> str:
    # Only unresolved calls are cut short, so that they cannot crowd out the other objections.
    lost = [each for each in objections if each.kind == "unresolved"]
    lines = [f"- {each.message}" for each in objections if each not in lost[_MOST_LISTED:]]
    if len(lost) > _MOST_LISTED:
        lines.append(f"- More calls are unresolved: {len(lost) - _MOST_LISTED}.")
    closing = "Put this right, or tell the user plainly what is still open."
    return "\n".join(("Twogate: the work does not look finished.", *lines, closing))


def _unmet(requirement: Requirement, edit: _Edit, payloads: Payloads) -> str:
    ways = [f"`{shlex.join(words)}`" for words in requirement.commands]
    ways += [f"the tool {tool}" for tool in requirement.tools]
    last = _mention(edit.call, payloads) if edit.call else "an undo"
    advice = " Run it by itself: a `|`, `||` or `;` after it hides its exit status."
    return (
        f"'{requirement.name}' needs {' or '.join(ways)} to succeed after the last edit ({last}), "
        f"and no such run is on record.{advice if requirement.commands else ''}"
    )


def _is_lost(call: Call) -> bool:
    """Return whether the call is unresolved, and not only because its agent reports no end."""
    if call.status != "unresolved":
        return False
    if call.outcome:
        return not call.outcome.ran
    # No agent reports a no at its prompt, and some report no tool that fails.
    decided = call.last_decision
    silent = {agent.name for agent in known_agents.all_facts() if not agent.reports_failed_calls}
    is_silent = decided.by == "agent" or decided.agent in silent
    return call.launched or not (decided.handed and is_silent)


def _mention(call: Call, payloads: Payloads) -> str:
    what = subject_of(call, payloads)
    return visible(shorten(call.names["tool"] + (f": {what}" if what else ""), 160))


class _EditsAndChecks:
    """Tells from a session's history whether each requirement was met after the last edit."""

    def __init__(self, past: History, requirements: tuple[Requirement, ...]) -> None:
        self._past, self._requirements = past, requirements
        self._commands = [words for each in requirements for words in each.commands]
        self._proofs: dict[str, Proof] = {}
        self._payloads = past.payloads

    def failed_last(self, requirement: Requirement) -> Call | None:
        """Return the latest run since the last edit if it failed, which cancels an earlier pass."""
        edits = (edit for edit in self._possible_edits if self._is_edit(edit, requirement.ignore))
        if (last := next(edits, None)) is None:
            return None
        for call in self._begun_after(last.call.last_decision.seq if last.call else last.ended):
            if self._passed(call, requirement):
                break
            if call.status == Status.TOOL_ERROR and self._stays_in_workspace(call):
                is_tool = call.names["tool"] in requirement.tools
                if is_tool or self._proof(call).is_only(requirement.commands):
                    return call
        return None

    def unmet(self, requirement: Requirement) -> _Edit | None:
        """Return the last edit, unless a run has succeeded since."""
        edits = (edit for edit in self._possible_edits if self._is_edit(edit, requirement.ignore))
        if (last := next(edits, None)) is None:
            return None
        if any(self._passed(call, requirement) for call in self._begun_after(last.ended)):
            return None
        # A command may edit and then test, and a test may write its report.
        if (call := last.call) and self._passed(call, requirement, at_its_end=True):
            before = next(edits, None)
            if before is None or before.ended < call.last_decision.seq:
                return None
        return last

    @cached_property
    def last_work(self) -> int:
        """The place in the log where the last edit began, not counting what checks wrote."""
        for edit in self._possible_edits:
            if edit.call is None:
                return int(edit.ended)
            if self._is_edit(edit, ()) and not self._is_only_a_check(edit.call):
                return edit.call.last_decision.seq
        return -1

    def is_superseded(self, lost: Call) -> bool:
        """Whether a later success makes the outcome of this unresolved call irrelevant."""
        later = self._begun_after(lost.latest.seq)
        if self._is_only_a_check(lost):
            tried = [each for each in self._requirements if self._tries(lost, each)]
            if all(any(self._passed(call, each) for call in later) for each in tried):
                return True
        # Repeating a refund or a message does not tell whether the first went through.
        kinds = {action["kind"] for action in self._payloads.actions(lost)}
        is_local = bool(kinds) and kinds <= {"read", "write", "exec"}
        return (is_local or not lost.last_decision.may_change) and any(
            call.status == Status.OK
            and call.last_decision.fingerprint == lost.last_decision.fingerprint
            for call in later
        )

    @cached_property
    def _possible_edits(self) -> list[_Edit]:
        """Every undo and every call that may have changed a file, the latest first."""
        edits = [_Edit(undo.seq) for undo in self._past.events(UNDONE)]
        for call in self._past.calls:
            changed = call.outcome and call.outcome.changed
            if call.may_have_run and (call.last_decision.may_change or changed):
                edits.append(_Edit(math.inf if call.status == "running" else call.latest.seq, call))
        return sorted(edits, key=lambda edit: -edit.ended)

    def _is_edit(self, edit: _Edit, ignore: tuple[str, ...]) -> bool:
        if (call := edit.call) is None:
            return True
        if call.outcome and call.outcome.changed is not None:
            paths = [change["path"] for change in self._payloads.changes(call)]
            unnamed = call.outcome.changed > len(paths)
            return unnamed or any(_counts_as_edit(path, ignore) for path in paths)
        # With no snapshot to go by, whatever could have edited is taken to have.
        if not self._payloads.request(call):
            return True
        if self._payloads.request(call).get("command_args"):
            return call.status != "running" and not self._is_only_a_check(call)
        return call.status != Status.TOOL_ERROR and any(
            _counts_as_edit(posixpath.relpath(action["path"], call.names["workspace"]), ignore)
            for action in self._payloads.actions(call)
            if action["kind"] == "write" and action["in_workspace"]
        )

    def _begun_after(self, seq: float) -> list[Call]:
        return [call for call in reversed(self._past.calls) if call.last_decision.seq > seq]

    def _passed(self, call: Call, requirement: Requirement, at_its_end: bool = False) -> bool:
        if call.status != Status.OK or call.outcome is None:
            return False
        if call.names["tool"] in requirement.tools:
            return True
        # An agent's hook reports a command that failed, or has only begun, like any other.
        is_from_hook = call.last_decision.handed and call.last_decision.agent in _HOOKED_AGENTS
        if call.outcome.exit_code or (is_from_hook and call.outcome.exit_code is None):
            return False
        return self._stays_in_workspace(call) and any(
            run.starts_with(words) and (run.last or not at_its_end)
            for words in requirement.commands
            for run in self._proof(call).runs
        )

    def _tries(self, call: Call, requirement: Requirement) -> bool:
        return call.names["tool"] in requirement.tools or any(
            program.starts_with(words)
            for words in requirement.commands
            for program in self._proof(call).programs or ()
        )

    def _is_only_a_check(self, call: Call) -> bool:
        if any(call.names["tool"] in each.tools for each in self._requirements):
            return True
        return bool(self._commands) and self._proof(call).is_only(self._commands)

    def _stays_in_workspace(self, call: Call) -> bool:
        """Whether its programs ran in the workspace. Another project's tests prove nothing."""
        inside = posixpath.join(call.names["workspace"], "")
        programs = (
            a for a in self._payloads.actions(call) if a["kind"] == "exec" and a["program"] != "cd"
        )
        return all(
            f"{action['cwd']}/".startswith(inside) for action in programs if action.get("cwd")
        )

    def _proof(self, call: Call) -> Proof:
        if call.id not in self._proofs:
            commands = self._payloads.commands(call)
            self._proofs[call.id] = proof_of(commands[0]) if len(commands) == 1 else Proof()
        return self._proofs[call.id]


def _counts_as_edit(path: str, ignore: tuple[str, ...]) -> bool:
    names = path.split("/")
    if any(fnmatchcase(name, cache) for name in names for cache in _CACHES):
        return False
    names += ["/".join(names[: end + 1]) for end in range(len(names))]
    return not any(fnmatchcase(name, each.rstrip("/")) for name in names for each in ignore)
