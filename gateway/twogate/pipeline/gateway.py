"""`Gateway`, which is what entrances call. `steps.py` has the path of a call itself."""

import asyncio
import difflib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path
from typing import Self

from twogate.actions.argument_roles import SureActions
from twogate.approvals.answers import Approvals
from twogate.config.folders import note_written
from twogate.config.openings import access_of
from twogate.config.settings import MaskSettings, Settings
from twogate.credentials.routes import routes_for
from twogate.diagnostics import log
from twogate.feedback import results
from twogate.isolation.executor import Executor
from twogate.isolation.isolator import Isolator
from twogate.masking import masked
from twogate.mcp.output_schemas import admitting_masks
from twogate.mcp.peers import Client, MaskingPeer, Peer, masked_answer
from twogate.model import Caller, JsonObject, Outcome, Principal, Result, Tool, ToolCall
from twogate.permission.policy.live import LivePolicy
from twogate.pipeline.own_tool import OwnTool
from twogate.pipeline.steps import Pipeline, Request
from twogate.sessions.completion import objections
from twogate.stages import Admitted, Finished, Judged, Received
from twogate.state import State
from twogate.state.calls import CallLog
from twogate.telemetry.monitors import Monitor, note_admission, note_result, watching
from twogate.telemetry.tracing import tracing
from twogate.threads import to_its_end
from twogate_audit.log.place import Place

# An agent's own tools and servers are not known here, so only a near miss is suspect.
_NEAR = 0.85


class Gateway:
    """Governs calls under one config. Make one with `Gateway.open`.

    `call` takes a call all the way. `check` only decides. For a tool that the caller runs itself,
    `admit` is the first half of `call`, and `finish` the second.
    """

    def __init__(
        self,
        settings: Settings,
        isolator: Isolator,
        policy: LivePolicy,
        wait: float,
        served_at: str = "",
    ) -> None:
        self.settings, self.isolator, self.policy, self._wait = settings, isolator, policy, wait
        self.monitors: list[Monitor] = []
        self._pipeline = pipeline = Pipeline(settings, isolator, policy, served_at)
        self.logins = pipeline.logins
        self._recorder, self.waiting = pipeline.recorder, pipeline.waiting
        self.tools = OfferedTools(pipeline, settings)
        self.handovers = Handovers(pipeline, self.monitors)

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        settings: Settings,
        default_wait: float = 0,
        *,
        start_servers: bool = True,
        served_at: str = "",
    ) -> AsyncIterator[Self]:
        """`default_wait` is how long a call waits for approval if the config does not say.

        `served_at` is the address of `serve`, under which each principal has their own logins.
        """
        wait = default_wait if settings.approvals.wait is None else settings.approvals.wait
        async with tracing() as monitors, _closed_in_full() as stack:
            isolator = Isolator(settings, routes_for)
            stack.push_async_callback(isolator.aclose)
            granted = (path for profile in settings.profiles.values() for path in profile.write)
            opened = map(Path, access_of(isolator.openings).write)
            note_written((settings.workspace, *granted, *opened))
            if start_servers:
                isolator.prepare_for_servers()  # while the policy's worker starts
            policy = await LivePolicy.open(settings.policy, settings.limits)
            stack.push_async_callback(policy.aclose)
            gateway = cls(settings, isolator, policy, wait, served_at)
            gateway.monitors += monitors
            stack.push_async_callback(gateway._recorder.aclose)
            stack.push_async_callback(gateway._pipeline.aclose)
            for notice in settings.notices:
                log.warning(notice)
            if settings.observing:
                log.warning("mode: observe. No rule stops a call; the profiles still apply")
            if start_servers:
                await gateway._pipeline.toolbox.start()
                for typo in _likely_typos(settings, [tool.name for tool in gateway.tools.known]):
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
            await self._recorder.calls.stop_handlers(caller, self.settings.workspace, reports)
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


async def refuse_without_gateway(
    place: Place, workspace: Path, call: ToolCall, cause: str, mask: MaskSettings | None = None
) -> None:
    """Record a call that never reached a gateway, because its config or payload is broken."""
    with closing(State.open(place, mask=mask)) as state:
        received = Received(call=call, workspace=workspace)
        await CallLog(state).refuse(received, results.gateway_error(call, cause))


