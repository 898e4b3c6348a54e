"""One approved remote during one call: where it has moved to, and the servers that it names."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from http import HTTPStatus
from urllib.parse import urljoin, urlsplit

from twogate.credentials import remote_access
from twogate.credentials.git_http.operations import Operation
from twogate.credentials.git_http.servers import (
    MOST_REDIRECTS,
    REDIRECTS,
    Header,
    Server,
    User,
    UsersServer,
    message,
    sent_headers,
)
from twogate.errors import GatewayError
from twogate.formats.git_url import Direction, GitUrl, parse_git_url
from twogate.isolation import egress
from twogate.isolation.network.exchange import Reply, Request
from twogate.isolation.network.routes import RefusedRequestError
from twogate.model import Access, Blocked

_STATUSES = frozenset(HTTPStatus)


def origin_of(url: str) -> GitUrl:
    """Return the scheme, host and port of a URL that a server has named."""
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    found = parse_git_url(f"{parts.scheme}://{parts.netloc}")
    if found is None or found.scheme not in ("http", "https"):
        raise GatewayError("the server names a URL that is malformed, or not for HTTP")
    return found


def repository_at(origin: GitUrl, operation_path: str) -> GitUrl:
    """Return the remote to which the path of a repository or of an LFS server belongs."""
    return replace(origin, path=operation_path.removesuffix("/info/lfs"))


def closed(url: GitUrl, direction: Direction, why: str = "") -> Exception:
    """Return the error for a remote that needs a person's yes."""
    text = why + remote_access.why_closed(url, direction)
    return RefusedRequestError(text, remote_access.block_of(url, direction))


def _nearness(address: egress.Address) -> int:
    return 2 if egress.is_own(address) else 0 if egress.is_public(address) else 1


class Remote:
    """`url` is the approved one, or for a remote over SSH that of its LFS server."""

    def __init__(self, user: User, url: GitUrl, *, has_login: bool) -> None:
        self._user, self._url = user, url
        origins = [origin := replace(url, path="")]
        if url.scheme == "http" and url.port is None:
            origins.append(replace(origin, scheme="https"))
        kind = UsersServer if has_login else Server
        self._own = {each: kind(user, replace(each, path=url.path)) for each in origins}
        self._others: dict[GitUrl, Server] = {}
        self._moved: dict[str, str] = {}

    async def ask(
        self,
        request: Request,
        base: str,
        operation: Operation,
        direction: Direction,
        headers: Sequence[Header] = (),
    ) -> Reply:
        """Send one of git's or LFS's own requests, and follow it wherever the host moves it."""
        headers, suffix = [*sent_headers(request), *headers], operation.suffix
        for _ in range(MOST_REDIRECTS):
            url = self._moved.get(base, base) + suffix
            reply = await self._own[origin_of(url)].send(request, url, headers)
            if reply.status not in REDIRECTS:
                return reply
            moved = urljoin(url, reply.headers.get("location"))
            path, there = urlsplit(moved).path, origin_of(moved)
            if not path.endswith(tail := suffix.partition("?")[0]):
                raise GatewayError(f"{self._url} redirects to a page that is not git's")
            place = replace(there, path=path.removesuffix(tail))
            if there not in self._own or (there.scheme, url[:6]) == ("http", "https:"):
                return self._elsewhere(request, place, operation, direction)
            self._moved[base] = str(place)
        raise GatewayError(f"{self._url} redirects too often")

    def _elsewhere(
        self, request: Request, place: GitUrl, operation: Operation, direction: Direction
    ) -> Reply:
        """Another host is another remote, with its own yes and its own login."""
        url = parse_git_url(str(repository_at(place, place.path)))
        if url is None or replace(url, path="") in self._own:
            raise GatewayError(f"{self._url} redirects to a URL that is malformed, or not private")
        if not remote_access.has_access(request.requester, url, direction):
            raise closed(url, direction, f"{self._url} has moved, and ")
        reply = Reply.of(307, b"")
        reply.headers.set("Location", str(place) + operation.suffix)
        return reply

    async def transfer(self, request: Request, url: str, given: Sequence[Header]) -> Reply:
        """Send a request to where an LFS batch says, with the headers that it gave."""
        plain = [each for each in sent_headers(request) if each[0].lower() != "authorization"]
        for _ in range(MOST_REDIRECTS):
            names, origin = {name.lower() for name, _ in given}, origin_of(url)
            headers = [*(each for each in plain if each[0].lower() not in names), *given]
            reply = await self._server_at(origin).send(request, url, headers)
            if reply.status not in REDIRECTS:
                break
            url = urljoin(url, reply.headers.get("location"))
            given = given if origin_of(url) == origin else ()
        if reply.status < 300 or reply.status == 416:
            return reply
        # A store's own error quotes the signed request.
        status = 502 if reply.status in REDIRECTS or reply.status not in _STATUSES else reply.status
        answer = message(request, status, f"{origin.host} answered with status {reply.status}")
        if wait := reply.headers.get("retry-after"):
            answer.headers.set("Retry-After", wait)
        return answer

    def _server_at(self, origin: GitUrl) -> Server:
        if origin not in self._own and origin not in self._others:
            addresses = functools.partial(self._addresses, origin)
            self._others[origin] = Server(self._user, origin, addresses)
        return self._own.get(origin) or self._others[origin]

    async def _addresses(self, origin: GitUrl) -> list[egress.Address]:
        """A remote on the internet must not lead a command into the user's own network."""
        profile, port = self._user.outside.requester.spec.profile, origin.port_or_usual
        host = egress.canonical(origin.host)
        found = await egress.named_by_user(host, port)
        try:
            near = min(map(_nearness, await egress.look_up(self._url.host, port)))
        except OSError:
            near = 0
        if allowed := [a for a in found if profile.host_network or _nearness(a) <= near]:
            return allowed
        try:
            return await egress.reachable(profile.network, host, port)
        except egress.RefusedError:
            target = egress.endpoint(found[0], port)
            hosts = Access(hosts=tuple(dict.fromkeys((egress.endpoint(host, port), target))))
            raise RefusedRequestError(
                f"{self._url} keeps its large files at an address that is not public",
                Blocked("network", target, "network", "proxy", lifted_by=hosts),
            ) from None
