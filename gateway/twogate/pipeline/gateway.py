"""The path of a call, which every entrance shares.

    schema → actions → policy → approval → record → isolate and run → attribute → record → feedback
    └────────────────── admit ───────────────────┘                    └───────── finish ─────────┘

No tool starts before its decision is durable, and no result leaves before its outcome is.
"""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import structlog

from twogate.actions.overwrites import left_by
from twogate.approvals.waiting import Holder
from twogate.config.settings import Settings
from twogate.errors import GatewayError, InputError
from twogate.feedback import results
from twogate.isolation.cell import Cell
from twogate.isolation.isolator import Isolator
from twogate.masking import masked
from twogate.mcp.peers import Client, Peer, masked_answer
from twogate.model import (
    Caller,
    Decision,
    Isolation,
    JsonObject,
    Outcome,
    Result,
    Status,
    Tool,
    ToolCall,
    Verdict,
)
from twogate.permission.gate import Judgement
from twogate.permission.policy.live import LivePolicy
from twogate.permission.profile_choice import unmet_wishes
from twogate.pipeline.judge import Judge, OwnTool
from twogate.pipeline.recorder import Recorder
from twogate.sessions.budgets import Budget
from twogate.sessions.completion import objections as completion
from twogate.sessions.config_typos import likely_slips
from twogate.sessions.handlers.runner import Handlers
from twogate.sessions.labels import Labeller
from twogate.sessions.memory import Turns, recall
from twogate.sessions.snapshots.around_calls import Snapshots
from twogate.state import Admitted, Attempt, Earlier, State, Withheld, new_id
from twogate.telemetry.observers import Observer, observe_admission, observed, watching
from twogate.telemetry.tracing import tracing
from twogate.threads import in_thread, without_cancelling
from twogate.tools.builtin.runner import Run
from twogate.tools.pins import Pins, change_ruling
from twogate.tools.toolbox import Toolbox

T = TypeVar("T")
log = structlog.get_logger()

_MOST_ATTEMPTS = 100


@dataclass
class _Passage:
    """One call on its way to being admitted."""

    attempt: Attempt
    own: OwnTool | None
    wait: float
    peer: Peer | None = None
    resources: contextlib.AsyncExitStack = field(default_factory=contextlib.AsyncExitStack)
    run: Run | None = None
    preparing: Attempt | None = None
    """The attempt with its verdict, while its sandbox and snapshot are being set up."""
    on_record: bool = False
    """Its decision has gone to the log, where it lands even if the call is cancelled."""


