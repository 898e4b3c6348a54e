"""The pages on which a principal signs in to a remote server, from the link in a refusal.

The model sees that link too, so the link alone does nothing. Its visitor must show that they are
the principal, and only the browser that did so can finish the sign-in. These pages give no access
to the console, and so take a token of any role.
"""

import json
import secrets
import time
from typing import TYPE_CHECKING, Annotated, NamedTuple
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, HTTPException, Request
from starlette.responses import Response

from twogate.config.settings import Server
from twogate.console import access
from twogate.console.render import page
from twogate.credentials.oauth.logins import slug
from twogate.entrances.http.access import TheGateway
from twogate.errors import LoginError, TokenError
from twogate.pipeline.gateway import Gateway
from twogate.state import server_logins
from twogate.state.server_logins import Vault
from twogate.threads import in_thread

if TYPE_CHECKING:
    from twogate.credentials.oauth.client import OAuthClient

router = APIRouter()

_TO_FINISH = 30 * 60
_NO_LINK = "This link has been used, has expired, or is another principal's. Ask your agent again."


class _Visit(NamedTuple):
    """Who began a sign-in in this browser. Its cookie holds this, sealed."""

    principal: str
    authenticated: str
    browser: str
    ends: float


def _server(name: str, gateway: TheGateway) -> Server:
    for server in gateway.settings.servers.values():
        if server.may_sign_in and slug(server.name) == name:
            return server
    raise HTTPException(404, _NO_LINK)


TheServer = Annotated[Server, Depends(_server)]


@router.get("/{name}/callback")
async def finish(request: Request, gateway: TheGateway, server: TheServer) -> Response:
    """Take the authorization server's answer."""
    cookie, vault = _cookie_name(request, server), Vault(await gateway.open_state())
    sealed = vault.unseal(cookie, request.cookies.get(cookie, ""))
    if not sealed or (visit := _Visit(*json.loads(sealed))).ends < time.time():
        return _page(request, "failed", 403, "This browser has begun no sign-in, or too long ago.")
    answer = f"{_callback(gateway, server)}?{request.scope['query_string'].decode('latin-1')}"
    try:
        await (await _client(gateway, server, visit)).finish(visit.browser, answer)
    except LoginError as error:
        return _page(request, "failed", 400, f"{error}.")
    return _page(request, "done", server=server.name, principal=visit.principal)


@router.get("/{name}/{code}")
async def ask(request: Request) -> Response:
    """Show the form. That uses nothing up, since chat programs fetch a link for its preview."""
    await in_thread(access.recognise, request)
    return _page(request, "ask", has_header="authorization" in request.headers)


@router.post("/{name}/{code}")
async def begin(
    request: Request, gateway: TheGateway, server: TheServer, code: str, form: access.AnyForm
) -> Response:
    """Use the link up, and offer the way to the authorization server."""
    try:
        principal, authenticated = await _who(request, form)
    except TokenError as error:
        return _page(request, "ask", 401, f"Not signed in: {error}.", has_header=False)
    state, account = await gateway.open_state(), gateway.logins.account(server, principal)
    if not await state.query(server_logins.has_link, account, code):
        return _page(request, "ask", 403, _NO_LINK, has_header=False)
    visit = _Visit(principal, authenticated, secrets.token_hex(16), time.time() + _TO_FINISH)
    asked = await state.query(server_logins.requested, account)
    try:  # first, so that the link outlasts an authorization server that is away
        address = await (await _client(gateway, server, visit)).start(visit.browser, asked)
    except LoginError as error:
        return _page(request, "failed", 502, f"{error}.")
    if not await server_logins.use_link(state, account, code):
        return _page(request, "ask", 403, _NO_LINK, has_header=False)
    facts = {"server": server.name, "principal": principal, "host": urlsplit(address).netloc}
    response, cookie = (
        _page(request, "go_on", 200, "", address=address, **facts),
        _cookie_name(request, server),
    )
    sealed = Vault(state).seal(cookie, json.dumps(visit))
    response.set_cookie(cookie, sealed, _TO_FINISH, secure=access.is_secure(request), httponly=True)
    return response


async def _who(request: Request, form: dict[str, str]) -> tuple[str, str]:
    """Return the visitor's name, and how Twogate knows it."""
    if given := form.get("token") or request.headers.get("authorization"):
        who = await request.app.state.identities.of(access.secret_in(given))
        if not who.roles:
            raise TokenError("the token has no role here")
        return who.principal.id, who.authenticated
    if await in_thread(access.recognise, request) and access.has_key(form, request.state.visitor):
        return request.state.visitor.name, request.state.visitor.authenticated
    raise TokenError("give your token")


async def _client(gateway: Gateway, server: Server, visit: _Visit) -> "OAuthClient":
    from twogate.credentials.oauth.client import OAuthClient  # which loads the SDK

    account = gateway.logins.account(server, visit.principal)
    by = {"by": visit.principal, "authenticated": visit.authenticated}
    return OAuthClient(await gateway.open_state(), server, account, by, _callback(gateway, server))


def _callback(gateway: Gateway, server: Server) -> str:
    """Each server has its own, so that one cannot be sent a code that was meant for another."""
    return f"{gateway.logins.page(server.name)}/callback"


def _cookie_name(request: Request, server: Server) -> str:
    return f"{access.cookie_name(request)}-login-{slug(server.name)}"


def _page(
    request: Request, step: str, status: int = 200, problem: str = "", **facts: object
) -> Response:
    return page(request, "server_login.html", status, step=step, problem=problem, **facts)
