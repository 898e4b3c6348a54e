"""Server-sent events, and what a client must remember to resume their stream."""

from collections.abc import AsyncIterator

import httpx2

from twogate.tools.upstream.stdio import UpstreamLost, too_large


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
