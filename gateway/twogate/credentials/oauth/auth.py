"""Puts a token on each request to a remote server, and replaces one that the server rejects."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TYPE_CHECKING

import httpx2

from twogate.config.settings import Server
from twogate.errors import LoginError, LoginRequiredError
from twogate.state import State
from twogate.state.server_logins import Account

if TYPE_CHECKING:
    from twogate.credentials.oauth.client import OAuthClient

OpenState = Callable[[], Awaitable[State]]
_Flow = AsyncGenerator[httpx2.Request, httpx2.Response]


class AccountAuth(httpx2.Auth):
    """Sends one account's token. With no login, requests go without one, as some servers allow."""

    def __init__(
        self, server: Server, account: Account, open_state: OpenState, *, has_login: bool
    ) -> None:
        self._server, self._account, self._open_state = server, account, open_state
        self._has_login = has_login
        self._client: OAuthClient | None = None
        self.wants_login = False
        """Whether the last request failed for want of a sign-in."""
        self.challenge: dict[str, str] | None = None
        """What the server asked for when it last rejected a request."""

    async def token(
        self, rejected: str | None = None, challenge: dict[str, str] | None = None
    ) -> str | None:
        """Return the token to send, refreshed if need be. Raises LoginError."""
        if not self._has_login:
            return None
        if self._client is None:
            from twogate.credentials.oauth.client import OAuthClient  # which loads the SDK's

            self._client = OAuthClient(await self._open_state(), self._server, self._account)
        try:
            return await self._client.token(rejected, challenge)
        except LoginError as error:
            self.wants_login = isinstance(error, LoginRequiredError)
            raise

    async def async_auth_flow(self, request: httpx2.Request) -> _Flow:
        token = await self.token()
        for is_last in (False, True):
            if token:
                request.headers["authorization"] = f"Bearer {token}"
            if (challenge := _challenge_of((yield request), self._server)) is None:
                self.wants_login = False
                return
            self.challenge = challenge
            if is_last or not (token := await self.token(token, challenge)):
                break
        if self._server.may_sign_in:
            self.wants_login = True
            raise LoginRequiredError(self._server.name)
        name = self._server.name
        raise LoginError(f"the server {name!r} rejects a new token too; check its `oauth`")


class NoticingAuth(httpx2.Auth):
    """For a server with no `oauth`: sends nothing, and notices if the server wants a login."""

    def __init__(
        self,
        server: Server,
        has_logins: Callable[[Server], Awaitable[bool]],
        noticed: Callable[[], None],
    ) -> None:
        self._server, self._has_logins, self._noticed = server, has_logins, noticed

    async def async_auth_flow(self, request: httpx2.Request) -> _Flow:
        response = yield request
        if response.status_code != 401:
            return
        asked = response.headers.get("www-authenticate", "").lower()
        # With headers of its own, a plain challenge more likely means that their key is wrong.
        is_oauth = "resource_metadata" in asked or ("bearer" in asked and not self._server.headers)
        if is_oauth or await self._has_logins(self._server):
            self._noticed()
            raise LoginRequiredError(self._server.name)


def _challenge_of(response: httpx2.Response, server: Server) -> dict[str, str] | None:
    """Return what a response asks for, if it rejects a token or the lack of one."""
    if response.status_code not in (401, 403):
        return None
    from mcp.client.oauth import Challenge

    challenge = Challenge.from_response(response, server.url)
    return challenge.params if challenge else None
