"""Who is looking at a page, and whether a form is really theirs.

A browser sends a cookie to every port of a host, so a development server that an agent starts on
localhost can learn it. The cookie therefore only reads. To act takes a key too, which is handed out
once, at sign-in, and lives in the browser's storage for this origin alone. It is the CSRF token.
"""

import hmac
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, HTTPException, Request

from twogate.entrances.http.access import TheGateway
from twogate.errors import TwogateError
from twogate.model import Principal, Role
from twogate.pipeline.gateway import Gateway
from twogate.state import sign_ins, tokens
from twogate_audit.errors import AuditError

ROOT = "/console"


@dataclass(frozen=True)
class Visitor:
    """Someone who is signed in."""

    principal: Principal
    roles: frozenset[Role]
    authenticated: str
    """How Twogate knows, for the log."""
    key_digest: str


def is_secure(request: Request) -> bool:
    """Return whether the browser came by the https address, and not straight to the port."""
    url: str = request.app.state.gateway.settings.serve.url
    return url == f"https://{request.headers.get('host', '').lower()}"


def cookie_name(request: Request) -> str:
    """Return a name with the port in it, so that two consoles do not sign each other out."""
    return "__Host-twogate" if is_secure(request) else f"twogate-{request.url.port or 80}"


def _is_still_allowed(authenticated: str, gateway: Gateway) -> bool:
    """Return whether the config still allows this way of signing in, as after a restart."""
    serve, (way, _, source) = gateway.settings.serve, authenticated.partition(":")
    if way == "oidc":
        return serve.oidc is not None and serve.oidc.issuer == source
    return way != "link" or serve.sign_in_link


def _visitor(request: Request, gateway: TheGateway) -> Visitor:
    held = sign_ins.find(gateway.state, request.cookies.get(cookie_name(request), ""))
    if held is None or not _is_still_allowed(held.authenticated, gateway):
        raise HTTPException(401, "")
    principal = Principal(held.name, tuple(held.groups))
    roles = frozenset(map(Role, held.roles))
    request.state.visitor = visitor = Visitor(principal, roles, held.authenticated, held.key)
    return visitor


def recognise(request: Request) -> bool:
    """Return whether the visitor is signed in, and note who it is for the page's header."""
    try:
        _visitor(request, request.app.state.gateway)
    except (HTTPException, TwogateError, AuditError):
        return False
    return True


SignedIn = Annotated[Visitor, Depends(_visitor)]


def _holding(role: Role) -> Callable[..., Visitor]:
    def check(visitor: SignedIn) -> Visitor:
        if role not in visitor.roles:
            raise HTTPException(403, f"This needs the role {role}. Sign in with such a token.")
        return visitor

    return check


Approver = Annotated[Visitor, Depends(_holding(Role.APPROVER))]
Auditor = Annotated[Visitor, Depends(_holding(Role.AUDITOR))]


async def form_fields(request: Request) -> dict[str, str]:
    try:
        text = (await request.body()).decode()
        return dict(parse_qsl(text, keep_blank_values=True, errors="strict", max_num_fields=50))
    except ValueError as error:
        raise HTTPException(400, f"The form cannot be read: {error}") from error


async def _own_form(request: Request, visitor: SignedIn) -> dict[str, str]:
    fields = await form_fields(request)
    if not hmac.compare_digest(tokens.digest(fields.pop("key", "")), visitor.key_digest):
        raise HTTPException(
            401, "Nothing was done: the form lacks this browser's key. Sign in, with scripts on."
        )
    return fields


Form = Annotated[dict[str, str], Depends(_own_form)]
"""The fields of a form that the visitor sent from one of these pages. Every POST takes one."""
