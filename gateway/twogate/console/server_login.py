"""The pages on which a principal signs in to a remote server, from the link in a refusal.

The model sees that link too, so the link alone does nothing. Its visitor must show that they are
the principal, and only the browser that did so can finish the sign-in. These pages give no access
to the console, and so take a token of any role.
"""

import json
import secrets
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, HTTPException, Request
from starlette.responses import Response

from twogate.config.settings import Server
from twogate.console import access
from twogate.console.render import page
from twogate.credentials.oauth.logins import PAGES, slug
from twogate.diagnostics import log
from twogate.entrances.http import metadata
from twogate.entrances.http.access import TheGateway
from twogate.errors import GatewayError, LoginError, TokenError
from twogate.pipeline.gateway import Gateway
from twogate.state import server_logins, tokens
from twogate.state.server_logins import Vault
from twogate.threads import in_thread

if TYPE_CHECKING:
    from twogate.console.provider_sign_in import ProviderSignIn
    from twogate.credentials.oauth.client import OAuthClient

router = APIRouter()

_TO_FINISH = 30 * 60
_NOT_BEGUN = "This browser has begun no sign-in, or too long ago."
_NO_LINK = "This link has been used, has expired, or is another principal's. Ask your agent again."


class _Visit(NamedTuple):
    """Who began a sign-in in this browser. Its cookie holds this, sealed."""

    principal: str
    authenticated: str
    browser: str


def _server(name: str, gateway: TheGateway) -> Server:
    for server in gateway.settings.servers.values():
        if server.may_sign_in and slug(server.name) == name:
            return server
    raise HTTPException(404, _NO_LINK)


TheServer = Annotated[Server, Depends(_server)]


@router.get("/callback")
async def identified(request: Request, gateway: TheGateway) -> Response:
    """Take the OIDC provider's answer, which says who the visitor is."""
    if not (kept := await _from_cookie(request, _provider_cookie(request))):
        return _page(request, "failed", 403, _NOT_BEGUN)
    name, code, pending = kept
    try:
        if (provider := await _provider(request)) is None:
            raise TokenError("this Twogate has no client at an OIDC provider")
        answer = _answer(request, f"{gateway.logins.origin}{PAGES}/callback")
        who = await _by_token(request, await provider.finish(pending, answer))
    except TokenError as error:
        return _page(request, "failed", 401, f"Not signed in: {error}.")
    return await _use_link(request, _server(name, gateway), code, *who, unknown="failed")


@router.get("/{name}/callback")
async def finish(request: Request, gateway: TheGateway, server: TheServer) -> Response:
    """Take the authorization server's answer."""
    if not (kept := await _from_cookie(request, _cookie_name(request, server))):
        return _page(request, "failed", 403, _NOT_BEGUN)
    visit, answer = _Visit(*kept), _answer(request, _callback(gateway, server))
    kind, _, token_id = visit.authenticated.partition(":")
    if kind == "token" and await (await gateway.open_state()).query(tokens.is_revoked, token_id):
        return _page(request, "failed", 403, "The token that began this sign-in has been revoked.")
    try:
        await (await _client(gateway, server, visit)).finish(visit.browser, answer)
    except LoginError as error:
        return _page(request, "failed", 400, f"{error}.")
    return _page(request, "done", server=server.name, principal=visit.principal)


@router.get("/{name}/{code}")
async def ask(request: Request, name: str, code: str) -> Response:
    """Show the form. That uses nothing up, since chat programs fetch a link for its preview."""
    await in_thread(access.recognise, request)
    try:
        provider = await _provider(request)
        address, pending = await provider.start() if provider else ("", "")
    except (GatewayError, TokenError) as error:
        log.error("nobody can sign in through the OIDC provider", cause=str(error))
        return _page(request, "ask", problem="The identity provider cannot be used now.")
    has_header = "authorization" in request.headers
    response = _page(request, "ask", address=address, has_header=has_header)
    if pending:
        await _set_cookie(request, response, _provider_cookie(request), [name, code, pending])
    return response


