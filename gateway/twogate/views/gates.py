"""A call's way through the gates. It is read from the records, so it outlasts an erasure."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from twogate.views.call import judged_entry, latest_entry
from twogate_audit.log.record_types import DecisionRecord
from twogate_audit.read.calls import Call
from twogate_audit.read.stories import Story

GateState: TypeAlias = Literal[
    "passed",
    "asked",
    "waiting",
    "stopped",
    "refused",
    "failed",
    "not_needed",
    "not_reached",
    "waived",
    "not_enforced",
    "enforced",
    "blocked_some",
    "unknown",
]
"""`refused` means that the gate said no, but the model was told of its exhausted budget instead."""

_RESOURCES = {
    "fs_read": "reading",
    "fs_write": "writing",
    "network": "the network",
    "limit": "going over a limit",
    "process": "another process or a kernel feature",
}
_ENDINGS = {
    "ok": "It ran, and reported success.",
    "tool_error": "It ran, and reported a failure.",
    "sandbox_denied": "It ran, and the sandbox stopped it.",
    "running": "It has started, and has no result yet.",
    "unresolved": "It started, and no result came. It may have had effects.",
    "not_started": "It was handed back to the agent, which has not started it.",
    "budget_exhausted": "A limit of the session stopped it. Nothing ran.",
    "gateway_error": "A fault in Twogate or its set-up, not a denial. Nothing ran.",
}
_UNUSED_APPROVALS = {
    "approved": "Approved since. It runs if the agent sends it again.",
    "used": "Approved since, and used by a later call.",
    "denied": "Nobody had answered. It has since been denied.",
    "expired": "The request has expired.",
    "withdrawn": "The approval has been withdrawn.",
    "superseded": "What it would overwrite changed, so a newer request took its place.",
}
_STOPPED_BY_NO_GATE = {
    "budget_exhausted": "budget",
    "gateway_error": "gateway",
    "permission_denied": "agent",
}


@dataclass(frozen=True)
class Gate:
    """What one gate did with a call."""

    state: GateState
    note: str = ""


@dataclass(frozen=True)
class Way:
    """What each gate did with a call, in order, and how the call ended."""

    gates: dict[str, Gate]
    ending: str
    stopped_by: str | None
    """A gate's name, or `budget`, `gateway` or `agent`. None if nothing stopped the call."""


def way_through_gates(story: Story, approval_status: str | None = None) -> Way:
    """Return a call's way. `approval_status` is the present status of the approval it asked for."""
    call, judged = story.call, judged_entry(story).record
    assert isinstance(judged, DecisionRecord)
    gates = dict.fromkeys(("schema", "permission", "approval", "sandbox"), Gate("not_reached"))
    gates["schema"] = _schema(story, is_judged=judged.decision is not None)
    if judged.decision:
        gates["permission"] = _permission(call.status, judged)
        gates["approval"] = _approval(call, judged, approval_status)
    elif gates["schema"].state == "unknown":
        gates["permission"] = gates["schema"]
    if call.last_decision.started:
        gates["sandbox"] = _sandbox(call)
    stops = (name for name, gate in gates.items() if gate.state in ("stopped", "waiting"))
    stopped_by = next(stops, _STOPPED_BY_NO_GATE.get(call.status))
    return Way(gates, _ending(call, stopped_by), stopped_by)


def _ending(call: Call, stopped_by: str | None) -> str:
    ran = call.outcome and call.outcome.ran
    if stopped_by == "agent":
        return "The agent's own prompt or rules never started it."
    if ran and call.status == "unresolved":
        return "The agent ran it, and did not report how it ended."
    if ran and call.status == "gateway_error":
        return "A fault in Twogate, after it had started. It may have had effects."
    if ran is False and call.status in ("gateway_error", "tool_error"):
        return "The server did not take it. Nothing ran."
    if call.status == "sandbox_denied" and not call.may_have_run:
        return "The sandbox would have stopped it halfway. Nothing ran."
    return _ENDINGS.get(call.status, "Nothing ran.")