class OfferedTools:
    """`gateway.tools`: the tools on offer, and the MCP requests that are not calls."""

    def __init__(self, pipeline: Pipeline, settings: Settings) -> None:
        self._settings = settings
        self._toolbox, self._pins, self._tasks = pipeline.toolbox, pipeline.pins, pipeline.tasks
        self._recorder, self._lists = pipeline.recorder, pipeline.lists

    @property
    def known(self) -> list[Tool]:
        """The tools that have been listed so far. No server is asked."""
        return self._toolbox.known(None)

    def known_to(self, caller: Caller) -> list[Tool]:
        """As `known`, with those behind this caller's own logins under `serve`."""
        return self._toolbox.known(caller)

    @property
    def lacking_login(self) -> list[str]:
        """The servers that the user has yet to sign in to, outside `serve`."""
        return [str(tool.server) for tool in self._toolbox.login_tools(None)]

    async def meet(self, caller: Caller, client: Client) -> None:
        """Connect to the servers that this caller signs in to, and note whose client this is."""
        await self._toolbox.meet(caller, client)

    async def pinned(self, caller: Caller | None = None) -> list[Tool]:
        """Every tool as a model may see it: with its pinned definition, and without secrets."""
        return await self._pinned(await self._toolbox.on_offer(caller))

    async def _pinned(self, tools: list[Tool]) -> list[Tool]:
        state = await self._recorder.open()
        await self._pins.note(state, tools)
        pinned = await state.read(lambda: [self._pins.pinned(state, tool) for tool in tools])
        return [replace(tool, definition=self._as_shown(tool)) for tool in pinned]

    def _as_shown(self, tool: Tool) -> JsonObject:
        """A client checks each result against the `outputSchema`, which must allow for masks."""
        definition = masked(tool.definition)
        if self._settings.replacing_handler(tool.name):
            return {key: value for key, value in definition.items() if key != "outputSchema"}
        if self._settings.mask.results and "outputSchema" in definition:
            return definition | {"outputSchema": admitting_masks(definition["outputSchema"])}
        return definition

    async def offer(self, caller: Caller) -> list[Tool]:
        """As `pinned`, less what the policy always denies this caller. The log records both."""
        current = await self._toolbox.on_offer(caller)  # a call is judged on these, not on pins
        denied = await self._lists.left_out(caller.principal, current)
        tools = [tool for tool in await self._pinned(current) if tool.name not in denied]
        tools += self._toolbox.login_tools(caller)  # which run nothing, so no rule sees them
        offered = [{"name": t.name, "server": t.server, "definition": t.definition} for t in tools]
        left_out = {"denied": denied} if denied else {}
        await self._recorder.event("tools_offered", caller, {"tools": offered, **left_out})
        return tools

    async def instructions(self, caller: Caller | None) -> dict[str, str]:
        """The servers' instructions as pinned. The log records what a caller is shown of them."""
        if not (given := self._toolbox.instructions(caller)):
            return {}
        state, accounts = await self._recorder.open(), self._toolbox.accounts(caller)
        pinned = await self._pins.instructions(state, given, accounts)
        shown = {server: masked(text) for server, text in pinned.items() if text}
        if caller and shown:
            closed = await self._closed_servers(caller)
            shown = {server: text for server, text in shown.items() if server not in closed}
        if caller and shown:
            await self._recorder.event("instructions_offered", caller, {"instructions": shown})
        return shown

    async def _closed_servers(self, caller: Caller) -> set[str | None]:
        """The servers that have tools, and none that this caller is shown."""
        tools = self.known_to(caller)
        denied = await self._lists.denied(caller.principal, tools)
        return {it.server for it in tools} - {it.server for it in tools if it.name not in denied}

    async def denied(self, principal: Principal) -> dict[str, str]:
        """The id of a rule for each known tool that the policy always denies, by name."""
        return await self._lists.denied(principal, self.known)

    async def denied_of_own(
        self, principal: Principal, tools: Sequence[tuple[Tool, SureActions]]
    ) -> dict[str, str]:
        """As `denied`, for tools that the caller runs itself."""
        return await self._lists.denied_of_own(principal, tools)

    async def relay(
        self, caller: Caller, method: str, params: JsonObject, peer: Peer | None
    ) -> JsonObject:
        """Pass on an MCP request that runs nothing and reads no content. May raise `RpcError`."""
        kinds, relay = self._settings.mask.results, self._toolbox.relay(caller)
        peer = MaskingPeer(peer, kinds) if peer and kinds else peer
        return await masked_answer(relay.request(caller, method, params, peer), kinds)

    def capabilities(self, caller: Caller | None = None) -> JsonObject:
        """The MCP capabilities of all the servers together."""
        return self._toolbox.relay(caller).capabilities()

    def attach(self, client: Client) -> None:
        """Tell this MCP client from now on when a server or the policy changes its lists."""
        self._toolbox.attach(client)
        self._lists.clients.attached.add(client)

    async def detach(self, client: Client) -> None:
        """Forget a client that has gone, and close the sessions with servers that were its own."""
        self._lists.clients.attached.discard(client)
        await self._tasks.run(self._toolbox.detach(client))


