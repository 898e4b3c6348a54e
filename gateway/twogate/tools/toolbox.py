"""All the tools of one gateway: which exist, whether a call fits its schema, and how each runs."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Collection, Iterable, Sequence

from twogate.actions.argument_roles import MappingTypo, argument_typos, tool_typos
from twogate.config.settings import Profile, Settings
from twogate.diagnostics import log
from twogate.errors import GatewayError, LoginRequiredError
from twogate.formats.text import shorten, visible
from twogate.isolation.isolator import Isolator
from twogate.mcp.methods import GET_PROMPT, READ_RESOURCE
from twogate.mcp.peers import Client, Peer
from twogate.model import Action, Tool, ToolCall
from twogate.threads import at_once_or_in_thread, without_cancelling
from twogate.tools.builtin.definitions import DEFINITIONS
from twogate.tools.builtin.runner import Builtins, IsAllowed, Run
from twogate.tools.catalogue import Catalogue, schema_of
from twogate.tools.upstream.call import ServerCall
from twogate.tools.upstream.clients import Clients, RecordEvent, Requester
from twogate.tools.upstream.late import LateServer
from twogate.tools.upstream.relay import Relay
from twogate.tools.upstream.server import AuthFor, HostedServer
from twogate.tools.upstream.tasks import BackgroundTasks

_PATIENCE = 5.0
"""Seconds for which a server whose list has only expired holds up the others' tools."""


