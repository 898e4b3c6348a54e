"""What an approver is shown, in a terminal, at an MCP client or in the console."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

from twogate.config.settings import PERSONAL_DATA
from twogate.model import JsonObject
from twogate.views.access import access_phrases
from twogate.views.call import confinement
from twogate.views.text import readable_json

SHARED = (
    "Several sessions sent this call. An approval lets one of them run it once."
    " An approval for the session also lets the first one repeat it."
)
_MASKED = (
    "Personal data is masked here, and the call runs with the real values."
    " `twogate approvals list --unmasked` shows them."
)
_PERSONAL_MASK = re.compile(rf"\[masked:(?:{'|'.join(PERSONAL_DATA)})\]")
_NO_RULE = "no rule decides this call"
_SHORT_LIST = 30
_MOST_ALIKE = 5
_NAMES_A_THING = ("path", "argv", "args", "cwd")

Item = TypeVar("Item")


def alike_actions(actions: Sequence[JsonObject]) -> list[tuple[list[JsonObject], list[JsonObject]]]:
    """Group actions that differ only in their paths and arguments; see `_grouped`."""
    return _grouped(
        actions,
        lambda action: repr([one for one in action.items() if one[0] not in _NAMES_A_THING]),
    )


def alike_reasons(reasons: Sequence[str]) -> list[tuple[list[str], list[str]]]:
    """Group reasons that differ only in their paths and numbers; see `_grouped`."""
    return _grouped(
        reasons,
        lambda reason: tuple(
            re.sub(r"\d+", "", word) for word in reason.split() if "/" not in word
        ),
    )


def _grouped(
    items: Sequence[Item], likeness: Callable[[Item], Hashable]
) -> list[tuple[list[Item], list[Item]]]:
    """The first few and the rest of each group, so that an odd one is not lost among thousands."""
    if len(items) <= _SHORT_LIST:
        return [(list(items), [])]
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(likeness(item), []).append(item)
    return [(group[:_MOST_ALIKE], group[_MOST_ALIKE:]) for group in groups.values()]


def _more(rest: Sequence[object]) -> str:
    return f"and {len(rest):,} more like these (`twogate approvals list --json` has them all)"


def approval_fields(approval: JsonObject) -> Iterator[tuple[str, str]]:
    """Yield all that a reviewer sees, as names and values for `field_line`."""
    yield "tool", approval["tool"]
    yield "arguments", readable_json(approval["arguments"])
    for actions, other_actions in alike_actions(approval["actions"]):
        yield from (("action", readable_json(action)) for action in actions)
        if other_actions:
            yield "", _more(other_actions)
    for reasons, other_reasons in alike_reasons(approval["reasons"] or [_NO_RULE]):
        yield from (("reason", reason) for reason in reasons)
        if other_reasons:
            yield "", _more(other_reasons)
    for number, line in enumerate((approval["diff"] or "").split("\n")[:-1]):
        yield "" if number else "diff", line
    yield from (("note", note) for note in notes(approval))
    for group in approval["approvers"]:
        yield "needs", f"an approver in {group}"
    if not approval["self_approval"]:
        yield "needs", "an approver who did not make the call"
    yield from _isolation_fields(approval)
    for key in ("principal", "session_id"):
        yield key, approval[key]
    for session in approval["sessions"][1:]:
        yield "also from", session
    if len(approval["sessions"]) > 1 and approval["status"] == "pending":
        yield "note", SHARED
    for key in ("workspace", "expires"):
        yield key, approval[key]
    yield from _answer_fields(approval)


def _isolation_fields(approval: JsonObject) -> Iterator[tuple[str, str]]:
    yield "profile", confinement(approval["profile"], approval["enforced"])
    yield from (("adds", phrase) for phrase in access_phrases(approval["access"]))
    if approval["open_line"]:
        yield "", f"To make that last, run in the workspace: {approval['open_line']}"
    yield from (("opened", phrase) for phrase in access_phrases(approval["opened"]))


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
    """Yield warnings about what is masked, and about files that changed while the call waited."""
    if _PERSONAL_MASK.search(repr([approval["arguments"], approval["diff"]])):
        yield _MASKED
    if approval["replaces"]:
        yield f"This replaces {approval['replaces']}: what the call would overwrite has changed."
    if approval["unbound"]:
        yield "Those files keep changing, so this approval holds whatever they contain by then."
