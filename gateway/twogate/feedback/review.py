"""What a person is shown of a call."""

import json
import re
from collections.abc import Iterator

from twogate.model import JsonObject
from twogate.text import leaves_no_mark, visible

CHECKED_BY = {
    "os-uid": "their account on the gateway's machine",
    "os-user": "their account on the gateway's machine",
    "token": "a token of the gateway",
    "oidc": "an identity provider",
    "agent-prompt": "nothing: whoever sat at the agent",
}
"""What vouches for an approver, by the first word of a record's `authenticated`."""
SHARED = (
    "Several sessions sent this call. An approval lets one of them run it once."
    " An approval for the session also lets the first one repeat it."
)
_NOT_ASCII = re.compile(r"[^\n -~]")


def as_text(value: object, indent: int | None = None) -> str:
    """JSON for people: letters of any script as they are, and whatever leaves no mark escaped."""
    text = json.dumps(value, ensure_ascii=False, indent=indent, sort_keys=indent is not None)
    return _NOT_ASCII.sub(_escaped_if_blank, text)


def _escaped_if_blank(match: re.Match[str]) -> str:
    char = match[0]
    return json.dumps(char)[1:-1] if leaves_no_mark(char) else char


def confinement(fields: JsonObject) -> str:
    return f"{fields['profile'] or 'none'} ({'enforced' if fields['enforced'] else 'not enforced'})"


def approval_fields(approval: JsonObject) -> Iterator[tuple[str, str]]:
    """All that a reviewer sees, for `field_line`."""
    yield "tool", approval["tool"]
    yield "arguments", as_text(approval["arguments"])
    for action in approval["actions"]:
        yield "action", as_text(action)
    for reason in approval["reasons"] or ["no rule decides this call"]:
        yield "reason", reason
    for number, line in enumerate((approval["diff"] or "").split("\n")[:-1]):
        yield "" if number else "diff", line
    yield from (("note", note) for note in notes(approval))
    for group in approval["approvers"]:
        yield "needs", f"an approver in {group}"
    if not approval["self_approval"]:
        yield "needs", "an approver who did not make the call"
    yield "profile", confinement(approval)
    for key in ("principal", "session_id"):
        yield key, approval[key]
    for session in approval["sessions"][1:]:
        yield "also from", session
    if len(approval["sessions"]) > 1 and approval["status"] == "pending":
        yield "note", SHARED
    for key in ("workspace", "expires"):
        yield key, approval[key]
    yield from _answer_fields(approval)


def _answer_fields(approval: JsonObject) -> Iterator[tuple[str, str]]:
    if approval["approver"]:
        yield "approver", f"{approval['approver']} (scope: {approval['scope']})"
    if approval["answer_reason"]:
        yield "answer", approval["answer_reason"]
    if approval["withdrawn_by"]:
        yield "withdrawn", f"by {approval['withdrawn_by']}"
    if approval["withdrawal_reason"]:
        yield "because", approval["withdrawal_reason"]
    if approval["superseded_by"]:
        yield "see", approval["superseded_by"]


def notes(approval: JsonObject) -> Iterator[str]:
    if approval["replaces"]:
        yield f"This replaces {approval['replaces']}: what the call would overwrite has changed."
    if approval["unbound"]:
        yield "Those files keep changing, so this approval holds whatever they contain by then."


def field_line(name: str, text: str) -> str:
    """One line, whatever the text holds, so that no value can pass for another field."""
    return f"  {name:<10} {visible(text)}"
