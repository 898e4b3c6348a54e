"""`/mcp`: MCP's Streamable HTTP, in both eras. A session is one principal's, and ends if idle."""

import asyncio
import contextlib
import importlib
import secrets
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from twogate.entrances.call_shapes import MAX_NAME
from twogate.entrances.http.access import IDENTITY
from twogate.entrances.http.guard import IDENTIFY, REFUSED
from twogate.entrances.http.limits import LoadLimits, Refusal
from twogate.entrances.http.mcp_reply import McpReply
from twogate.entrances.mcp.connection import Connection, Exchange, Terms
from twogate.entrances.mcp.server import handshake_terms, is_stateless, respond, stateless_terms
from twogate.formats.lines import Line
from twogate.mcp import messages, protocol
from twogate.mcp.messages import Message, RpcError, object_at, response
from twogate.mcp.methods import CALL_TOOL, LISTEN, SESSION_HEADER, VERSION_HEADER
from twogate.model import Caller, Role
from twogate.pipeline.gateway import Gateway
from twogate.telemetry.slots import SLOT
from twogate.threads import at_once_or_in_thread, in_thread

IDLE = 3600.0
"""Seconds that a client is kept while it has no request or stream open."""
IDLE_AFTER_HANGING_UP = 60.0
"""The same, once it has dropped its stream of notifications, which a live client opens again."""
MOST_FOR_ONE, MOST = 64, 1024

Key: TypeAlias = tuple[str, bool, str]
"""The principal, whether the client is stateless, and its Twogate or MCP session id."""
_LARGEST_NOTICE = 4096
_STATELESS_STATUS = {
    protocol.METHOD_NOT_FOUND: 404,
    protocol.MISSING_REQUIRED_CLIENT_CAPABILITY: 400,
}


class McpSession(Connection):
    """One client, with what decides when it expires."""

    open_requests, hung_up = 0, False
    expiry: asyncio.TimerHandle | None = None

    def __init__(self, gateway: Gateway, key: Key) -> None:
        super().__init__(gateway)
        self.key = key
        self.callers: set[Caller] = set()
        """The Twogate sessions that it has acted in, if it is of the handshake era."""


class McpSessions:
    """The open sessions, within a limit for each principal and one for all."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._all: dict[Key, McpSession] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def find(self, key: Key) -> McpSession | None:
        return self._all.get(key)

    def open(self, key: Key) -> McpSession:
        """Open a session. At a limit, close the principal's own idlest one, or raise 429."""
        own = [session for session in self._all.values() if session.key[0] == key[0]]
        if len(own) >= MOST_FOR_ONE or len(self._all) >= MOST:
            idle = [(each.expiry.when(), each.key) for each in own if each.expiry]
            if not idle:
                cause = "too many MCP sessions are in use; end one first"
                raise HTTPException(429, cause, {"retry-after": "5"})
            self.end(self._all[min(idle)[1]])
        session = self._all[key] = McpSession(self._gateway, key)
        return session

    @contextlib.contextmanager
    def using(self, session: McpSession) -> Iterator[None]:
        """Keep a session from expiring during a request."""
        if session.expiry:
            session.expiry.cancel()
        session.expiry, session.hung_up = None, False
        session.open_requests += 1
        try:
            yield
        finally:
            session.open_requests -= 1
            if not session.open_requests and self._all.get(session.key) is session:
                idle = IDLE_AFTER_HANGING_UP if session.hung_up else IDLE
                session.expiry = asyncio.get_running_loop().call_later(idle, self.end, session)

    def end(self, session: McpSession) -> asyncio.Task[None]:
        del self._all[session.key]
        if session.expiry:
            session.expiry.cancel()
        closing = asyncio.create_task(self._close(session))
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
        return closing

    async def _close(self, session: McpSession) -> None:
        await session.aclose()
        # Several clients may act in one session, which ends when the last of them leaves.
        for caller in session.callers.difference(*(each.callers for each in self._all.values())):
            await self._gateway.isolator.end_session(caller)

    def end_input(self) -> None:
        for session in self._all.values():
            session.end_input()

    async def aclose(self) -> None:
        for session in list(self._all.values()):
            self.end(session)
        await asyncio.gather(*self._closing)


