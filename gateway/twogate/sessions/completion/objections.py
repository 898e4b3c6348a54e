"""Checks from the log whether an agent's work is done. The agent is told of each objection once."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import takewhile

from twogate import known_agents
from twogate.config.settings import Requirement, Settings
from twogate.formats.text import shorten, visible
from twogate.masking import masked_text
from twogate.model import Caller, JsonObject
from twogate.sessions.completion.edits_and_checks import Edit, EditsAndChecks
from twogate.state import State
from twogate.state.history import Payloads, completion_checks, read_history, record_completion_check
from twogate.state.tallies import key_of
from twogate.threads import in_thread
from twogate.views.session import subject_of
from twogate_audit.read.calls import Call

_MOST_IN_A_ROW = 3
"""After this many objections in a row, the agent may stop anyway."""
_MOST_LISTED = 10


@dataclass(frozen=True)
class _Objection:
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
        work, payloads = EditsAndChecks(past, settings.completion), past.payloads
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


def _unmet(requirement: Requirement, edit: Edit, payloads: Payloads) -> str:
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
