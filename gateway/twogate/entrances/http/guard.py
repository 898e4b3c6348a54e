"""Checks each request before any route: its Host and Origin, its token, and the load limits."""

import asyncio
import contextlib
import functools
from collections.abc import Callable
from typing import Protocol
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from twogate.credentials.oauth import logins
from twogate.entrances.http.access import IDENTITY, Identities, Identity
from twogate.entrances.http.limits import LoadLimits, Refusal
from twogate.entrances.http.metadata import MCP_PATHS, METADATA_PATHS, challenge, other_audiences
from twogate.entrances.http.responses import public_message, refusal
from twogate.errors import GatewayError, TokenError
from twogate.formats.http import LOOPBACK_NAMES
from twogate.model import Role
from twogate.pipeline.gateway import Gateway
from twogate.telemetry.monitors import ORIGIN, Origin
from twogate.telemetry.slots import SLOT, Slot
from twogate.threads import in_thread

IDENTIFY = "twogate.identify"
"""The scope's key for a function that checks the token again, during a long response."""
REFUSED = "twogate.refused"
"""The scope's key for the refusal to send if the MCP message turns out to be new work."""
_REFERENCE = ("/docs", "/openapi.json")
_PAGES = ("/console/", f"{logins.PAGES}/")
_PROBES = ("/healthz", "/readyz")
_LARGEST_FORM = 256 * 1024


def own_url(gateway: Gateway, scope: Scope) -> str:
    """Return the URL at which clients reach this service."""
    return gateway.settings.serve.url or f"http://{Headers(scope=scope)['host']}"


def is_authenticated(scope: Scope) -> bool:
    """Tell whether the request has shown a valid token, or a sign-in to the console."""
    return IDENTITY in scope or "visitor" in scope.get("state", ())


class Console(Protocol):
    """What the server needs of the web console."""

    app: ASGIApp

    def is_signed_in(self, scope: Scope) -> bool: ...

    def opened(self, origin: str) -> contextlib.AbstractAsyncContextManager[str]:
        """Run the console, and print and yield the link by which to sign in."""


