"""The SDK's OAuth client for one account, set up from the config, with Twogate's own errors."""

import contextlib
import functools
import json
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
from mcp.client import oauth as sdk
from mcp.client.auth.utils import build_protected_resource_metadata_discovery_urls
from mcp.shared.auth import ProtectedResourceMetadata

from twogate.config.settings import OAuth, Server
from twogate.credentials.oauth.store import Store
from twogate.errors import LoginError, LoginRequiredError, TwogateError
from twogate.formats import http
from twogate.formats.text import shorten, visible
from twogate.masking import masked_text
from twogate.model import JsonObject
from twogate.state import State
from twogate.state.server_logins import PART, Account
from twogate.state.tokens import digest

_tls = functools.cache(httpx2.create_ssl_context)
_CAUSES = {
    "resource_mismatch": "its metadata is for another address than its `url`. If that is right, "
    "give that address as `oauth.resource`",
    "issuer_not_listed": "it names another authorization server than it did at first. If that is "
    "right, give the new one as `oauth.issuer`",
    "pkce_not_advertised": "its authorization server does not advertise PKCE with S256. If it has "
    "that, give `oauth.client_id`, `oauth.authorization_url` and `oauth.token_url`",
    "insecure_server_url": "a token or a code would cross the network unencrypted. Use https in "
    "the server's `url`, and in `serve.url`",
}
"""In place of the SDK's messages, which name its own arguments."""
_REMEDIES = {
    "iss_mismatch": "If the sign-in was at the right authorization server, give its `iss` as "
    "`oauth.issuer`",
    "metadata_not_found": "For an issuer without metadata, give `oauth.client_id`, "
    "`oauth.authorization_url` and `oauth.token_url`",
}


class _Steps(sdk.OAuthSteps):
    async def select_scopes(self, ctx: sdk.StepContext, discovery: sdk.Discovery, /) -> list[str]:
        """Ask for a refresh token also if the config lists the scopes."""
        if ctx.settings.scopes is None and _has_own_endpoints(ctx):
            discovery = discovery.model_copy(update={"scopes": await _published_scopes(ctx)})
        scopes = await super().select_scopes(ctx, discovery)
        is_offered = "offline_access" in discovery.authorization_server.scopes_supported
        is_wanted = scopes and not ctx.settings.grant and "offline_access" not in scopes
        return [*scopes, "offline_access"] if is_offered and is_wanted else scopes

    async def finish_authorization(
        self,
        ctx: sdk.StepContext,
        pending: sdk.PendingAuthorization,
        callback_url: str,
        /,
        **params: str | None,
    ) -> sdk.Tokens:
        """If the config names only the endpoints, take the issuer that the first one lies under."""
        parts = urlsplit(callback_url)
        answer = dict(parse_qsl(parts.query, keep_blank_values=True))
        if _has_own_endpoints(ctx) and not ctx.settings.issuer:
            issuer = answer.pop("iss", "").rstrip("/")
            endpoint = pending.discovery.authorization_server.authorization_endpoint or ""
            if "://" in issuer and endpoint.startswith(f"{issuer}/"):
                callback_url = parts._replace(query=urlencode(answer)).geturl()
        return await super().finish_authorization(ctx, pending, callback_url, **params)


def _has_own_endpoints(ctx: sdk.StepContext) -> bool:
    """Whether the config names the issuer's endpoints. The SDK then discovers nothing."""
    return bool(ctx.settings.client and ctx.settings.client.metadata)


async def _published_scopes(ctx: sdk.StepContext) -> tuple[str, ...]:
    """Return the scopes in the server's own metadata, if it has any."""
    async with http_client_for(ctx.server_url)() as client:
        for url in build_protected_resource_metadata_discovery_urls(None, ctx.server_url):
            with contextlib.suppress(httpx2.HTTPError, ValueError):
                page = (await client.get(url)).raise_for_status()
                about = ProtectedResourceMetadata.model_validate_json(page.content)
                return tuple(" ".join(about.scopes_supported or ()).split())
    return ()


