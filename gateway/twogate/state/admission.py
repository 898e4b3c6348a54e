"""Whether a call starts, as one transaction finds: by its id, its budget and its approval."""

from collections.abc import Callable

from twogate.errors import GatewayError
from twogate.model import Decision, JsonObject, Permission, Result, ToolCall, Verdict
from twogate.state import approvals, entries, staleness, tokens
from twogate.state.tallies import Tallies, Tally, key_of
from twogate.state.values import Admitted, Answer, Attempt, Earlier, Withheld
from twogate_audit.log.log import Appender
from twogate_audit.log.records import Record, call_key, label
from twogate_audit.read import query
from twogate_audit.stores.store import Transaction

Budget = Callable[[Tally, str], Result | None]
"""What stops the call with this repeat key, in a session that has used this much."""
_CHANGED = (
    "What it would overwrite has changed since it was last sent, so check that it still fits."
)


class Admission:
    def __init__(
        self,
        fingerprints: entries.Fingerprints,
        tallies: Tallies,
        is_running: Callable[[str], bool],
    ) -> None:
        self._fingerprints, self._tallies, self._is_running = fingerprints, tallies, is_running

    def admit(
        self,
        log: Appender,
        attempt: Attempt,
        expires: float,
        render: Callable[[Answer], Result],
        budget: Budget | None,
        seen: Tally | None,
    ) -> Admitted | Withheld | Earlier | None:
        verdict = attempt.verdict
        if verdict is None or (verdict.decision is Decision.DENY and not attempt.waived):
            raise GatewayError("a call that the policy did not permit cannot be admitted")
        if started := start_of(log.transaction, attempt.call):
            running = self._is_running(started["id"])
            return self.earlier(log.transaction, attempt.call, started, running)
        tally = self._tallies.within(log, key_of(attempt.call.caller))
        if seen and seen.seq != tally.seq and seen.memory != tally.memory:
            return None
        fields, payload = entries.decision(attempt, self._fingerprints)
        if budget and (result := budget(tally, fields["repeat_key"])):
            log.append("decision", *entries.decision(attempt, self._fingerprints, result))
            return Withheld(result)
        prompted = attempt.handover is not None and attempt.handover.prompted
        asks = verdict.decision is Decision.ASK and not (attempt.waived or prompted)
        # Any other call has only just shown its token.
        token = attempt.call.caller.principal.token_id if asks or fields.get("held") else None
        if token and tokens.is_revoked(log.transaction, token):
            refusal = render(Answer("", "revoked"))
            log.append("decision", *entries.decision(attempt, self._fingerprints, refusal))
            return Withheld(refusal)
        if asks:
            return self._ask(log, attempt, verdict, expires, render)
        log.append("decision", fields, payload)
        permission = Permission(
            verdict.decision,
            "agent" if prompted else verdict.by,
            verdict.rules,
            mode="observe" if attempt.waived else None,
        )
        return Admitted(attempt, permission)

    def _ask(
        self,
        log: Appender,
        attempt: Attempt,
        verdict: Verdict,
        expires: float,
        render: Callable[[Answer], Result],
    ) -> Admitted | Withheld:
        if attempt.binding is None:
            raise GatewayError("a call that needs approval has nothing to bind it to")
        token = attempt.call.caller.principal.token_id
        # If a rule has since come to need another approver, the old approval is not enough.
        needs = verdict.who_may_approve
        binding = self._fingerprints.of([attempt.binding, needs])
        session = attempt.call.caller.session_id
        approval = approvals.for_call(log.transaction, attempt.id, session, binding)
        files, stale = staleness.fields(attempt.overwrites, self._fingerprints), None
        if (
            approval
            and approval.status != "denied"
            and staleness.is_stale(log.transaction, approval, attempt, files, self._is_running)
        ):
            approval, stale = None, approval
        result = None
        if approval is None:
            step = approvals.new_request(expires, needs) | files
            step |= {"token": token} if token else {}
            step |= self._supersede(log, attempt, stale, step["approval_id"])
            why = _CHANGED if "replaces" in step else None
            result = render(Answer(step["approval_id"], "pending", why))
        elif approval.answer is None:
            step = {"approval_id": approval.id, "approval": "waiting"}
            result = render(Answer(approval.id, "pending"))
        elif approval.answer["approval"] == "approved":
            step = {"approval_id": approval.id, "approval": "used", "by": "reviewer"}
        else:
            step = {"approval_id": approval.id, "approval": "reported", "by": "reviewer"}
            reason = approvals.reason_given(log.transaction, approval.answer)
            result = render(Answer(approval.id, "denied", reason))
        fields, payload = entries.decision(attempt, self._fingerprints, result)
        shown = {**payload, "diff": attempt.encoded_diff or attempt.diff}
        record = log.append("decision", {**fields, **step, "binding": binding}, shown)
        if result and approval is None:
            return Withheld(result, record["approval_id"])
        if result:
            return Withheld(result)
        permission = Permission(Decision.ASK, "reviewer", verdict.rules, step["approval_id"])
        return Admitted(attempt, permission)

    def _supersede(
        self, log: Appender, attempt: Attempt, stale: approvals.Approval | None, successor: str
    ) -> JsonObject:
        """End the requests that a new one makes untrue, and give its fields that tell of them."""
        fields: JsonObject = {}
        outdated = {stale.id: stale} if stale else {}
        if attempt.subject:
            fields["subject"] = subject = self._fingerprints.of(attempt.subject)
            outdated |= {one.id: one for one in approvals.rivals(log.transaction, subject)}
        for approval in outdated.values():
            approvals.supersede(log, approval, successor)
            fields["replaces"] = approval.id
        return fields | (staleness.renewal(stale, attempt.overwrites) if stale else {})

    def earlier(
        self, transaction: Transaction, call: ToolCall, started: Record, running: bool
    ) -> Earlier:
        outcome = outcome_of(transaction, started["id"])
        return Earlier(
            same_call=started["fingerprint"] == self._fingerprints.of_call(call),
            result=result_of(transaction, outcome) if outcome else None,
            running=running and outcome is None,
            erased=outcome is not None and entries.is_erased(transaction, outcome),
        )


def outcome_of(transaction: Transaction, call: str) -> Record | None:
    return query.latest(transaction, "id = ? AND type = 'outcome'", call)


def result_of(transaction: Transaction, outcome: Record) -> Result | None:
    payload = query.payload(transaction, outcome)
    return entries.restored(payload["result"]) if payload else None


def start_of(transaction: Transaction, call: ToolCall) -> Record | None:
    names = call.caller.principal.id, call.caller.session_id, call.call_id
    return query.latest(transaction, "started = ?", call_key(*map(label, names)))
