"""A call's way through the gates, read from its records, so that it outlasts an erasure."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from twogate.model import JsonObject

State: TypeAlias = Literal[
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
"""`refused` is a no that was overtaken: the model was told of its budget instead."""

_RESOURCES = {
    "fs_read": "reading",
    "fs_write": "writing",
    "network": "the network",
    "limit": "going over a limit",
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
_UNUSED = {
    "approved": "Approved since. It runs if the agent sends it again.",
    "used": "Approved since, and used by a later call.",
    "denied": "Nobody had answered. It has since been denied.",
    "expired": "The request has expired.",
    "withdrawn": "The approval has been withdrawn.",
    "superseded": "What it would overwrite changed, so a newer request took its place.",
}


@dataclass(frozen=True)
class Gate:
    state: State
    note: str = ""


@dataclass(frozen=True)
class Way:
    gates: dict[str, Gate]
    ending: str
    stopped_by: str | None
    """A gate's name, or `budget`, `gateway` or `agent`. None if nothing stopped the call."""


def own_records(story: JsonObject, kind: str) -> list[JsonObject]:
    """Each with its payload. A story may also hold the answer to an earlier call."""
    return [
        entry
        for entry in story["records"]
        if (entry["record"]["type"], entry["record"]["id"]) == (kind, story["id"])
    ]


def way_of(story: JsonObject, approval_status: str | None) -> Way:
    """`approval_status` is how the approval that the call asked for stands now."""
    decisions, status = own_records(story, "decision"), story["status"]
    last = decisions[-1]["record"]
    # A call that waited is judged again, and may then fail before it gets a second verdict.
    judged = next((one["record"] for one in decisions[::-1] if one["record"]["decision"]), None)
    outcome: JsonObject = next((one["record"] for one in own_records(story, "outcome")), {})
    schema = _schema(status, decisions[-1], judged)
    unjudged = schema if schema.state == "unknown" else Gate("not_reached")
    gates = {
        "schema": schema,
        "permission": _permission(status, judged) if judged else unjudged,
        "approval": _approval(story, judged, approval_status) if judged else Gate("not_reached"),
        "sandbox": _sandbox(story, outcome) if last.get("started") else Gate("not_reached"),
    }
    stops = (name for name, gate in gates.items() if gate.state in ("stopped", "waiting"))
    others = {
        "budget_exhausted": "budget",
        "gateway_error": "gateway",
        "permission_denied": "agent",
    }
    stopped_by = next(stops, others.get(status))
    ending = _ENDINGS.get(status, "Nothing ran.")
    if stopped_by == "agent":
        ending = "The agent's own prompt or rules never started it."
    elif status == "unresolved" and outcome.get("ran"):
        ending = "The agent ran it, and did not report how it ended."
    elif status == "gateway_error" and outcome.get("ran"):
        ending = "A fault in Twogate, after it had started. It may have had effects."
    return Way(gates, ending, stopped_by)


def _schema(status: str, last: JsonObject, judged: JsonObject | None) -> Gate:
    if status == "invalid_input":
        return Gate("stopped", "The tool is unknown, or the input is not valid.")
    if judged:
        return Gate("passed")
    if status == "budget_exhausted" and last["payload"]:
        # Only the limit on repeats can be lifted by a change, and it is tried after the schema.
        if last["payload"]["result"]["retry"] == "after_change":
            return Gate("refused", "The same invalid input as before.")
        return Gate("not_reached")
    return Gate("unknown", "The log does not say whether the call came this far.")


def _permission(status: str, judged: JsonObject) -> Gate:
    heard, decision = judged.get("handlers", ()), judged["decision"]
    failed = ", ".join(one["name"] for one in heard if one["verdict"] == "failed")
    if failed and judged.get("started"):
        return Gate("waived", f"Handler {failed!r} failed, which would have stopped it.")
    if failed and judged.get("status") == "gateway_error":
        return Gate("failed", f"Handler {failed!r} failed, so its check was not made.")
    rules = judged["rules"]
    who = "default, as no rule matched"
    if rules:
        who = f"rule{'s' * (len(rules) > 1)} {', '.join(map(repr, rules[:3]))}"
        who += f" and {len(rules) - 3} more" if len(rules) > 3 else ""
    if decision == "allow":
        return Gate("passed", f"Allowed by {who}." if rules else "No rule objected.")
    if decision == "ask":
        return Gate("asked", f"By {who}.")
    if judged.get("started"):
        return Gate("waived", f"Would have been denied by {who}.")
    return Gate("stopped" if status == "permission_denied" else "refused", f"Denied by {who}.")


def _approval(story: JsonObject, judged: JsonObject, standing: str | None) -> Gate:
    status, approver, step = story["status"], story["approver"], judged.get("approval")
    if judged["decision"] != "ask":
        stopped = judged["decision"] == "deny" and not judged.get("started")
        return Gate("not_reached" if stopped or status == "gateway_error" else "not_needed")
    if step == "used":
        return Gate("passed", f"Approved by {approver}.")
    if step == "reported":
        return Gate("stopped", f"Denied by {approver}.")
    if step and status != "approval_pending":
        return Gate("not_reached", "It was requested, but the call ended before it was used.")
    if step and standing == "pending":
        return Gate("waiting", "Nobody has answered yet.")
    if step:
        return Gate("stopped", _UNUSED.get(standing or "", ""))
    if not judged.get("started"):
        return Gate("not_reached")
    if judged["by"] != "agent":
        return Gate("waived", "A person would have been asked.")
    if approver:
        return Gate("passed", "Inferred: the agent asked its user, and then went on.")
    if status == "permission_denied":
        return Gate("stopped", "Refused at the agent's own prompt.")
    return Gate("unknown", "Left to the agent's own prompt. No answer is on record.")


def _sandbox(story: JsonObject, outcome: JsonObject) -> Gate:
    status, profile = story["status"], f"Profile {story['profile'] or 'none'!r}"
    blocked = " and ".join(_RESOURCES.get(each, each) for each in story["blocked"])
    if status == "not_started" or outcome.get("ran") is False:
        return Gate("not_reached")
    if status == "sandbox_denied":
        who = profile if story["enforced"] else "With no sandbox, Twogate itself"
        return Gate("stopped", f"{who} blocked {blocked}.")
    if not story["enforced"]:
        return Gate("not_enforced", f"{profile}: no isolation.")
    if blocked:
        return Gate("blocked_some", f"{profile} blocked {blocked} on the way.")
    if status in ("running", "unresolved"):
        return Gate("enforced", f"{profile}. No result says what it blocked.")
    if not outcome.get("observed"):
        return Gate("enforced", f"{profile} was not observed, so any blocks are unknown.")
    return Gate("passed", f"{profile}. No block was seen.")
