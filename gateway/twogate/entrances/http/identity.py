"""Who a bearer token stands for."""

from dataclasses import dataclass
from datetime import datetime

from twogate.errors import TokenError
from twogate.model import Principal, Role
from twogate.pipeline.gateway import Gateway
from twogate.state import tokens


@dataclass(frozen=True)
class Identity:
    """The principal behind a token, and its roles."""

    principal: Principal
    roles: frozenset[Role]
    session_id: str
    """The session of its calls that name none."""
    authenticated: str
    """How it was authenticated, for the log."""


class Identities:
    """Checks Twogate's own tokens, and an OIDC provider's if one is configured."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway, oidc = gateway, gateway.settings.serve.oidc
        self._provider = None
        if oidc:
            from twogate.entrances.http.oidc import Provider  # with its libraries

            self._provider = Provider(oidc)

    async def of(self, secret: str) -> Identity:
        """Return a token's identity.

        Raises TokenError if it is not valid, and GatewayError if it cannot be checked.
        """
        if self._provider and not secret.startswith(tokens.PREFIX):
            principal, roles = await self._provider.authenticate(secret)
            session_id = f"jwt_{tokens.digest(secret)[:24]}"
            return Identity(principal, roles, session_id, f"oidc:{self._provider.issuer}")
        token = await self._gateway.state.query(tokens.find, secret)
        if token is None:
            raise TokenError("the token is unknown, expired or revoked")
        ends = token["expires"] and datetime.fromisoformat(token["expires"]).timestamp()
        principal = Principal(token["name"], tuple(token["groups"]), token["id"], ends)
        roles = frozenset({Role(token["role"])})
        return Identity(principal, roles, token["id"], f"token:{token['id']}")
