"""Reads a session's log for its edits, and for the checks that ran after them."""

import math
import posixpath
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from twogate import known_agents
from twogate.config.settings import Requirement
from twogate.model import Status
from twogate.sessions.completion.exit_status import Proof, proof_of
from twogate.state.history import UNDONE, History
from twogate_audit.read.calls import Call

_CACHES = (
    *("__pycache__", "*.py[co]", ".pytest_cache", ".hypothesis", ".mypy_cache", ".ruff_cache"),
    *(".tox", ".nox", ".coverage", ".coverage.*", "htmlcov", "coverage.xml", "junit.xml"),
    *(".nyc_output", ".eslintcache", "*.tsbuildinfo", ".cache", ".vite", ".gradle"),
    *(".phpunit.cache", ".phpunit.result.cache", ".rspec_status"),
)
_HOOKED_AGENTS = known_agents.names()


@dataclass(frozen=True)
class Edit:
    ended: float
    """The place in the log where it ended. Infinite while it goes on."""
    call: Call | None = None
    """None for an undo."""


class EditsAndChecks:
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

    def unmet(self, requirement: Requirement) -> Edit | None:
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
    def _possible_edits(self) -> list[Edit]:
        """Every undo and every call that may have changed a file, the latest first."""
        edits = [Edit(undo.seq) for undo in self._past.events(UNDONE)]
        for call in self._past.calls:
            changed = call.outcome and call.outcome.changed
            if call.may_have_run and (call.last_decision.may_change or changed):
                edits.append(Edit(math.inf if call.status == "running" else call.latest.seq, call))
        return sorted(edits, key=lambda edit: -edit.ended)

    def _is_edit(self, edit: Edit, ignore: tuple[str, ...]) -> bool:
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
