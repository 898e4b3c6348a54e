"""JSON-RPC with a server's process, on the MCP SDK's dispatcher.

The SDK's typed session is not used: it drops unknown fields, and rejects a whole tool list for
one bad entry.
"""

import asyncio
import contextlib
import itertools
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import anyio
import structlog
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp.shared.message import SessionMessage
from mcp_types import (
    CLIENT_CAPABILITIES_META_KEY,
    CLIENT_INFO_META_KEY,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    PROTOCOL_VERSION_META_KEY,
    ErrorData,
    JSONRPCError,
    JSONRPCMessage,
    jsonrpc_message_adapter,
)
from mcp_types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION

from twogate import __version__
from twogate.model import JsonObject
from twogate.text import shorten, visible
from twogate.tools.upstream_framing import CHUNK, Line, LineSplitter

log = structlog.get_logger()

_CLIENT = {"name": "twogate", "version": __version__}
_GONE = "the server exited or closed its connection"
_ANSWER = re.compile(rb'"jsonrpc"\s*:|\A\s*\{\s*(?:"id"\s*:[^,]{1,40},\s*)?"result"\s*:')
_REQUEST = re.compile(rb'[^{]*\{[^{]*"method"\s*:')
_SECOND_CHANCE = 0.5
"""Seconds left for a proper answer, since what looked like a broken one may be debug output."""


@dataclass
class _Waiter:
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    cause: str = _GONE

    def give_up(self, cause: str) -> None:
        self.cause = cause
        self.scope.deadline = min(self.scope.deadline, anyio.current_time() + _SECOND_CHANCE)


class Link:
    """Requests raise ConnectionError when no answer can come."""

    def __init__(
        self, stdin: asyncio.StreamWriter, stdout: asyncio.StreamReader, max_bytes: int
    ) -> None:
        self.alive = True
        self._stdin, self._stdout, self._max_bytes = stdin, stdout, max_bytes
        self._ids = itertools.count(1)
        self._waiters: dict[int, _Waiter] = {}
        self._envelope: JsonObject = {}
        self._running = asyncio.Event()
        self._inbox, received = anyio.create_memory_object_stream[SessionMessage | Exception]()
        # Unbounded, so that cancelling a call never waits for a server that has stopped reading.
        to_send, self._outbox = anyio.create_memory_object_stream[SessionMessage](math.inf)
        self._dispatcher: JSONRPCDispatcher[Any] = JSONRPCDispatcher(received, to_send)
        # The SDK's scopes must be left by the task that entered them.
        self._task = asyncio.create_task(self._run())

    async def handshake(self) -> None:
        """Open with `initialize`: some older servers exit, or stay silent, on anything else."""
        await self._running.wait()
        hello = {"protocolVersion": LATEST_HANDSHAKE_VERSION, "capabilities": {}}
        welcome = await self.request("initialize", {**hello, "clientInfo": _CLIENT})
        if not isinstance(welcome, ErrorData):
            await self._dispatcher.notify("notifications/initialized", None)
            return
        self._envelope = {
            PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
            CLIENT_CAPABILITIES_META_KEY: {},
            CLIENT_INFO_META_KEY: _CLIENT,
        }
        found = await self.request("server/discover", {})
        versions = None if isinstance(found, ErrorData) else found.get("supportedVersions")
        if not isinstance(versions, list) or LATEST_MODERN_VERSION not in versions:
            raise ConnectionError(f"the server refused the handshake: {quoted(welcome.message)}")

    async def request(self, method: str, params: JsonObject) -> JsonObject | ErrorData:
        request_id, waiter = next(self._ids), _Waiter()
        self._waiters[request_id] = waiter
        options = CallOptions(request_id=request_id, cancel_on_abandon=method.startswith("tools/"))
        try:
            with waiter.scope:
                stamped = {**params, "_meta": self._envelope}
                return await self._dispatcher.send_raw_request(method, stamped, options)
        except ConnectionClosedError:
            pass
        except MCPError as refusal:
            return refusal.error
        finally:
            del self._waiters[request_id]
        raise ConnectionError(waiter.cause)

    async def aclose(self) -> None:
        self.alive = False
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                await tasks.start(self._dispatcher.run, _answer_server, _ignore)
                self._running.set()
                tasks.start_soon(self._read, self._inbox)
                await self._write(self._outbox)
                # Answers that are already in the pipe still count.
                tasks.cancel_scope.deadline = anyio.current_time() + _SECOND_CHANCE
        finally:
            self.alive = False
            self._running.set()

    async def _write(self, outbox: ObjectReceiveStream[SessionMessage]) -> None:
        async with outbox:
            with contextlib.suppress(OSError):
                async for item in outbox:
                    fields = item.message.model_dump(by_alias=True, exclude_unset=True)
                    self._stdin.write(json.dumps(fields).encode() + b"\n")
                    await self._stdin.drain()
        self.alive = False

    async def _read(self, inbox: ObjectSendStream[SessionMessage | Exception]) -> None:
        splitter = LineSplitter(self._max_bytes)
        async with inbox:
            while True:
                try:
                    chunk = await self._stdout.read(CHUNK)
                except OSError:
                    chunk = b""
                for line in splitter.feed(chunk) if chunk else splitter.flush():
                    if (message := self._decode(line)) is not None:
                        await inbox.send(SessionMessage(message))
                if not chunk:
                    self.alive = False
                    return

    def _decode(self, line: Line) -> JSONRPCMessage | None:
        if line.too_long:
            limit = f"the limit of {self._max_bytes:,} bytes (limits.upstream_result)"
            self._skip(line, f"the server's answer was larger than {limit}")
            return None
        try:
            fields = json.loads(line.data.decode("utf-8-sig", "replace"))
            message = jsonrpc_message_adapter.validate_python(fields)
        except (ValueError, RecursionError):
            self._skip(line, "the server's answer was not valid JSON-RPC")
            return None
        unaddressed = isinstance(message, JSONRPCError) and message.id is None
        if unaddressed and fields["error"]["code"] in (PARSE_ERROR, INVALID_REQUEST):
            self._give_up(None, "the server could not read a request")
        return message

    def _skip(self, line: Line, cause: str) -> None:
        start = line.data[:800].decode(errors="replace")
        log.warning("skipped a line on a server's stdout", line=quoted(start))
        if _ANSWER.search(line.data + line.end) and not _REQUEST.match(line.data):
            self._give_up(line.outer_id(), cause)

    def _give_up(self, request_id: int | str | None, cause: str) -> None:
        """With no id, the lost answer may be that of any request in flight."""
        for waiting_id, waiter in self._waiters.items():
            if request_id in (None, waiting_id, str(waiting_id)):
                waiter.give_up(cause)


def quoted(text: str) -> str:
    return visible(shorten(text, 200))


async def _answer_server(_: object, method: str, params: Mapping[str, Any] | None) -> JsonObject:
    if method == "ping":
        return {}
    raise MCPError(METHOD_NOT_FOUND, "Twogate does not pass a server's requests on to the client.")


async def _ignore(_: object, method: str, params: Mapping[str, Any] | None) -> None:
    """Progress, log and change notices are not relayed."""
