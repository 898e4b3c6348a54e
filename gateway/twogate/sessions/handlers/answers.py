"""Interprets a handler's reply. One that cannot be understood is a `GatewayError`."""

from dataclasses import dataclass

from twogate.errors import GatewayError, InputError
from twogate.formats import strict_json
from twogate.model import JsonObject
from twogate.sessions.handlers.transport import Reply
from twogate.stages import HandlerVerdict

MOST_WORDS = 4000
"""The most characters of a handler's message that are kept."""
_BY_STATUS: dict[int, HandlerVerdict] = {0: "pass", 2: "deny", 3: "ask"}
_BY_DECISION: dict[str, HandlerVerdict] = {"allow": "pass", "ask": "ask", "deny": "deny"}
_NO_REASON = "It gave no reason."


@dataclass(frozen=True)
class Answer:
    verdict: HandlerVerdict
    words: str = ""
    hint: str = ""


def before(reply: Reply) -> Answer:
    """Interpret a reply before a call. Stray output is refused, since it could be a denial."""
    verdict = _BY_STATUS.get(reply.status or 0)
    if verdict is None:
        raise GatewayError(_failure_message(reply))
    if verdict == "pass":
        return _decision_in(reply) if _text(reply.output) else Answer("pass")
    if "decision" in _fields(reply):
        told = _decision_in(reply)
        return Answer("deny" if told.verdict == "deny" else verdict, told.words, told.hint)
    return Answer(verdict, _output_text(reply) or _NO_REASON)


def after(reply: Reply) -> Answer:
    """Interpret a reply after a call. A failure is a note too: a linter fails on a finding."""
    note = _fields(reply).get("note")
    words = note.strip() if isinstance(note, str) else _output_text(reply)
    if reply.status:
        words = f"{words}\n({_ending(reply)})".lstrip()
    return Answer("note", words) if words else Answer("pass")


def at_stop(reply: Reply) -> Answer:
    """Interpret a reply to the completion check. A failure is an objection."""
    is_answer = reply.status is None and _text(reply.output)
    if is_answer or "decision" in _fields(reply):
        told = _decision_in(reply)
        if told.verdict != "pass":
            return Answer("deny", f"{told.words} {told.hint}".strip())
    if reply.status:
        return Answer("deny", f"{_output_text(reply)}\n({_ending(reply)})".lstrip())
    return Answer("pass")


def bounded(words: str, most: int = MOST_WORDS) -> str:
    """Shorten a message to its start and its end, where a program sums up."""
    if (cut := len(words) - most) <= 0:
        return words
    return f"{words[: most // 2]}\n[{cut:,} characters were cut here]\n{words[-(most // 2) :]}"


def _decision_in(reply: Reply) -> Answer:
    fields = _fields(reply)
    decision, reason, hint = (fields.get(key) or "" for key in ("decision", "reason", "hint"))
    if not all(isinstance(each, str) for each in (decision, reason, hint)) or (
        decision not in _BY_DECISION
    ):
        raise GatewayError(
            'its answer is neither empty nor JSON with a "decision" of allow, ask or deny: '
            + _text(reply.output)
        )
    verdict = _BY_DECISION[decision]
    return Answer(verdict, reason.strip() or ("" if verdict == "pass" else _NO_REASON), hint)


def _fields(reply: Reply) -> JsonObject:
    try:
        fields = strict_json.parse(_text(reply.output).encode(), 1 << 20, 64)
    except InputError:
        return {}
    return fields if isinstance(fields, dict) else {}


def _text(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").strip()


def _output_text(reply: Reply) -> str:
    return "\n".join(filter(None, map(_text, (reply.output, reply.errors))))


def _ending(reply: Reply) -> str:
    return f"exit status {reply.status}" + (reply.blocked and f"; {reply.blocked}")


def _failure_message(reply: Reply) -> str:
    said = _output_text(reply)
    return f"it ended with {_ending(reply)}" + (said and f": {said}")
