"""The proxy's route for git's remotes."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import quote, unquote, urlsplit

from twogate.config.settings import HostRule
from twogate.credentials import remote_access
from twogate.credentials.git_http import batches, tickets
from twogate.credentials.git_http.calls import Calls
from twogate.credentials.git_http.operations import Operation, lfs_path, operation_of
from twogate.credentials.git_http.push_bodies import rejection_of
from twogate.credentials.git_http.remote import Remote, closed, origin_of, repository_at
from twogate.credentials.git_http.servers import Header, returned
from twogate.errors import GatewayError
from twogate.formats.git_url import Direction, GitUrl, parse_git_url
from twogate.isolation import egress
from twogate.isolation.network.exchange import Reply, Request
from twogate.isolation.network.routes import Brokering, Route
from twogate.isolation.requester import Requester
from twogate.model import Access, JsonObject

_WEB = ("http", "https")


def _remotes(access: Access, *directions: Direction) -> Iterator[tuple[Direction, GitUrl]]:
    for direction in directions:
        for text in getattr(access, direction):
            if url := parse_git_url(text):
                yield direction, url


def git_routes(brokering: Brokering) -> list[Route]:
    """Return the route that comes before all others, and the one that comes last; or neither."""
    urls = [url for _, url in _remotes(brokering.profile.access, "fetch", "push")]
    hosts = [HostRule(egress.canonical(u.host), u.port_or_usual) for u in urls if u.scheme in _WEB]
    # A remote over SSH may name an LFS server.
    if not (hosts or any(url.scheme == "ssh" for url in urls)):
        return []
    calls = Calls(brokering.roots)
    return [GitRoute([*hosts, HostRule(tickets.HOST, 80)], calls), OtherRemotes(hosts, calls)]


class OtherRemotes(Route):
    """git's requests to an approved remote's host, for a repository that is not approved."""

    def __init__(self, hosts: list[HostRule], calls: Calls) -> None:
        self.hosts, self._calls = hosts, calls

    def takes(self, request: Request) -> bool:
        operation = operation_of(request.method, request.path, request.query)
        # An API may have such paths too.
        is_lfs = operation and operation.is_lfs and "git-lfs" in request.headers.get("accept")
        return bool(is_lfs or (operation and "git-" in operation.suffix))

    async def serve(self, request: Request) -> Reply:
        operation = operation_of(request.method, request.path, request.query)
        assert operation is not None
        direction = (await _directions(request, operation))[0]
        url = repository_at(origin_of(request.origin), quote(operation.base, "/~@:+,="))
        if direction == "push" or not await _is_in_reach(request):
            raise closed(url, direction)
        # A public repository needs no yes. For a private one, git will now ask its helper.
        server = (await self._calls.of(request.requester)).anonymous(url)
        return await server.send(request, request.origin + request.target, [*request.headers])


async def _is_in_reach(request: Request) -> bool:
    profile = request.requester.spec.profile
    with contextlib.suppress(egress.RefusedError, OSError):
        return profile.host_network or bool(
            await egress.reachable(profile.network, request.host, request.port)
        )
    return False


class GitRoute(Route):
    """Lets git's and LFS's own requests through, below an approved URL and in its direction."""

    def __init__(self, hosts: list[HostRule], calls: Calls) -> None:
        self.hosts, self._calls = hosts, calls

    def takes(self, request: Request) -> bool:
        operation = operation_of(request.method, request.path, request.query)
        is_approved = operation and any(_approved(request, operation, "fetch", "push"))
        return request.host == tickets.HOST or bool(is_approved)

    async def serve(self, request: Request) -> Reply:
        if request.host == tickets.HOST:
            return returned(await self._serve_ticket(request))
        operation = operation_of(request.method, request.path, request.query)
        assert operation is not None
        directions = await _directions(request, operation)
        if (found := next(_approved(request, operation, *directions), None)) is None:
            _, url, _ = next(_approved(request, operation, "fetch", "push"))
            raise closed(url, directions[0])
        direction, url, path = found
        if operation.kind == "push" and (rejection := await rejection_of(request, url)):
            return rejection
        remote = await self._remote(request.requester, url, has_login=True)
        base = str(replace(url, path=path))
        reply = await remote.ask(request, base, operation, direction)
        return await _finished(reply, operation, url, direction, None)

    async def _serve_ticket(self, request: Request) -> Reply:
        key, slash, rest = request.path[1:].partition("/")
        if (ticket := tickets.find(key)) is None:
            raise GatewayError("that LFS transfer has expired; run the command again")
        url, direction = ticket.remote, ticket.direction
        if not remote_access.has_access(request.requester, url, direction):
            raise closed(url, direction)
        if ticket.method == request.method and not rest:
            server = ticket.server
            remote = await self._remote(request.requester, server or url, has_login=not server)
            return await remote.transfer(request, ticket.href, ticket.headers)
        operation = operation_of(request.method, slash + rest, request.query)
        if not (ticket.method == tickets.API and operation and operation.is_lfs) or operation.base:
            raise GatewayError("that is not what the LFS server has offered")
        if direction not in (needed := await _directions(request, operation)):
            raise closed(url, needed[0])
        server = replace(origin_of(ticket.href), path=urlsplit(ticket.href).path.rstrip("/"))
        remote = await self._remote(request.requester, server, has_login=False)
        request.headers.remove("authorization", *(name for name, _ in ticket.headers))
        _conceal(request, ticket.href, ticket.headers)
        reply = await remote.ask(request, str(server), operation, direction, ticket.headers)
        return await _finished(reply, operation, url, direction, server)

    async def _remote(self, requester: Requester, url: GitUrl, *, has_login: bool) -> Remote:
        return (await self._calls.of(requester)).remote(url, has_login=has_login)


def _approved(
    request: Request, operation: Operation, *directions: Direction
) -> Iterator[tuple[Direction, GitUrl, str]]:
    """Yield each approved remote that a request is for, with the path to put before its suffix."""
    for direction, url in _remotes(request.requester.access, *directions):
        if (url.scheme, url.port_or_usual) == (request.scheme, request.port):
            paths = (url.path, *[lfs_path(url.path)] * operation.is_lfs)
            for path in paths if egress.canonical(url.host) == request.host else ():
                if unquote(path).replace("//", "/") == operation.base:
                    yield direction, url, path


async def _directions(request: Request, operation: Operation) -> tuple[Direction, ...]:
    is_batch = operation.kind == "batch"
    return (await batches.read_batch(request),) if is_batch else operation.directions


def _conceal(request: Request, url: str, headers: tuple[Header, ...]) -> None:
    request.aim_at(url)
    for name, value in headers:
        if name.lower() == "authorization":
            request.conceal("lfs-token", value.rpartition(" ")[2])


async def _finished(
    reply: Reply, operation: Operation, url: GitUrl, direction: Direction, server: GitUrl | None
) -> Reply:
    def issue(action: object, method: str) -> JsonObject:
        return tickets.issue(action, url, direction, method, server)

    if operation.kind == "batch":
        await batches.hide_actions(reply, direction, issue)
    return reply if reply.status == 307 else returned(reply)
