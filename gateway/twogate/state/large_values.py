"""A call's long values, encoded and masked ahead of the transaction that others wait for."""

from typing import Any

from twogate.formats.strict_json import quick_ascii
from twogate.masking import masked_json
from twogate.model import Decision, JsonObject, Result
from twogate.state import entries
from twogate.state.values import Attempt
from twogate_audit.event_loop import before_slow_step
from twogate_audit.large_json import exceeds
from twogate_audit.log.parts import SHORTEST, Part

_FEW = 16


def part(value: object, like: object = None) -> Any:
    """The value as a `Part`, if it is long enough to be stored as one."""
    if not exceeds(value, SHORTEST):
        return value
    return Part(value, masked_json, like if isinstance(like, Part) else None)


def for_decision(attempt: Attempt, fingerprints: entries.Fingerprints) -> Attempt:
    """A copy that gives the same record and payload. It is fit for nothing but to be recorded."""
    call, facts, verdict = attempt.call, attempt.policy_input, attempt.verdict
    history = (facts or {}).get("session", {}).get("history")
    has_many_rulings = verdict is not None and len(verdict.rulings) > _FEW
    values = call.arguments, call.malformed, call.context, history, attempt.diff
    if not (has_many_rulings or exceeds(values, SHORTEST)):
        return attempt
    arguments = part(call.arguments)
    details: JsonObject = {"arguments": arguments, "context": part(call.context)}
    if facts:
        # The policy was shown the very same objects, unless this is a supposed call.
        shown = {"args": (call.arguments, arguments), "context": (call.context, details["context"])}
        facts = facts | {key: new for key, (old, new) in shown.items() if facts.get(key) is old}
        if history:
            earlier = [{**one, "args": part(one["args"])} for one in history]
            facts["session"] = facts["session"] | {"history": earlier}
        details["policy_input"] = facts
    diff = part(attempt.diff, arguments)
    if verdict and (arguments is not call.arguments or has_many_rulings):
        details["rulings"] = part(entries.rulings(verdict), arguments)
    sorted_arguments = entries.sorted_if_large(call.arguments)

    def sorted_once(value: object) -> object:
        return sorted_arguments if value is call.arguments else entries.sorted_if_large(value)

    def sorted_members(members: JsonObject | None) -> JsonObject | None:
        return members and {key: sorted_once(value) for key, value in members.items()}

    marks = fingerprints.of_attempt(attempt, sorted_once)
    asks = verdict is not None and verdict.decision is Decision.ASK
    bound = {key: sorted_members(vars(attempt)[key]) for key in ("binding", "subject") if asks}
    return attempt.noting(marks, details).but(encoded_diff=diff, **bound)


def for_outcome(attempt: Attempt, result: Result) -> Attempt:
    """Servers often send a text twice, as content and as the structured result."""
    content: Any = result.content
    if is_large := exceeds(content):
        before_slow_step()
    is_ascii = all(str(block.get("text")).isascii() for block in content)
    if is_ascii and not is_large and not exceeds(result.upstream_extras, SHORTEST):
        return attempt  # as a part it would take no less room, and more time
    quick = quick_ascii(content) if is_ascii and is_large and len(content) == 1 else None
    content = Part(quick, masked_json) if quick else part(content)
    parts = {"content": content, "upstream_extras": part(result.upstream_extras, content)}
    return attempt.noting({}, {"result": entries.stored(result) | parts})
