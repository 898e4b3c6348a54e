"""Adds guards to uvicorn's httptools protocol, which parses faster than its h11 one.

They bound the size of a request's head, the requests that are read ahead, and the connections that
show no token. They also keep answers in order when a request is malformed.
"""

import asyncio
import time
from collections.abc import Sized
from typing import ClassVar, cast

import httptools
from starlette.types import Scope
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from twogate.entrances.http.guard import is_authenticated
from twogate.entrances.http.limits import Rate

_LARGEST_HEAD = 64 * 1024
_MOST_QUEUED = 16
_MOST_STRANGERS, _GRACE = 256, 2.0
"""How many connections may stay open without a valid token, and after how many seconds."""


class _BoundedFlow(FlowControl):
    """Stops reading while many requests wait. uvicorn would read on after each answer."""

    def __init__(self, transport: asyncio.Transport, queued: Sized) -> None:
        super().__init__(transport)
        self._queued = queued

    def resume_reading(self) -> None:
        if self.read_paused and len(self._queued) < _MOST_QUEUED:
            super().resume_reading()


class Connection(HttpToolsProtocol):
    """One client's connection. `_answering` is the request that the app is working on."""

    _in_head, _is_refused, _since_progress = True, False, 0
    _answering: RequestResponseCycle | None = None
    _strangers: ClassVar[dict["Connection", None]] = {}
    """Oldest first. Unbounded, they would take every descriptor that the process may have."""
    _warnings = Rate(10, 600)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _BoundedFlow(transport, self.pipeline)
        self._grace = self.loop.call_later(_GRACE, self._end_grace)

    def _end_grace(self) -> None:
        self._strangers[self] = None
        if len(self._strangers) > _MOST_STRANGERS:
            del self._strangers[oldest := next(iter(self._strangers))]
            if not (oldest._answering and is_authenticated(cast(Scope, oldest._answering.scope))):  # noqa: SLF001 - same class
                oldest.transport.abort()

    def _stop_watching(self) -> None:
        self._grace.cancel()
        self._strangers.pop(self, None)

    def on_response_complete(self) -> None:
        if self._answering and is_authenticated(cast(Scope, self._answering.scope)):
            self._stop_watching()
        if self.pipeline:  # uvicorn starts the oldest next
            self._answering = self.pipeline[-1][0]
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        """Tell the running request too. uvicorn tells only the last one that it has read."""
        self._stop_watching()
        if self._answering and not self._answering.response_complete:
            self._answering.disconnected = True
            self._answering.message_event.set()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        if self.timeout_keep_alive_task:
            self.timeout_keep_alive_task.cancel()
        self._since_progress += len(data)
        while data:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as offer:
                data = self._without_upgrade() + data[offer.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            except httptools.HttpParserError:
                self._refuse("Invalid HTTP request received.")
                return
        if self._since_progress > _LARGEST_HEAD:
            self._refuse("The request's headers are too large.")

    def _without_upgrade(self) -> bytes:
        """Return the head without its offer of an upgrade, as httptools would skip the body."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        kept = b"".join(b"%b: %b\r\n" % each for each in self.headers if each[0] != b"upgrade")
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, kept)

    def _refuse(self, cause: str) -> None:
        """End the connection. Send 400 only if that cannot pass for an earlier request's answer."""
        if not self._warnings.take("", time.monotonic()):
            self.logger.warning(cause)
        self._is_refused = True
        for cycle in (*(queued for queued, _ in self.pipeline), self._answering):  # newest first
            if cycle and not (cycle.more_body or cycle.response_complete):
                cycle.keep_alive = False
                return
        self.send_400_response(cause)

    def on_message_begin(self) -> None:
        self._in_head = True
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_head:  # a trailer must not pass for a header
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._in_head, self._since_progress = False, 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            if not self.pipeline:
                self._answering = self.cycle
        elif self.parser.get_method() == b"CONNECT":
            raise ValueError("this is no proxy")  # answered with 400

    def on_body(self, body: bytes) -> None:
        self._since_progress = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
