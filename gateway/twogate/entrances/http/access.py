"""FastAPI dependencies that give a route the gateway, and its caller if they have the role."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer

from twogate.entrances.http.guard import IDENTITY
from twogate.entrances.http.identity import Identity
from twogate.model import Role
from twogate.pipeline.gateway import Gateway

# The guard has checked the token. This only puts it in the OpenAPI description.
_BEARER = HTTPBearer(auto_error=False)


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
