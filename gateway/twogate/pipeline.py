"""The path of a call, which every entrance shares.

    schema → actions → policy → approval → record → isolate and run → attribute → record → feedback

No tool starts before its decision is durable, and no result leaves before its outcome is.
"""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Self

import structlog

from twogate.actions.calls import Interpreter
from twogate.actions.files import Paths
from twogate.config.settings import Settings
from twogate.errors import GatewayError, InputError
from twogate.feedback import results
from twogate.isolation.isolator import Isolator
from twogate.model import (
    Caller,
    Decision,
    Isolation,
    JsonObject,
    Outcome,
    Permission,
    Result,
    Status,
    Tool,
    ToolCall,
    Verdict,
)
from twogate.permission.gate import Judgement, PermissionGate
from twogate.permission.live import LivePolicy
from twogate.permission.policy import Policy
from twogate.permission.policy_input import approval_binding
from twogate.permission.widening import unmet_wishes
from twogate.state import Attempt, Earlier, State, Withheld, new_id
from twogate.tools.builtin import Run
from twogate.tools.toolbox import Toolbox

log = structlog.get_logger()


class Gateway:
    def __init__(
        self, settings: Settings, isolator: Isolator, policy: LivePolicy, wait: float
    ) -> None:
        self._settings, self._wait = settings, wait
        self._paths = Paths(str(settings.workspace), isolator.secrets)
        self._toolbox = Toolbox(settings, isolator)
        self._interpreter = Interpreter(settings, self._paths)
        self._policy, self._permission = policy, PermissionGate(settings, isolator.protected)
        self._state: State | None = None
        self._recorded_policy: tuple[str, str | None] | None = None
        self._recorded_fault: str | None = None
        self._recording = asyncio.Lock()
        self._released: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._calls: set[asyncio.Task[Result]] = set()
        self._on_record: set[str] = set()
        """Calls under way whose decision has gone to the log, where it lands even if cancelled."""

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, settings: Settings, default_wait: float = 0, *, start_servers: bool = True
    ) -> AsyncIterator[Self]:
        """`default_wait` is how long to hold a call for approval if the config does not say."""
        wait = default_wait if settings.approvals.wait is None else settings.approvals.wait
        async with contextlib.AsyncExitStack() as stack:
            policy = await LivePolicy.open(settings.policy, settings.limits)
            stack.push_async_callback(policy.aclose)
            isolator = Isolator(settings)
            stack.push_async_callback(isolator.aclose)
            gateway = cls(settings, isolator, policy, wait)
            stack.push_async_callback(gateway._aclose)
            if settings.observing:
                log.warning("mode: observe. No rule stops a call; the profiles still apply")
            if start_servers:
                await gateway._toolbox.start()
            yield gateway

    async def tools(self) -> list[Tool]:
        return await self._toolbox.on_offer()

    async def offer(self, caller: Caller) -> list[Tool]:
        tools = await self.tools()
        offered = [{"name": t.name, "server": t.server, "definition": t.definition} for t in tools]
        state = self._log()
        await state.record_event(
            "tools_offered", caller, self._settings.workspace, {"tools": offered}
        )
        return tools

    async def check(self, call: ToolCall) -> Verdict:
        return (await self.judge(call)).verdict

    async def judge(
        self, call: ToolCall, overrides: JsonObject | None = None, stand_in: Tool | None = None
    ) -> Judgement:
        """Decide, but run and record nothing. A test's `stand_in` has met its own schema gate."""
        if call.malformed:
            raise InputError(call.malformed)
        tool = stand_in or await self._toolbox.check(call)
        intent = await asyncio.to_thread(self._interpreter.intent, tool, call.arguments)
        policy = await self._policy.current()
        return await self._permission.judge(policy, call, tool, intent, overrides)

    async def call(self, call: ToolCall) -> Result:
        """Whatever goes wrong comes back as a result."""
        # In a task of its own, a cancelled call can still end its processes and be recorded.
        task = asyncio.create_task(self._govern(call))
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            task.cancel()
            raise

    def stop_holding(self) -> None:
        """From now on a call that needs approval is `approval_pending` at once."""
        if not self._released.done():
            self._released.set_result(True)

    async def _govern(self, call: ToolCall) -> Result:
        attempt = Attempt(new_id(), call, self._settings.workspace)
        try:
            state = self._log()
            if not call.malformed and (earlier := await state.earlier(call)):
                return await self._repeat(attempt, earlier)
            result = await self._attempt(attempt)
            approval = result.permission.approval_id
            pending = result.status is Status.APPROVAL_PENDING and self._wait > 0
            if pending and approval and await self._hold(state, approval):
                # A path may lead elsewhere, or a rule no longer hold, after a person has thought.
                result = await self._attempt(attempt)
        except asyncio.CancelledError:
            if attempt.id not in self._on_record:
                cause = "the caller cancelled the call before it could start"
                await self._refuse(attempt, results.gateway_error(call, cause))
            raise
        except InputError as error:
            return await self._refuse(attempt, results.invalid_input(call, str(error)))
        except Exception as error:  # noqa: BLE001 - whatever broke, the call has not started
            return await self._refuse(attempt, results.gateway_error(call, _cause(error)))
        finally:
            self._on_record.discard(attempt.id)
        return result

    async def _attempt(self, attempt: Attempt) -> Result:
        call, state = attempt.call, self._log()
        judged = await self.judge(call)
        tool, actions = judged.tool, judged.actions
        verdict, profile = judged.verdict, judged.profile
        await self._record_policy(state, judged.policy, verdict)
        attempt = replace(
            attempt,
            verdict=verdict,
            policy_input=judged.facts,
            profile=profile.name,
            enforced=profile.isolated,
            command_args=judged.command_args,
            waived=judged.waived,
            binding=approval_binding(call, tool, actions, profile, attempt.workspace),
        )
        if verdict.decision is Decision.DENY and not judged.waived:
            self._on_record.add(attempt.id)
            return await self._refuse(attempt, results.denied(call, verdict))
        may_fetch = functools.partial(self._may_fetch, call)
        # The sandbox comes first, so that its failure does not use up an approval.
        async with self._toolbox.ready(call, tool, actions, profile, may_fetch) as run:
            self._on_record.add(attempt.id)
            admission = await state.admit(
                attempt,
                expires=self._settings.approvals.expires,
                render=lambda answer: self._noted(results.withheld(call, verdict, answer)),
            )
            if isinstance(admission, Withheld):
                return admission.result
            if isinstance(admission, Earlier):
                return await self._repeat(attempt, admission)
            return await self._run(state, attempt, admission.permission, run)

    async def _run(
        self, state: State, attempt: Attempt, permission: Permission, run: Run
    ) -> Result:
        try:
            outcome = await run()
        except asyncio.CancelledError:
            await self._finish(
                state, attempt, permission, _lost(attempt, "the caller cancelled it")
            )
            raise
        except Exception as error:  # noqa: BLE001 - the call is on record as started
            outcome = _lost(attempt, _cause(error))
        return await self._finish(state, attempt, permission, outcome)

    async def _finish(
        self, state: State, attempt: Attempt, permission: Permission, outcome: Outcome
    ) -> Result:
        unmet = unmet_wishes(attempt.verdict) if attempt.verdict and not attempt.waived else []
        result = results.finished(attempt.call, permission, outcome, self._paths.workspace, unmet)
        result = self._noted(result)
        try:
            await state.finish(attempt, result)
        except GatewayError as error:
            return results.unrecorded(result, str(error))
        return result

    async def _hold(self, state: State, approval: str) -> bool:
        log.info(f"a call is waiting: `twogate approvals approve {approval}`")
        answered = asyncio.create_task(state.wait_for_answer(approval, self._wait))
        try:
            either: list[asyncio.Future[bool]] = [answered, self._released]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            return answered.done() and answered.result()
        finally:
            answered.cancel()

    async def _may_fetch(self, call: ToolCall, url: str) -> bool:
        judged = await self.judge(replace(call, arguments={"url": url}))
        return judged.waived or judged.verdict.decision is Decision.ALLOW

    async def _repeat(self, attempt: Attempt, earlier: Earlier) -> Result:
        result = results.repeated(attempt.call, earlier)
        return result if earlier.same_call else await self._refuse(attempt, result)

    async def _refuse(self, attempt: Attempt, result: Result) -> Result:
        result = self._noted(result)
        try:
            await self._log().refuse(attempt, result)
        except GatewayError as error:
            return results.gateway_error(attempt.call, str(error))
        return result

    def _log(self) -> State:
        """Opened when first needed, so that a disk that was full at the start is not the end."""
        settings = self._settings
        self._state = self._state or State.open(settings.state_dir, observing=settings.observing)
        return self._state

    async def _record_policy(self, state: State, policy: Policy, verdict: Verdict) -> None:
        """A set is on record before the first decision that names it."""
        digest, revision = in_force = (verdict.policy_digest, verdict.revision)
        async with self._recording:
            if self._recorded_policy != in_force:
                await state.record_policy(
                    digest, policy.files, policy.options, policy.engine, revision
                )
                self._recorded_policy = in_force
            if (fault := self._policy.fault) and fault != self._recorded_fault:
                workspace = self._settings.workspace
                await state.record_event("policy_refused", None, workspace, {"cause": fault})
            self._recorded_fault = fault

    def _noted(self, result: Result) -> Result:
        fault = self._policy.fault
        return results.with_stale_policy(result, fault) if fault else result

    async def _aclose(self) -> None:
        for task in self._calls:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)
        try:
            await self._toolbox.aclose()
        finally:
            if self._state is not None:
                self._state.close()


def _cause(error: Exception) -> str:
    if isinstance(error, GatewayError):
        return str(error)
    log.error("internal error", exc_info=error)
    return f"Twogate failed unexpectedly ({type(error).__name__}: {error})"


def _lost(attempt: Attempt, cause: str) -> Outcome:
    isolation = Isolation(attempt.profile, attempt.enforced)
    return Outcome(Status.UNRESOLVED, isolation, notes=(f"The cause: {cause}.",))
