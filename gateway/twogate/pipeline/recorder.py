"""The pipeline's way into the log. Nothing outside this package may use it.

The state returns facts, and `feedback` has the words for them. The recorder joins the two, so that
the result which a model reads is the very one that the log holds.
"""

import asyncio
import contextlib
import os
import threading
from typing import Literal

from msgspec import structs

from twogate.config import accepted
from twogate.config.empty_files import note_content
from twogate.config.files import CONFIG_NAMES
from twogate.config.settings import Settings
from twogate.errors import ConfigError
from twogate.feedback import results
from twogate.feedback.masks import masked_result, noting_masks
from twogate.feedback.results import cause_of
from twogate.masking import learn_settings
from twogate.model import Caller, Decision, JsonObject, Permission, Result, Verdict
from twogate.permission.policy.active import Policy
from twogate.permission.policy.live import LivePolicy
from twogate.stages import Admitted, Finished, Judged, Received
from twogate.state import State
from twogate.state.approvals import ApprovalStep
from twogate.state.calls import CallLog
from twogate.state.facts import Earlier, Outdated, OverBudget, TokenRevoked
from twogate.state.tallies import Budget, Tally
from twogate.threads import without_cancelling


class Recorder:
    """If a record cannot be written, the result that it returns is a `gateway_error`."""

    def __init__(self, settings: Settings, policy: LivePolicy) -> None:
        self._settings, self._policy = settings, policy
        learn_settings(settings)
        self.budget = Budget.of(settings)
        self._state: State | None = None
        self._recorded_policy: tuple[str, str | None] | None = None
        self._recorded_fault: str | None = None
        self._recording_policy, self._opening = asyncio.Lock(), threading.Lock()

    @property
    def state(self) -> State:
        """It is opened on first use, so that a disk that was full at the start is not the end."""
        return self._state or self._open()

    def _open(self) -> State:
        settings = self._settings
        with self._opening:
            if self._state is None:
                self._state = State.open(
                    settings.place,
                    observing=settings.observing,
                    audit=settings.audit,
                    mask=settings.mask,
                )
                note_content(settings.written_in)  # there may have been no state folder until here
            return self._state

    async def open(self) -> State:
        """The state, without making the event loop wait while a database server is reached."""
        if self._state or not self._settings.place.database:
            return self.state
        return await asyncio.to_thread(self._open)

    async def existing(self) -> State | None:
        """The state if there is one, for a reader that must leave nothing behind."""
        if self._state is None and not await asyncio.to_thread(State.exists, self._settings.place):
            return None
        return await self.open()

    @property
    def calls(self) -> CallLog:
        """The transactions themselves, for a record that holds no result."""
        return CallLog(self.state, self.budget)

    async def policy(self, policy: Policy, verdict: Verdict) -> None:
        """Record the policy in force, ahead of the first decision that names it."""
        digest, revision = in_force = (verdict.policy_digest, verdict.revision)
        if (in_force, self._policy.fault) == (self._recorded_policy, self._recorded_fault):
            return
        async with self._recording_policy:
            if self._recorded_policy != in_force:
                files, options = policy.sources_of(digest)
                await self.state.record_policy(digest, files, options, policy.engine, revision)
                self._recorded_policy = in_force
            if (fault := self._policy.fault) and fault != self._recorded_fault:
                await self.event("policy_refused", None, {"cause": fault})
            self._recorded_fault = fault

    async def decision(
        self, judged: Judged, seen: Tally, step: ApprovalStep | None
    ) -> Admitted | Result | Outdated:
        """Record that a permitted call starts, or that its approval holds it back.

        `Outdated`, with nothing written, if the session is no longer as the rules have `seen` it,
        or the approval is no longer as `step` found it.
        """
        call, result = judged.call, None
        try:
            if step and step.name != "used":
                result = self._as_shown(results.withheld(call, judged.verdict, step))
                obstacle = await self.calls.withhold(judged, result, seen, step)
            else:
                obstacle = await self.calls.admit(judged, seen, step)
        except Exception as error:  # noqa: BLE001 - fail closed
            return await self.refusal(judged, results.gateway_error(call, cause_of(error)))
        match obstacle:
            case None:
                return result or admitted(judged, step)
            case Outdated():
                return obstacle
            case Earlier():
                return await self.repeat(judged, obstacle)
            case OverBudget():
                return await self.refusal(judged, results.over_budget(call, obstacle))
            case TokenRevoked():
                return await self.refusal(judged, results.token_revoked(call, judged.verdict))

    async def refusal(self, stage: Received, result: Result) -> Result:
        """Record a call that ends without running, and return the result that stands."""
        try:
            await self.open()
            result = self._as_shown(result)
            if over := await self.calls.refuse(stage, result):
                # This one is not held to the budget, so it is recorded at the first try.
                return await self.refusal(stage, results.over_budget(stage.call, over))
            return result
        except Exception as error:  # noqa: BLE001 - fail closed
            return results.gateway_error(stage.call, cause_of(error))

    async def repeat(self, stage: Received, earlier: Earlier) -> Result:
        """Answer a call id that has started before. Only its use for another call is recorded."""
        result = results.repeated(stage.call, earlier)
        result = noting_masks(result) if earlier.masked and earlier.same_call else result
        return result if earlier.same_call else await self.refusal(stage, result)

    async def outcome(self, finished: Finished) -> Result:
        """Record how a call ended, and return the result that stands."""
        result = await without_cancelling(self._as_shown, finished.result)
        try:
            return await self.calls.finish(structs.replace(finished, result=result))
        except Exception as error:  # noqa: BLE001 - fail closed
            if result.ran is False:
                return results.gateway_error(finished.admitted.call, cause_of(error))
            return results.unrecorded(result, cause_of(error))

    async def event(self, name: str, caller: Caller | None, data: JsonObject) -> None:
        """Record something that is not a call. It raises if that fails."""
        state = await self.open()
        await state.record_event(name, caller, self._settings.workspace, data)

    def _as_shown(self, result: Result) -> Result:
        """With its masks, and with a warning while an edit of the policy is not in force."""
        config = self._settings.file or self._settings.workspace / CONFIG_NAMES[0]
        with contextlib.suppress(ConfigError):  # which the policy's fault reports
            # If a command has left a process running, the end of its call compared nothing.
            if paths := accepted.waiting(config, looks=result.exit_code is not None):
                folder = os.path.realpath(config.parent) + os.sep
                names = [str(path).removeprefix(folder) for path in paths]
                result = results.with_waiting_changes(result, names)
            elif f"in {CONFIG_NAMES[0]}" in result.message and accepted.is_being_written(config):
                result = results.with_edit_needing_trust(result)
        fault = self._policy.fault
        return masked_result(
            results.with_stale_policy(result, fault) if fault else result,
            self._settings.mask.results,
        )

    async def aclose(self) -> None:
        if self._state is not None:
            await self._state.aclose()


def admitted(judged: Judged, step: ApprovalStep | None) -> Admitted:
    """The stage that follows once the start of a call is on record."""
    verdict = judged.verdict
    if step:
        permission = Permission(Decision.ASK, "reviewer", verdict.rules, step.approval_id)
    else:
        by = "agent" if judged.is_prompted else verdict.by
        mode: Literal["observe"] | None = "observe" if judged.waived else None
        permission = Permission(verdict.decision, by, verdict.rules, mode=mode)
    return Admitted(**structs.asdict(judged), permission=permission)
