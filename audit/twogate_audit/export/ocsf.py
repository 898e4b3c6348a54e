"""OCSF 1.8.0 API Activity with the security_control profile: an event for each call."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

_API_ACTIVITY, _APPLICATION_ACTIVITY = 6003, 6
# A call may read, write and delete at once, so none of the class's own activities fits.
_OTHER = 99
_ACTIONS = {"Unknown": 0, "Allowed": 1, "Denied": 2, "Observed": 3, "Held": _OTHER}
_DISPOSITIONS = {
    "Unknown": 0,
    "Allowed": 1,
    "Blocked": 2,
    "Approved": 8,
    "Delayed": 14,
    "Logged": 17,
    "Rejected": 25,
    "Unauthorized": 26,
    "Error": 27,
}
_STATUSES = {"Unknown": 0, "Success": 1, "Failure": 2}
_SEVERITIES = {"Informational": 1, "Low": 2, "Medium": 3}
_OPEN = ("approval_pending", "not_started", "running", "unresolved")
_GATES = {"permission_denied": "permission", "sandbox_denied": "sandbox"}
_UNMAPPED = (
    *("decision", "by", "mode", "rules", "approval_id", "answer", "approver", "inferred"),
    *("profile", "enforced", "blocked", "exit_code", "erased"),
)


def lines(calls: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    """Yield a line for each row that `Export.calls` gives."""
    return (json.dumps(event(call), separators=(",", ":")).encode() + b"\n" for call in calls)


def event(call: dict[str, Any]) -> dict[str, Any]:
    status = call["status"]
    action, disposition = _control(call)
    result = "Success" if status == "ok" else "Unknown" if status in _OPEN else "Failure"
    severity = _severity(status)
    policy = call["policy"] and {"uid": call["policy"], "is_applied": call["mode"] != "observe"}
    return _present(
        class_uid=_API_ACTIVITY,
        class_name="API Activity",
        category_uid=_APPLICATION_ACTIVITY,
        category_name="Application Activity",
        activity_id=_OTHER,
        activity_name="Tool Call",
        type_uid=_API_ACTIVITY * 100 + _OTHER,
        time=_milliseconds(call["time"]),
        end_time=call["ended"] and _milliseconds(call["ended"]),
        severity=severity,
        severity_id=_SEVERITIES[severity],
        metadata={
            "version": "1.8.0",
            "profiles": ["security_control"],
            "product": {"name": "Twogate", "vendor_name": "Twogate"},
            "uid": call["id"],
            "sequence": call["seq"],
        },
        actor=_present(
            user={"uid": call["principal"]},
            session={"uid": call["session_id"]},
            app_name=call["agent"] or None,
        ),
        api={
            "operation": call["tool"],
            "request": _present(uid=call["call_id"], data=call.get("arguments")),
        },
        src_endpoint={"name": call["agent"] or "unknown"},
        resources=[{"type": "workspace", "name": call["workspace"]}],
        status=result,
        status_id=_STATUSES[result],
        status_code=status,
        action=action,
        action_id=_ACTIONS[action],
        disposition=disposition,
        disposition_id=_DISPOSITIONS[disposition],
        policy=policy or None,
        authorizations=call["decision"] and [{"decision": call["decision"]}],
        unmapped=_present(denied_by=_GATES.get(status), **{k: call.get(k) for k in _UNMAPPED}),
    )


def _control(call: dict[str, Any]) -> tuple[str, str]:
    """What Twogate did about the call: OCSF's action and disposition."""
    status = call["status"]
    if status == "permission_denied":
        return "Denied", "Unauthorized"
    if status == "sandbox_denied":
        return "Denied", "Blocked"
    if status == "approval_pending":
        return "Held", "Delayed"
    if not call["started"]:
        return "Denied", "Error" if status == "gateway_error" else "Rejected"
    if call["decision"] == "allow":
        return "Allowed", "Allowed"
    if call["answer"] == "approved":
        return "Allowed", "Approved"
    if call["mode"] == "observe":
        return "Observed", "Logged"
    return "Unknown", "Unknown"  # the agent asked its user, and never told the answer


def _severity(status: str) -> str:
    if status in ("unresolved", "gateway_error"):
        return "Medium"
    return "Low" if status in (*_GATES, "budget_exhausted") else "Informational"


def _milliseconds(time: str) -> int:
    return round(datetime.fromisoformat(time).timestamp() * 1000)


def _present(**fields: object) -> dict[str, Any]:
    """OCSF has no null."""
    return {name: value for name, value in fields.items() if value is not None}
