"""The tools as each caller has them: those that all share, and those behind the caller's logins.

A server that people sign in to leaves the shared toolbox, and each account gets one of its own for
it. So no token, session or list is ever within reach of another principal's request. Only the
tools' names are common, since rules are written by name.
"""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace

from twogate.actions.argument_roles import MappingTypo
from twogate.config.settings import Profile, Settings
from twogate.credentials.oauth.logins import Logins
from twogate.diagnostics import log
from twogate.errors import GatewayError, InputError, LoginRequiredError
from twogate.isolation.isolator import Isolator
from twogate.mcp.methods import GET_PROMPT, READ_RESOURCE
from twogate.mcp.peers import Client, Peer
from twogate.model import Action, Caller, Outcome, Tool, ToolCall
from twogate.state.server_logins import Account
from twogate.tools.builtin.runner import IsAllowed, Run
from twogate.tools.personal import PersonalServer, login_tool
from twogate.tools.toolbox import Toolbox
from twogate.tools.upstream.clients import RecordEvent
from twogate.tools.upstream.relay import Relay
from twogate.tools.upstream.tasks import BackgroundTasks

_Ready = contextlib.AbstractAsyncContextManager[Run]

_WATCH_EVERY = 2.0
_ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}


class Toolboxes:
    """Stands in front of the shared toolbox and each account's own, and routes by the caller."""

    def __init__(
        self, settings: Settings, isolator: Isolator, record: RecordEvent | None, logins: Logins
    ) -> None:
        self._settings, self._logins = settings, logins
        self._new = functools.partial(PersonalServer, settings, isolator, record, logins)
        self.shared = Toolbox(
            settings,
            isolator,
            record,
            lambda server: logins.shared_auth(server, lambda: self._make_personal(server.name)),
        )
        self._login_tools: dict[str, Tool] = {}
        """For each server that people sign in to, the tool that stands for its own."""
        self._personal: dict[Account, PersonalServer] = {}
        self._principals: dict[Client, str] = {}
        self._background, self._watcher = BackgroundTasks(), BackgroundTasks()
        for server in settings.servers.values():
            if server.oauth and server.may_sign_in:
                self._make_personal(server.name)

    @property
    def typos(self) -> list[MappingTypo]:
        own = (typo for personal in self._personal.values() for typo in personal.toolbox.typos)
        return [*self.shared.typos, *own]

    async def start(self) -> None:
        """Start the shared servers, and outside `serve` also those that the user signs in to."""
        with contextlib.suppress(GatewayError):  # a broken log, which the first call reports
            for server in self._settings.servers.values():
                if server.may_sign_in and await self._logins.has_any(server):
                    self._make_personal(server.name)
        await asyncio.gather(self.shared.start(), self._start_own())
        await self._start_own()  # those that have just asked for a login
        order = list(self._settings.servers)
        for personal in self._personal.values():
            # No list has been shown yet, so the first server in the config can still win a clash.
            later = order[order.index(personal.server.name) + 1 :]
            self.shared.reserve(personal.toolbox.names, personal.server.name, take_from=later)

    async def _start_own(self) -> None:
        if self._login_tools and not self._logins.origin:
            try:
                await self._all_of("")
            except GatewayError as error:
                log.error(str(error))

    def known(self, caller: Caller | None = None) -> list[Tool]:
        """Return the tools that have been listed for this caller so far. No server is asked."""
        if not self._login_tools:
            return self.shared.tools
        own = (tool for personal in self._open_to(caller) for tool in self._tools_of(personal))
        return [*self.shared.tools, *own]

    async def on_offer(self, caller: Caller | None) -> list[Tool]:
        """Return the caller's current tools. See `Toolbox.on_offer`."""
        try:
            await self.shared.on_offer(may_be_empty=bool(self._login_tools))
        except GatewayError:
            if not self._login_tools:
                raise
        if not self._login_tools:
            return self.shared.tools
        own = await self._refreshed(_principal(caller))
        if not self.known(caller) and not any(personal.auth.wants_login for personal in own):
            for toolbox in (*(personal.toolbox for personal in own), self.shared):
                await toolbox.on_offer()
        return self.known(caller)

    def login_tools(self, caller: Caller | None) -> list[Tool]:
        """Return a tool for each server that the caller has to sign in to."""
        lacking = (each for each in self._open_to(caller) if each.lacks_login)
        return [self._login_tools[personal.server.name] for personal in lacking]

    def instructions(self, caller: Caller | None) -> dict[str, str]:
        own = (personal.toolbox.instructions.items() for personal in self._open_to(caller))
        return self.shared.instructions | {name: said for each in own for name, said in each}

    def accounts(self, caller: Caller | None) -> dict[str, str]:
        """Return the key of the caller's account at each server that they are signed in to."""
        return {it.server.name: it.pinned_for for it in self._open_to(caller) if it.pinned_for}

    def relay(self, caller: Caller | None) -> Relay:
        """Return the relay to the caller's servers, as `meet` has found them."""
        if not self._login_tools:
            return self.shared.relay
        hosted = self.shared.hosted | {it.server.name: it.hosted for it in self._open_to(caller)}
        return Relay({name: hosted[name] for name in self._settings.servers if name in hosted})

    async def meet(self, caller: Caller, client: Client | None = None) -> None:
        """Connect to the caller's own servers, and tell this client of theirs when those change."""
        if client:
            self._principals[client] = caller.principal.id
        if self._login_tools:
            with contextlib.suppress(GatewayError):  # a broken log, of which a list or call tells
                await self._all_of(caller.principal.id)

    async def check(self, call: ToolCall, peer: Peer | None, *, dry_run: bool = False) -> Tool:
        """As `Toolbox.check`. Raises LoginRequiredError if the caller has to sign in first."""
        if not self._login_tools:
            try:
                return await self.shared.check(call, peer)
            except (GatewayError, InputError):
                if not self._login_tools:  # or else a server has just asked for a login
                    raise
        owner = self.shared.owner(call.tool)
        if dry_run and self._logins.origin:  # whose principal is made up, and lends no token
            if owner is None or owner not in self._login_tools:
                return await self.shared.check(call, peer)
            own_name = call.tool.removeprefix(self._settings.servers[owner].prefix)
            return Tool(call.tool, {"name": own_name, "inputSchema": _ANY_ARGUMENTS}, owner)
        if call.tool in (READ_RESOURCE, GET_PROMPT):
            await self._all_of(call.caller.principal.id)
            return await self.relay(call.caller).tool_for(call, peer)
        if call.tool not in self.shared.names:
            await self._refreshed(call.caller.principal.id)
            self.known(call.caller)
            owner = self.shared.owner(call.tool)
        if owner in self._login_tools:
            return await self._check_own(call, await self._one_of(call.caller.principal.id, owner))
        try:
            return await self.shared.check(call, peer)
        except (GatewayError, InputError) as error:
            owner = self.shared.owner(call.tool)
            if call.tool in self.shared.names and owner not in self._login_tools:
                raise
            return await self._check_unknown(call, error)

    async def _check_own(self, call: ToolCall, personal: PersonalServer) -> Tool:
        name = personal.server.name
        if call.tool == self._login_tools[name].name:
            with contextlib.suppress(LoginRequiredError):
                await personal.auth.token()
            if personal.lacks_login:
                raise LoginRequiredError(name)
            raise InputError(f"the user is signed in to '{name}' now, so list the tools again")
        try:
            return personal.own(await personal.toolbox.check(call))
        except (GatewayError, InputError) as error:
            is_listed = call.tool in personal.toolbox.names
            if isinstance(error, InputError) and is_listed:
                raise
            if personal.auth.wants_login or (
                isinstance(error, InputError) and personal.lacks_login
            ):
                raise LoginRequiredError(name) from None
            raise

    async def _check_unknown(self, call: ToolCall, error: Exception) -> Tool:
        """Look for a tool on those of the caller's servers that have not given their list."""
        own = [it for it in await self._all_of(call.caller.principal.id) if it.could_own(call.tool)]
        for personal in own:
            if personal.hosted.capabilities is None or not personal.toolbox.names:
                with contextlib.suppress(LoginRequiredError):
                    try:
                        await personal.toolbox.on_offer()
                    except GatewayError as failure:
                        error = error if personal.auth.wants_login else failure
            if any(tool.name == call.tool for tool in self._tools_of(personal)):
                return await self._check_own(call, personal)
        if lacking := [it.server.name for it in own if it.auth.wants_login]:
            raise LoginRequiredError(*lacking)
        raise error

    def ready(
        self,
        call: ToolCall,
        tool: Tool,
        actions: Sequence[Action],
        profile: Profile,
        is_allowed: IsAllowed,
        peer: Peer | None = None,
    ) -> _Ready:
        """As `Toolbox.ready`, in the caller's own session if people sign in to the server."""

        def ready_in(toolbox: Toolbox) -> _Ready:
            return toolbox.ready(call, tool, actions, profile, is_allowed, peer)

        if tool.server and self._settings.servers[tool.server].may_sign_in:
            return self._ready_for(call.caller, tool.server, ready_in)
        return ready_in(self.shared)

    @contextlib.asynccontextmanager
    async def _ready_for(
        self, caller: Caller, name: str, ready_in: Callable[[Toolbox], _Ready]
    ) -> AsyncIterator[Run]:
        @contextlib.asynccontextmanager
        async def own() -> AsyncIterator[Run]:
            personal = await self._one_of(caller.principal.id, name)
            with personal.in_use():
                await personal.auth.token()  # now, so that a login that has ended wastes no yes
                async with ready_in(personal.toolbox) as run:
                    yield run

        async def with_advice(run: Run) -> Outcome:
            outcome = await run()
            if outcome.needs_login and is_shared:  # the caller may have signed in already
                try:
                    async with own() as again:
                        outcome = await again()
                except GatewayError as error:
                    if not isinstance(error, LoginRequiredError):
                        notes = (f"The cause: {error}.",)
                        outcome = replace(outcome, needs_login=False, notes=notes)
            if outcome.needs_login:
                return replace(outcome, notes=(await self.advice(caller, name),))
            return outcome

        async with contextlib.AsyncExitStack() as stack:
            if is_shared := name not in self._login_tools:
                try:
                    run = await stack.enter_async_context(ready_in(self.shared))
                except LoginRequiredError:
                    is_shared = False
            if not is_shared:
                run = await stack.enter_async_context(own())
            yield functools.partial(with_advice, run)

    async def advice(self, caller: Caller, *servers: str) -> str:
        """Return what to tell a model whose user has to sign in to one of these servers."""
        said = []
        for name in servers:
            personal = await self._one_of(caller.principal.id, name)
            how = await self._logins.advice(personal.account, personal.auth.challenge)
            said.append(f"The server '{name}' wants the user to sign in. {how}")
        return " ".join(said)

    def attach(self, client: Client) -> None:
        self.shared.attach(client)

    async def detach(self, client: Client) -> None:
        await self.shared.detach(client)
        self._principals.pop(client, None)
        await asyncio.gather(*(it.toolbox.detach(client) for it in [*self._personal.values()]))

    async def aclose(self) -> None:
        await self._watcher.aclose()
        await asyncio.gather(self.shared.aclose(), *(it.aclose() for it in self._personal.values()))
        await self._background.aclose()

    def _make_personal(self, name: str) -> None:
        if name not in self._login_tools:
            self._login_tools[name] = tool = login_tool(self._settings.servers[name])
            self.shared.give_up(name)
            self.shared.reserve([tool.name], name, take_from=self._settings.servers)

    def _account(self, principal: str, name: str) -> Account:
        return self._logins.account(self._settings.servers[name], principal)

    def _open_to(self, caller: Caller | None) -> list[PersonalServer]:
        accounts = (self._account(_principal(caller), name) for name in self._login_tools)
        return [self._personal[account] for account in accounts if account in self._personal]

    def _tools_of(self, personal: PersonalServer) -> list[Tool]:
        """Return its tools, less any whose name another server has."""
        name = personal.server.name
        self.shared.reserve(personal.toolbox.names, name)
        return [
            personal.own(tool)
            for tool in personal.toolbox.tools
            if self.shared.owner(tool.name) == name and tool.name != self._login_tools[name].name
        ]

    async def _refreshed(self, principal: str) -> list[PersonalServer]:
        own = await self._all_of(principal)
        await asyncio.gather(*(it.toolbox.on_offer(may_be_empty=True) for it in own))
        return own

    async def _all_of(self, principal: str) -> list[PersonalServer]:
        return await asyncio.gather(*(self._one_of(principal, n) for n in [*self._login_tools]))

    async def _one_of(self, principal: str, name: str) -> PersonalServer:
        """Return the principal's own server for their present login, once it has tried to start."""
        account = self._account(principal, name)
        while True:
            personal = self._current(account, await self._logins.login_id(account))
            if personal.starting.done():
                return personal
            await asyncio.wait([personal.starting])

    def _current(self, account: Account, login_id: str | None) -> PersonalServer:
        old = self._personal.get(account)
        personal = old if old and old.login_id == login_id else self._new(account, login_id)
        personal.last_used, self._personal[account] = time.monotonic(), personal
        clients = self._clients_of(account)
        for client in clients:
            personal.toolbox.attach(client)
        if old and old is not personal:
            self._background.start(old.close_when_unused())
            personal.toolbox.announce_lists()
        if (clients or account.is_served) and not self._watcher:
            self._watcher.start(self._watch())
        return personal

    def _clients_of(self, account: Account) -> list[Client]:
        known = self._principals.items()
        return [it for it, whose in known if whose == account.principal or not account.is_served]

    async def _watch(self) -> None:
        """Follow sign-ins in other processes, and close the servers of principals who have left."""
        seen: object = None
        while True:
            await asyncio.sleep(_WATCH_EVERY)
            self._close_idle()
            with contextlib.suppress(GatewayError):  # which each call reports
                if (last := await self._logins.last_change()) != seen:
                    for account, personal in [*self._personal.items()]:
                        if (login_id := await self._logins.login_id(account)) != personal.login_id:
                            self._current(account, login_id)
                    seen = last

    def _close_idle(self) -> None:
        since = time.monotonic() - self._settings.limits.upstream_idle
        connected = set(self._principals.values())
        for account, personal in [*self._personal.items()]:
            has_left = account.is_served and account.principal not in connected
            if has_left and personal.last_used < since and not personal.is_in_use:
                self._background.start(self._personal.pop(account).close_when_unused())


def _principal(caller: Caller | None) -> str:
    return caller.principal.id if caller else ""