class Guard:
    """The ASGI middleware in front of both the API and the console."""

    def __init__(
        self,
        app: ASGIApp,
        console: Console,
        gateway: Gateway,
        bound_to: str,
        limits: LoadLimits,
        largest_follow_up: Callable[[Scope], int],
    ) -> None:
        self._console, self._limits, self._largest_follow_up = console, limits, largest_follow_up
        self._app, self._gateway, self._identities = app, gateway, Identities(gateway)
        self._url, self._oidc = gateway.settings.serve.url, gateway.settings.serve.oidc
        self._hosts = {*LOOPBACK_NAMES, bound_to.lower(), urlsplit(self._url).hostname or bound_to}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in _PROBES:
            return await self._app(scope, receive, send)
        try:
            await self._serve(scope, receive, send)
        except HTTPException as error:
            answer = error
            if IDENTITY not in scope:
                send = self._paced(scope, send, counts=False)
                # The cause and the challenge stay, for a client whose token has just expired.
                if error.status_code != 503 and (over := self._over_limit(scope)):
                    over.detail, answer = f"{over.detail}. This one: {error.detail}", over
                    over.headers = {**(error.headers or {}), **(over.headers or {})}
            self._limits.count(answer)
            await refusal(answer)(scope, receive, send)
        except ConnectionError:
            pass
        except asyncio.CancelledError:
            if not self._limits.is_draining:
                raise
            # Not a refusal with a `detail`, which would promise that nothing ran.
            with contextlib.suppress(RuntimeError):  # the response has begun
                await PlainTextResponse("the gateway has stopped\n", 503)(scope, receive, send)
        return None

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        self._check_source(scope, headers)
        if scope["path"] in ("/", "/console") or scope["path"].startswith(_PAGES):
            # A browser sends no token, so the pages see to their visitors themselves.
            receive = await _buffer_body(receive, _LARGEST_FORM, "a form")
            return await self._console.app(scope, receive, self._paced(scope, send, counts=True))
        if scope["path"] in METADATA_PATHS:
            return await self._app(scope, receive, self._paced(scope, send, counts=True))
        is_browser = scope["path"] in _REFERENCE and "authorization" not in headers
        if is_browser and await in_thread(self._console.is_signed_in, scope):
            return await self._app(scope, receive, send)
        scope[IDENTIFY] = functools.partial(self._identify, scope, headers)
        scope[IDENTITY] = await scope[IDENTIFY]()
        slot, most = self._slot(scope, headers)
        SLOT.set(slot)
        ORIGIN.set(Origin(headers))
        with slot:
            try:
                receive = await _buffer_body(receive, most, "limits.request")
            except HTTPException as error:
                raise scope.get(REFUSED, error) from None
            # `curl -d` calls it a form. The token, which no form can send, is what stops CSRF.
            MutableHeaders(scope=scope)["content-type"] = "application/json"
            return await self._app(scope, receive, send)

    def _over_limit(self, scope: Scope) -> Refusal | None:
        return self._limits.tokenless.refusal((scope["client"] or ("",))[0])

    def _paced(self, scope: Scope, send: Send, *, counts: bool) -> Send:
        """Wrap `send`, so that answers to requests without a token are spaced out.

        With `counts`, a refusal counts towards the address's limit. Over that limit a page keeps
        its body, so that the sign-in form is always there.
        """

        async def paced(message: Message) -> None:
            if message["type"] == "http.response.start" and not is_authenticated(scope):
                headers = MutableHeaders(scope=message)
                if counts and 400 <= message["status"] < 500 and (over := self._over_limit(scope)):
                    self._limits.count(over)
                    message["status"] = over.status_code
                    headers.update(over.headers or {})
                if not await self._limits.tokenless.turn():
                    headers["connection"] = "close"
            await send(message)

        return paced

    def _slot(self, scope: Scope, headers: Headers) -> tuple[Slot, int]:
        """Return the request's slot, and how many bytes of its body to read."""
        limits, most = self._limits, self._gateway.settings.limits.request
        principal, is_mcp = scope[IDENTITY].principal.id, scope["path"] in MCP_PATHS
        if _is_follow_up(scope):
            return limits.follow_up(principal), most
        is_stream = is_mcp and scope["method"] == "GET"
        try:
            return limits.new(principal, limits.streams if is_stream else limits.work), most
        except Refusal as refused:
            most = self._largest_follow_up(scope) if is_mcp and scope["method"] == "POST" else 0
            if not most or int(headers.get("content-length", 0)) > most:
                raise
            scope[REFUSED] = refused
            return limits.follow_up(principal), most

    def _check_source(self, scope: Scope, headers: Headers) -> None:
        """Refuse a foreign Host or Origin, by which a web page could send requests here."""
        host = headers.get("host", "").lower()
        if _name_in(host) not in {*self._hosts, scope["server"][0]}:
            raise HTTPException(421, "this Host is not served; set serve.url in twogate.yaml")
        own = {f"http://{host}", self._url or f"http://{host}"}
        if not own.issuperset(map(str.lower, headers.getlist("origin"))):
            raise HTTPException(403, "requests from another Origin are refused")

    async def _identify(self, scope: Scope, headers: Headers) -> Identity:
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secret.strip():
            cause = "send `Authorization: Bearer TOKEN`; `twogate token create` makes a token"
            if scope["path"] in _REFERENCE:
                cause += ". In a browser, sign in at /console/ first"
            raise HTTPException(401, cause, self._challenge(scope))
        origin = own_url(self._gateway, scope) if self._oidc else ""
        audiences = other_audiences(self._oidc, origin, scope["path"])
        try:
            return await self._identities.of(secret.strip(), audiences)
        except TokenError as error:
            invalid = self._challenge(scope, ', error="invalid_token"')
            raise HTTPException(401, str(error), invalid) from error
        except GatewayError as error:
            cause = public_message(error)
            raise HTTPException(503, f"the token cannot be checked: {cause}") from error

    def _challenge(self, scope: Scope, more: str = "") -> dict[str, str]:
        origin = own_url(self._gateway, scope)
        return {"WWW-Authenticate": challenge(self._oidc, origin, scope["path"]) + more}


def _is_follow_up(scope: Scope) -> bool:
    """Tell whether a request helps work to end or reports on it.

    Neither load nor a drain keeps such a request out.
    """
    path, roles = scope["path"], scope[IDENTITY].roles
    if path.startswith("/v1/approvals"):
        return Role.APPROVER in roles
    if path == "/metrics":
        return Role.AUDITOR in roles
    return bool(path == "/v1/outcomes" or (path in MCP_PATHS and scope["method"] == "DELETE"))


async def _buffer_body(receive: Receive, most: int, limit: str) -> Receive:
    body = bytearray()
    message: Message = {"more_body": True}
    while message.get("more_body"):
        if (message := await receive())["type"] != "http.request":
            raise ConnectionResetError
        body += message.get("body", b"")
        if len(body) > most:
            raise HTTPException(413, f"the body is over {most:,} bytes ({limit})")
    unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again


@functools.lru_cache(maxsize=16)
def _name_in(host: str) -> str | None:
    try:
        url = urlsplit(f"//{host}")
        return url.hostname if url.netloc == host and "@" not in host and url.port != 0 else None
    except ValueError:
        return None
