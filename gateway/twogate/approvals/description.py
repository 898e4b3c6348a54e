"""All that an approver is told of an approval: the JSON of the commands, routes and webhook."""

from collections.abc import Iterator

from twogate.model import JsonObject
from twogate.state import approvals
from twogate_audit.read.approvals import Approval, find_approval, reason_given
from twogate_audit.read.payloads import names_in, payload_of
from twogate_audit.stores.store import Store, Transaction


def describe(transaction: Transaction, approval: Approval) -> JsonObject:
    """Return an approval as JSON. The payload in it is checked against the request's record."""
    request, answer = approval.request, approval.answer
    payload = payload_of(transaction, request) or {}
    rulings = payload.get("rulings", [])
    reasons = (
        (f"Handler '{one['handler']}' says: " if "handler" in one else "") + rule["reason"]
        for one in rulings
        if one["decision"] == "ask"
        for rule in one["rules"]
    )
    return {
        "id": approval.id,
        "approval_id": approval.id,
        "status": approval.status,
        "time": request.time,
        "expires": approval.expires,
        **names_in(transaction, request),
        "sessions": approvals.sessions_of(transaction, approval),
        "arguments": payload.get("arguments"),
        "actions": [ruling["action"] for ruling in rulings if "handler" not in ruling],
        "reasons": list(dict.fromkeys(reasons)),
        "diff": payload.get("diff"),
        "replaces": request.replaces,
        "unbound": request.unbound,
        "approvers": list(request.approvers),
        "self_approval": request.self_approval,
        "profile": request.profile,
        "enforced": request.enforced,
        "approver": answer and answer.approver,
        "scope": answer and answer.scope,
        "answer_reason": reason_given(transaction, answer),
        "superseded_by": approval.superseded_by,
        "withdrawn_by": approval.withdrawn_by,
        "withdrawal_reason": reason_given(transaction, approval.ending),
    }


def listing(store: Store, *, everything: bool, status: str = "pending") -> Iterator[JsonObject]:
    """The approvals with this status, or all of them. Oldest first."""
    with store.reading() as transaction:
        found = approvals.requested(transaction, None if everything else (status,))
    for approval_id in found:
        with store.reading() as transaction:
            approval = find_approval(transaction, approval_id)
            if not approval or not (everything or approval.status == status):
                continue
            described = describe(transaction, approval)
        yield described
