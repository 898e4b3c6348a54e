"""One configured server and its sessions: which client has which, and when each is closed."""

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, TypeAlias
from weakref import WeakValueDictionary

import msgspec

from twogate.config.settings import Limits, Server
from twogate.errors import GatewayError
from twogate.feedback.blocks import advice, described
from twogate.isolation.isolator import Isolator
from twogate.isolation.sandbox.stdio_process import StdioProcess
from twogate.mcp.messages import RpcError, object_at
from twogate.mcp.peers import Client
from twogate.mcp.protocol import INVALID_PARAMS
from twogate.model import JsonObject, Tool
from twogate.tools.upstream.clients import ASKABLE, Clients, Requester
from twogate.tools.upstream.connection import Upstream
from twogate.tools.upstream.link import SessionExpired, UpstreamError
from twogate.tools.upstream.stdio import PipeLink
from twogate.tools.upstream.tasks import BackgroundTasks

if TYPE_CHECKING:
    import httpx2

AuthFor: TypeAlias = Callable[[Server], "httpx2.Auth | None"]
"""Gives what signs a remote server's requests. It raises GatewayError if one cannot be sent."""

_MOST_SUBSCRIPTIONS = 256
_OTHER_LIST_CHANGES = ("notifications/prompts/list_changed", "notifications/resources/list_changed")
_START_FAILURES: dict[int | None, str] = {126: "it cannot be run", 127: "a program is missing"}
_REFUSALS = (RpcError, UpstreamError, GatewayError, TimeoutError)


class ServerSession(msgspec.Struct, eq=False):
    """An open connection to a server, and who is using it."""

    upstream: Upstream
    process: StdioProcess | None = None
    """None for a remote server."""
    owner: object = None
    """None while no client has used it, or if all may."""
    users: int = 0
    last_used: float = msgspec.field(default_factory=time.monotonic)
    log_level: str | None = None

    async def refresh(self) -> None:
        """Bring a local server's sandbox up to date before a call."""
        if self.process:
            await self.process.executor.refresh()


