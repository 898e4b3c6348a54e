"""MCP over stdio. Unlike the SDK's transport, it reads strictly and answers every bad line."""

import asyncio
import contextlib
from typing import Any

from twogate.approvals.waiting import APPROVAL_WAIT
from twogate.config.folders import local_authentication
from twogate.config.settings import Settings
from twogate.entrances.garbage_collection import tune_for_serving
from twogate.entrances.mcp.connection import Connection, Exchange, Terms, closed_error
from twogate.entrances.mcp.server import handshake_terms, is_stateless, respond, stateless_terms
from twogate.entrances.stdio import Input, Output
from twogate.errors import UsageError
from twogate.mcp import messages
from twogate.mcp.messages import Message, RpcError, response
from twogate.mcp.protocol import INVALID_PARAMS
from twogate.model import Caller, JsonObject
from twogate.pipeline.gateway import Gateway

GRACE = 10.0
"""Seconds that requests in flight may still take once the input has ended."""
_NO_TERMS = Terms("", False, "", {})


async def serve_stdio(settings: Settings, caller: Caller, source: Input, output: Output) -> None:
    """Open a gateway, and serve one MCP client until its input ends."""
    async with Gateway.open(settings, default_wait=APPROVAL_WAIT) as gateway:
        tune_for_serving()
        await _Transport(gateway, caller, output).serve(source)


class _Transport:
    def __init__(self, gateway: Gateway, caller: Caller, output: Output) -> None:
        self._gateway, self._caller, self._output = gateway, caller, output
        self._client, self._authenticated = Connection(gateway), local_authentication()
        self._client.push = self._send
        self._last_terms = _NO_TERMS
        self._unanswered: dict[asyncio.Task[None], Message] = {}
        self._broken: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def serve(self, source: Input) -> None:
        """Run until the input ends and its requests are answered, or the output fails."""
        reading = asyncio.create_task(self._read(source))
        try:
            either: list[asyncio.Future[Any]] = [reading, self._broken]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            (self._broken if self._broken.done() else reading).result()
        finally:
            reading.cancel()
            await self._client.aclose()

    async def _send(self, message: JsonObject) -> None:
        try:
            await self._output.write(message)
        except (ConnectionError, UsageError) as error:
            if not self._broken.done():
                self._broken.set_exception(error)

    async def _read(self, source: Input) -> None:
        limits = self._gateway.settings.limits
        async for line in source.lines(limits.request):
            message = messages.read(line, limits)
            try:
                self._accept(message)
            except RpcError as error:
                await self._send(response(message.id, message.fault or error))
        self._gateway.waiting.stop()
        self._client.end_input()
        if self._unanswered:
            await asyncio.wait(self._unanswered, timeout=GRACE)
        for task, message in list(self._unanswered.items()):
            if task.cancel():
                await self._send(response(message.id, closed_error()))

    def _accept(self, message: Message) -> None:
        if not message.wants_reply:
            self._client.receive(message)
            return
        terms = self._terms(message)
        if terms is not _NO_TERMS:
            self._last_terms = terms
        exchange = Exchange(
            self._client, message, terms, self._caller, self._authenticated, self._send
        )
        task = self._client.start(self._answer(exchange), message.id)
        self._unanswered[task] = message
        task.add_done_callback(self._unanswered.pop)

    def _terms(self, message: Message) -> Terms:
        if message.fault:  # what it says of its era may be in the part that is lost
            with contextlib.suppress(RpcError):
                return stateless_terms(message)
            return self._last_terms
        if message.method == "initialize":
            self._client.handshake = handshake_terms(message)
        elif is_stateless(message):
            return stateless_terms(message)
        elif self._client.handshake is None and message.method != "ping":
            raise RpcError(INVALID_PARAMS, "Send 'initialize' before any other request.")
        return self._client.handshake or _NO_TERMS

    async def _answer(self, exchange: Exchange) -> None:
        await self._send(await respond(exchange))