def _schema(story: Story, *, is_judged: bool) -> Gate:
    status, payload = story.call.status, latest_entry(story).payload
    if status == "invalid_input":
        return Gate("stopped", "The tool is unknown, or the input is not valid.")
    if is_judged:
        return Gate("passed")
    if status == "budget_exhausted" and payload:
        # Only the limit on repeats can be lifted by a change, and it is tried after the schema.
        if payload["result"]["retry"] == "after_change":
            return Gate("refused", "The same invalid input as before.")
        return Gate("not_reached")
    return Gate("unknown", "The log does not say whether the call came this far.")


def _permission(status: str, judged: DecisionRecord) -> Gate:
    failed = ", ".join(one.name for one in judged.handlers if one.verdict == "failed")
    if failed and judged.started:
        return Gate("waived", f"Handler {failed!r} failed, which would have stopped it.")
    if failed and judged.status == "gateway_error":
        return Gate("failed", f"Handler {failed!r} failed, so its check was not made.")
    who = "default, as no rule matched"
    if rules := judged.rules:
        who = f"rule{'s' * (len(rules) > 1)} {', '.join(map(repr, rules[:3]))}"
        who += f" and {len(rules) - 3} more" if len(rules) > 3 else ""
    if judged.decision == "allow":
        return Gate("passed", f"Allowed by {who}." if rules else "No rule objected.")
    if judged.decision == "ask":
        return Gate("asked", f"By {who}.")
    if judged.started:
        return Gate("waived", f"Would have been denied by {who}.")
    return Gate("stopped" if status == "permission_denied" else "refused", f"Denied by {who}.")


def _approval(call: Call, judged: DecisionRecord, approval_status: str | None) -> Gate:
    status, approver, step = call.status, call.names.get("approver"), judged.approval
    if judged.decision != "ask":
        stopped = judged.decision == "deny" and not judged.started
        return Gate("not_reached" if stopped or status == "gateway_error" else "not_needed")
    if step == "used":
        return Gate("passed", f"Approved by {approver}.")
    if step == "reported":
        return Gate("stopped", f"Denied by {approver}.")
    if step and status != "approval_pending":
        return Gate("not_reached", "It was requested, but the call ended before it was used.")
    if step and approval_status == "pending":
        return Gate("waiting", "Nobody has answered yet.")
    if step:
        return Gate("stopped", _UNUSED_APPROVALS.get(approval_status or "", ""))
    if not judged.started:
        return Gate("not_reached")
    if judged.by != "agent":
        return Gate("waived", "A person would have been asked.")
    if approver:
        return Gate("passed", "Inferred: the agent asked its user, and then went on.")
    if status == "permission_denied":
        return Gate("stopped", "Refused at the agent's own prompt.")
    return Gate("unknown", "Left to the agent's own prompt. No answer is on record.")


def _sandbox(call: Call) -> Gate:
    profile = f"Profile {call.profile or 'none'!r}"
    blocked = " and ".join(_RESOURCES.get(each, each) for each in call.blocked)
    if call.status == "sandbox_denied" and not call.may_have_run:
        return Gate("stopped", f"{profile} cannot write a folder that it needs.")
    if not call.may_have_run:
        return Gate("not_reached")
    if call.status == "sandbox_denied":
        who = profile if call.enforced else "With no sandbox, Twogate itself"
        return Gate("stopped", f"{who} blocked {blocked}.")
    if call.agent_sandbox:
        return Gate("not_enforced", f"In the sandbox of {call.agent_sandbox}, not in Twogate's.")
    if not call.enforced:
        return Gate("not_enforced", f"{profile}: no isolation.")
    if blocked:
        return Gate("blocked_some", f"{profile} blocked {blocked} on the way.")
    if call.outcome is None or call.status == "unresolved":
        return Gate("enforced", f"{profile}. No result says what it blocked.")
    if not call.outcome.observed:
        return Gate("enforced", f"{profile} was not observed, so any blocks are unknown.")
    return Gate("passed", f"{profile}. No block was seen.")
