"""Which approval a call needs, and whether the one that it has still holds.

An approval is bound to the whole call: its principal, workspace, tool, arguments, context,
actions, profile and added access, and its session's labels. It is also bound to the files that the
call would overwrite. If those change before the call runs, the approval is stale, and a new request
takes its place.
"""

import os
import secrets
import time

from twogate.model import JsonObject
from twogate.stages import Judged
from twogate.state import State, approvals
from twogate.state.approvals import ApprovalKey, ApprovalStep, Relevant
from twogate.state.fingerprints import sorted_if_large
from twogate_audit.log.records import label, timestamp
from twogate_audit.read import lookup
from twogate_audit.read.approvals import Approval, reason_given
from twogate_audit.stores.store import Transaction

_MOST_RENEWALS = 3
_LONGEST_LIFE = 100 * 365 * 86400.0


def key_for(state: State, judged: Judged) -> ApprovalKey:
    """The fingerprints under which the log keeps this call's approvals."""
    call, tool, fingerprints = judged.call, judged.tool, state.fingerprints
    binding: JsonObject = {
        "principal": call.caller.principal.id,
        "workspace": str(judged.workspace),
        "tool": [tool.name, tool.server, tool.definition],
        "arguments": call.arguments,
        "context": call.context,
        "actions": [action.to_json() for action in judged.actions],
        "profile": judged.profile_grants,
    }
    if judged.access:
        binding["access"] = judged.access.to_json()
    # What a person approved before the session gained a label is asked about again.
    if labels := judged.policy_input.get("session", {}).get("labels"):
        binding["labels"] = labels
    binding = {name: sorted_if_large(value) for name, value in binding.items()}
    # If a rule has since come to need another approver, the old approval is not enough.
    bound = fingerprints.of([binding, judged.verdict.who_may_approve])
    folders = _start_folders(judged)
    subject = None if folders is None else fingerprints.of(binding | {"actions": folders})
    return ApprovalKey(judged.id, call.caller.session_id, bound, subject)


def _start_folders(judged: Judged) -> list[str] | None:
    """The folders that a call's commands start in. With its arguments, they still identify the
    call after a link or a pattern in it has come to mean other files.

    None if the call writes nothing, or if its paths may start at a folder that it does not name.
    """
    actions, values = judged.actions, judged.call.arguments.values()
    folders = sorted({str(action.facts["cwd"]) for action in actions if action.kind == "exec"})
    is_absolute = any(isinstance(value, str) and os.path.isabs(value) for value in values)
    is_placed = judged.handover is None or folders or is_absolute
    return folders if is_placed and any(action.kind == "write" for action in actions) else None


def next_step(state: State, judged: Judged, key: ApprovalKey, life: float) -> ApprovalStep:
    """What the call's decision does to its approval. A new request lasts `life` seconds."""
    files = state.fingerprints.of_files(judged.overwrites)
    with state.reading() as transaction:
        seen = approvals.relevant(transaction, key)
        if (approval := seen.approval) is None:
            return _new_request(judged, key, seen, files, life)
        if approval.status == "denied":
            reason = reason_given(transaction, approval.answer)
            return ApprovalStep("reported", approval.id, key, seen, denial_reason=reason)
        last_run = approvals.last_use(transaction, approval)
    # Asked before the outcome is looked for, or a run that ends just now would seem lost.
    # An agent may never report the end of a call that it ran itself.
    is_running = bool(last_run and not last_run.handed and state.is_running(last_run.id))
    with state.reading() as transaction:
        if not files or approval.request.unbound:
            is_stale = False
        elif last_run:  # of an approval for the session, which has itself changed the files
            outcome = lookup.outcome_of(transaction, last_run.id)
            known = {*(approval.request.files or ()), *(outcome.files if outcome else ())}
            is_stale = bool(outcome or not is_running) and not known.issuperset(files["files"])
        else:
            is_stale = _differ_from_shown(state, transaction, approval, judged, files)
    if is_stale:
        return _new_request(judged, key, seen, files, life)
    return ApprovalStep("used" if approval.answer else "waiting", approval.id, key, seen)


def handlers_asking(state: State, key: ApprovalKey) -> list[str]:
    """The handlers whose earlier `ask` about this same call is still open."""
    with state.reading() as transaction:
        approval = approvals.relevant(transaction, key).approval
    handlers = approval.request.handlers if approval else ()
    return [one.name for one in handlers if one.verdict == "ask"]


def _new_request(
    judged: Judged, key: ApprovalKey, seen: Relevant, files: JsonObject, life: float
) -> ApprovalStep:
    """Return the step that requests a new approval, in place of any stale one."""
    needs, stale = judged.verdict.who_may_approve, seen.approval
    request = {**needs, **files, "expires": timestamp(time.time() + min(life, _LONGEST_LIFE))}
    if "approvers" in needs:
        request["approvers"] = [label(group) for group in needs["approvers"]]
    if token := judged.call.caller.principal.token_id:
        request["token"] = token
    if key.subject:
        request["subject"] = key.subject
    outdated = {one.id: one for one in (*seen.rivals, stale) if one}
    if outdated:
        request["replaces"] = stale.id if stale else seen.rivals[-1].id
    if stale:
        request["renewals"] = renewals = stale.request.renewals + 1
        # A command on files that never stand still could never be approved. So in the end its
        # request says that it holds for whatever they contain.
        if renewals >= _MOST_RENEWALS and judged.overwrites and not judged.overwrites.by_file_tool:
            request["unbound"] = True
    new_id = f"apr_{secrets.token_hex(8)}"
    return ApprovalStep("requested", new_id, key, seen, request, tuple(outdated.values()))


def _differ_from_shown(
    state: State, transaction: Transaction, approval: Approval, judged: Judged, now: JsonObject
) -> bool:
    """Whether the files, whose fingerprints are `now`, differ from those in the request."""
    request = approval.request
    files, shown = set(now["files"]), set(request.files or ())
    if request.files is not None and (files, now.get("folders")) == (shown, request.folders):
        return False
    diff = (state.sealer.payload_of(transaction, request) or {}).get("diff")
    if request.files is None:  # its diff is all that it tells of the files
        return diff != judged.diff
    # Of several edits to one file that wait together, the first must not spoil the others.
    outcomes = approvals.approved_since(transaction, approval)
    by_approved_calls = bool(files) and any(files <= set(one.files) for one in outcomes)
    return not (by_approved_calls and diff and _changes(diff) == _changes(judged.diff or ""))


def _changes(diff: str) -> list[str]:
    return [line for line in diff.split("\n") if line.startswith(("+", "-"))]
