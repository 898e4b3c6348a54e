"""The response to an MCP request: plain JSON, unless something has to go out before the answer."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.types import Receive, Send

from twogate.entrances.stdio import encode
from twogate.model import JsonObject
from twogate.threads import at_once_or_in_thread

KEEP_ALIVE = 15.0
"""Seconds of silence after which a stream shows that it is alive."""
_MOST_UNSENT = 1000
_WATCH_CLIENT_AFTER = 0.25
_STREAM_HEADERS = ((b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no"))


class McpReply:
    """Writes one HTTP response, which becomes an event stream at the first early message."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self.headers: list[tuple[bytes, bytes]] = []
        self._unsent = deque[JsonObject]()
        self._changed = asyncio.Event()
        self._is_stream = self._is_over = False

    async def put(self, message: JsonObject) -> None:
        """Queue a message. If the client does not read, notifications are dropped."""
        if not self._is_over and ("id" in message or len(self._unsent) < _MOST_UNSENT):
            self._unsent.append(message)
            self._changed.set()

    async def follow(
        self, work: asyncio.Future[Any], on_silence: Callable[[], Awaitable[None]]
    ) -> bool:
        """Send queued messages until `work` is done. Return False if the client leaves first."""
        work.add_done_callback(lambda _: self._changed.set())
        # Most work is done before watching the client would have paid for itself.
        moment = asyncio.get_running_loop().call_later(_WATCH_CLIENT_AFTER, self._changed.set)
        await self._changed.wait()
        moment.cancel()
        if work.done() and not self._unsent:
            self._is_over = True
            return True
        left = asyncio.ensure_future(self._receive())
        left.add_done_callback(lambda _: self._changed.set())
        try:
            while not left.done():
                self._changed.clear()
                while self._unsent:
                    await self.stream(await _event(self._unsent.popleft()))
                if work.done():
                    return True
                try:
                    async with asyncio.timeout(KEEP_ALIVE):
                        await self._changed.wait()
                except TimeoutError:
                    await self.stream(b": alive\n\n")
                    await on_silence()
            return False
        finally:
            self._is_over = True
            left.cancel()

    async def stream(self, data: bytes, more: bool = True) -> None:
        if not self._is_stream:
            self._is_stream = True
            await self._start(200, *_STREAM_HEADERS)
        await self._send({"type": "http.response.body", "body": data, "more_body": more})

    async def finish(self, message: JsonObject | None, status: int = 200) -> None:
        """Send the last message, and end the response."""
        if self._is_stream:
            await self.stream(await _event(message) if message else b"", more=False)
            return
        body = await at_once_or_in_thread(encode, message) if message else b""
        kind = [(b"content-type", b"application/json")] if message else []
        await self._start(status, *kind, (b"content-length", b"%d" % len(body)))
        await self._send({"type": "http.response.body", "body": body})

    async def _start(self, status: int, *headers: tuple[bytes, bytes]) -> None:
        everything = [*self.headers, *headers]
        await self._send({"type": "http.response.start", "status": status, "headers": everything})


async def _event(message: JsonObject) -> bytes:
    return b"event: message\ndata: %s\n\n" % await at_once_or_in_thread(encode, message)
