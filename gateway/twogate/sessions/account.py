"""A session's state and the account of its run, as plain data."""

from collections.abc import Iterator
from datetime import datetime
from itertools import groupby

from twogate.model import JsonObject, Status
from twogate.sessions.history import Call, History
from twogate.state import approvals
from twogate.state.tallies import Tally
from twogate.views.arguments import arguments_summary
from twogate_audit.log.record_types import from_fields
from twogate_audit.read.sessions import Session

CHECKED = "completion_checked"

GATES: dict[str, str] = {
    Status.INVALID_INPUT: "schema",
    Status.PERMISSION_DENIED: "permission",
    Status.SANDBOX_DENIED: "isolation",
    Status.BUDGET_EXHAUSTED: "budget",
}


def summary(session: Session, past: History) -> JsonObject:
    tally = Tally()
    for record in past.records:
        tally.add(from_fields(record["seq"], record))
    return {
        "session_id": session.id,
        "principal": session.principal,
        "agent": next((r["agent"] for r in past.records if r.get("agent")), None),
        "workspace": session.workspace,
        "began": past.records[0]["time"],
        "last_active": past.records[-1]["time"],
        "turns": tally.turns(),
        "calls": tally.calls,
        "tokens": tally.tokens,
        "labels": sorted(tally.labels),
        "pending_approvals": list(_pending(past)),
        "compactions": tally.compactions,
        "denied": sum(call.status in GATES for call in past.calls),
        "unresolved": sum(call.status == Status.UNRESOLVED for call in past.calls),
    }


def state(session: Session, past: History) -> JsonObject:
    return {**summary(session, past), "account": account(past)}


def subject(call: Call) -> str | None:
    """The arguments in a few words. None if they have been erased."""
    if (arguments := call.request.get("arguments")) is None:
        return None
    return arguments_summary(arguments)


def _pending(past: History) -> Iterator[str]:
    for name in dict.fromkeys(r["approval_id"] for r in past.records if "approval_id" in r):
        if (approval := approvals.find(past.transaction, name)) and approval.status == "pending":
            yield name


def account(past: History) -> JsonObject:
    calls = {call: describe(call) for call in past.calls}
    denials: dict[str, list[JsonObject]] = {gate: [] for gate in GATES.values()}
    for call, described in calls.items():
        if call.status in GATES:
            denials[GATES[call.status]].append({**_named(described), **cause(call)})
    turns = groupby(calls.values(), lambda call: call["turn"])
    return {
        "turns": [{"turn": turn, "calls": list(own)} for turn, own in turns],
        "denials": denials,
        "files": _files(past),
        "undos": [
            {"time": undo["time"], "changes": past.data(undo).get("changes", [])}
            for undo in past.events("undone")
        ],
        "unresolved": [_named(c) for c in calls.values() if c["status"] == Status.UNRESOLVED],
        "checks": [
            {
                **{key: check[key] for key in ("time", "holds", "tells")},
                "objections": past.data(check).get("objections", []),
            }
            for check in past.events(CHECKED)
        ],
    }


def describe(call: Call) -> JsonObject:
    outcome, seconds = call.outcome or {}, None
    if outcome:
        began, ended = (datetime.fromisoformat(r["time"]) for r in (call.decision, outcome))
        seconds = max(0.0, (ended - began).total_seconds())
    return {
        "id": call.first["id"],
        "call_id": call.names["call_id"],
        "tool": call.names["tool"],
        "subject": subject(call),
        "turn": call.decision.get("turn"),
        "time": call.first["time"],
        "seconds": seconds,
        "decision": call.decision["decision"],
        "status": call.status,
        "exit_code": outcome.get("exit_code"),
        "changed": outcome.get("changed"),
        "changes_uncertain": call.ending.get("changes_uncertain"),
        "erased": not (call.request and call.ending),
    }


def _named(described: JsonObject) -> JsonObject:
    return {key: described[key] for key in ("id", "call_id", "tool", "subject", "time")}


def cause(call: Call) -> JsonObject:
    message = call.ending.get("result", {}).get("message")
    if call.status != Status.PERMISSION_DENIED:
        return {"by": None, "rules": [], "message": message}
    by = (call.outcome or call.decision).get("by")
    return {"by": by, "rules": call.decision.get("rules", []), "message": message}


def _files(past: History) -> list[JsonObject]:
    files: dict[str, list[JsonObject]] = {}
    writers = [call for call in past.calls if call.outcome and call.outcome.get("changed")]
    for call in sorted(writers, key=lambda call: (call.outcome or {})["seq"]):
        for each in call.changes:
            change = {"call_id": call.names["call_id"], "change": each["change"]}
            files.setdefault(each["path"], []).append(change)
    return [{"path": path, "changes": changes} for path, changes in sorted(files.items())]
