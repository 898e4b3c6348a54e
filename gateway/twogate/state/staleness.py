"""Whether the files that a call would overwrite are still those that its approval was for."""

from collections.abc import Callable

from twogate.model import JsonObject, Overwrites
from twogate.state.approvals import Approval
from twogate.state.entries import Fingerprints
from twogate.state.values import Attempt
from twogate_audit.log.records import session_key
from twogate_audit.read import query
from twogate_audit.stores.store import Transaction

_MOST_RENEWALS = 3
_APPROVED_OUTCOMES = """
    session = ? AND seq > ? AND type = 'outcome' AND approval_id IS NOT NULL
    ORDER BY seq DESC LIMIT 20
"""


def fields(overwrites: Overwrites | None, fingerprints: Fingerprints) -> JsonObject:
    """For a record. Keyed, since a plain digest of a short secret file could be guessed."""
    if overwrites is None:
        return {}
    folders = {"folders": fingerprints.of(overwrites.folders)} if overwrites.folders else {}
    return {"files": [fingerprints.of(file)[:24] for file in overwrites.files], **folders}


def renewal(stale: Approval, overwrites: Overwrites | None) -> JsonObject:
    """For the request that takes a stale one's place.

    A command on files that never stand still could never be approved. So in the end its request
    says that it holds for whatever they contain.
    """
    renewals = stale.request.get("renewals", 0) + 1
    gives_up = renewals >= _MOST_RENEWALS and overwrites and not overwrites.by_file_tool
    return {"replaces": stale.id, "renewals": renewals} | ({"unbound": True} if gives_up else {})


def is_stale(
    transaction: Transaction,
    approval: Approval,
    attempt: Attempt,
    now: JsonObject,
    is_running: Callable[[str], bool],
) -> bool:
    """`now` is what `fields` gives for the attempt."""
    request = approval.request
    if not now or request.get("unbound"):
        return False
    files, shown = set(now["files"]), set(request.get("files", ()))
    if approval.spent:  # given for the session, whose last run has itself changed the files
        run = query.latest(transaction, "approval_id = ? AND approval = 'used'", approval.id) or {}
        outcome = query.latest(transaction, "id = ? AND type = 'outcome'", run["id"]) or {}
        # An agent may never report the end of a call that it ran itself.
        if not outcome and not run.get("handed") and is_running(run["id"]):
            return False
        return not files <= shown.union(outcome.get("files", ()))
    if "files" in request and (files, now.get("folders")) == (shown, request.get("folders")):
        return False
    diff = (query.payload(transaction, request) or {}).get("diff")
    if "files" not in request:  # its diff is all that it tells of the files
        return diff != attempt.diff
    # Of several edits to one file that wait together, the first must not spoil the others.
    session = session_key(request["principal"], request["session_id"])
    outcomes = query.select(transaction, _APPROVED_OUTCOMES, session, request["seq"])
    by_approved_calls = bool(files) and any(files <= set(one.get("files", ())) for one in outcomes)
    return not (by_approved_calls and diff and _changes(diff) == _changes(attempt.diff or ""))


def _changes(diff: str) -> list[str]:
    return [line for line in diff.split("\n") if line.startswith(("+", "-"))]
