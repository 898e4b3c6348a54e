"""Sends a sandbox's requests on to a git or LFS server, as the user's own git would."""

import asyncio
import json
import ssl
from collections.abc import Sequence
from dataclasses import dataclass

from twogate.credentials.git_http.logins import PLACEHOLDER, Login, Logins
from twogate.credentials.git_http.url_settings import UrlSettings
from twogate.credentials.outside import Outside
from twogate.credentials.user_config import UserConfig
from twogate.formats.git_url import GitUrl
from twogate.isolation import git_config
from twogate.isolation.network.exchange import Headers, Reply, Request
from twogate.isolation.network.onward import Addresses
from twogate.isolation.network.roots import Roots
from twogate.masking.known_values import secrets_in

Header = tuple[str, str]

LFS_JSON = "application/vnd.git-lfs+json"
REDIRECTS, MOST_REDIRECTS = (301, 302, 303, 307, 308), 10
# Any other could change what a request does, as X-HTTP-Method-Override does.
_SENT = (
    *("accept", "accept-encoding", "accept-language", "authorization", "cache-control"),
    *("content-encoding", "content-length", "content-type", "git-protocol", "pragma", "range"),
    *("transfer-encoding", "user-agent"),
)
# Any other could hold a session, as Set-Cookie does.
_RETURNED = (
    *("content-encoding", "content-length", "content-range", "content-type", "retry-after"),
    "transfer-encoding",
)
_PLACEHOLDER = Login.basic(*PLACEHOLDER).authorization


def sent_headers(request: Request) -> list[Header]:
    """Return those of a request's own headers that go on."""
    return [header for header in request.headers if header[0].lower() in _SENT]


def returned(reply: Reply) -> Reply:
    """Leave a reply only the headers that the sandbox may see."""
    kept = (*_RETURNED, *["www-authenticate"] * (reply.status == 401))
    reply.headers.items = [header for header in reply.headers if header[0].lower() in kept]
    return reply


@dataclass(frozen=True)
class User:
    """The user's set-up, as one call finds it."""

    outside: Outside
    config: UserConfig
    roots: Roots


class Server:
    """A server that gets nothing of the user's. Only their roots and their proxy apply."""

    def __init__(self, user: User, url: GitUrl, addresses: Addresses | None = None) -> None:
        self._user, self.url, self._addresses = user, url, addresses
        self._settings = UrlSettings(user.outside, user.config, url)
        self._tls: ssl.SSLContext | None = None
        self._preparing = asyncio.Lock()

    async def _make_tls(self) -> ssl.SSLContext:
        return await asyncio.to_thread(self._settings.tls, self._user.roots, as_user=False)

    async def send(self, request: Request, url: str, headers: Sequence[Header]) -> Reply:
        """Send a request to a URL of this server's, with these headers for its own."""
        async with self._preparing:
            if self._tls is None and self.url.scheme == "https":
                self._tls = await self._make_tls()
        request.aim_at(url, self._addresses, self._settings.proxy)
        request.headers = Headers()
        request.headers.items += headers
        return await request.send(self._tls)


class UsersServer(Server):
    """An approved remote's server, which gets the user's headers, certificate and login."""

    def __init__(self, user: User, url: GitUrl) -> None:
        super().__init__(user, url)
        self._logins = Logins(user.outside, user.config, url)
        self._extra = self._settings.headers()

    async def _make_tls(self) -> ssl.SSLContext:
        settings, password = self._settings, ""
        is_locked = git_config.is_true(settings.get("sslcertpasswordprotected") or "")
        if is_locked and (file := settings.file("sslcert")):
            asked = ("protocol=cert", "host=", "username=", f"path={file}")
            password = (await self._logins.helpers.fill(*asked))[0].get("password", "")
        roots = self._user.roots
        return await asyncio.to_thread(settings.tls, roots, as_user=True, password=password)

    async def send(self, request: Request, url: str, headers: Sequence[Header]) -> Reply:
        """Send it, and again with each of the user's logins while the server asks for one."""
        logins = self._logins
        own = next((value for name, value in headers if name.lower() == "authorization"), None)
        tried = [None if own and own != _PLACEHOLDER else logins.likely]
        if own == _PLACEHOLDER:  # the program knows that it needs a login
            headers = _without(headers, "authorization")
            tried = [logins.likely or await logins.untried([], "")]
        while True:
            login = tried[-1]
            reply = await super().send(request, url, self._dressed(request, url, headers, login))
            if reply.status != 401:
                if login and reply.status < 300:
                    await logins.approve(login)
                return reply
            if login:
                await logins.reject(login)
            # If the body is too large to be sent again, the program's own next try has the login.
            login = await logins.untried(tried, reply.headers.get("www-authenticate"))
            if not (login and request.can_resend):
                return self._unauthorized(request)
            tried.append(login)

    def _dressed(
        self, request: Request, url: str, headers: Sequence[Header], login: Login | None
    ) -> list[Header]:
        request.aim_at(url)
        for name, value in self._extra:
            for _, secret in secrets_in(name, value, from_outside=True):
                request.conceal(name, secret)
        dressed = [*_without(headers, *(name.lower() for name, _ in self._extra)), *self._extra]
        if login is None:
            return dressed
        for secret in (login.secret, login.authorization.partition(" ")[2]):
            request.conceal("git-login", secret)
        return [*_without(dressed, "authorization"), ("Authorization", login.authorization)]

    def _unauthorized(self, request: Request) -> Reply:
        is_refused = self._logins.has_tried
        what = "refused the user's login" if is_refused else "wants a login, and the user has none"
        text = f"Twogate: {self.url} {what}. {self._logins.helpers.trouble}".strip()
        reply = message(request, 401, f"{text} Ask them to log in with git in their own terminal.")
        reply.headers.set("WWW-Authenticate", 'Basic realm="git"')
        return reply


def _without(headers: Sequence[Header], *names: str) -> list[Header]:
    return [header for header in headers if header[0].lower() not in names]


def message(request: Request, status: int, text: str) -> Reply:
    """Return a reply whose text git or git-lfs shows."""
    if "json" in request.headers.get("accept"):
        return Reply.of(status, json.dumps({"message": text}).encode(), LFS_JSON)
    return Reply.of(status, f"{text}\n".encode(errors="replace"), "text/plain; charset=utf-8")
