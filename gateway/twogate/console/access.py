"""Signing in and out, who is looking at a page, and whether a form is really theirs.

A browser sends a cookie to every port of a host, so a development server that an agent starts on
localhost can learn it. The cookie therefore only reads. To act takes a key too, which is handed out
once, at sign-in, and lives in the browser's storage for this origin alone. It is the CSRF token.
"""

import hmac
import re
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, HTTPException, Request
from starlette.responses import RedirectResponse, Response

from twogate.config.folders import local_authentication, local_principal
from twogate.console.render import ROOT, page
from twogate.entrances.http.access import Identities, TheGateway
from twogate.errors import TokenError, TwogateError
from twogate.model import Role
from twogate.pipeline.gateway import Gateway
from twogate.state import sign_ins, tokens
from twogate.state.sign_ins import SignIn
from twogate_audit.errors import AuditError

router = APIRouter()

LINK_MINUTES = 15
_LASTS = 12 * 3600.0
_OWN_PAGE = re.compile(rf"{ROOT}/(?!sign-)[!-\[\]-~]*")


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


def _visitor(request: Request, gateway: TheGateway) -> SignIn:
    held = sign_ins.find(gateway.state, request.cookies.get(cookie_name(request), ""))
    if held is None or not _is_still_allowed(held.authenticated, gateway):
        raise HTTPException(401, "")
    request.state.visitor = held
    return held


def recognise(request: Request) -> bool:
    """Return whether the visitor is signed in, and note who it is for the page's header."""
    try:
        _visitor(request, request.app.state.gateway)
    except (HTTPException, TwogateError, AuditError):
        return False
    return True


SignedIn = Annotated[SignIn, Depends(_visitor)]


def _holding(role: Role) -> Callable[..., SignIn]:
    def check(visitor: SignedIn) -> SignIn:
        if role not in visitor.roles:
            raise HTTPException(403, f"This needs the role {role}. Sign in with such a token.")
        return visitor

    return check


Approver = Annotated[SignIn, Depends(_holding(Role.APPROVER))]
Auditor = Annotated[SignIn, Depends(_holding(Role.AUDITOR))]


async def _form_fields(request: Request) -> dict[str, str]:
    try:
        text = (await request.body()).decode()
        return dict(parse_qsl(text, keep_blank_values=True, errors="strict", max_num_fields=50))
    except ValueError as error:
        raise HTTPException(400, f"The form cannot be read: {error}") from error


AnyForm = Annotated[dict[str, str], Depends(_form_fields)]
"""The fields of a form whose sender has yet to show who they are."""


def has_key(fields: dict[str, str], visitor: SignIn) -> bool:
    """Take the key out of a form's fields, and return whether it is this visitor's."""
    return hmac.compare_digest(tokens.digest(fields.pop("key", "")), visitor.key)


def secret_in(typed: str) -> str:
    return typed.strip().removeprefix("Bearer ").strip()


async def _own_form(request: Request, visitor: SignedIn) -> dict[str, str]:
    fields = await _form_fields(request)
    if not has_key(fields, visitor):
        raise HTTPException(
            401, "Nothing was done: the form lacks this browser's key. Sign in, with scripts on."
        )
    return fields


Form = Annotated[dict[str, str], Depends(_own_form)]
"""The fields of a form that the visitor sent from one of these pages. Every POST takes one."""


async def new_link(gateway: Gateway, origin: str) -> str:
    """Return a link for whoever started the server, who can approve in a terminal anyway."""
    user, roles = local_principal(), [Role.APPROVER.value, Role.AUDITOR.value]
    ends = time.time() + LINK_MINUTES * 60
    holder = SignIn(user.id, list(user.groups), roles, f"link:{local_authentication()}", ends)
    return f"{origin}{ROOT}/sign-in?code={await sign_ins.new_link(gateway.state, holder)}"


def sign_in_page(request: Request, problem: str = "", wanted: str | None = None) -> Response:
    if wanted is None:
        here = request.scope["raw_path"] + b"?" + request.scope["query_string"]
        wanted = here.decode("latin-1").removesuffix("?") if request.method == "GET" else ""
    return page(request, "sign_in.html", 401, problem=problem, wanted=_own_page(wanted))


@router.get("/sign-in")
def ask(request: Request, code: str = "") -> Response:
    """Show the form. Its script submits a link's code, so a preview does not use the link up."""
    return page(request, "sign_in.html", problem="", wanted=f"{ROOT}/", code=code)


@router.post("/sign-in")
async def sign_in(request: Request, gateway: TheGateway, form: AnyForm) -> Response:
    # With no key yet, this is what keeps another site from signing a browser in as someone else.
    if "origin" not in request.headers:
        raise HTTPException(403, "Sign in from this console's own page.")
    wanted = _own_page(form.get("wanted", ""))
    try:
        if code := form.get("code"):
            holder = await _by_link(gateway, code)
        else:
            holder = await _by_token(request.app.state.identities, form.get("token", ""))
    except TokenError as error:
        return sign_in_page(request, f"Not signed in: {error}.", wanted)
    cookie, key = await sign_ins.begin(gateway.state, holder)
    response = page(request, "signed_in.html", key=key, wanted=wanted)
    response.set_cookie(cookie_name(request), cookie, secure=is_secure(request), httponly=True)
    return response


@router.post("/sign-out")
async def sign_out(request: Request, gateway: TheGateway, _: Form) -> Response:
    name = cookie_name(request)
    await sign_ins.end(gateway.state, request.cookies[name])
    response = RedirectResponse(f"{ROOT}/sign-in", 303, {"Clear-Site-Data": '"storage"'})
    response.delete_cookie(name, secure=is_secure(request), httponly=True)
    return response


async def _by_link(gateway: Gateway, code: str) -> SignIn:
    if not gateway.settings.serve.sign_in_link:
        raise TokenError("this server takes no links. Use a token")
    if holder := await sign_ins.use_link(gateway.state, code):
        return replace(holder, ends=time.time() + _LASTS)
    raise TokenError("the link has been used or has expired. Use a token, or restart the server")


async def _by_token(identities: Identities, typed: str) -> SignIn:
    secret = secret_in(typed)
    who = await identities.of(secret)
    if Role.AGENT in who.roles or not who.roles:
        raise TokenError("this takes the token of an approver or an auditor, and never an agent's")
    is_own, ends = secret.startswith(tokens.PREFIX), time.time() + _LASTS
    if not is_own:  # Twogate's own tokens are looked up again for each page
        ends = min(ends, who.principal.valid_until or 0)
        if ends <= time.time():  # the check allows for a skewed clock
            raise TokenError("the token has expired")
    name, groups = who.principal.id, list(who.principal.groups)
    token = tokens.digest(secret) if is_own else None
    return SignIn(name, groups, sorted(who.roles), who.authenticated, ends, token)


def _own_page(wanted: str) -> str:
    return wanted if _OWN_PAGE.fullmatch(wanted) else f"{ROOT}/"
