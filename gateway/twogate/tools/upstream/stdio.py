"""JSON-RPC messages to and from a server's process.

The SDK's session is not used: it drops unknown fields, rejects a whole tool list for one bad
entry, and passes each message through several tasks.
"""

import asyncio
import re
from collections.abc import Mapping
from typing import Protocol

import structlog

from twogate.errors import TwogateError
from twogate.formats.lines import CHUNK, Line, LineSplitter
from twogate.formats.text import shorten, visible
from twogate.masking import masked_text
from twogate.mcp.protocol import INVALID_REQUEST, PARSE_ERROR
from twogate.model import JsonObject
from twogate.threads import at_once_or_in_thread
from twogate_audit import large_json

log = structlog.get_logger()

GONE = "the server exited or closed its connection"
UNREADABLE = "the server's answer was not valid JSON-RPC"
_ANSWER = re.compile(rb'"jsonrpc"\s*:|\A\s*\{\s*(?:"id"\s*:[^,]{1,40},\s*)?"result"\s*:')
_REQUEST = re.compile(rb'[^{]*\{[^{]*"method"\s*:')
_COULD_NOT_READ = (PARSE_ERROR, INVALID_REQUEST)
_SECOND_CHANCE = 0.5
"""Seconds left for a proper answer, since what looked like a broken one may be debug output."""


class UpstreamError(TwogateError):
    """The server did not start, or did not give a list."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause


class UpstreamLost(UpstreamError):  # noqa: N818 - named for what became of the call
    """A request got no usable answer, so its effects are unknown."""


class SessionExpired(UpstreamLost):
    """The server turned the request away unread, as it no longer knows the session."""


class Receiver(Protocol):
    def receive(self, message: JsonObject, via: int | None = None) -> None:
        """`via` is the request in whose response it came, where the transport can tell."""

    def lose(self, request_id: object, error: Exception, after: float = 0) -> None:
        """With no id, the lost answer may be that of any request in flight."""


class Link(Protocol):
    alive: bool

    def open(self, receiver: Receiver) -> None: ...

    def settle(self, version: str, *, stateless: bool) -> None:
        """The handshake is over."""

    def begin(self, request: JsonObject, body: bytes, schema: Mapping[str, object] | None) -> None:
        """`body` is the request as JSON. `schema` is that of the tool, if one is called."""

    def abandon(self, request_id: int) -> None: ...

    async def send(self, message: JsonObject) -> None:
        """A notice or an answer. It may be lost."""

    async def aclose(self) -> None: ...


class ServerProcess(Protocol):
    @property
    def stdin(self) -> asyncio.StreamWriter: ...

    @property
    def stdout(self) -> asyncio.StreamReader: ...

    async def stop(self) -> None: ...


class PipeLink:
    _receiver: Receiver
    _reading: asyncio.Task[None]

    def __init__(self, process: ServerProcess, max_bytes: int) -> None:
        self.alive = True
        self._process, self._max_bytes = process, max_bytes

    def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._reading = asyncio.create_task(self._read())

    def settle(self, version: str, *, stateless: bool) -> None:
        """A pipe is the same in both eras."""

    def begin(self, request: JsonObject, body: bytes, schema: Mapping[str, object] | None) -> None:
        self._write(body)

    def abandon(self, request_id: int) -> None:
        self._write(encode(cancellation(request_id)))

    async def send(self, message: JsonObject) -> None:
        # A server that asks and never reads must not fill the gateway's memory.
        if self._process.stdin.transport.get_write_buffer_size() <= self._max_bytes:
            self._write(encode(message))

    async def aclose(self) -> None:
        self.alive = False
        self._reading.cancel()
        self._process.stdin.close()
        await self._process.stop()

    def _write(self, body: bytes) -> None:
        """Never waits, so a call can be cancelled though the server has stopped reading."""
        stdin = self._process.stdin
        if self.alive and not stdin.is_closing():
            stdin.write(body + b"\n")
        if not self.alive or stdin.is_closing():
            self.alive = False
            # Answers that are already in the pipe still count.
            self._receiver.lose(None, UpstreamLost(GONE), _SECOND_CHANCE)

    async def _read(self) -> None:
        splitter = LineSplitter(self._max_bytes)
        try:
            while chunk := await self._process.stdout.read(CHUNK):
                for line in splitter.feed(chunk):
                    await self._take(line)
            for line in splitter.flush():
                await self._take(line)
        except OSError:
            pass
        finally:
            self.alive = False
            self._receiver.lose(None, UpstreamLost(GONE))

    async def _take(self, line: Line) -> None:
        if line.too_long:
            self._skip(line, too_large(self._max_bytes))
        elif (message := await at_once_or_in_thread(decode, line.data)) is None:
            self._skip(line, UNREADABLE)
        elif "method" in message or message.get("id") is not None:
            self._receiver.receive(message)
        elif "error" in message and message["error"]["code"] in _COULD_NOT_READ:
            lost = UpstreamLost("the server could not read a request")
            self._receiver.lose(None, lost, _SECOND_CHANCE)

    def _skip(self, line: Line, cause: str) -> None:
        start = line.data[:800].decode(errors="replace")
        log.warning("skipped a line on a server's stdout", line=quoted(start))
        if _ANSWER.search(line.data + line.end) and not _REQUEST.match(line.data):
            self._receiver.lose(salvaged_id(line), UpstreamLost(cause), _SECOND_CHANCE)


def encode(message: JsonObject) -> bytes:
    return large_json.dumps(message).encode()


def decode(data: bytes) -> JsonObject | None:
    """A request, a notice or an answer. None if it is none of them."""
    try:
        message = large_json.loads(data.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return None
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        return None
    if type(message.get("id")) not in (int, str, type(None)):
        return None
    match message:
        case {"method": method}:
            sound = isinstance(method, str) and isinstance(message.get("params") or {}, dict)
            return message if sound else None
        case {"error": {"code": int(), "message": str()}}:
            return message
        case {"result": dict(), "id": int() | str()} if message.pop("error", None) is None:
            return message
    return None


def salvaged_id(line: Line) -> int | str | None:
    """Return the id of a message that could not be parsed, if it can still be read."""
    found = line.salvage().get("id")
    return found if type(found) in (int, str) else None


def cancellation(request_id: int) -> JsonObject:
    params = {"requestId": request_id}
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}


def too_large(most: int) -> str:
    limit = f"the limit of {most:,} bytes (limits.upstream_result)"
    return f"the server's answer was larger than {limit}"


def quoted(text: str) -> str:
    return visible(shorten(masked_text(text), 200))
