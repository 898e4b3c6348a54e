"""Each kind of result, in words for a model that must choose its next step.

A message says which gate spoke, why, whether anything ran, and what would help.
"""

from collections.abc import Sequence
from dataclasses import replace

from twogate.diagnostics import log
from twogate.errors import TwogateError
from twogate.feedback.blocks import advice, consequence, described
from twogate.feedback.masks import MASKED_NOTE
from twogate.feedback.offers import for_one_program, invitation
from twogate.formats.text import shorten, visible
from twogate.masking import MASK
from twogate.model import (
    Blocked,
    Isolation,
    Outcome,
    Permission,
    Result,
    Retry,
    Status,
    ToolCall,
    Verdict,
)
from twogate.stages import Admitted, HandlerReport, Judged
from twogate.state.approvals import ApprovalStep
from twogate.state.facts import Earlier, OverBudget
from twogate.views.action import action_phrase

EDIT_NEEDS_TRUST = "Since a sandboxed process is running, an edit then needs `twogate trust`."

_MOST_REASONS = 5
_NOTE_START, _NOTES_END = "\nHandler '", "\n(End of the handlers' notes.)"
_STOP_NOW = (
    "Stop, and report to the user what is done and what is left. They can start a new session, or "
    "raise `{}` in twogate.yaml."
)
_CHANGED = (
    "What it would overwrite has changed since it was last sent, so check that it still fits."
)


_AFTER_A_REFUSAL = {
    Retry.LATER: "Changing the call will not help. Send it again later, as a new call.",
    Retry.NEVER: "Neither changing the call nor repeating it will help. Tell the user.",
    Retry.AFTER_CHANGE: "Change the call, or tell the user.",
}


def _sentence(text: str) -> str:
    text = text.strip()
    return text if text.endswith((".", "?", "!")) else f"{text}."


