"""JSON-RPC messages to and from a remote server, over Streamable HTTP in either era."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping

import httpx2
from mcp.shared import inbound

from twogate.config.settings import Limits, Server
from twogate.diagnostics import log
from twogate.errors import GatewayError, TwogateError
from twogate.mcp.messages import cancellation
from twogate.mcp.methods import SESSION_HEADER, VERSION_HEADER
from twogate.mcp.protocol import PROTOCOL_VERSION_META_KEY
from twogate.model import JsonObject
from twogate.threads import at_once_or_in_thread
from twogate.tools.upstream import web
from twogate.tools.upstream.link import (
    GONE,
    NOT_ADMITTED,
    UNREADABLE,
    Link,
    SessionExpired,
    UpstreamLost,
    encode,
    too_large,
)
from twogate.tools.upstream.results import decode, quoted
from twogate.tools.upstream.tasks import BackgroundTasks

_MOST_REDIRECTS = 3
_TO_NOTIFY, _TO_CLOSE = 10.0, 2.0


class EventReader:
    """Reads one stream of events, which a server may spread over several responses."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.last_id = ""
        self.skipped = False
        """Set by the caller when it cannot parse an event."""
        self.pause = 1.0
        """Seconds to wait before asking for the rest of the stream."""

    async def read(self, response: httpx2.Response) -> AsyncIterator[bytes]:
        """Yield the data of each event that has any."""
        response.encoding = "utf-8-sig"  # the standard's, whatever charset the server names
        try:
            async for event in httpx2.EventSource(response, self._max_bytes):
                if event.id and event.id.isascii() and event.id.isprintable():  # for a header
                    self.last_id = event.id.strip()
                if event.retry is not None:
                    self.pause = min(max(event.retry, 50), 30_000) / 1000
                if event.data and not event.data.isspace():
                    yield event.data.encode()
        except httpx2.SSEError as error:
            raise UpstreamLost(too_large(self._max_bytes)) from error