class Gateway:
    def __init__(
        self, settings: Settings, isolator: Isolator, policy: LivePolicy, wait: float
    ) -> None:
        self.settings, self.isolator, self.policy, self._wait = settings, isolator, policy, wait
        self.recorder = Recorder(settings, policy)
        self._toolbox = Toolbox(settings, isolator, self.recorder.event)
        self._judge = Judge(settings, isolator, self._toolbox, policy)
        self._pins = Pins(settings)
        self._holder = Holder(settings.approvals, settings.serve.url)
        self.handlers = Handlers(settings, isolator, lambda: self.recorder.state)
        self._labeller = Labeller(settings)
        self._snapshots = Snapshots(settings)
        self._turns = Turns(settings.session)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_cutting_short = False
        self.observers: list[Observer] = []

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, settings: Settings, default_wait: float = 0, *, start_servers: bool = True
    ) -> AsyncIterator[Self]:
        """`default_wait` is how long to hold a call for approval if the config does not say."""
        wait = default_wait if settings.approvals.wait is None else settings.approvals.wait
        async with contextlib.AsyncExitStack() as stack:
            observers = await stack.enter_async_context(tracing())
            policy = await LivePolicy.open(settings.policy, settings.limits)
            stack.push_async_callback(policy.aclose)
            isolator = Isolator(settings)
            stack.push_async_callback(isolator.aclose)
            gateway = cls(settings, isolator, policy, wait)
            gateway.observers += observers
            stack.push_async_callback(gateway._aclose)
            if settings.observing:
                log.warning("mode: observe. No rule stops a call; the profiles still apply")
            if start_servers:
                await gateway._toolbox.start()
                for slip in likely_slips(settings, [tool.name for tool in gateway.listed_tools]):
                    log.warning(slip)
            yield gateway

    @property
    def state(self) -> State:
        """For reading the log and answering approvals. It is opened on first use."""
        return self.recorder.state

    async def open_state(self) -> State:
        """As `state`, without making the event loop wait while a database server is reached."""
        return await self.recorder.opened()

    @property
    def listed_tools(self) -> list[Tool]:
        """Those that are known so far."""
        return self._toolbox.tools

    @property
    def is_holding(self) -> bool:
        return not self._holder.is_released

    async def tools(self) -> list[Tool]:
        return await self._toolbox.on_offer()

    async def pinned_tools(self) -> list[Tool]:
        """As a model may see them."""
        tools, state = await self.tools(), await self.recorder.opened()
        await self._pins.sight(state, tools)
        pinned = await state.read(lambda: [self._pins.pinned(state, tool) for tool in tools])
        return [replace(tool, definition=masked(tool.definition)) for tool in pinned]

    async def offer(self, caller: Caller) -> list[Tool]:
        tools = await self.pinned_tools()
        offered = [{"name": t.name, "server": t.server, "definition": t.definition} for t in tools]
        await self.recorder.event("tools_offered", caller, {"tools": offered})
        return tools

    async def check(self, call: ToolCall) -> Verdict:
        return (await self.judge(call)).verdict

    async def judge(
        self,
        call: ToolCall,
        overrides: JsonObject | None = None,
        stand_in: OwnTool | Tool | None = None,
    ) -> Judgement:
        """Decide, but run and record nothing. `overrides` replace facts of the policy's input."""
        if not isinstance(stand_in, Tool) and (state := await self.recorder.existing_state()):
            overrides = (await state.read(recall, state, call)).facts | (overrides or {})
        judged = await self._judge.judge(call, stand_in, overrides)
        return judged if stand_in else await self._minding_pins(judged)

    async def call(
        self, call: ToolCall, longest_wait: float | None = None, peer: Peer | None = None
    ) -> Result:
        """The whole path. Whatever goes wrong comes back as a result."""
        passage = self._passage(call, None, longest_wait)
        passage.peer = peer
        return await self._apart(self._govern(passage))

    async def relay(
        self, caller: Caller, method: str, params: JsonObject, peer: Peer | None
    ) -> JsonObject:
        """An MCP request that runs nothing and reads no content. May raise `RpcError`."""
        return await masked_answer(self._toolbox.relay.request(caller, method, params, peer))

    def server_capabilities(self) -> JsonObject:
        return self._toolbox.relay.capabilities()

    def attach(self, client: Client) -> None:
        """From now on it hears of changed lists."""
        self._toolbox.audience.attach(client)

    async def detach(self, client: Client) -> None:
        """Its sessions with servers end."""
        await self._apart(self._toolbox.detach(client))

    async def admit(
        self, call: ToolCall, own: OwnTool, longest_wait: float | None = None
    ) -> Admitted | Result:
        """The first half, for a caller that runs the tool itself. A result means that it may not.

        One of `finish`, `run_wrapped`, `decline` and `abandon` follows an admission.
        """
        return await self._apart(self._hand_over(self._passage(call, own, longest_wait)))

    async def finish(self, admitted: Admitted, outcome: Outcome) -> Result:
        """The second half. If the call already has a result, that one stands."""
        with watching(self.observers, "outcome", admitted.attempt.id, admitted.attempt.call):
            return observed(await self._finish(admitted, outcome))

    async def _finish(self, admitted: Admitted, outcome: Outcome) -> Result:
        attempt = await self._snapshots.after(self._labeller.at_outcome(admitted.attempt.afresh()))
        unmet = unmet_wishes(attempt.verdict) if attempt.verdict and not attempt.waived else []
        workspace = str(attempt.workspace)
        result = results.finished(attempt.call, admitted.permission, outcome, workspace, unmet)
        attempt, result = await self.handlers.after(attempt, result)
        if admitted.permission.approval_id and attempt.verdict:
            # So that an approval for the session can tell this run's changes from a person's.
            actions = [ruling.action for ruling in attempt.verdict.rulings]
            attempt = attempt.but(overwrites=await without_cancelling(left_by, actions))
        return await self.recorder.outcome(await self._snapshots.after_handlers(attempt), result)

    async def run_wrapped(
        self, admitted: Admitted, run: Callable[[Cell], Awaitable[Outcome]]
    ) -> Result:
        """Run an admitted call under its profile after all, and finish it. It runs once."""
        with watching(self.observers, "run", admitted.attempt.id, admitted.attempt.call):
            return observed(await self._apart(self._run_wrapped(admitted, run)))

    async def decline(self, admitted: Admitted) -> Result:
        """The caller did not run it: its user said no, or a rule of its own did."""
        await self._snapshots.withdraw(admitted.attempt)
        result = results.declined(admitted.attempt.call, admitted.permission)
        with watching(self.observers, "outcome", admitted.attempt.id, admitted.attempt.call):
            return observed(await self.recorder.outcome(admitted.attempt.afresh(), result))

    def abandon(self, admitted: Admitted) -> None:
        """No outcome is expected any more, so the call shows as unresolved until one comes."""
        self._snapshots.abandon(admitted.attempt)
        self.recorder.state.abandon(admitted.attempt)

    async def check_completion(self, caller: Caller) -> JsonObject:
        """Whether the session's work is done, and what its agent is to be told before it stops."""
        state = await self.recorder.opened()
        objections = await self.handlers.objections(caller)
        return await completion.check(state, self.settings, caller, objections)

    def stop_holding(self) -> None:
        """From now on a call that needs approval is `approval_pending` at once."""
        self._holder.release()

    def cut_short(self) -> int:
        """Cancel the calls under way, and say how many. Each is still recorded and answered."""
        self._is_cutting_short = True
        return sum(task.cancel() for task in self._tasks if not task.cancelling())

    async def _apart(self, work: Coroutine[Any, Any, T]) -> T:
        """In a task of its own, a cancelled call can still end its processes and be recorded."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            task.cancel()
            raise

    def _passage(self, call: ToolCall, own: OwnTool | None, longest_wait: float | None) -> _Passage:
        wait = self._wait if longest_wait is None else min(self._wait, longest_wait)
        return _Passage(Attempt(new_id(), call, self.settings.workspace), own, wait)

    async def _govern(self, passage: _Passage) -> Result:
        with watching(self.observers, "call", passage.attempt.id, passage.attempt.call):
            async with _released_quietly() as passage.resources:
                admitted = await self._admit(passage)
                if isinstance(admitted, Result):
                    return observed(admitted)
                assert passage.run is not None
                return await self._run(admitted, passage.run)

    async def _hand_over(self, passage: _Passage) -> Admitted | Result:
        with watching(self.observers, "admission", passage.attempt.id, passage.attempt.call):
            if isinstance(admitted := await self._admit(passage), Result):
                return observed(admitted)
            observe_admission(admitted.permission)
            return admitted

    async def _admit(self, passage: _Passage) -> Admitted | Result:
        attempt, call, refusal = passage.attempt, passage.attempt.call, self.recorder.refusal
        try:
            state, wait = await self.recorder.opened(), passage.wait
            may_repeat = not (call.malformed or call.has_new_id)
            if may_repeat and (earlier := await state.earlier(call)):
                return await self._repeat(attempt, earlier)
            answer = await self._decide(passage)
            if isinstance(answer, Result) and await self._holder.hold(
                state, answer, wait, call.caller.principal, passage.peer
            ):
                # A path may lead elsewhere, or a rule no longer hold, after a person has thought.
                passage.attempt = passage.attempt.noting({"held": True})
                answer = await self._decide(passage)
        except asyncio.CancelledError:
            if not passage.on_record:
                cause = f"{self._canceller} cancelled the call before it could start"
                result = observed(await refusal(attempt, results.gateway_error(call, cause)))
                if self._is_cutting_short:
                    return result
            raise
        except InputError as error:
            return await refusal(attempt, results.invalid_input(call, str(error)))
        except Exception as error:  # noqa: BLE001 - whatever broke, the call has not started
            failed = passage.preparing or attempt
            return await refusal(failed, results.gateway_error(call, _cause(error)))
        return answer

    async def _decide(self, passage: _Passage) -> Admitted | Result:
        """If another call adds to the session's memory meanwhile, this one is judged again."""
        async with self._turns.taken(passage.attempt.call):
            for _ in range(_MOST_ATTEMPTS):
                if answer := await self._attempt(passage):
                    return answer
                passage.on_record = False
        raise GatewayError("other calls of this session kept changing what the rules remember")

    async def _attempt(self, passage: _Passage) -> Admitted | Result | None:
        recorder = self.recorder
        memory = await recorder.state.read(recall, recorder.state, passage.attempt.call)
        call = memory.call
        if call.context and not passage.attempt.call.context:  # so that erasure finds the copy
            passage.attempt = passage.attempt.noting({"context_inherited": True}, {})
        passage.attempt = passage.attempt.but(call=call)
        if exhausted := Budget(self.settings, call).spent(memory.tally):
            passage.on_record = True
            return await recorder.refusal(passage.attempt, exhausted)
        judged = await self._judge.judge(call, passage.own, memory.facts, passage.peer)
        if passage.own is None and not self._pins.is_settled(judged.tool):
            await self._pins.sight(recorder.state, [*self._toolbox.tools, judged.tool])
            judged = await self._minding_pins(judged)
        await recorder.policy(judged)
        judged, vetted, fault = await self.handlers.before(passage.attempt, judged)
        verdict = judged.verdict
        describe = functools.partial(self._judge.attempt, vetted, judged, passage.own)
        # A diff may take a while, and only an `ask` has one.
        attempt = await in_thread(describe) if verdict.decision is Decision.ASK else describe()
        if fault or (verdict.decision is Decision.DENY and not judged.waived):
            passage.on_record = True
            stopped = results.gateway_error(call, fault) if fault else results.denied(call, verdict)
            return await recorder.refusal(attempt, stopped)
        async with contextlib.AsyncExitStack() as resources:
            passage.preparing = attempt
            # The sandbox comes first, so that its failure does not use up an approval.
            if passage.own is None:
                may_fetch = functools.partial(self._may_fetch, call)
                passage.run = await resources.enter_async_context(
                    self._toolbox.ready(
                        call, judged.tool, judged.actions, judged.profile, may_fetch, passage.peer
                    )
                )
            resources.push_async_callback(self._snapshots.withdraw, attempt)
            await self._snapshots.before(attempt, judged)
            passage.preparing, passage.on_record = None, True
            admission = await recorder.state.admit(
                self._labeller.at_decision(attempt),
                expires=self.settings.approvals.expires,
                render=lambda answer: recorder.noted(results.withheld(call, verdict, answer)),
                budget=recorder.budget(attempt),
                seen=memory.tally,
            )
            if isinstance(admission, Admitted):
                passage.resources.push_async_exit(resources.pop_all())
                return admission
        if isinstance(admission, Withheld):
            await self._holder.announce(recorder.state, admission)
            return admission.result
        return await self._repeat(attempt, admission) if admission else None

    async def _minding_pins(self, judged: Judgement) -> Judgement:
        tool, pins = judged.tool, self._pins
        state = None if pins.is_settled(tool) else await self.recorder.existing_state()
        if state is None or await state.read(pins.pinned, state, tool) is tool:
            return judged
        return judged.with_ruling(change_ruling(tool))

    async def _run_wrapped(
        self, admitted: Admitted, run: Callable[[Cell], Awaitable[Outcome]]
    ) -> Result:
        attempt, call = admitted.attempt, admitted.attempt.call
        profile = self.settings.profiles[str(attempt.profile)]
        async with _released_quietly() as resources:
            try:
                cell = await resources.enter_async_context(self.isolator.cell(profile, call.caller))
                await self.recorder.state.launch(attempt)
                await self._snapshots.before(attempt)
            except InputError as error:
                return results.invalid_input(call, str(error))
            except Exception as error:  # noqa: BLE001 - whatever broke, the call has not started
                failure = results.gateway_error(call, _cause(error))
                return await self.recorder.outcome(attempt.afresh(), failure)
            return await self._run(admitted, lambda: run(cell))

    async def _run(self, admitted: Admitted, run: Run) -> Result:
        try:
            outcome = await run()
        except asyncio.CancelledError:
            lost = _lost(admitted.attempt, f"{self._canceller} cancelled it")
            result = await self.finish(admitted, lost)
            if self._is_cutting_short:
                return result
            raise
        except Exception as error:  # noqa: BLE001 - the call is on record as started
            outcome = _lost(admitted.attempt, _cause(error))
        return await self.finish(admitted, outcome)

    @property
    def _canceller(self) -> str:
        return "the gateway, which is stopping," if self._is_cutting_short else "the caller"

    async def _may_fetch(self, call: ToolCall, url: str) -> bool:
        if self.handlers.may_stop(call):  # they have not seen this URL
            return False
        judged = await self.judge(replace(call, arguments={"url": url}))
        return judged.waived or judged.verdict.decision is Decision.ALLOW

    async def _repeat(self, attempt: Attempt, earlier: Earlier) -> Result:
        result = results.repeated(attempt.call, earlier)
        return result if earlier.same_call else await self.recorder.refusal(attempt, result)

    async def _aclose(self) -> None:
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        try:
            await asyncio.gather(self._toolbox.aclose(), self._holder.aclose())
        finally:
            self._snapshots.close()
            await self.recorder.aclose()


@contextlib.asynccontextmanager
async def _released_quietly() -> AsyncIterator[contextlib.AsyncExitStack]:
    """A result that is on record stands, even if its sandbox cannot be tidied away."""
    resources = contextlib.AsyncExitStack()
    try:
        yield resources
    finally:
        try:
            await resources.aclose()
        except Exception as error:  # noqa: BLE001
            log.error("a sandbox could not be released", cause=_cause(error))


def _cause(error: Exception) -> str:
    if isinstance(error, GatewayError):
        return str(error)
    log.error("internal error", exc_info=error)
    return f"Twogate failed unexpectedly ({type(error).__name__}: {error})"


def _lost(attempt: Attempt, cause: str) -> Outcome:
    isolation = Isolation(attempt.profile, attempt.enforced)
    return Outcome(Status.UNRESOLVED, isolation, notes=(f"The cause: {cause}.",))