def _join(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _stopped(call: ToolCall, status: Status, retry: Retry, *sentences: str) -> Result:
    return Result(
        call.call_id, call.caller.session_id, call.tool, status, False, retry, _join(*sentences)
    )


def _refused(call: ToolCall, permission: Permission, *sentences: str) -> Result:
    result = _stopped(call, Status.PERMISSION_DENIED, Retry.NEVER, *sentences)
    return replace(result, permission=permission)


def _permission(verdict: Verdict) -> Permission:
    return Permission(verdict.decision, verdict.by, verdict.rules)


def _reasons(call: ToolCall, verdict: Verdict) -> str:
    if not verdict.rules:
        for facts in (ruling.action.facts for ruling in verdict.deciding):
            if facts.get("unfollowed"):
                return f"No rule allows this call, since {visible(facts['why'])}. Simplify it."
        what = action_phrase(verdict.deciding[0].action.to_json(), call.tool)
        return f"No rule allows {visible(shorten(what, 300))}."
    rules = verdict.rules[:_MOST_REASONS]
    theirs = {one.rules[0]: one.handler for one in verdict.deciding if one.handler}
    reasons = (
        (f"Handler '{theirs[rule]}' says: " if rule in theirs else f"Rule '{rule.id}': ")
        + _sentence(shorten(rule.reason, 1000))
        for rule in rules
    )
    hints = dict.fromkeys(_sentence(shorten(rule.hint, 1000)) for rule in rules if rule.hint)
    return _join(*reasons, *hints)


def invalid_input(call: ToolCall, cause: str) -> Result:
    text = f"Invalid input: {_sentence(cause)} Nothing ran. Correct the call, or use another tool."
    return _stopped(call, Status.INVALID_INPUT, Retry.AFTER_CHANGE, text)


def cause_of(error: BaseException) -> str:
    """A failure in words for a result. An unexpected one is logged with its traceback too."""
    if isinstance(error, TwogateError):
        return str(error)
    log.error("internal error", exc_info=error)
    return f"Twogate failed unexpectedly ({type(error).__name__}: {error})"


def gateway_error(call: ToolCall, cause: str) -> Result:
    return _stopped(
        call,
        Status.GATEWAY_ERROR,
        Retry.LATER,
        f"Gateway error: {_sentence(cause)}",
        "Nothing ran. This is a fault in Twogate or its set-up, not a denial, and changing the "
        "call will not help. Try once more, and if it persists tell the user.",
    )


def not_admitted(call: ToolCall, cause: str, retry: Retry) -> Result:
    """For a server that refuses to connect or to list its tools, as it would refuse the call."""
    said = f"Gateway error: {_sentence(cause)}"
    return _stopped(
        call, Status.GATEWAY_ERROR, retry, said, "Nothing ran.", _AFTER_A_REFUSAL[retry]
    )


def login_needed(call: ToolCall, *advice: str) -> Result:
    after = "Nothing ran. Once they have signed in, list the tools again and send a new call."
    return _stopped(call, Status.GATEWAY_ERROR, Retry.LATER, "Sign-in needed:", *advice, after)


def over_budget(call: ToolCall, over: OverBudget) -> Result:
    retry = Retry.AFTER_CHANGE if over.limit == "max_repeats" else Retry.NEVER
    return _stopped(call, Status.BUDGET_EXHAUSTED, retry, "Budget exhausted:", _limit_reached(over))


def _limit_reached(over: OverBudget) -> str:
    match over.limit:
        case "history":
            return (
                f"the rules can remember no more than {int(over.amount):,} of a session's calls. "
                f"Nothing ran. {_STOP_NOW.format('limits.history')}"
            )
        case "max_repeats":
            return (
                f"this same call has failed {_count(over.amount, 'time')} with nothing changed "
                "between (`session.max_repeats`). Nothing ran. Stop repeating it: mend the cause, "
                "or report to the user what you tried and what is in the way. If the cause lies "
                "outside this session, the call can run again five minutes after its last failure."
            )
        case "max_calls":
            spent = f"made its {_count(over.amount, 'call')}"
        case "max_turns":
            spent = f"had its {_count(over.amount, 'turn')}"
        case "max_tokens":
            spent = f"used its {_count(over.amount, 'token')}"
        case "max_time":
            spent = f"had its {_duration(over.amount)}"
    advice = _STOP_NOW.format(f"session.{over.limit}")
    return f"this session has {spent}. Nothing ran, and no other call will. {advice}"


def _count(number: float, unit: str) -> str:
    return f"{number:,.10g} {unit}{'s' * (number != 1)}"


def _duration(seconds: float) -> str:
    for size, unit in ((3600, "hour"), (60, "minute")):
        if seconds % size == 0:
            return _count(seconds // size, unit)
    return _count(seconds, "second")


def unrecorded(result: Result, cause: str) -> Result:
    """Withhold a result that could not be recorded: the log must hold all that the model reads."""
    message = _join(
        f"Gateway error: the tool was started, but its outcome could not be recorded ({cause}),",
        "so its output is withheld. Its effects stand: do not repeat the call. Tell the user.",
    )
    return replace(
        result,
        status=Status.GATEWAY_ERROR,
        retry=Retry.NEVER,
        message=message,
        content=(),
        exit_code=None,
        isolation=replace(result.isolation, blocked=()),
        upstream_extras=None,
        noteworthy=True,
    )


def with_stale_policy(result: Result, fault: str) -> Result:
    note = f"Tell the user: their policy edit does not load, so the old policy holds ({fault})"
    return replace(result, message=_join(result.message, _sentence(visible(note))), noteworthy=True)


def with_waiting_changes(result: Result, names: Sequence[str]) -> Result:
    listed = ", ".join(visible(shorten(name, 100)) for name in names[:_MOST_REASONS])
    listed += f" and {len(names) - _MOST_REASONS:,} more" * (len(names) > _MOST_REASONS)
    note = (
        f"A change to {listed} waits, and Twogate goes on deciding from the accepted copy. If it "
        "is meant to take force, tell the user to review it with `twogate trust`."
    )
    return replace(result, message=_join(result.message, note), noteworthy=True)


def with_edit_needing_trust(result: Result) -> Result:
    return replace(result, message=_join(result.message, EDIT_NEEDS_TRUST))


def denied(call: ToolCall, verdict: Verdict) -> Result:
    return _refused(
        call,
        _permission(verdict),
        f"Permission denied by {'a handler' if verdict.by == 'handler' else 'policy'}.",
        _reasons(call, verdict),
        "Nothing ran, and sending it again will not help.",
        "" if any(rule.hint for rule in verdict.rules) else "Tell the user what you need.",
    )


def needs_splitting(call: ToolCall, verdict: Verdict, profiles: Sequence[str]) -> Result:
    """Return the result of a call whose commands ask for different profiles."""
    result = _refused(
        call,
        _permission(verdict),
        f"Not asked: part of this call needs profile {' or '.join(map(repr, profiles))}, which",
        "the rest may not have, so a yes could not help.",
        _reasons(call, verdict),
        "Nothing ran. Send that command by itself, and the user is asked.",
    )
    return replace(result, retry=Retry.AFTER_CHANGE)


def out_of_reach(judged: Judged, block: Blocked) -> Result:
    """The result of a call that is not started, since its sandbox would stop it after any yes."""
    isolation = Isolation(judged.profile, enforced=True, blocked=(block,))
    result = _stopped(
        judged.call,
        Status.SANDBOX_DENIED,
        Retry.AFTER_CHANGE,
        f"Sandbox denied: {described(isolation)}. No approval opens that, so nobody was asked.",
        "Nothing ran.",
        for_one_program(block) if block.argv else advice(isolation, str(judged.workspace)),
    )
    return replace(result, permission=_permission(judged.verdict), isolation=isolation)


def _approver(verdict: Verdict) -> str:
    needs = verdict.who_may_approve
    group = f" in {' and '.join(needs['approvers'])}" if "approvers" in needs else ""
    return f"a person{group}" + (" other than your user" if "self_approval" in needs else "")


def withheld(call: ToolCall, verdict: Verdict, step: ApprovalStep) -> Result:
    """Return the result of a call whose approval is pending, or was denied."""
    permission = replace(_permission(verdict), approval_id=step.approval_id)
    reason = step.denial_reason
    if step.name != "reported":
        result = _stopped(
            call,
            Status.APPROVAL_PENDING,
            Retry.AFTER_APPROVAL,
            f"Approval pending: {_approver(verdict)} must approve this call.",
            _CHANGED if step.supersedes else "",
            _reasons(call, verdict),
            f"Nothing ran. Ask the user to run `twogate approvals approve {step.approval_id}`,",
            "then send the same call again, unchanged. You cannot approve it yourself.",
        )
        return replace(result, permission=permission)
    return _refused(
        call,
        replace(permission, by="reviewer"),
        "Permission denied by the person who reviewed this call.",
        f"Their reason: {_sentence(reason)}" if reason else "They gave no reason.",
        "Nothing ran. Do not send it again or look for a way around it.",
    )


def token_revoked(call: ToolCall, verdict: Verdict) -> Result:
    cause = "Permission denied: the token that this call came with has been revoked."
    return _refused(call, _permission(verdict), cause, "Nothing ran.")


def declined(call: ToolCall, permission: Permission) -> Result:
    cause = "Permission denied by the agent's own prompt or rules: it never started the call."
    return _refused(call, replace(permission, by="agent"), cause, "Nothing ran.")


def repeated(call: ToolCall, earlier: Earlier) -> Result:
    if not earlier.same_call:
        return invalid_input(call, "this call id was already used for another call; use a new one")
    if earlier.result is not None:
        return earlier.result
    if earlier.running:
        retry, news = Retry.LATER, "is still running. Send it again later for its result."
    elif earlier.erased:
        retry, news = Retry.NEVER, "has ended, and its result was erased from the log."
    else:
        retry, news = Retry.NEVER, "was started, and no result came. Check its effects."
    message = f"Unresolved: a call with this id {news} It was not run again."
    return replace(_stopped(call, Status.UNRESOLVED, retry, message), ran=None)


def _account(outcome: Outcome, workspace: str) -> tuple[Retry, str]:
    isolation, code = outcome.isolation, outcome.exit_code
    subject = "the tool" if code is None else "the command"
    blocks = described(isolation) if isolation.blocked else ""
    remedy = advice(isolation, workspace)
    if isolation.offered:
        remedy = _join(invitation(isolation.offered, is_command=code is not None), remedy)
    match outcome.status:
        case Status.SANDBOX_DENIED:
            can_be_asked = isolation.offered or outcome.unasked
            return Retry.AFTER_APPROVAL if can_be_asked else Retry.AFTER_CHANGE, _join(
                f"Sandbox denied: permission was granted and {subject} ran, but {blocks}.",
                "" if can_be_asked else "Approval would not change this.",
                remedy,
            )
        case Status.UNRESOLVED if outcome.unreported:
            return Retry.NEVER, "Unresolved: the agent ran it, and did not report how it ended."
        case Status.UNRESOLVED:
            return Retry.NEVER, _join(
                "Unresolved: the call was started and no result came, so its effects are unknown.",
                "Check them before you repeat it.",
                blocks and f"Meanwhile, {blocks}. {remedy}",
            )
        case Status.TOOL_ERROR:
            how = "reported a failure" if code is None else f"exited with status {code}"
            # A write that is held succeeds, so it is no cause.
            is_suspect = any(block.circumstance != "held" for block in isolation.blocked)
            lead = "" if isolation.offered else "If it is: "
            aside = blocks and f"Also, {blocks}, so {consequence(isolation)}. {remedy}"
            return Retry.AFTER_CHANGE, _join(
                f"Tool error: permission was granted, and {subject} ran and {how}.",
                f"On the way, {blocks}, which may be the cause. {lead}{remedy}"
                if is_suspect
                else _join(_blameless(outcome), aside or remedy),
            )
    return Retry.NEVER, _join(
        f"OK: {subject} ran and reported success.",
        blocks and f"But {blocks}, so {consequence(isolation)}. {remedy}",
    )


def _blameless(outcome: Outcome) -> str:
    isolation = outcome.isolation
    if isolation.enforced and not isolation.observed:
        return (
            f"Profile '{isolation.profile}' was enforced but not observed, so Twogate cannot tell "
            "whether the sandbox was the cause."
        )
    is_cleared = isolation.enforced and outcome.caveat is None and not outcome.missed
    cleared = "The sandbox was not seen to block anything that it needed." * is_cleared
    return _join(cleared, visible(outcome.caveat or ""), "Read its output, and fix the cause.")


def lost(admitted: Admitted, cause: str) -> Outcome:
    """The outcome of a call that started, and from which no result came."""
    isolation = Isolation(admitted.profile, admitted.enforced)
    return Outcome(Status.UNRESOLVED, isolation, notes=(f"The cause: {cause}.",))


def _turned_away(admitted: Admitted, outcome: Outcome, retry: Retry) -> Result:
    result = _stopped(
        admitted.call,
        outcome.status,
        retry,
        f"{'Tool' if outcome.status is Status.TOOL_ERROR else 'Gateway'} error: permission was",
        "granted, but the server did not take the call.",
        *map(visible, outcome.notes),
        "Nothing ran.",
        _AFTER_A_REFUSAL[retry],
    )
    return replace(result, permission=admitted.permission, isolation=outcome.isolation)


def finished(admitted: Admitted, outcome: Outcome) -> Result:
    """Return the result of a call that was started."""
    call = admitted.call
    if outcome.needs_login:
        result = login_needed(call, *outcome.notes)
        return replace(result, permission=admitted.permission, isolation=outcome.isolation)
    if outcome.turned_away:
        return _turned_away(admitted, outcome, outcome.turned_away)
    isolation, notes = outcome.isolation, list(outcome.notes)
    if isolation.uncertain:
        notes.append("Calls to this server overlapped, so it is uncertain which one was blocked.")
    if admitted.access:
        isolation = replace(isolation, access=admitted.access)
    retry, account = _account(outcome, str(admitted.workspace))
    is_confined = isolation.enforced or admitted.agent_sandbox
    unconfined = "" if is_confined else f"It ran without isolation (profile '{isolation.profile}')."
    extras = outcome.upstream and {k: v for k, v in outcome.upstream.items() if k != "content"}
    return Result(
        call.call_id,
        call.caller.session_id,
        call.tool,
        outcome.status,
        ran=None if outcome.status is Status.UNRESOLVED and not outcome.unreported else True,
        retry=retry,
        message=_join(account, *(visible(note) for note in notes), unconfined),
        content=outcome.content,
        exit_code=outcome.exit_code,
        permission=admitted.permission,
        isolation=isolation,
        upstream_extras=extras,
        noteworthy=bool(notes or isolation.blocked) or outcome.status is Status.UNRESOLVED,
    )


def with_notes(result: Result, reports: Sequence[HandlerReport]) -> Result:
    """Add handlers' notes to the message, quoted so that none can pass for Twogate's words."""
    if not (notes := [report for report in reports if report.verdict != "pass"]):
        return result
    quoted = "".join(
        f"{_NOTE_START}{note.name}' "
        + ("failed, and the result stands:" if note.verdict == "failed" else "says:")
        + "".join(f"\n> {line}" for line in visible(note.words, keep="\n\t").split("\n"))
        for note in notes
    )
    result = replace(result, message=result.message + quoted + _NOTES_END, noteworthy=True)
    if MASK.search(quoted):
        return replace(result, message=f"{result.message} {MASKED_NOTE}", masked=True)
    return result


def notes_in(result: Result) -> str:
    """Return only the notes, for an agent that has the tool's own result already."""
    _, start, rest = result.message.partition(_NOTE_START)
    return (start + rest).lstrip()
