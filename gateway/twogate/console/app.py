"""The pages, put together behind their security headers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from twogate.console import access, approvals, audit, overview, policy, server_login, sessions
from twogate.console.render import ROOT, page
from twogate.console.verification import Verification
from twogate.credentials.oauth import logins
from twogate.diagnostics import log
from twogate.entrances.http.access import Identities
from twogate.entrances.http.responses import public_message
from twogate.errors import TwogateError, UsageError
from twogate.pipeline.gateway import Gateway
from twogate_audit.errors import AuditError

PAGES = (approvals.router, overview.router, audit.router, sessions.router, policy.router)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    # With no-referrer, a browser would send its forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Console:
    """The pages that `twogate serve` adds to its HTTP API. `app` is their ASGI application."""

    def __init__(self, gateway: Gateway) -> None:
        self.gateway, self._pages = gateway, _pages(gateway)
        self.app: ASGIApp = self._serve

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve the pages with their security headers."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await self._pages(scope, receive, send_with_headers)

    def is_signed_in(self, scope: Scope) -> bool:
        """Return whether a request has the cookie of a valid sign-in."""
        return access.recognise(Request({**scope, "app": self._pages}))

    @asynccontextmanager
    async def opened(self, origin: str) -> AsyncIterator[str]:
        """Log and yield the address to open, which signs its user in if links are allowed."""
        if self.gateway.settings.serve.sign_in_link:
            link = await access.new_link(self.gateway, origin)
            minutes = access.LINK_MINUTES
            log.info(f"sign in to the console, once and within {minutes} minutes: {link}")
        else:
            link = f"{origin}{ROOT}/"
            log.info(f"the console is at {link}")
        yield link


def _pages(gateway: Gateway) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.gateway, app.state.identities = gateway, Identities(gateway)
    app.state.verification = Verification(gateway.settings.place)
    for router in (access.router, *PAGES):
        app.include_router(router, prefix=ROOT)
    app.include_router(server_login.router, prefix=logins.PAGES)
    for start in ("/", ROOT, f"{ROOT}/"):
        app.add_route(start, lambda _: RedirectResponse(f"{ROOT}/approvals", 303))
    app.mount(f"{ROOT}/static", StaticFiles(packages=[("twogate.console", "static")]))
    for kind in (HTTPException, RequestValidationError, TwogateError, AuditError):
        app.add_exception_handler(kind, _error_page)
    return app


def _error_page(request: Request, error: Exception) -> Response:
    status, problem = 400 if isinstance(error, UsageError) else 503, str(error)
    if isinstance(error, HTTPException):
        status, problem = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        status = 400
        problem = "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
    elif not hasattr(request.state, "visitor"):
        problem = public_message(error)
    if status == 401:
        return access.sign_in_page(request, problem)
    if status < 500:
        access.recognise(request)
    return page(request, "problem.html", status, status=status, problem=problem)
