"""Learns who a visitor is from the OIDC provider, for a person who never sees their own token.

It asks for the very token that an MCP client would get, so the principal is the same. Nothing is
stored for a stranger: the request's secrets stay in a sealed cookie.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from mcp.client import oauth as sdk
from pydantic import ValidationError

from twogate.config.settings import OidcSettings
from twogate.credentials.oauth.client import cause_of, http_client_for
from twogate.entrances.http import metadata
from twogate.errors import TokenError
from twogate.model import JsonObject


class ProviderSignIn:
    """The authorization code flow at the provider whose metadata is `about`. Raises TokenError."""

    def __init__(self, oidc: OidcSettings, about: JsonObject, origin: str, callback: str) -> None:
        asked = metadata.document(oidc, origin, metadata.METADATA + metadata.MCP_PATHS[0])
        self._steps, self._scopes = sdk.OAuthSteps(), asked.get("scopes_supported", ["openid"])
        self._client = sdk.RegisteredClient(
            issuer=oidc.issuer, client_id=oidc.client_id, client_secret=oidc.client_secret or None
        )
        with _refusing():
            server = sdk.AuthorizationServerMetadata.model_validate(about)
        self._discovery = sdk.Discovery(authorization_server=server, resource=asked["resource"])
        settings = sdk.ServerSettings(
            client=self._client,
            redirect_uri=callback,
            allow_fixed_redirect_uri=True,  # no other issuer is sent there
            assume_pkce_support=True,  # for a provider that has it, and does not advertise it
        )
        self._context = sdk.StepContext(
            server_url=asked["resource"],
            settings=settings,
            http_client_factory=http_client_for(oidc.issuer),
        )

    async def start(self) -> tuple[str, str]:
        """Return the address to send the browser to, and what `finish` needs of this request."""
        with _refusing():
            pending = await self._start()
        kept = pending.model_dump(include={"state", "code_verifier", "expires_at"})
        return pending.url, json.dumps(kept)

    async def finish(self, kept: str, answer: str) -> str:
        """Return the visitor's access token."""
        with _refusing():
            pending = (await self._start()).model_copy(update=json.loads(kept))
            tokens = await self._steps.finish_authorization(self._context, pending, answer)
        return tokens.access_token

    async def _start(self) -> sdk.PendingAuthorization:
        start = self._steps.start_authorization
        return await start(self._context, self._discovery, self._client, self._scopes)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except sdk.OAuthError as error:
        raise TokenError(cause_of(error)) from None
    except ValidationError:
        raise TokenError("the provider's metadata is not that of an OAuth server") from None