class OAuthClient:
    """Each method raises LoginRequiredError if a person must sign in, or else LoginError."""

    def __init__(
        self,
        state: State,
        server: Server,
        account: Account,
        by: JsonObject | None = None,
        redirect_uri: str = "",
    ) -> None:
        """To sign in or out, `by` says for the log who does so."""
        self._server, self._oauth = server, server.oauth or OAuth()
        self._store, self._account = Store(state, account, by), account
        self._redirect_uri = redirect_uri or self._oauth.redirect_uri
        if self._oauth.client_id and not self._redirect_uri:  # one that its owner can register
            self._redirect_uri = "http://127.0.0.1:0/callback"
        self._settings: sdk.ServerSettings | None = None
        self._auth = self._user_auth(self._look_up_settings)

    async def token(self, rejected: str | None = None, asked: dict[str, str] | None = None) -> str:
        """Return an access token: a new one if the stored one ends soon, or was `rejected`."""
        with self._own_errors():
            challenge = self._challenge(asked)
            return await self._auth.get_access_token(rejected_token=rejected, challenge=challenge)

    async def status(self) -> sdk.AuthStatus:
        with self._own_errors():
            return await self._auth.status()

    async def start(self, browser: str, asked: dict[str, str] | None) -> str:
        """Begin a sign-in that only this browser can finish, and return the address for it."""
        with self._own_errors():
            challenge = self._challenge(asked)
            return (await self._auth.start_authorization(challenge, session_id=browser)).url

    async def finish(self, browser: str, callback_url: str) -> None:
        with self._own_errors():
            await self._auth.finish_authorization(callback_url, session_id=browser)

    async def sign_in_here(
        self, asked: dict[str, str] | None, show: Callable[[str], Awaitable[None]], seconds: float
    ) -> None:
        """Sign in through a listener on loopback. `show` gets its address, which redirects."""
        with self._own_errors():
            challenge = self._challenge(asked)
            await sdk.authorize_in_browser(self._auth, challenge, open_url=show, timeout=seconds)

    async def sign_out(self) -> bool:
        """Remove the tokens, and return whether their issuer has revoked them too."""
        with self._own_errors():
            return await self._auth.delete_tokens()

    def _user_auth(self, settings: sdk.ServerSettingsLookup | None) -> sdk.UserAuth:
        place = self._oauth.issuer or self._oauth.token_url or self._server.url
        app = sdk.OAuthApp(
            "Twogate",
            store=self._store,
            server_settings=settings,
            steps=_Steps(),
            http_client_factory=http_client_for(place),
        )
        return app.auth(self._server.url, user_id=self._account.key)

    def _challenge(self, asked: dict[str, str] | None) -> sdk.Challenge | None:
        return None if asked is None else sdk.Challenge(server_url=self._server.url, params=asked)

    async def _look_up_settings(self, _: sdk.AuthContext) -> sdk.ServerSettings:
        if self._settings is None:
            oauth, client = self._oauth, await self._client() if self._oauth.client_id else None
            scopes: Sequence[str] | None = oauth.scopes
            if oauth.is_service and scopes is None:
                scopes = () if oauth.token_url else (await self._discover()).scopes
            audience = {"audience": oauth.audience} if oauth.audience else {}
            self._settings = sdk.ServerSettings(
                client=client,
                issuer=oauth.issuer or None,
                resource=oauth.resource or None,
                grant=sdk.client_credentials if oauth.is_service else None,
                scopes=scopes,
                redirect_uri=self._redirect_uri or None,
                # It is the user's own choice, or has the server's name in place of the issuer's.
                allow_fixed_redirect_uri=True,
                authorization_params=audience,
                token_params=audience if oauth.is_service else {},
            )
        return self._settings

    async def _client(self) -> sdk.RegisteredClient:
        oauth, metadata = self._oauth, None
        if oauth.names_endpoints:
            parts = urlsplit(oauth.token_url)
            metadata = sdk.AuthorizationServerMetadata(
                issuer=oauth.issuer or f"{parts.scheme}://{parts.netloc}",
                token_endpoint=oauth.token_url,
                authorization_endpoint=oauth.authorization_url or None,
                code_challenge_methods_supported=("S256",),
            )
        return sdk.RegisteredClient(
            issuer=metadata.issuer if metadata else oauth.issuer or await self._first_issuer(),
            client_id=oauth.client_id,
            client_secret=oauth.client_secret or None,
            metadata=metadata,
        )

    async def _first_issuer(self) -> str:
        """Return the issuer that the server first named. No later one gets the client's secret."""
        vault = self._store.vault
        name = f"issuer/{digest(json.dumps([self._server.url, self._oauth.client_id]))}"
        while (issuer := await vault.get(PART, name)) is None:
            await vault.swap(PART, name, None, (await self._discover()).authorization_server.issuer)
        return issuer

    async def _discover(self) -> sdk.Discovery:
        async def settings(_: sdk.AuthContext) -> sdk.ServerSettings:
            given: dict[str, Any] = {"issuer": self._oauth.issuer, "resource": self._oauth.resource}
            return sdk.ServerSettings(**{key: value for key, value in given.items() if value})

        return await self._user_auth(settings).discover()

    @contextlib.contextmanager
    def _own_errors(self) -> Iterator[None]:
        try:
            yield
        except sdk.OAuthError as error:
            name = self._server.name
            if isinstance(error, sdk.AuthorizationRequiredError) and not self._oauth.is_service:
                raise LoginRequiredError(name) from None
            cause = visible(cause_of(error))
            raise LoginError(f"OAuth with the server {name!r} failed: {cause}") from None


def http_client_for(url: str) -> Callable[[], httpx2.AsyncClient]:
    """Return what makes a client for each of the SDK's requests."""
    return lambda: http.client(url, verify=_tls())


def cause_of(error: sdk.OAuthError) -> str:
    if isinstance(error, sdk.PreRegistrationRequiredError):
        return (
            f"{error.issuer} does not let clients register themselves. Register Twogate there, and "
            "give the client's id as `oauth.client_id`; docs/oauth.md has the redirect URIs"
        )
    if isinstance(error.__cause__, TwogateError | ValueError):  # of the state, or of the settings
        return str(error.__cause__)
    said = f" ({shorten(masked_text(error.description), 200)})" if error.description else ""
    if remedy := _REMEDIES.get(error.reason):
        said += f". {remedy}"
    if error.retry_after:
        said += f". Try again in {math.ceil(error.retry_after)} s"
    return _CAUSES.get(error.reason) or f"{error}{said}"
