"""MCP over stdio. Unlike the SDK's transport, it reads strictly and answers every bad line."""

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.server.lowlevel import Server
from mcp.shared.message import ServerMessageMetadata, SessionMessage
from mcp_types import (
    CLIENT_CAPABILITIES_META_KEY,
    CLIENT_INFO_META_KEY,
    INVALID_REQUEST,
    PARSE_ERROR,
    PROTOCOL_VERSION_META_KEY,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
)
from pydantic import ValidationError

from twogate import strict_json
from twogate.config.settings import Limits
from twogate.entrances.shapes import parse_line
from twogate.entrances.stdio import Input, Output
from twogate.errors import InputError, UsageError
from twogate.model import JsonObject
from twogate.tools.upstream_framing import Line

GRACE = 10.0
"""Seconds that requests in flight may still take once the input has ended."""

_ENVELOPE_KEYS = (PROTOCOL_VERSION_META_KEY, CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY)
_EXPECTED = {
    "jsonrpc": '"2.0"',
    "id": "a string or an integer",
    "method": "a string",
}


@dataclass(frozen=True)
class Malformed:
    """Travels beside a stand-in for a `tools/call` that was refused, where no client can set it."""

    cause: str


class StdioTransport:
    def __init__(
        self, source: Input, output: Output, limits: Limits, on_end_of_input: Callable[[], None]
    ) -> None:
        self._source, self._output, self._limits = source, output, limits
        self._on_end_of_input = on_end_of_input
        self._unanswered = 0
        self._progress = anyio.Event()
        self._envelope: JsonObject | None = None
        """The stateless era's `_meta` keys in the last request. None before the first."""
        self._errors_for_stand_ins: dict[object, JsonObject] = {}
        self._failure: Exception | None = None

    async def serve(self, server: Server[Any]) -> None:
        """Until the input ends and its requests are answered, or the output fails."""
        inbox, received = anyio.create_memory_object_stream[SessionMessage | Exception]()
        to_send, outbox = anyio.create_memory_object_stream[SessionMessage]()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._guarded, lambda: self._read(inbox), tasks.cancel_scope)
            tasks.start_soon(self._guarded, lambda: self._write(outbox), tasks.cancel_scope)
            await server.run(received, to_send, server.create_initialization_options())
        if self._failure:
            raise self._failure

    async def _guarded(self, pump: Callable[[], Awaitable[None]], scope: anyio.CancelScope) -> None:
        """Keep a failure of stdin or stdout out of an exception group."""
        try:
            await pump()
        except (ConnectionError, UsageError) as error:
            self._failure = error
            scope.cancel()

    async def _read(self, inbox: ObjectSendStream[SessionMessage | Exception]) -> None:
        async with inbox:
            async for line in self._source.lines(self._limits.request):
                if item := await self._admit(line):
                    await inbox.send(item)
            self._on_end_of_input()
            # The SDK cancels whatever is in flight as soon as its input closes.
            with anyio.move_on_after(GRACE):
                while self._unanswered:
                    self._progress = anyio.Event()
                    await self._progress.wait()

    async def _write(self, outbox: ObjectReceiveStream[SessionMessage]) -> None:
        async with outbox:
            async for item in outbox:
                fields = item.message.model_dump(by_alias=True, exclude_unset=True)
                await self._output.write(self._errors_for_stand_ins.pop(fields.get("id"), fields))
                if "method" not in fields:
                    await self._settle()

    async def _settle(self) -> None:
        self._unanswered -= 1
        self._progress.set()

    async def _admit(self, line: Line) -> SessionMessage | None:
        code = INVALID_REQUEST if line.too_long else PARSE_ERROR
        try:
            fields = parse_line(line, self._limits)
            code = INVALID_REQUEST
            message = _message(fields)
        except InputError as error:
            return await self._refuse(line, code, str(error))
        if not isinstance(message, JSONRPCRequest):
            return SessionMessage(message)
        self._envelope = {} if message.method == "initialize" else _envelope(message.params)
        return self._tracked(message)

    async def _refuse(self, line: Line, code: int, cause: str) -> SessionMessage | None:
        """Answer a bad line; or, for a tool call, give a stand-in that the gateway will record."""
        fields = strict_json.salvage(line.data)
        request_id = _request_id(fields, line)
        error = {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": cause}}
        params = fields["params"] if isinstance(fields.get("params"), dict) else {}
        # The first request fixes the era, so a stand-in must not be the one to guess it.
        envelope = self._envelope if self._envelope is not None else _envelope(params) or None
        if fields.get("method") != "tools/call" or envelope is None:
            await self._output.write(error)
            return None
        if request_id is None:
            request_id = secrets.token_hex()
            self._errors_for_stand_ins[request_id] = error
        meta = {key: value for key, value in _meta(params).items() if key not in _ENVELOPE_KEYS}
        if envelope:
            meta |= {**envelope, CLIENT_CAPABILITIES_META_KEY: {}}
        params = {"name": params.get("name"), "_meta": meta}
        stand_in = JSONRPCRequest(jsonrpc="2.0", id=request_id, method="tools/call", params=params)
        return self._tracked(stand_in, Malformed(cause))

    def _tracked(self, request: JSONRPCRequest, note: Malformed | None = None) -> SessionMessage:
        self._unanswered += 1
        metadata = ServerMessageMetadata(request_context=note, on_request_unanswered=self._settle)
        return SessionMessage(request, metadata)


def _message(fields: object) -> JSONRPCMessage:
    if not isinstance(fields, dict):
        raise InputError("not JSON-RPC: expected one JSON object on each line")
    kind: type[JSONRPCMessage] = JSONRPCRequest
    if "method" in fields:
        # Some clients write a notification's missing id as null.
        is_notice = str(fields["method"]).startswith("notifications/") and fields.get("id") is None
        if is_notice or ("id" not in fields and fields["method"] != "tools/call"):
            kind = JSONRPCNotification
    elif "result" in fields or "error" in fields:
        kind = JSONRPCResponse if "result" in fields else JSONRPCError
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        expected = _EXPECTED.get(key, "an object")
        raise InputError(f"not JSON-RPC: {key!r} must be {expected}") from error


def _request_id(fields: JsonObject, line: Line) -> int | str | None:
    if "method" not in fields and ("result" in fields or "error" in fields):
        return None  # a response's id is not the client's own
    found = fields["id"] if "id" in fields else line.outer_id()
    return found if isinstance(found, int | str) and not isinstance(found, bool) else None


def _meta(params: JsonObject | None) -> JsonObject:
    meta = (params or {}).get("_meta")
    return meta if isinstance(meta, dict) else {}


def _envelope(params: JsonObject | None) -> JsonObject:
    meta = _meta(params)
    if PROTOCOL_VERSION_META_KEY not in meta:
        return {}
    return {key: meta[key] for key in _ENVELOPE_KEYS if key in meta}