class HostedServer:
    """Opens a stateful session for each client, or one for all if the server is stateless."""

    def __init__(
        self,
        server: Server,
        isolator: Isolator,
        limits: Limits,
        clients: Clients,
        auth: AuthFor | None = None,
    ) -> None:
        self.server, self._limits, self._auth = server, limits, auth
        self._isolator, self._clients = isolator, clients
        self.own_names: list[str] = []
        """The names of all the tools that it last listed, offered or not."""
        self.capabilities: JsonObject | None = None
        """None until it has answered once."""
        self.instructions: str | None = None
        """As the session that listed its tools gave them. None until one has."""
        self.tools_changed = False
        self.tools_expire = math.inf
        """When its last list of tools stops holding, by `time.monotonic`."""
        self._sessions: dict[object, ServerSession] = {}
        """By owner. None keys the shared session, or one that the first client will take over."""
        self._last_to_change: ServerSession | None = None
        self._opening: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._being_opened, self._closed = 0, False
        self._stateless, self._has_handshake = False, server.era != "stateless"
        self._subscribed: dict[Client, set[str]] = {}
        self._retired: set[ServerSession] = set()
        self._closing, self._background = BackgroundTasks(), BackgroundTasks()

    @contextlib.asynccontextmanager
    async def session(self, requester: Requester | None) -> AsyncIterator[ServerSession]:
        """Yield the requester's session, opened if need be. It is not closed while in use."""
        session = self._live(self._key(requester)) or await self._open_for(requester)
        with self._using(session):
            if requester and requester.log_level not in (None, session.log_level):
                await self._set_level(session, requester)
            yield session

    async def list_tools(self) -> list[Tool]:
        """Return the tools that the config offers, under their prefixed names."""
        changed, self.tools_changed = self.tools_changed, False
        try:
            try:
                definitions = await self._definitions()
            except SessionExpired:
                definitions = await self._definitions()
        except BaseException as error:
            self.tools_changed |= changed
            if isinstance(error, UpstreamError):
                cause = f"the server {self.server.name!r} gave no tools: {error}"
                raise GatewayError(cause) from error
            raise
        self.own_names = [name for one in definitions if isinstance(name := one.get("name"), str)]
        return [
            Tool(self.server.prefix + name, definition, self.server.name)
            for definition in definitions
            if isinstance(name := definition.get("name"), str) and self.server.offers(name)
        ]

    def could_own(self, tool: str) -> bool:
        prefix = self.server.prefix
        return tool.startswith(prefix) and self.server.offers(tool.removeprefix(prefix))

    async def subscribe(self, session: ServerSession, client: Client, uri: str) -> None:
        uris = self._subscribed.setdefault(client, set())
        if uri not in uris and len(uris) >= _MOST_SUBSCRIPTIONS:
            raise RpcError(INVALID_PARAMS, f"A client may watch {_MOST_SUBSCRIPTIONS} resources.")
        uris.add(uri)  # first, as an update may come before the answer
        try:
            await session.upstream.subscribe(uri)
        except BaseException:
            uris.discard(uri)
            raise

    async def unsubscribe(self, session: ServerSession, client: Client, uri: str) -> None:
        self._subscribed.get(client, set()).discard(uri)
        if uri not in self._watched(session):
            await session.upstream.unsubscribe(uri)

    async def forget(self, client: Client) -> None:
        """Close a departed client's session, or end its subscriptions in the shared one."""
        uris = self._subscribed.pop(client, set())
        async with self._opening.setdefault(client, asyncio.Lock()):
            own = self._sessions.pop(client, None)
        if own:
            await own.upstream.aclose()
        elif common := self._live(None):
            for uri in uris - self._watched(common):
                with contextlib.suppress(*_REFUSALS):
                    await common.upstream.unsubscribe(uri)

    async def aclose(self) -> None:
        self._closed = True
        await self._background.aclose()
        sessions, self._sessions = [*self._sessions.values(), *self._retired], {}
        await asyncio.gather(*(session.upstream.aclose() for session in sessions))
        await self._closing.finish()

    async def _definitions(self) -> list[JsonObject]:
        """List the tools, in an open session if there is one.

        The shared session comes first, and then the one that last announced a change.
        """
        known = (self._sessions.get(None) if self._stateless else None, self._last_to_change)
        live = (it for it in (*known, *self._sessions.values()) if it and it.upstream.alive)
        session = next(live, None) or await self._open_for(None)
        with self._using(session):
            upstream, asked = session.upstream, time.monotonic()
            definitions = await upstream.list_tools()
        self.tools_expire, self.instructions = asked + upstream.tools_last, upstream.instructions
        return definitions

    def _key(self, requester: Requester | None) -> object:
        """Return the key of the requester's session, which is None for the shared one."""
        if requester is None or self.server.shared:
            return None
        # A server of both eras may put its questions to a client only in that client's era.
        has_both_eras = self._has_handshake and self.server.url
        in_own_era = has_both_eras and requester.peer and not requester.peer.stateless
        return None if self._stateless and not in_own_era else requester.owner

    def _live(self, key: object) -> ServerSession | None:
        session = self._sessions.get(key)
        if session and not session.upstream.alive:
            self._retire(key)
            return None
        return session

    async def _open_for(self, requester: Requester | None) -> ServerSession:
        if requester and self.capabilities is None:
            await self._open_for(None)  # its era decides who gets a session
        key = self._key(requester)
        async with self._opening.setdefault(key, asyncio.Lock()):
            if session := self._live(key):
                return session
            if key is not None and not self._stateless and self._live(None):
                session = self._sessions.pop(None)
            else:
                session = await self._open(key)
            if key is None or not session.upstream.stateless:
                session.owner, self._sessions[key] = key, session
                with self._using(session):
                    await self._prepare(session)
                return session
            self._stateless, self._has_handshake = True, False
            await session.upstream.aclose()
        return await self._open_for(requester)

    async def _open(self, key: object) -> ServerSession:
        eras: tuple[str, ...] = ("handshake", "stateless")
        if self.server.era != "auto":
            eras = (self.server.era,)
        elif self.server.url and key is None:
            # Not on stdio, where some older servers exit on anything but `initialize`.
            eras = eras[::-1]
        self._make_room()
        self._being_opened += 1
        try:
            await self._closing.finish()
            session = await (self._connect(eras) if self.server.url else self._start_process(eras))
        finally:
            self._being_opened -= 1
        if self._closed:
            await session.upstream.aclose()
            raise GatewayError("Twogate is stopping")
        if self.capabilities is not None and not self._sessions:
            self.tools_changed = True  # it may have come back as another version
        if key is None:
            self._stateless = session.upstream.stateless
        self.capabilities = _union(self.capabilities or {}, session.upstream.capabilities)
        if not self._background:
            self._background.start(self._end_idle_sessions())
        return session

    async def _connect(self, eras: tuple[str, ...]) -> ServerSession:
        from twogate.tools.upstream.remote import connect  # the SDK takes a second to import

        server = self.server
        auth = self._auth(server) if self._auth else None
        try:
            return ServerSession(await connect(server, self._limits, eras, auth))
        except UpstreamError as error:
            raise GatewayError(f"the server {server.name!r} did not connect: {error}") from error

    async def _start_process(self, eras: tuple[str, ...]) -> ServerSession:
        server = self.server
        argv, askable = (server.command, *server.args), dict(ASKABLE)
        if any("server-filesystem" in word for word in argv):
            # It would swap its folders for the client's, and so open other files than were judged.
            del askable["roots"]
        try:
            executor = await self._isolator.server_executor(server)
            with executor.watch("\n".join(argv)) as refusals:
                process = await StdioProcess.start(executor, argv, str(server.cwd))
                upstream = Upstream(PipeLink(process, self._limits), askable)
                await upstream.open(eras)
                return ServerSession(upstream, process)
        except GatewayError as error:
            raise GatewayError(f"the server {server.name!r} did not start: {error}") from error
        except UpstreamError as error:
            said, ending = process.error_output(), process.ending.result()
            isolation = refusals.judge(said, failed=True, ending=ending).isolation
            cause = _START_FAILURES.get(ending.code, error)
            parts = [f"the server {server.name!r} did not start: {cause}."]
            if isolation.blocked:
                parts += [f"Its {described(isolation)}.", advice(isolation)]
            parts += [f"It said: {said}"] if said else []
            raise GatewayError(" ".join(parts)) from error

    async def _prepare(self, session: ServerSession) -> None:
        await session.upstream.watch_changes(functools.partial(self._on_notice, session))
        for uri in self._watched(session):
            with contextlib.suppress(*_REFUSALS):
                await session.upstream.subscribe(uri)

    async def _set_level(self, session: ServerSession, requester: Requester) -> None:
        upstream, session.log_level = session.upstream, requester.log_level
        if session.owner is not None and "logging" in upstream.capabilities:
            with contextlib.suppress(*_REFUSALS):
                await upstream.request_briefly("logging/setLevel", {"level": requester.log_level})

    def _make_room(self) -> None:
        most = self._limits.upstream_sessions
        owned = [it for it in self._sessions.values() if it.owner is not None]
        if len(owned) + self._being_opened < most:
            return
        if not (unused := [session for session in owned if not session.users]):
            raise GatewayError(
                f"all {most} sessions of the server {self.server.name!r} are busy "
                "(limits.upstream_sessions)"
            )
        self._retire(min(unused, key=lambda it: (it.upstream.alive, it.last_used)).owner)

    async def _end_idle_sessions(self) -> None:
        """Close idle sessions, except the last, so that a lone client never loses its state."""
        idle = self._limits.upstream_idle
        while True:
            await asyncio.sleep(idle / 4)
            for session in sorted(self._sessions.values(), key=lambda it: it.last_used):
                unused = not session.users and time.monotonic() - session.last_used > idle
                needed = session.owner is None or len(self._sessions) == 1 or self._watched(session)
                if unused and not needed:
                    self._retire(session.owner)

    def _retire(self, key: object) -> None:
        """Stop handing a session out, and close it once its requests have ended."""
        session = self._sessions.pop(key)
        self._retired.add(session)
        self._close_if_done(session)

    def _close_if_done(self, session: ServerSession) -> None:
        if not session.users and session in self._retired:
            self._retired.remove(session)
            self._closing.start(session.upstream.aclose())

    @contextlib.contextmanager
    def _using(self, session: ServerSession) -> Iterator[None]:
        session.users += 1
        try:
            yield
        finally:
            session.users -= 1
            session.last_used = time.monotonic()
            self._close_if_done(session)

    def _subscribers(self, session: ServerSession) -> dict[Client, set[str]]:
        if session.owner is not None:
            return {who: uris for who, uris in self._subscribed.items() if who is session.owner}
        if not (session.upstream.stateless or self.server.shared):
            return {}
        return {who: uris for who, uris in self._subscribed.items() if who not in self._sessions}

    def _watched(self, session: ServerSession) -> set[str]:
        return {uri for uris in self._subscribers(session).values() for uri in uris}

    def _on_notice(self, session: ServerSession, method: str, params: JsonObject) -> None:
        if method == "notifications/tools/list_changed":
            self.tools_changed, self._last_to_change = True, session
            self._clients.announce(method)
        elif method in _OTHER_LIST_CHANGES:
            self._clients.announce(method, only=session.owner)
        elif method == "notifications/resources/updated" and isinstance(params.get("uri"), str):
            for client, uris in self._subscribers(session).items():
                # The update may be to a part of what was subscribed to.
                if any(f"{params['uri']}/".startswith(f"{uri.rstrip('/')}/") for uri in uris):
                    self._clients.tell(client, method, params)


def _union(known: JsonObject, more: JsonObject) -> JsonObject:
    both = {name: (object_at(known, name), object_at(more, name)) for name in (*known, *more)}
    return {
        name: {**old, **{k: v for k, v in new.items() if v}} for name, (old, new) in both.items()
    }
