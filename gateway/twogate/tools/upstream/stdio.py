"""The link to a server that is a child process: one JSON-RPC message on each line of its pipes."""

import asyncio
import re
from typing import Any

from twogate.config.settings import Limits
from twogate.diagnostics import log
from twogate.formats.lines import CHUNK, Line, LineSplitter
from twogate.isolation.sandbox.stdio_process import StdioProcess
from twogate.mcp.messages import cancellation, is_id
from twogate.mcp.protocol import INVALID_REQUEST, PARSE_ERROR
from twogate.mcp.spellings import whole
from twogate.model import JsonObject
from twogate.threads import at_once_or_in_thread
from twogate.tools.upstream.link import GONE, UNREADABLE, Link, UpstreamLost, encode, too_large
from twogate.tools.upstream.results import decode, quoted

_ANSWER = re.compile(rb'"jsonrpc"\s*:|\A\s*\{\s*(?:"id"\s*:[^,]{1,40},\s*)?"result"\s*:')
_REQUEST = re.compile(rb'[^{]*\{[^{]*"method"\s*:')
_COULD_NOT_READ = (PARSE_ERROR, INVALID_REQUEST)
_GRACE = 0.5
"""Seconds left for a proper answer, since what looked like a broken one may be debug output."""


class PipeLink(Link):
    def __init__(self, process: StdioProcess, limits: Limits) -> None:
        super().__init__(limits)
        self._process, self._max_bytes = process, limits.upstream_result
        self._reading = asyncio.create_task(self._read())

    def _begin(self, request: JsonObject, body: bytes, schema: JsonObject | None) -> None:
        self._write(body)

    def _abandon(self, request_id: int) -> None:
        self._write(encode(cancellation(request_id)))

    async def send(self, message: JsonObject) -> None:
        # A server that asks and never reads must not fill the gateway's memory.
        if self._process.stdin.transport.get_write_buffer_size() <= self._max_bytes:
            self._write(encode(message))

    async def aclose(self) -> None:
        await super().aclose()
        self.alive = False
        self._reading.cancel()
        self._process.stdin.close()
        await self._process.stop()

    def _write(self, body: bytes) -> None:
        """Write without waiting, so that a call can be cancelled if the server stops reading."""
        stdin = self._process.stdin
        if self.alive and not stdin.is_closing():
            stdin.write(body + b"\n")
        if not self.alive or stdin.is_closing():
            self.alive = False
            # Answers that are already in the pipe still count.
            self.lose(None, UpstreamLost(GONE), _GRACE)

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
            self.lose(None, UpstreamLost(GONE))

    async def _take(self, line: Line) -> None:
        if line.too_long:
            self._skip(line, too_large(self._max_bytes))
        elif (message := await at_once_or_in_thread(decode, line.data)) is None:
            self._skip(line, UNREADABLE)
        elif "method" in message or message.get("id") is not None:
            self._receive(message)
        elif "error" in message and message["error"]["code"] in _COULD_NOT_READ:
            lost = UpstreamLost("the server could not read a request")
            self.lose(None, lost, _GRACE)

    def _skip(self, line: Line, cause: str) -> None:
        start = line.data[:800].decode(errors="replace")
        log.warning("skipped a line on a server's stdout", line=quoted(start))
        if _ANSWER.search(line.data + line.end) and not _REQUEST.match(line.data):
            self.lose(salvaged_id(line), UpstreamLost(cause), _GRACE)


def salvaged_id(line: Line) -> int | str | None:
    """Return the id of a message that could not be parsed, if it can still be read."""
    found: Any = whole(line.salvage().get("id"))
    return found if is_id(found) else None
