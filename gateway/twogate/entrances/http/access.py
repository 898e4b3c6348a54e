"""Who a bearer token stands for, and the dependencies that give a route its caller and gateway."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer

from twogate.errors import TokenError
from twogate.model import Principal, Role
from twogate.pipeline.gateway import Gateway
from twogate.state import tokens

IDENTITY = "twogate.identity"
# The guard has checked the token. This only puts it in the OpenAPI description.
_BEARER = HTTPBearer(auto_error=False)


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
        self.provider = None
        if oidc:
            from twogate.entrances.http.oidc import Provider  # with its libraries

            self.provider = Provider(oidc)

    async def of(self, secret: str, other_audiences: Sequence[str] = ()) -> Identity:
        """Return a token's identity.

        Raises TokenError if it is not valid, and GatewayError if it cannot be checked.
        """
        if self.provider and not secret.startswith(tokens.PREFIX):
            principal, roles = await self.provider.authenticate(secret, other_audiences)
            session_id = f"jwt_{tokens.digest(secret)[:24]}"
            return Identity(principal, roles, session_id, f"oidc:{self.provider.issuer}")
        token = await self._gateway.state.query(tokens.find, secret)
        if token is None:
            raise TokenError("the token is unknown, expired or revoked")
        ends = token["expires"] and datetime.fromisoformat(token["expires"]).timestamp()
        principal = Principal(token["name"], tuple(token["groups"]), token["id"], ends)
        roles = frozenset({Role(token["role"])})
        return Identity(principal, roles, token["id"], f"token:{token['id']}")


async def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


def holding(*roles: Role) -> Callable[..., Awaitable[Identity]]:
    """Return a dependency that gives the caller's identity, or 403 without one of these roles."""

    async def identity(request: Request, _: Annotated[object, Depends(_BEARER)]) -> Identity:
        found: Identity = request.scope[IDENTITY]
        if found.roles.isdisjoint(roles):
            raise HTTPException(403, f"this needs the role {' or '.join(roles)}")
        return found

    return identity


TheGateway = Annotated[Gateway, Depends(_gateway)]
Agent = Annotated[Identity, Depends(holding(Role.AGENT))]
Approver = Annotated[Identity, Depends(holding(Role.APPROVER))]
Overseer = Annotated[Identity, Depends(holding(Role.APPROVER, Role.AUDITOR))]
Anyone = Annotated[Identity, Depends(holding(*Role))]
