"""Opens a connection to a server that has a `url`, over the transport that it speaks."""

import asyncio
import contextlib

import httpx2

from twogate.config.settings import Limits, Server
from twogate.tools.upstream.connection import Upstream
from twogate.tools.upstream.http import HttpLink
from twogate.tools.upstream.link import TurnedAway, UpstreamError

_TO_TRY_SSE = 5.0


async def connect(
    server: Server, limits: Limits, eras: tuple[str, ...], auth: httpx2.Auth | None
) -> Upstream:
    """Return an open connection, or raise UpstreamError or what `auth` raises."""
    if server.sse:
        return await _over_sse(server, limits, auth)
    upstream = Upstream(HttpLink(server, limits, auth))
    try:
        await upstream.open(eras)
    except TurnedAway as error:
        # Some agents' files do not name the transport. The protocol has a client find out so.
        if error.status in (400, 404, 405) and "handshake" in eras:
            with contextlib.suppress(UpstreamError, TimeoutError):
                async with asyncio.timeout(_TO_TRY_SSE):
                    return await _over_sse(server, limits, auth)
        raise
    return upstream


async def _over_sse(server: Server, limits: Limits, auth: httpx2.Auth | None) -> Upstream:
    from twogate.tools.upstream.sse import SseLink

    upstream = Upstream(SseLink(server, limits, auth))
    await upstream.open(("handshake",))  # the transport is older than the stateless era
    return upstream
