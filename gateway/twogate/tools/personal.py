"""A remote server as one account sees it: with sessions and a list of tools that nobody shares."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

from twogate.config.settings import Server, Settings
from twogate.credentials.oauth.logins import Logins, slug
from twogate.isolation.isolator import Isolator
from twogate.model import Tool
from twogate.state.server_logins import Account
from twogate.tools.toolbox import Toolbox
from twogate.tools.upstream.clients import RecordEvent


def login_tool(server: Server) -> Tool:
    """Return the tool that stands for a server's own until its user has signed in."""
    name = f"twogate_login_{slug(server.name)}"
    description = (
        f"The user has not signed in to the server '{server.name}', so its tools are missing or "
        "do not work. Call this if you need them. It tells how the user signs in."
    )
    schema = {"type": "object", "properties": {}}
    definition = {"name": name, "description": description, "inputSchema": schema}
    return Tool(name, definition | {"annotations": {"readOnlyHint": True}}, server.name)


class PersonalServer:
    """It lasts for one login. A new one takes its place when the account signs in or out."""

    def __init__(
        self,
        settings: Settings,
        isolator: Isolator,
        record: RecordEvent | None,
        logins: Logins,
        account: Account,
        login_id: str | None,
    ) -> None:
        from twogate.credentials.oauth.auth import AccountAuth  # with httpx2

        self.account, self.login_id = account, login_id
        self.pinned_for = account.key if login_id else ""
        """Whose pins its tools have. What a server tells a stranger is pinned for all."""
        self.server = server = settings.servers[account.server]
        self.auth = AccountAuth(server, account, logins.open_state, has_login=bool(login_id))
        alone = replace(settings, servers={server.name: server}, builtin_tools=())
        self.toolbox = Toolbox(alone, isolator, record, lambda _: self.auth)
        self.hosted = self.toolbox.hosted[server.name]
        self.starting = asyncio.create_task(self.toolbox.start())
        self.last_used, self._calls, self._is_unused = time.monotonic(), 0, asyncio.Event()
        self._is_unused.set()

    @property
    def lacks_login(self) -> bool:
        return self.login_id is None or self.auth.wants_login

    @property
    def is_in_use(self) -> bool:
        return bool(self._calls)

    def could_own(self, tool: str) -> bool:
        return self.hosted.could_own(tool)

    def own(self, tool: Tool) -> Tool:
        return replace(tool, account=self.pinned_for)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._calls += 1
        self._is_unused.clear()
        try:
            yield
        finally:
            self._calls, self.last_used = self._calls - 1, time.monotonic()
            if not self._calls:
                self._is_unused.set()

    async def close_when_unused(self) -> None:
        try:
            await asyncio.wait([self.starting])
            await self._is_unused.wait()
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        self.starting.cancel()
        await asyncio.wait([self.starting])
        await self.toolbox.aclose()
