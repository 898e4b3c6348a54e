"""The MCP clients of the service. Each belongs to a principal, and is closed when idle."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from starlette.exceptions import HTTPException

from twogate.entrances.mcp.connection import Connection
from twogate.entrances.mcp.server import McpServer

IDLE = 3600.0
"""Seconds that a client is kept while it has no request or stream open."""
IDLE_AFTER_HANGING_UP = 60.0
"""The same, once it has dropped its stream of notifications, which a live client opens again."""
MOST_FOR_ONE, MOST = 64, 1024

Key: TypeAlias = tuple[str, bool, str]
"""The principal, whether the client is stateless, and its Twogate or MCP session id."""


@dataclass
class McpSession:
    """One client, with what decides when it expires."""

    key: Key
    client: Connection
    open_requests: int = 0
    hung_up: bool = False
    expiry: asyncio.TimerHandle | None = None


class McpSessions:
    """The open sessions, within a limit for each principal and one for all."""

    def __init__(self, server: McpServer) -> None:
        self._server = server
        self._all: dict[Key, McpSession] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def find(self, key: Key) -> McpSession | None:
        return self._all.get(key)

    def open(self, key: Key) -> McpSession:
        """Open a session. At a limit, close the principal's own idlest one, or raise 429."""
        own = [session for session in self._all.values() if session.key[0] == key[0]]
        if len(own) >= MOST_FOR_ONE or len(self._all) >= MOST:
            idle = [(each.expiry.when(), each.key) for each in own if each.expiry]
            if not idle:
                cause = "too many MCP sessions are in use; end one first"
                raise HTTPException(429, cause, {"retry-after": "5"})
            self.end(self._all[min(idle)[1]])
        session = self._all[key] = McpSession(key, self._server.connect())
        return session

    @contextlib.contextmanager
    def using(self, session: McpSession) -> Iterator[None]:
        """Keep a session from expiring during a request."""
        if session.expiry:
            session.expiry.cancel()
        session.expiry, session.hung_up = None, False
        session.open_requests += 1
        try:
            yield
        finally:
            session.open_requests -= 1
            if not session.open_requests and self._all.get(session.key) is session:
                idle = IDLE_AFTER_HANGING_UP if session.hung_up else IDLE
                session.expiry = asyncio.get_running_loop().call_later(idle, self.end, session)

    def end(self, session: McpSession) -> asyncio.Task[None]:
        del self._all[session.key]
        if session.expiry:
            session.expiry.cancel()
        closing = asyncio.create_task(self._server.disconnect(session.client))
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
        return closing

    def end_input(self) -> None:
        for session in self._all.values():
            session.client.end_input()

    async def aclose(self) -> None:
        for session in list(self._all.values()):
            self.end(session)
        await asyncio.gather(*self._closing)
