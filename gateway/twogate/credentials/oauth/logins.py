"""Whose login a caller uses, and how a person is told to sign in."""

import re
import shlex
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from twogate.config.files import CONFIG_NAMES
from twogate.config.folders import local_principal, user_config
from twogate.config.settings import Server, Settings
from twogate.state import State, server_logins
from twogate.state.server_logins import LINK_MINUTES, Account
from twogate.state.tokens import digest

if TYPE_CHECKING:
    import httpx2

PAGES = "/login"
"""Where `serve` has the pages on which a principal signs in to a server."""


def slug(server: str) -> str:
    """Return a server's name as it can stand in a tool's name, a path or a cookie's name."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", server)
    return server if plain == server and len(server) <= 40 else f"{plain[:31]}_{digest(server)[:8]}"


def login_command(server: str, settings: Settings) -> str:
    """Return the command, with the config if it would not be found from the workspace."""
    found = (None, user_config(), *(settings.workspace / name for name in CONFIG_NAMES))
    config = [] if settings.file in found else ["--config", str(settings.file)]
    return shlex.join(["twogate", "login", *config, *["--"] * server.startswith("-"), server])


def own_account(server: Server) -> Account:
    """Return the account of `twogate login`, which every entrance but `serve` uses."""
    return Account.at(server, local_principal().id, is_served=False)


def service_account(server: Server) -> Account:
    """Return the account of the client credentials grant. No principal's name is empty."""
    return Account.at(server, "", is_served=False)


class Logins:
    """The logins of one gateway. `origin` is its address under `serve`, and otherwise empty."""

    def __init__(
        self,
        settings: Settings,
        open_state: Callable[[], Awaitable[State]],
        existing_state: Callable[[], Awaitable[State | None]],
        origin: str = "",
    ) -> None:
        self.open_state, self._existing_state, self.origin = open_state, existing_state, origin
        self._settings = settings
        self._own: dict[str, Account] = {}

    def account(self, server: Server, principal: str) -> Account:
        if self.origin:
            return Account.at(server, principal, is_served=True)
        if server.name not in self._own:
            self._own[server.name] = own_account(server)
        return self._own[server.name]

    async def login_id(self, account: Account) -> str | None:
        """Return a value that is new after each sign-in, or None if there is no login."""
        state = await self._existing_state()
        return await state.query(server_logins.login_id, account) if state else None

    async def has_any(self, server: Server) -> bool:
        state = await self._existing_state()
        return bool(state and await state.query(server_logins.count, server))

    async def last_change(self) -> object:
        state = await self._existing_state()
        return await state.query(server_logins.last_change) if state else None

    def shared_auth(self, server: Server, noticed: Callable[[], None]) -> "httpx2.Auth | None":
        """Return what signs the requests of a session that is no one principal's."""
        from twogate.credentials.oauth.auth import AccountAuth, NoticingAuth  # with httpx2

        if server.oauth and server.oauth.is_service:
            return AccountAuth(server, service_account(server), self.open_state, has_login=True)
        return NoticingAuth(server, self.has_any, noticed) if server.may_sign_in else None

    def page(self, server: str) -> str:
        return f"{self.origin}{PAGES}/{slug(server)}"

    async def advice(self, account: Account, challenge: dict[str, str] | None) -> str:
        """Return the sentence that tells a model how its user signs in, with a new link."""
        code = await server_logins.request(await self.open_state(), account, challenge)
        if not self.origin:
            command = login_command(account.server, self._settings)
            return f"Ask the user to run `{command}` in their own terminal."
        return (
            f"Ask the user to open {self.page(account.server)}/{code} in their own browser. The "
            f"link works once, for {LINK_MINUTES} minutes, and only for them, so do not open it."
        )
