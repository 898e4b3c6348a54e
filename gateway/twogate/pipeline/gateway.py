"""`Gateway`, which is what entrances call. `steps.py` has the path of a call itself."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path
from typing import Self

import structlog

from twogate.approvals.answers import Approvals
from twogate.config.settings import Settings
from twogate.feedback import results
from twogate.isolation.isolator import Isolator
from twogate.mcp.peers import Peer
from twogate.model import Caller, JsonObject, Outcome, Result, Tool, ToolCall
from twogate.permission.policy.live import LivePolicy
from twogate.pipeline.handovers import Handovers
from twogate.pipeline.offered_tools import OfferedTools
from twogate.pipeline.own_tool import OwnTool
from twogate.pipeline.recorder import Recorder
from twogate.pipeline.steps import Pipeline, Request
from twogate.sessions.completion import objections
from twogate.sessions.config_typos import likely_typos
from twogate.stages import Admitted, Judged, Received
from twogate.state import State
from twogate.state.calls import CallLog
from twogate.telemetry.monitors import Monitor, note_admission, note_result, watching
from twogate.telemetry.tracing import tracing
from twogate.threads import to_its_end
from twogate_audit.log.place import Place

log = structlog.get_logger()


class Gateway:
    """Governs calls under one config. Make one with `Gateway.open`.

    `call` takes a call all the way. `check` only decides. For a tool that the caller runs itself,
    `admit` is the first half of `call`, and `finish` the second.
    """

    def __init__(
        self, settings: Settings, isolator: Isolator, policy: LivePolicy, wait: float
    ) -> None:
        self.settings, self.isolator, self.policy, self._wait = settings, isolator, policy, wait
        self.monitors: list[Monitor] = []
        self._recorder = recorder = Recorder(settings, policy)
        self._pipeline = pipeline = Pipeline(settings, isolator, policy, recorder)
        self.tools = OfferedTools(pipeline, recorder)
        self.handovers = Handovers(pipeline, recorder, self.monitors)
        self.waiting = pipeline.waiting

    @classmethod
    @asynccontextmanager
    async def open(
        cls, settings: Settings, default_wait: float = 0, *, start_servers: bool = True
    ) -> AsyncIterator[Self]:
        """`default_wait` is how long a call waits for approval if the config does not say."""
        wait = default_wait if settings.approvals.wait is None else settings.approvals.wait
        async with tracing() as monitors, _closed_in_full() as stack:
            policy = await LivePolicy.open(settings.policy, settings.limits)
            stack.push_async_callback(policy.aclose)
            isolator = Isolator(settings)
            stack.push_async_callback(isolator.aclose)
            gateway = cls(settings, isolator, policy, wait)
            gateway.monitors += monitors
            stack.push_async_callback(gateway._recorder.aclose)
            stack.push_async_callback(gateway._pipeline.aclose)
            if settings.observing:
                log.warning("mode: observe. No rule stops a call; the profiles still apply")
            if start_servers:
                await gateway._pipeline.toolbox.start()
                for typo in likely_typos(settings, [tool.name for tool in gateway.tools.known]):
                    log.warning(typo)
            yield gateway

    async def call(
        self, call: ToolCall, longest_wait: float | None = None, peer: Peer | None = None
    ) -> Result:
        """Decide, run and record a call. Whatever goes wrong comes back as a result."""
        received = Received(call=call, workspace=self.settings.workspace)
        request = Request(self._wait_for(longest_wait), peer=peer)

        async def work() -> Result:
            with watching(self.monitors, "call", received.id, call):
                return note_result(await self._pipeline.call(received, request))

        return await self._pipeline.tasks.run(work())

    async def check(
        self,
        call: ToolCall,
        overrides: JsonObject | None = None,
        stand_in: OwnTool | Tool | None = None,
    ) -> Judged:
        """A dry run: decide, but run and record nothing. `overrides` replace parts of the input."""
        return await self._pipeline.dry_run(call, stand_in, overrides)

    async def admit(
        self, call: ToolCall, own: OwnTool, longest_wait: float | None = None
    ) -> Admitted | Result:
        """Decide and record a call that its caller will run. A result means that it may not.

        `finish` must follow an admission, or else one of the endings in `handovers`.
        """
        received = Received(call=call, workspace=self.settings.workspace)
        request = Request(self._wait_for(longest_wait), own=own)

        async def work() -> Admitted | Result:
            with watching(self.monitors, "admission", received.id, call):
                if isinstance(ready := await self._pipeline.admit(received, request), Result):
                    return note_result(ready)
                note_admission(ready.admitted.permission)
                return ready.admitted  # its snapshot stays until its end is known

        return await self._pipeline.tasks.run(work())

    async def finish(self, admitted: Admitted, outcome: Outcome) -> Result:
        """Record how an admitted call ended. If it already has a result, that one stands."""
        with watching(self.monitors, "outcome", admitted.id, admitted.call):
            return note_result(await self._pipeline.finish(admitted, outcome))

    async def check_completion(self, caller: Caller) -> JsonObject:
        """Whether the session's work is done, and what its agent is to be told before it stops."""
        state, handlers = await self.open_state(), self._pipeline.handlers
        if reports := await handlers.at_stop(caller):
            await self._recorder.stop_handlers(caller, reports)
        return await objections.check(state, self.settings, caller, handlers.objections(reports))

    async def note_session_event(self, name: str, caller: Caller, details: JsonObject) -> None:
        """Record what an agent reports of its session, such as its start or a compaction."""
        await self._recorder.event(name, caller, details)

    def cut_short(self) -> int:
        """Cancel the calls under way, and say how many. Each still leaves its record."""
        return self._pipeline.tasks.cut_short()

    @property
    def state(self) -> State:
        """For reading the log. It is opened on first use."""
        return self._recorder.state

    @property
    def approvals(self) -> Approvals:
        """For listing approvals and answering them."""
        return Approvals(self.state)

    async def open_state(self) -> State:
        """As `state`, without making the event loop wait while a database server is reached."""
        return await self._recorder.open()

    def _wait_for(self, longest: float | None) -> float:
        return self._wait if longest is None else min(self._wait, longest)


@asynccontextmanager
async def _closed_in_full() -> AsyncIterator[AsyncExitStack]:
    """A cancellation does not cut its closing short, or a server could outlive the gateway."""
    stack = AsyncExitStack()
    try:
        yield stack
    finally:
        await to_its_end(asyncio.create_task(stack.aclose()))


async def refuse_without_gateway(place: Place, workspace: Path, call: ToolCall, cause: str) -> None:
    """Record a call that never reached a gateway, because its config or payload is broken."""
    with closing(State.open(place)) as state:
        received = Received(call=call, workspace=workspace)
        await CallLog(state).refuse(received, results.gateway_error(call, cause))