class McpEndpoint:
    """The ASGI application behind `/mcp`."""

    def __init__(self, gateway: Gateway, limits: LoadLimits) -> None:
        self._gateway, self._limits = gateway, limits
        self.sessions = McpSessions(gateway)
        self._has_sdk = False

    def largest_follow_up(self, scope: Scope) -> int:
        """Return how large a cancellation or an answer from this client could be, or 0."""
        session = self._known_session(Request(scope))
        if session and (session.questions or session.suspended):
            return self._gateway.settings.limits.request
        return _LARGEST_NOTICE if session and session.handshake else 0

    def _known_session(self, request: Request) -> McpSession | None:
        who = request.scope[IDENTITY]
        if name := request.headers.get(SESSION_HEADER):
            return self.sessions.find((who.principal.id, False, name))
        session_id = request.query_params.get("session_id", who.session_id)
        return self.sessions.find((who.principal.id, True, session_id))

    def _check_room(self, request: Request, message: Message) -> None:
        """Refuse new work that is over a limit.

        The guard lets a body in past a limit, since it may be a cancellation or an answer.
        """
        if (refusal := request.scope.get(REFUSED)) and message.wants_reply:
            session = self._known_session(request) if is_stateless(message) else None
            if not (session and session.resumes(message)):
                raise refusal
        slot = SLOT.get()
        if message.method == LISTEN and slot and not slot.move(self._limits.streams):
            raise Refusal("overload")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, reply = Request(scope, receive), McpReply(receive, send)
        message = Message(None, None)
        body = await request.body()
        try:
            _check(request)
            if request.method == "POST":
                limits = self._gateway.settings.limits
                message = await at_once_or_in_thread(messages.read, Line(body), limits)
                self._check_room(request, message)
                await self._post(request, message, reply)
            elif request.method == "GET":
                await self._push(request, self._session(request), reply)
            else:
                await asyncio.shield(self.sessions.end(self._session(request)))
                await reply.finish(None)
        except RpcError as error:
            await reply.finish(response(message.id, message.fault or error), 400)
        except HTTPException as error:
            self._limits.count(error)
            reply.headers += [(k.encode(), v.encode()) for k, v in (error.headers or {}).items()]
            refusal = message.fault or RpcError(protocol.INVALID_REQUEST, error.detail)
            await reply.finish(response(message.id, refusal), error.status_code)

    async def _post(self, request: Request, message: Message, reply: McpReply) -> None:
        caller, version = _caller(request), request.headers.get(VERSION_HEADER)
        if is_stateless(message) or version not in (None, *protocol.HANDSHAKE_PROTOCOL_VERSIONS):
            if not message.wants_reply:
                return await reply.finish(None, 202)
            if not self._has_sdk:  # loading it takes as long as hundreds of calls do
                await in_thread(importlib.import_module, "mcp.shared.inbound")
                self._has_sdk = True
            terms = self._stateless_terms(request, message, caller)
            key = (caller.principal.id, True, caller.session_id)
            session = self.sessions.find(key) or self.sessions.open(key)
        elif message.method == "initialize" and message.wants_reply and not message.fault:
            terms, name = handshake_terms(message), secrets.token_urlsafe(32)
            session = self.sessions.open((caller.principal.id, False, name))
            session.handshake = terms
            reply.headers.append((SESSION_HEADER.encode(), name.encode()))
        else:
            session = self._session(request)
            assert session.handshake is not None
            terms = session.handshake
            if message.method == CALL_TOOL:
                session.callers.add(caller)
        with self.sessions.using(session):
            if not message.wants_reply:
                session.receive(message)
                return await reply.finish(None, 202)
            authenticated = request.scope[IDENTITY].authenticated
            exchange = Exchange(session, message, terms, caller, authenticated, reply.put)
            return await self._answer(request, exchange, reply)

    async def _answer(self, request: Request, exchange: Exchange, reply: McpReply) -> None:
        message, stateless = exchange.message, exchange.stateless
        # Stateless clients that share a token also share request ids.
        cancelled_by = None if stateless else message.id
        work = exchange.client.start(respond(exchange), cancelled_by)

        async def on_silence() -> None:
            if message.method != LISTEN:
                await exchange.keep_alive()
            elif not await self._may_continue(request):
                work.cancel()

        try:
            if not await reply.follow(work, on_silence):
                return
        finally:
            exchange.cut_off()
            if stateless:
                work.cancel()
        if work.cancelled():
            cancelled = RpcError(protocol.CONNECTION_CLOSED, "The request was cancelled")
            await reply.finish(response(message.id, cancelled))
            return
        answer = work.result()
        code = answer.get("error", {}).get("code")
        status = _STATELESS_STATUS.get(code, 200) if stateless else 200
        await reply.finish(answer, 400 if code and message.fault else status)

    async def _push(self, request: Request, session: McpSession, reply: McpReply) -> None:
        """Serve the GET stream of notifications, until a newer one replaces it."""
        put = session.push = reply.put
        ended = session.start(session.ending.wait())

        async def on_silence() -> None:
            if session.push is not put or not await self._may_continue(request):
                ended.cancel()

        with self.sessions.using(session):
            try:
                await reply.stream(b": open\n\n")
                stayed = await reply.follow(ended, on_silence)
            finally:
                ended.cancel()
            if session.push is put:
                session.push, session.hung_up = None, not stayed
            await reply.finish(None)

    async def _may_continue(self, request: Request) -> bool:
        """Tell whether a stream's token is still valid and the service is not stopping."""
        with contextlib.suppress(HTTPException):
            await request.scope[IDENTIFY]()
            return not self._gateway.waiting.has_stopped
        return False

    def _session(self, request: Request) -> McpSession:
        if not request.headers.get(SESSION_HEADER):
            raise HTTPException(400, "send 'initialize' first, and then its Mcp-Session-Id")
        if (session := self._known_session(request)) is None:
            raise HTTPException(404, "you have no such MCP session; send 'initialize' again")
        return session

    def _stateless_terms(self, request: Request, message: Message, caller: Caller) -> Terms:
        from mcp.shared import inbound  # here, as in `stateless_terms`

        headers = request.headers
        if message.fault:
            with contextlib.suppress(RpcError):
                return stateless_terms(message)
            return Terms(headers.get(VERSION_HEADER, ""), True, "", {})
        if twice := inbound.find_duplicated_routing_header(headers.items()):
            raise RpcError(protocol.HEADER_MISMATCH, f"the header {twice} appears more than once")
        terms = stateless_terms(message, dict(headers.items()))
        name = message.params.get("name") if message.method == CALL_TOOL else None
        if tool := next((t for t in self._gateway.tools.known_to(caller) if t.name == name), None):
            schema = tool.definition.get("inputSchema")
            arguments = object_at(message.params, "arguments")
            if mismatch := inbound.validate_mcp_param_headers(schema, arguments, headers):
                raise RpcError(mismatch.code, mismatch.message)
        return terms


def _check(request: Request) -> None:
    if Role.AGENT not in request.scope[IDENTITY].roles:
        raise HTTPException(403, f"this needs the role {Role.AGENT}")
    in_session = request.method in ("GET", "DELETE") and SESSION_HEADER in request.headers
    if request.method != "POST" and not in_session:
        cause = "use POST; GET and DELETE need an Mcp-Session-Id"
        raise HTTPException(405, cause, {"allow": "POST"})
    accepted = request.headers.get("accept", "*/*").lower()
    takes_streams = any(kind in accepted for kind in ("text/event-stream", "text/*", "*/*"))
    if request.method != "DELETE" and not takes_streams:
        raise HTTPException(406, "send `Accept: application/json, text/event-stream`")


def _caller(request: Request) -> Caller:
    who = request.scope[IDENTITY]
    query: Mapping[str, str] = request.query_params if request.scope["query_string"] else {}
    session_id = query.get("session_id", who.session_id)
    if not 0 < len(session_id) <= MAX_NAME:
        raise HTTPException(400, f"session_id takes 1 to {MAX_NAME:,} characters")
    return Caller(who.principal, session_id)