@router.post("/{name}/{code}")
async def begin(request: Request, server: TheServer, code: str, form: access.AnyForm) -> Response:
    try:
        who = await _who(request, form)
    except TokenError as error:
        return _page(request, "ask", 401, f"Not signed in: {error}.")
    return await _use_link(request, server, code, *who, unknown="ask")


async def _use_link(
    request: Request, server: Server, code: str, principal: str, authenticated: str, unknown: str
) -> Response:
    """Use the link up, and offer the way on. If it is not this principal's, show `unknown`."""
    gateway: Gateway = request.app.state.gateway
    state, account = await gateway.open_state(), gateway.logins.account(server, principal)
    if not await state.query(server_logins.has_link, account, code):
        return _page(request, unknown, 403, _NO_LINK)
    visit = _Visit(principal, authenticated, secrets.token_hex(16))
    asked = await state.query(server_logins.requested, account)
    try:  # first, so that the link outlasts an authorization server that is away
        address = await (await _client(gateway, server, visit)).start(visit.browser, asked)
    except LoginError as error:
        return _page(request, "failed", 502, f"{error}.")
    if not await server_logins.use_link(state, account, code):
        return _page(request, unknown, 403, _NO_LINK)
    response = _page(request, "go_on", address=address, server=server.name, principal=principal)
    await _set_cookie(request, response, _cookie_name(request, server), visit)
    return response


async def _who(request: Request, form: dict[str, str]) -> tuple[str, str]:
    """Return the visitor's name, and how Twogate knows it."""
    if given := form.get("token") or request.headers.get("authorization"):
        return await _by_token(request, access.secret_in(given))
    if await in_thread(access.recognise, request) and access.has_key(form, request.state.visitor):
        return request.state.visitor.name, request.state.visitor.authenticated
    raise TokenError("give your token")


async def _by_token(request: Request, token: str) -> tuple[str, str]:
    gateway: Gateway = request.app.state.gateway
    oidc, origin = gateway.settings.serve.oidc, gateway.logins.origin
    as_for_mcp = metadata.other_audiences(oidc, origin, metadata.MCP_PATHS[0])
    who = await request.app.state.identities.of(token, as_for_mcp)
    if not who.roles:
        raise TokenError("the token has no role here")
    return who.principal.id, who.authenticated


async def _provider(request: Request) -> "ProviderSignIn | None":
    gateway: Gateway = request.app.state.gateway
    if not ((oidc := gateway.settings.serve.oidc) and oidc.client_id):
        return None
    from twogate.console.provider_sign_in import ProviderSignIn  # which loads the SDK

    about, origin = await request.app.state.identities.provider.metadata(), gateway.logins.origin
    return ProviderSignIn(oidc, about, origin, f"{origin}{PAGES}/callback")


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


def _provider_cookie(request: Request) -> str:
    return f"{access.cookie_name(request)}-provider"


async def _set_cookie(request: Request, response: Response, name: str, kept: Sequence[str]) -> None:
    """Leave values in the browser, where only a gateway of this log can read or change them."""
    vault = Vault(await request.app.state.gateway.open_state())
    sealed = vault.seal(name, json.dumps([time.time() + _TO_FINISH, kept]))
    response.set_cookie(name, sealed, _TO_FINISH, secure=access.is_secure(request), httponly=True)


async def _from_cookie(request: Request, name: str) -> list[str]:
    vault = Vault(await request.app.state.gateway.open_state())
    ends, kept = json.loads(vault.unseal(name, request.cookies.get(name, "")) or "[0, []]")
    return list(kept) if ends > time.time() else []


def _answer(request: Request, callback: str) -> str:
    return f"{callback}?{request.scope['query_string'].decode('latin-1')}"


def _page(
    request: Request, step: str, status: int = 200, problem: str = "", **facts: Any
) -> Response:
    facts = {"address": "", "has_header": False, "step": step, "problem": problem, **facts}
    host = urlsplit(facts["address"]).netloc
    return page(request, "server_login.html", status, host=host, **facts)
