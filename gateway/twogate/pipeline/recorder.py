"""A gateway's way into the log."""

import asyncio
import threading
from collections.abc import Callable

from twogate.config.empty_files import note_content
from twogate.config.settings import Settings
from twogate.errors import GatewayError
from twogate.feedback import results
from twogate.feedback.masks import masked_result
from twogate.masking import learn_settings
from twogate.model import Caller, JsonObject, Result
from twogate.permission.gate import Judgement
from twogate.permission.policy.live import LivePolicy
from twogate.sessions.budgets import Budget
from twogate.state import Attempt, State
from twogate.state.tallies import Tally
from twogate.threads import without_cancelling


class Recorder:
    def __init__(self, settings: Settings, policy: LivePolicy) -> None:
        self._settings, self._policy = settings, policy
        learn_settings(settings)
        self._state: State | None = None
        self._recorded_policy: tuple[str, str | None] | None = None
        self._recorded_fault: str | None = None
        self._lock = asyncio.Lock()
        self._opening = threading.Lock()

    @property
    def state(self) -> State:
        """Opened when first needed, so that a disk that was full at the start is not the end."""
        settings = self._settings
        with self._opening:
            if self._state is None:
                self._state = State.open(
                    settings.place, observing=settings.observing, audit=settings.audit
                )
                note_content(settings.written_in)  # there may have been no state folder until here
        return self._state

    async def opened(self) -> State:
        """The state, without making the event loop wait while a database server is reached."""
        if self._state or not self._settings.place.database:
            return self.state
        return await asyncio.to_thread(lambda: self.state)

    async def existing_state(self) -> State | None:
        """For a look that must leave nothing behind."""
        if self._state:
            return self._state
        if (place := self._settings.place).database:
            exists = await asyncio.to_thread(State.exists, place)
        else:
            exists = State.exists(place)
        return await self.opened() if exists else None

    async def event(self, name: str, caller: Caller | None, payload: JsonObject) -> None:
        state = await self.opened()
        await state.record_event(name, caller, self._settings.workspace, payload)

    async def policy(self, judged: Judgement) -> None:
        """A set is on record before the first decision that names it."""
        policy, verdict = judged.policy, judged.verdict
        digest, revision = in_force = (verdict.policy_digest, verdict.revision)
        async with self._lock:
            if self._recorded_policy != in_force:
                files, options = policy.described(digest)
                await self.state.record_policy(digest, files, options, policy.engine, revision)
                self._recorded_policy = in_force
            if (fault := self._policy.fault) and fault != self._recorded_fault:
                await self.event("policy_refused", None, {"cause": fault})
            self._recorded_fault = fault

    def noted(self, result: Result) -> Result:
        fault = self._policy.fault
        return masked_result(results.with_stale_policy(result, fault) if fault else result)

    def budget(self, attempt: Attempt) -> Callable[[Tally, str], Result | None]:
        budget = Budget.of(self._settings, attempt)
        return lambda tally, repeat_key: (stop := budget(tally, repeat_key)) and self.noted(stop)

    async def refusal(self, attempt: Attempt, result: Result) -> Result:
        try:
            state = await self.opened()
            return await state.refuse(attempt, self.noted(result), self.budget(attempt))
        except GatewayError as error:
            return results.gateway_error(attempt.call, str(error))

    async def outcome(self, attempt: Attempt, result: Result) -> Result:
        result = await without_cancelling(self.noted, result)
        try:
            return await self.state.finish(attempt, result)
        except GatewayError as error:
            if result.ran is False:
                return results.gateway_error(attempt.call, str(error))
            return results.unrecorded(result, str(error))

    async def aclose(self) -> None:
        if self._state is not None:
            await self._state.aclose()
