"""Signing in, by a token or by the link that `serve` prints, and signing out."""

import re
import time
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request
from starlette.responses import RedirectResponse, Response

from twogate.config.folders import local_authentication, local_principal
from twogate.console.access import ROOT, Form, cookie_name, form_fields, is_secure
from twogate.console.render import page
from twogate.entrances.http.access import TheGateway
from twogate.entrances.http.identity import Identities
from twogate.errors import TokenError
from twogate.model import Role
from twogate.pipeline.gateway import Gateway
from twogate.state import sign_ins, tokens
from twogate.state.sign_ins import SignIn

router = APIRouter()

LINK_MINUTES = 15
_LASTS = 12 * 3600.0
_OWN_PAGE = re.compile(rf"{ROOT}/(?!sign-)[!-\[\]-~]*")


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
async def sign_in(
    request: Request, gateway: TheGateway, form: Annotated[dict[str, str], Depends(form_fields)]
) -> Response:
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
    secret = typed.strip().removeprefix("Bearer ").strip()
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