class HttpLink(Link):
    def __init__(self, server: Server, limits: Limits, auth: httpx2.Auth | None = None) -> None:
        super().__init__(limits)
        self._server = server
        self._url, self._max_bytes = httpx2.URL(server.url), limits.upstream_result
        self._stateless = False
        self._session: dict[str, str] = {}
        self._requests: dict[int, asyncio.Task[None]] = {}
        self._background = BackgroundTasks()
        self._client = httpx2.AsyncClient(**web.client_options(server, auth))

    def set_version(self, version: str, *, stateless: bool) -> None:
        self._stateless = stateless
        if not stateless:
            self._session[VERSION_HEADER] = version
            self._background.start(self._read_notifications())

    def _begin(self, request: JsonObject, body: bytes, schema: JsonObject | None) -> None:
        exchange = self._exchange(request, body, schema)
        self._requests[request["id"]] = self._background.start(exchange)

    def _abandon(self, request_id: int) -> None:
        # In the stateless era, closing the response is the cancellation.
        if task := self._requests.pop(request_id, None):
            task.cancel()
        if self.alive and not self._stateless:
            self._background.start(self.send(cancellation(request_id)))

    async def send(self, message: JsonObject) -> None:
        await self._try_to_send("POST", encode(message), _TO_NOTIFY)

    async def aclose(self) -> None:
        await super().aclose()
        self.alive = False
        await self._background.aclose()
        if SESSION_HEADER in self._session:
            await self._try_to_send("DELETE", None, _TO_CLOSE)
        await self._client.aclose()

    async def _try_to_send(self, method: str, body: bytes | None, seconds: float) -> None:
        with contextlib.suppress(TwogateError, *web.FAILURES):
            async with asyncio.timeout(seconds), self._response(method, {}, body):
                pass

    @contextlib.asynccontextmanager
    async def _response(
        self, method: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> AsyncIterator[httpx2.Response]:
        if self._client.is_closed:
            raise UpstreamLost(GONE)
        kinds = {"accept": f"application/json, {web.EVENTS}", "content-type": "application/json"}
        headers = {**(kinds if body else {"accept": web.EVENTS}), **self._session, **headers}
        url = self._url
        for _ in range(_MOST_REDIRECTS + 1):
            async with self._client.stream(method, url, headers=headers, content=body) as response:
                if not response.has_redirect_location:
                    web.check_unpacked(response)
                    yield response
                    return
            url = url.join(response.headers["location"])
            if response.status_code not in (307, 308) or web.origin(url) != web.origin(self._url):
                break
        raise web.not_followed(url)

    async def _exchange(self, request: JsonObject, body: bytes, schema: JsonObject | None) -> None:
        """Post a request, and fail it afterwards unless it has had its answer."""
        failure: Exception = UpstreamLost("the server's answer ended without a result")
        try:
            await self._post(request, body, schema)
        except TwogateError as error:
            failure = error
        except web.FAILURES as error:
            failure, self.alive = web.broken(error), False
        finally:
            self._requests.pop(request["id"], None)
            self.lose(request["id"], failure)

    async def _post(self, request: JsonObject, body: bytes, schema: JsonObject | None) -> None:
        via, events = request["id"], EventReader(self._max_bytes)
        async with self._response("POST", _routing(request, schema), body) as response:
            if request["method"] == "initialize" and SESSION_HEADER in response.headers:
                self._session[SESSION_HEADER] = response.headers[SESSION_HEADER]
            if not web.is_stream(response):
                await self._take_body(response, via)
                return
            answered = await self._follow(response, events, via)
        # A handshake-era server may close a stream, and go on with it when asked.
        while not answered and events.last_id and not self._stateless:
            await asyncio.sleep(events.pause)
            try:
                async with self._response("GET", {"last-event-id": events.last_id}) as response:
                    if not web.is_stream(response):
                        break
                    answered = await self._follow(response, events, via)
            except GatewayError as error:  # a sign-in has ended, but the server has the request
                raise UpstreamLost(str(error)) from error

        if not answered and events.skipped:
            raise UpstreamLost(UNREADABLE)
        self.alive = self.alive and answered

    async def _take_body(self, response: httpx2.Response, via: int) -> None:
        status, body = response.status_code, await web.read_body(response, self._max_bytes)
        message = await at_once_or_in_thread(decode, body, via) or {}
        is_error = "error" in message and "method" not in message
        said = message["error"]["message"] if is_error else web.reason_in(response, body)
        if status in NOT_ADMITTED:  # a JSON-RPC error in its body is not the tool's
            raise web.failure(response, said, self._server)
        if "method" not in message and message.get("id") == via and status != 404:
            self._receive(message, via)
        elif status in (400, 404) and SESSION_HEADER in self._session:
            # Many servers say 400 where the protocol says 404, but only 404 says that nothing ran.
            self.alive = False
            kind = SessionExpired if status == 404 else UpstreamLost
            raise kind(f"the server no longer takes this session (HTTP {status})")
        elif is_error and status < 500:
            self._receive({**message, "id": via}, via)
        elif status < 300:
            raise UpstreamLost(UNREADABLE)
        else:
            raise web.failure(response, said, self._server)

    async def _follow(
        self, response: httpx2.Response, events: EventReader, via: int | None
    ) -> bool:
        """Pass on a stream's messages, and tell whether the answer to `via` was among them."""
        async with contextlib.aclosing(response):
            async for data in events.read(response):
                if (message := await at_once_or_in_thread(decode, data)) is None:
                    events.skipped = True
                    start = quoted(data[:800].decode(errors="replace"))
                    log.warning("skipped an event of a server", data=start)
                elif "method" in message:
                    self._receive(message, via)
                elif via is not None and message.get("id") in (via, None):
                    self._receive({**message, "id": via}, via)
                    return True
        return False

    async def _read_notifications(self) -> None:
        """Keep a GET stream open for the messages that belong to no request."""
        pause = 1.0
        while self.alive:
            with contextlib.suppress(TwogateError, *web.FAILURES):
                async with self._response("GET", {}) as response:
                    if web.is_stream(response):
                        pause = 1.0
                        await self._follow(response, EventReader(self._max_bytes), None)
                    elif response.status_code < 500 and response.status_code not in (409, 429):
                        return
            await asyncio.sleep(pause)
            pause = min(pause * 2, 60)


def _routing(request: JsonObject, schema: JsonObject | None) -> dict[str, str]:
    """Return the headers in which the stateless era repeats parts of the body."""
    method, params = request["method"], request["params"]
    if not (version := params.get("_meta", {}).get(PROTOCOL_VERSION_META_KEY)):
        return {}
    headers = {VERSION_HEADER: version, "mcp-method": method}
    if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(method)), str):
        headers["mcp-name"] = inbound.encode_header_value(name)
    if schema and inbound.find_invalid_x_mcp_header(schema) is None:
        headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), params["arguments"])
    return headers
