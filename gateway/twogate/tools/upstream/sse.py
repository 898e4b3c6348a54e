"""The link to a server of the older HTTP+SSE transport, which the SDK carries."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.shared._per_request_error import PerRequestError  # noqa: PLC2701 - it has no public name
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter
from pydantic import ValidationError

from twogate.config.settings import Limits, Server
from twogate.diagnostics import log
from twogate.errors import TwogateError
from twogate.mcp.messages import cancellation
from twogate.model import JsonObject
from twogate.threads import at_once_or_in_thread
from twogate.tools.upstream import web
from twogate.tools.upstream.link import GONE, Link, SessionExpired, UpstreamLost, too_large
from twogate.tools.upstream.results import as_message, decode, quoted
from twogate.tools.upstream.tasks import BackgroundTasks

_MOST_QUEUED = 1000
_on_sdk_error: ContextVar[Callable[[str], None] | None] = ContextVar("on_sdk_error", default=None)


def _divert(record: logging.LogRecord) -> bool:
    """Keep the SDK from logging for a link of ours: it would quote a server's text unmasked."""
    if (report := _on_sdk_error.get()) and record.levelno >= logging.ERROR:
        report(record.getMessage())
    return report is None


logging.getLogger("mcp.client.sse").addFilter(_divert)


class _Client(httpx2.AsyncClient):
    """Words each failure, and fails only that request: the SDK would stop posting in silence."""

    def __init__(self, server: Server, max_bytes: int, auth: httpx2.Auth | None) -> None:
        super().__init__(**web.client_options(server, auth))
        self._server, self._max_bytes = server, max_bytes

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = await super().send(request, **options)
            if request.method == "GET" and web.is_stream(response):
                web.check_unpacked(response)
                return response
            async with contextlib.aclosing(response):
                body = await web.read_body(response, self._max_bytes)
            return self._without_body(request, response, body)
        except web.FAILURES as error:
            raise PerRequestError(web.broken(error)) from error
        except TwogateError as error:
            raise PerRequestError(error) from error

    def _without_body(
        self, request: httpx2.Request, response: httpx2.Response, body: bytes
    ) -> httpx2.Response:
        status, is_post = response.status_code, request.method == "POST"
        if moved := response.next_request:
            if status not in (307, 308) or web.origin(moved.url) != web.origin(request.url):
                raise web.not_followed(moved.url)
        elif is_post and status == 404:
            raise SessionExpired("the server no longer takes this session (HTTP 404)")
        elif not response.is_success:
            raise web.failure(response, web.reason_in(response, body), self._server)
        elif not is_post:
            raise UpstreamLost("the server opened no stream of events; try it without `type: sse`")
        emptied = httpx2.Response(status, request=request)
        emptied.next_request = moved
        return emptied


class SseLink(Link):
    """One stream of events is one session. Messages are posted to the address that it names."""

    def __init__(self, server: Server, limits: Limits, auth: httpx2.Auth | None = None) -> None:
        super().__init__(limits)
        self._url, self._client = server.url, _Client(server, limits.upstream_result, auth)
        self._outbox: asyncio.Queue[JsonObject] = asyncio.Queue()
        self._is_open = False
        self._failure: Exception | None = None
        self._background = BackgroundTasks()
        self._running = self._background.start(self._run())

    def _begin(self, request: JsonObject, body: bytes, schema: JsonObject | None) -> None:
        if self._failure:
            self.lose(request["id"], self._failure)
        else:
            self._outbox.put_nowait(request)

    def _abandon(self, request_id: int) -> None:
        self._outbox.put_nowait(cancellation(request_id))

    async def send(self, message: JsonObject) -> None:
        if self._outbox.qsize() < _MOST_QUEUED:
            self._outbox.put_nowait(message)

    async def aclose(self) -> None:
        await super().aclose()
        self.alive = False
        await self._background.aclose()

    def _fail(self, error: Exception) -> None:
        self.alive, self._failure = False, self._failure or error
        self.lose(None, self._failure)

    def _sdk_failed(self, cause: str) -> None:
        if not self._is_open:  # the SDK would now wait for ever
            self._fail(UpstreamLost(f"the server named no address to post to ({quoted(cause)})"))

    async def _run(self) -> None:
        _on_sdk_error.set(self._sdk_failed)
        most = self.limits.upstream_result
        try:
            async with sse_client(
                self._url, httpx_client_factory=self._give_client, max_sse_event_size=most
            ) as (incoming, outgoing):
                self._is_open = True
                self._background.start(self._post(outgoing))
                async for item in incoming:
                    await self._take(item)
        except* PerRequestError as group:
            self._fail(group.exceptions[0].args[0])
        except* httpx2.SSEError:
            self._fail(UpstreamLost(too_large(most)))
        except* (*web.FAILURES, RuntimeError):  # the last if the stream ends before it opens
            pass
        finally:
            self._fail(UpstreamLost(GONE))

    def _give_client(self, *_: object, **__: object) -> httpx2.AsyncClient:
        return self._client

    async def _post(self, outgoing: Any) -> None:
        try:
            while True:
                message = jsonrpc_message_adapter.validate_python(await self._outbox.get())
                await outgoing.send(SessionMessage(message))
        except Exception:  # noqa: BLE001 - whatever stops the posting ends the session
            self._fail(UpstreamLost(GONE))

    async def _take(self, item: SessionMessage | Exception) -> None:
        if isinstance(item, ValidationError):
            message = await _read_anyway(item)
        elif isinstance(item, Exception):
            return  # the stream has broken, and ends next
        elif isinstance(unsent := getattr(item.metadata, "cause", None), PerRequestError):
            self.alive = self.alive and not isinstance(unsent.args[0], UpstreamLost)
            self.lose(item.message.model_dump()["id"], unsent.args[0])
            return
        else:
            message = as_message(item.message.model_dump(by_alias=True, exclude_unset=True))
        if message is None:
            log.warning("skipped an event of a server that is not JSON-RPC")
        elif "method" in message or message.get("id") is not None:
            self._receive(message)


async def _read_anyway(refusal: ValidationError) -> JsonObject | None:
    """Read what the SDK refused and the other transports take, such as an id of `1.0`."""
    for fault in refusal.errors():
        if fault["type"] in ("json_invalid", "string_unicode"):
            return await at_once_or_in_thread(decode, str(fault["input"]).encode(errors="replace"))
        if fault["type"] == "missing" and len(fault["loc"]) == 2:  # its input is the whole message
            return as_message(fault["input"])
    return None
