"""The transactions that make a call's decision and its outcome durable.

Only the pipeline uses these. Each checks, under the log's lock, whatever another process may have
changed since the call was judged. If the decision no longer holds, it writes nothing and returns
the obstacle. `writer.py` makes the commit.
"""

from collections.abc import Sequence
from pathlib import Path

from twogate.errors import GatewayError, InputError
from twogate.model import Caller, Result, Verdict
from twogate.stages import Admitted, Finished, HandlerReport, Judged, Received
from twogate.state import approvals, entries, tokens
from twogate.state.approvals import ApprovalStep
from twogate.state.entries import Entry
from twogate.state.facts import Obstacle, Outdated, OverBudget, TokenRevoked
from twogate.state.state import State, failing
from twogate.state.tallies import UNCOUNTED, Budget, Tally, key_of
from twogate.threads import without_cancelling
from twogate_audit.log.log import Appender
from twogate_audit.log.record_types import DecisionRecord, Record
from twogate_audit.read import lookup
from twogate_audit.read.payloads import has_payload


class CallLog:
    """Writes the records of calls. With no `budget`, no session is stopped."""

    def __init__(self, state: State, budget: Budget | None = None) -> None:
        self._state, self._budget = state, budget
        self._fingerprints, self._running = state.fingerprints, state.store.running
        self._sealer = state.sealer

    async def refuse(self, stage: Received, result: Result) -> OverBudget | None:
        """Record a call that ends without running. Failed calls count against the budget too."""
        entry = await without_cancelling(
            entries.decision, stage, self._fingerprints, self._sealer, result
        )

        def write(log: Appender) -> OverBudget | None:
            if result.status not in UNCOUNTED:
                tally = self._state.tallies.within(log, key_of(stage.call.caller))
                if over := self._over_budget(tally, stage, entry):
                    return over
            log.append("decision", *entry)
            return None

        return await self._state.write(write)

    async def admit(
        self, judged: Judged, seen: Tally | None = None, step: ApprovalStep | None = None
    ) -> Obstacle | None:
        """Record that a call starts. `seen` is its session as the rules saw it.

        A call that starts while its task is being cancelled is `unresolved`.
        """
        if judged.is_denied or (judged.needs_approval and not (step and step.name == "used")):
            raise GatewayError("a call that the policy did not permit cannot be admitted")
        # Marked from before the commit, so that nobody sees the call started but not running.
        with failing("written"):
            is_marked = self._running.hold(judged.id)
        has_started = False
        try:
            obstacle = await self._append_decision(judged, None, seen, step)
            has_started = obstacle is None
            return obstacle
        finally:
            if is_marked and not has_started:
                self._running.release(judged.id)

    async def withhold(
        self, judged: Judged, result: Result, seen: Tally | None, step: ApprovalStep
    ) -> Obstacle | None:
        """Record that a call does not start, since its approval is pending or was denied."""
        return await self._append_decision(judged, result, seen, step)

    async def _append_decision(
        self, judged: Judged, result: Result | None, seen: Tally | None, step: ApprovalStep | None
    ) -> Obstacle | None:
        call = judged.call
        fields, payload = entry = await without_cancelling(
            entries.decision, judged, self._fingerprints, self._sealer, result
        )
        # Only a call that may have waited can have had its token revoked since it was checked.
        token = call.caller.principal.token_id if step or judged.held else None

        def write(log: Appender) -> Obstacle | None:
            transaction = log.transaction
            if not call.has_new_id and (started := entries.start_of(transaction, call)):
                is_running = self._running.includes(started.id)
                return entries.earlier(
                    transaction, self._fingerprints, self._sealer, call, started, is_running
                )
            tally = self._state.tallies.within(log, key_of(call.caller))
            if seen and seen.seq != tally.seq and seen.memory != tally.memory:
                return Outdated()
            if over := self._over_budget(tally, judged, entry):
                return over
            if token and tokens.is_revoked(transaction, token):
                return TokenRevoked()
            if step:
                if approvals.relevant(transaction, step.key) != step.seen:
                    return Outdated()
                for outdated in step.supersedes:
                    approvals.supersede(log, outdated, step.approval_id)
            log.append("decision", fields | step.fields if step else fields, payload)
            return None

        return await self._state.write(write)

    def _over_budget(self, tally: Tally, stage: Received, entry: Entry) -> OverBudget | None:
        if self._budget is None:
            return None
        fields, spent = entry[0], self._budget.spent(tally, stage.call)
        return spent or self._budget.repeated(tally, fields["repeat_key"], fields.get("policy"))

    async def launch(self, admitted: Admitted) -> None:
        """Record that a wrapped call starts. `InputError` if it has before, or has ended."""

        def write(log: Appender) -> None:
            where = "id = ? AND type <> 'approval'"
            last = lookup.latest(log.transaction, Record, where, admitted.id)
            if not (isinstance(last, DecisionRecord) and last.wrapped):
                raise InputError("this command has already been run, or was withdrawn")
            if not has_payload(log.transaction, last):
                raise InputError(
                    "this command was erased from the log before it ran; make the call again"
                )
            _infer_approval(log, admitted)
            fields, payload = entries.of_call(admitted)
            log.append("event", {**fields, "event": "launched"}, payload)

        await self._state.write(write)

    async def request(self, admitted: Admitted, verdict: Verdict) -> None:
        """Record the decision on a request that a running command made."""
        fields, payload = entries.request(admitted, verdict)
        await self._state.write(lambda log: log.append("event", fields, payload))

    async def finish(self, finished: Finished) -> Result:
        """Record the outcome, and return the one that stands. The call is no longer running."""
        admitted, result = finished.admitted, finished.result
        is_retry = False
        fields, payload = await without_cancelling(
            entries.outcome, finished, self._fingerprints, self._sealer
        )

        def write(log: Appender) -> Result:
            nonlocal is_retry
            # A caller may report twice, and the answer to a commit may be lost.
            may_exist = is_retry or admitted.handover is not None
            is_retry = True
            if may_exist and (outcome := lookup.outcome_of(log.transaction, admitted.id)):
                stored = admitted.handover and entries.result_of(
                    log.transaction, self._sealer, outcome
                )
                return stored or result
            if result.ran is not False:
                _infer_approval(log, admitted)
            # A call that was erased while it ran must not bring its words back.
            is_erased = lookup.is_decision_erased(log.transaction, admitted.id)
            log.append("outcome", fields, None if is_erased else payload)
            return result

        return await self._state.write(write, then=lambda: self.release(admitted.id), retries=True)

    async def stop_handlers(
        self, caller: Caller, workspace: Path, reports: Sequence[HandlerReport]
    ) -> None:
        entry = entries.stop_handlers(caller, workspace, reports)
        await self._state.write(lambda log: log.append("event", *entry))

    def release(self, call: str) -> None:
        """Stop showing a call as running. If it has no outcome, it is then `unresolved`."""
        self._running.release(call)


def _infer_approval(log: Appender, admitted: Admitted) -> None:
    """An agent does not report the answer to its prompt. That it went on is taken for a yes."""
    if not admitted.is_prompted:
        return
    if lookup.latest(log.transaction, Record, "id = ? AND type = 'approval'", admitted.id):
        return
    fields, payload = entries.of_call(admitted)
    fields |= {
        "approval": "approved",
        "approver": fields["principal"],
        "authenticated": "agent-prompt",
        "channel": "agent",
        "scope": "once",
        "inferred": True,
    }
    log.append("approval", fields, {**payload, "reason": None})