class Toolbox:
    """Holds the built-in tools and the tools of the configured MCP servers."""

    def __init__(
        self,
        settings: Settings,
        isolator: Isolator,
        record: RecordEvent | None = None,
        auth: AuthFor | None = None,
    ) -> None:
        wordless = any(handler.replaces for handler in settings.handlers)
        self._record, self._clients = record, Clients(settings.mask.results, wordless=wordless)
        self._catalogue = Catalogue()
        self._builtins = Builtins(settings, isolator)
        self._servers = {
            name: HostedServer(server, isolator, settings.limits, self._clients, auth)
            for name, server in settings.servers.items()
        }
        self.hosted = dict(self._servers)
        """The servers that it has not given up."""
        self.relay = Relay(self._servers)
        self._relisting = {name: asyncio.Lock() for name in self._servers}
        self._relist_failures: dict[str, tuple[float, GatewayError]] = {}
        """When each server last failed to list its tools again, and how."""
        self._unlisted = dict(self._servers)
        self._listing = asyncio.Lock()
        self._listed: dict[str, tuple[list[Tool], list[str]]] = {}
        """Each server's last list: the tools that it offers, and the names of all."""
        self._late: dict[str, LateServer] = {}
        self._retried: set[str] = set()
        self._background = BackgroundTasks()
        self._stopped: dict[str | None, MappingTypo] = {}
        self.typos: list[MappingTypo] = []
        for name in settings.builtin_tools:
            self._catalogue.add_builtin(DEFINITIONS[name])

    @property
    def tools(self) -> list[Tool]:
        """The tools that are known now, without asking any server."""
        return self._catalogue.tools

    @property
    def names(self) -> Collection[str]:
        """Every name that a tool has or had, on offer or not."""
        return self._catalogue.names

    def owner(self, name: str) -> str | None:
        return self._catalogue.owner(name)

    def give_up(self, server: str) -> None:
        """Stop offering a server, which each principal now has in a toolbox of their own."""
        for known in (self.hosted, self._unlisted, self._late):
            known.pop(server, None)
        self._catalogue = self._catalogue.without(server)
        self.announce_lists()

    def reserve(self, names: Iterable[str], server: str, take_from: Collection[str] = ()) -> None:
        """Keep the free ones of these names for a server that it has given up."""
        self._catalogue.reserve(names, server, take_from)

    def announce_lists(self) -> None:
        for kind in ("tools", "prompts", "resources"):
            self._clients.announce(f"notifications/{kind}/list_changed")

    @property
    def instructions(self) -> dict[str, str]:
        """What each server that has been listed says of its own use, which may be nothing."""
        given = ((name, hosted.instructions) for name, hosted in self.hosted.items())
        return {name: said for name, said in given if said is not None}

    async def start(self) -> None:
        """Start the servers and list their tools. One that fails is logged and left out."""
        for failure in (await self._list()).values():
            if not isinstance(failure, LoginRequiredError):  # which is for its user to hear
                log.error(str(failure))

    async def on_offer(self, *, may_be_empty: bool = False) -> list[Tool]:
        """Return the current tools.

        If there are none because the servers failed, raise GatewayError: an empty list would look
        like a healthy gateway.
        """
        self._retry_late_servers()
        if self._unlisted and not (self.tools or may_be_empty):
            async with self._listing:
                failures = await self._list()
            if failures and not self.tools:
                raise GatewayError("; ".join(map(str, failures.values())))
        elif self._late:
            await asyncio.gather(*(late.hurry() for late in self._late.values()))
        await self._relist_stale(_PATIENCE)
        return self.tools

    def _retry_late_servers(self) -> None:
        """Begin once somebody wants the list. A call tries its own server anyway."""
        for name in self._late.keys() - self._retried:
            self._retried.add(name)
            self._background.start(self._late[name].keep_trying())

    async def _list_late(self, hosted: HostedServer) -> None:
        if hosted.server.name in self._unlisted:
            try:
                tools = await hosted.list_tools()  # with no lock, as it may take a minute to fail
            except LoginRequiredError:  # which no waiting mends
                self._late.pop(hosted.server.name, None)
                return
            async with self._listing:
                if hosted.server.name in self._unlisted:
                    await self._add_first(hosted, tools)

    def _is_stale(self, name: str, at: float) -> bool:
        hosted = self._servers[name]
        is_listed = name in self.hosted and name not in self._unlisted
        return is_listed and (hosted.tools_changed or hosted.tools_expire < at)

    async def _relist_if_stale(self, name: str) -> None:
        """List a server's tools again, if it has said that they changed or their time is up."""
        # Calls that arrive together share one new list, even if that holds for no time at all.
        hosted, lock, now = self._servers[name], self._relisting[name], time.monotonic()
        if not (self._is_stale(name, now) or lock.locked()):
            return
        async with lock:
            if not self._is_stale(name, now):
                return
            # They share a failure too, or each would wait its turn for a server that hangs.
            if (failure := self._relist_failures.get(name)) and failure[0] > now:
                raise failure[1]
            try:
                was_announced, tools = hosted.tools_changed, await hosted.list_tools()
            except GatewayError as error:
                self._relist_failures[name] = time.monotonic(), error
                raise
            if (tools, hosted.own_names) != self._listed[name]:
                try:
                    await self._add(hosted, tools)
                except BaseException:
                    hosted.tools_changed = True
                    raise
                if not was_announced:
                    self._clients.announce("notifications/tools/list_changed")

    async def _relist_stale(self, patience: float | None = None) -> None:
        """A list that outlasts `patience` goes on by itself, and clients hear if it differs."""

        async def relist(name: str) -> None:
            try:
                await self._relist_if_stale(name)
            except GatewayError as error:
                if not isinstance(error, LoginRequiredError):
                    log.error(str(error))

        async def wait_for(name: str) -> None:
            hosted = self._servers[name]
            if patience and not hosted.tools_changed and hosted.tools_expire < time.monotonic():
                await asyncio.wait([self._background.start(relist(name))], timeout=patience)
            else:
                await relist(name)

        await asyncio.gather(*map(wait_for, self._servers))

    async def _list(self, tool: str | None = None) -> dict[str, GatewayError]:
        """List the servers that have not started: all, or those that could own this tool.

        Return the failures by server.
        """
        servers = [it for it in self._unlisted.values() if tool is None or it.could_own(tool)]
        listings = (hosted.list_tools() for hosted in servers)
        answers = await asyncio.gather(*listings, return_exceptions=True)
        failures = {}
        # In the config's order, so that the same server always wins a name.
        for hosted, answer in zip(servers, answers, strict=True):
            if isinstance(answer, GatewayError):
                failures[hosted.server.name] = answer
                attempt, server = functools.partial(self._list_late, hosted), hosted.server
                if server.name not in self._late and not isinstance(answer, LoginRequiredError):
                    self._late[server.name] = LateServer(attempt, answer, is_process=not server.url)
            elif isinstance(answer, BaseException):
                raise answer
            else:
                await self._add_first(hosted, answer)
        return failures

    async def _add_first(self, hosted: HostedServer, tools: list[Tool]) -> None:
        await self._add(hosted, tools)
        self._unlisted.pop(hosted.server.name, None)
        if self._late.pop(hosted.server.name, None):
            for kind in ("tools", "prompts", "resources"):
                if kind == "tools" or kind in (hosted.capabilities or ()):
                    self._clients.announce(f"notifications/{kind}/list_changed")

    async def _add(self, hosted: HostedServer, tools: list[Tool]) -> None:
        server = hosted.server
        schemas = await without_cancelling(
            lambda: [schema_of(tool, server.strict_arguments) for tool in tools]
        )
        if server.name not in self.hosted:
            return
        catalogue = self._catalogue.without(server.name)
        for tool, schema in zip(tools, schemas, strict=True):
            catalogue.add(tool, schema)
            if why := catalogue.disabled.get(tool.name):
                log.warning("tool disabled", tool=tool.name, server=server.name, why=why)
        self._catalogue, self._listed[server.name] = catalogue, (tools, hosted.own_names)
        self._stopped.pop(server.name, None)
        named = {*(server.tools or ()), *server.idempotent}
        for name in named - {tool.definition["name"] for tool in tools}:
            log.warning("the server has no such tool", tool=name, server=server.name)
        typos = tool_typos(server, hosted.own_names)
        if typos:  # Any of its tools may be the one that was meant.
            self._stopped[server.name] = typos[0]
        for tool in self.tools:
            typos += argument_typos(server, tool) if tool.server == server.name else ()
        for typo in typos:
            log.error(f"calls fail until this is mended: {typo.message}")
        self.typos += [typo for typo in typos if typo not in self.typos]

    async def check(self, call: ToolCall, peer: Peer | None = None) -> Tool:
        """Return the tool that a call names, or raise InputError if it does not fit the schema."""
        if call.tool in (READ_RESOURCE, GET_PROMPT):
            return await self.relay.tool_for(call, peer)
        if owner := self._catalogue.owner(call.tool):
            await self._relist_if_stale(owner)
        elif call.tool not in self._catalogue:
            await self._relist_stale()
        if self._unlisted and call.tool not in self._catalogue:
            async with self._listing:
                failures = await self._list(call.tool)
            if failures and call.tool not in self._catalogue:
                raise self._not_reached(call.tool, failures)
        tool = await at_once_or_in_thread(self._catalogue.check, call.tool, call.arguments)
        if typo := self._stopped.get(tool.server):
            raise GatewayError(typo.message)
        return tool

    def _not_reached(self, tool: str, failures: dict[str, GatewayError]) -> GatewayError:
        """Blame the servers whose config points to this tool, or else say that it is a guess."""

        def claim(name: str) -> tuple[bool, int]:
            server = self._servers[name].server
            return server.tools is not None, len(server.prefix)

        best = max(map(claim, failures))
        causes = [failure for name, failure in failures.items() if claim(name) == best]
        said = "; ".join(map(str, causes))
        if not any(best) and len(self._servers) > 1:
            name = visible(shorten(tool, 128))
            said = f"'{name}' is not on offer; if the name is right, its server may be down: {said}"
        error = GatewayError(said)
        # Only the owner's refusal tells whether to send the call again.
        is_owner = len(causes) == 1 and (any(best) or len(self._servers) == 1)
        error.__cause__ = causes[0] if is_owner else None
        return error

    @contextlib.asynccontextmanager
    async def ready(
        self,
        call: ToolCall,
        tool: Tool,
        actions: Sequence[Action],
        profile: Profile,
        is_allowed: IsAllowed,
        peer: Peer | None = None,
    ) -> AsyncIterator[Run]:
        """Prepare the tool's sandbox or session, and yield the function that runs the call."""
        if tool.server is None:
            async with self._builtins.ready(call, actions, profile, is_allowed) as run:
                yield run
        else:
            hosted = self._servers[tool.server]
            requester = Requester(call.caller, peer, self._record, tool.server, call.call_id)
            async with hosted.session(requester) as session:
                await session.refresh()
                yield lambda: ServerCall(hosted, call, tool, requester).run(session)

    def attach(self, client: Client) -> None:
        """Start sending this MCP client the servers' notifications."""
        self._clients.attached.add(client)
        self._retry_late_servers()

    async def detach(self, client: Client) -> None:
        """Forget a client that has left, and close its sessions with servers."""
        self._clients.attached.discard(client)
        await asyncio.gather(*(server.forget(client) for server in self._servers.values()))

    async def aclose(self) -> None:
        """Close every session, and stop the servers' processes."""
        await self._background.aclose()
        await asyncio.gather(*(server.aclose() for server in self._servers.values()))
        await self._clients.aclose()
