"""Whether an agent's work is done, by the log. The agent is told of each objection once."""

import asyncio
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import takewhile

from twogate.config.settings import Requirement, Settings
from twogate.formats.text import shorten, visible
from twogate.masking import masked_text
from twogate.model import Caller, JsonObject
from twogate.sessions.account import CHECKED, subject
from twogate.sessions.completion.edits_and_checks import Edit, Evidence
from twogate.sessions.history import Call, history
from twogate.state import State, entries
from twogate.state.tallies import key_of
from twogate_audit.log.log import Appender
from twogate_audit.read import query

_MOST_IN_A_ROW = 3
"""An agent that meets every objection with a new one must still get to stop."""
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
    found = await asyncio.to_thread(lambda: list(_objections(state, settings, caller, handlers)))
    return await state.write(lambda log: _record(log, settings, caller, found))


def _objections(
    state: State, settings: Settings, caller: Caller, handlers: Sequence[tuple[str, str]]
) -> Iterator[_Objection]:
    with history(state.reading, key_of(caller), state.is_running) as past:
        evidence = Evidence(past, settings.completion)
        for requirement in settings.completion:
            if edit := evidence.unmet(requirement):
                message = _unmet(requirement, edit)
                yield _Objection("requirement", requirement.name, message, evidence.last_work)
            elif run := evidence.failed_last(requirement):
                message = f"'{requirement.name}' passed, but a later run failed ({_mention(run)})."
                yield _Objection("requirement", requirement.name, message, evidence.last_work)
        for call in past.calls:
            if call.is_lost and not evidence.is_superseded(call):
                yield _Objection("unresolved", call.names["call_id"], _lost(call), call.first["id"])
        for name, words in handlers:
            message = f"Handler '{name}' says: {masked_text(words)}"
            yield _Objection("handler", name, message, evidence.last_work)


def _record(
    log: Appender, settings: Settings, caller: Caller, found: list[_Objection]
) -> JsonObject:
    """In one transaction, so that of two checks at once only one tells."""
    events = query.select(
        log.transaction, "session = ? AND type = 'event' ORDER BY seq DESC", key_of(caller)
    )
    earlier = [event for event in events if event["event"] == CHECKED]
    keys, heard = {each.key for each in found}, set(earlier[0]["told"] if earlier else ())
    new = [each for each in found if each.key not in heard]
    in_a_row = len(list(takewhile(lambda event: event["tells"], earlier)))
    tells = bool(new) and in_a_row < _MOST_IN_A_ROW and not settings.observing
    objections = [each.to_json() for each in found]
    fields, names = entries.named(
        {"event": CHECKED, **entries.caller_names(caller, settings.workspace)}
    )
    marks = {"holds": not found, "tells": tells, "told": sorted(keys if tells else keys & heard)}
    log.append("event", fields | marks, {**names, "data": {"objections": objections}})
    return {
        "session_id": caller.session_id,
        "holds": not found,
        "objections": objections,
        "already_told": bool(found) and not new,
        "message": _message(new) if tells else None,
    }


def _message(objections: list[_Objection]) -> str:
    # There are few of the others, and they must not be crowded out.
    lost = [each for each in objections if each.kind == "unresolved"]
    lines = [f"- {each.message}" for each in objections if each not in lost[_MOST_LISTED:]]
    if len(lost) > _MOST_LISTED:
        lines.append(f"- More calls are unresolved: {len(lost) - _MOST_LISTED}.")
    closing = "Put this right, or tell the user plainly what is still open."
    return "\n".join(("Twogate: the work does not look finished.", *lines, closing))


def _unmet(requirement: Requirement, edit: Edit) -> str:
    ways = [f"`{shlex.join(words)}`" for words in requirement.commands]
    ways += [f"the tool {tool}" for tool in requirement.tools]
    last = _mention(edit.call) if edit.call else "an undo"
    advice = " Run it by itself: a `|`, `||` or `;` after it hides its exit status."
    return (
        f"'{requirement.name}' needs {' or '.join(ways)} to succeed after the last edit ({last}), "
        f"and no such run is on record.{advice if requirement.commands else ''}"
    )


def _lost(call: Call) -> str:
    return (
        f"A call is unresolved ({_mention(call)}): it started and no result came. "
        "Check what it did before you repeat it."
    )


def _mention(call: Call) -> str:
    what = subject(call)
    return visible(shorten(call.names["tool"] + (f": {what}" if what else ""), 160))