class Handovers:
    """`gateway.handovers`: finds again a call that its caller runs, and ends it without `finish`.

    Some agents give a call no id, or use one twice. `digest` is then a hash of the call that
    the event which reports its end will give too, so that any process can work out the id.
    """

    def __init__(self, pipeline: Pipeline, monitors: Sequence[Monitor]) -> None:
        self._pipeline, self._recorder, self._monitors = pipeline, pipeline.recorder, monitors

    async def run(
        self, admitted: Admitted, run: Callable[[Executor], Awaitable[Outcome]]
    ) -> Result:
        """Run a wrapped command under its profile, and finish it. It runs once."""
        with watching(self._monitors, "run", admitted.id, admitted.call):
            work = self._pipeline.run_wrapped(admitted, run)
            return note_result(await self._pipeline.tasks.run(work))

    async def decline(self, admitted: Admitted) -> Result:
        """Record that the caller did not run it: its user said no, or a rule of its own did."""
        await self._pipeline.snapshots.withdraw(admitted.id)
        finished = Finished(admitted, results.declined(admitted.call, admitted.permission))
        with watching(self._monitors, "outcome", admitted.id, admitted.call):
            return note_result(await self._pipeline.record_outcome(finished))

    def abandon(self, admitted_id: str) -> None:
        """Expect no outcome any more. The call shows as `unresolved` unless one comes after all."""
        self._pipeline.snapshots.abandon(admitted_id)
        self._recorder.calls.release(admitted_id)

    async def find(self, caller: Caller, call_id: str, digest: str = "") -> Admitted | None:
        """The admission of this call, whichever process gave it."""
        state = await self._recorder.open()
        return await state.read(_find, state, caller, call_id, digest)

    async def with_free_id(self, call: ToolCall, digest: str) -> ToolCall:
        """The call under an id that no other call has, and that `find` can work out again."""
        state = await self._recorder.open()
        return replace(call, call_id=await state.read(_free_id, state, call, digest))


def _numbered(digest: str) -> Iterator[str]:
    return (f"call_{digest}_{number}" for number in itertools.count(1))


def _free_id(state: State, call: ToolCall, digest: str) -> str:
    if not call.call_id:
        return next(name for name in _numbered(digest) if not state.handed(call.caller, name))
    # Some models number their calls anew on every turn.
    is_taken = state.handed(call.caller, call.call_id) and state.started_otherwise(call)
    return f"{call.call_id}_{digest}" if is_taken else call.call_id


def _find(state: State, caller: Caller, call_id: str, digest: str) -> Admitted | None:
    if not digest:
        return state.handed(caller, call_id)
    for name in (f"{call_id}_{digest}", call_id) if call_id else ():
        if admitted := state.handed(caller, name):
            return admitted
    latest = None
    for name in _numbered(digest):
        if (admitted := state.handed(caller, name)) is None:
            break
        latest = admitted
    return latest


def _likely_typos(settings: Settings, tools: Collection[str]) -> Iterator[str]:
    """Yield a warning for each name in the config that looks misspelt, and would never apply."""
    named = [("session.remember", settings.session.remember, tools)]
    named += [(f"handlers.{each.name}.tools", each.tools, tools) for each in settings.handlers]
    for label, sources in settings.session.labels.items():
        key = f"session.labels.{label}"
        named += [(key, sources.tools, tools), (key, sources.servers, settings.servers)]
    for key, names, known in named:
        for name in names:
            if name in known or "*" in name or "?" in name:
                continue
            for near in difflib.get_close_matches(name, known, n=1, cutoff=_NEAR):
                yield f"{key} names {name!r}, which is not on offer; did you mean {near!r}?"
