"""Serves one sandbox's requests to its brokered hosts, each by the route that takes it."""

import functools
import json
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence

import h11

from twogate.config.settings import HostRule, Profile
from twogate.errors import InputError, TwogateError
from twogate.formats.text import shorten, visible
from twogate.isolation import egress
from twogate.isolation.network import echoes, onward
from twogate.isolation.network.exchange import Headers, Reply, Request
from twogate.isolation.network.java import Java
from twogate.isolation.network.peers import AnswerError, Peer, bad_gateway, forward, owning
from twogate.isolation.network.proxy_messages import Target
from twogate.isolation.network.roots import Roots
from twogate.isolation.network.routes import RefusedRequestError, Route
from twogate.isolation.network.upstream import Connections, Sending
from twogate.isolation.requester import Requester

_MOST_DISCARDED = 1 << 20
_MOST_NOTES = 3


class Router:
    """One sandbox's routes, with its authority and its connections to servers."""

    def __init__(self, routes: Sequence[Route], roots: Roots, way: onward.Onward) -> None:
        from twogate.isolation.network.authority import Authority  # slow to import

        self.routes, self.roots = routes, roots
        self.authority = Authority()
        self._connections = Connections(way)
        self.on_new_host: Callable[[], Awaitable[None]] | None = None
        """Called before a reply that leads to a host which its route has just added."""

    @property
    def hosts(self) -> list[HostRule]:
        return [rule for route in self.routes for rule in route.hosts]

    @property
    def env(self) -> Mapping[str, str]:
        return {name: value for route in self.routes for name, value in route.env.items()}

    def trust(self, profile: Profile, java: Java) -> tuple[dict[str, str], dict[str, str]]:
        """Return the files and variables by which the sandbox trusts its authority."""
        everywhere = profile.access.is_brokered or profile.reaches_registries
        files, added = self.roots.with_authority(
            self.authority.certificate, java, everywhere=everywhere
        )
        return {path: os.fsdecode(data) for path, data in files.items()}, added

    def brokers(self, target: Target) -> bool:
        return egress.is_listed(self.hosts, target.host, target.port)

    def _route_of(self, request: Request) -> Route | None:
        at_host = (r for r in self.routes if egress.is_listed(r.hosts, request.host, request.port))
        return next((route for route in at_host if route.takes(request)), None)

    async def serve(
        self,
        peer: Peer,
        head: h11.Request,
        target: Target,
        requester: Requester,
        listed: Callable[[Target], Awaitable[Sequence[egress.Address]]],
    ) -> None:
        """Answer one request. `listed` finds the addresses for one that no route takes.

        Raises AnswerError, and RefusedError from `listed`.
        """
        sending = Sending(self._connections, target)
        try:
            request = Request(peer, head, target, requester, sending.send)
        except InputError as error:
            raise AnswerError(400, str(error)) from error
        try:
            if route := self._route_of(request):
                known = len(route.hosts)
                reply = await _routed(route, request)
                if self.on_new_host and len(route.hosts) > known:
                    await self.on_new_host()
            else:
                sending.addresses = functools.partial(listed, target)
                if any(name == b"upgrade" for name, _ in head.headers):
                    return await self._upgrade(peer, head, target, sending.addresses)
                # Its connection must not be one that a route opened to a host that is not listed.
                sending.is_routed = False
                request.target = target.path
                reply = await request.send()
            await _deliver(reply, request, peer)
        finally:
            await sending.end()

    async def _upgrade(
        self, peer: Peer, head: h11.Request, target: Target, addresses: onward.Addresses
    ) -> None:
        stream = await self._connections.open(target, addresses)
        with owning(stream[1]):
            await forward(peer, Peer(h11.CLIENT, stream), head, target)

    def close(self) -> None:
        self._connections.close()


async def _routed(route: Route, request: Request) -> Reply:
    is_told = False
    try:
        if request.method in ("TRACE", "TRACK"):
            raise AnswerError(405, f"{request.method} would send a credential back")
        return await route.serve(request)
    except RefusedRequestError as refusal:
        request.requester.report(refusal.block)
        status, text = 403, f"the sandbox blocked {refusal.block.target}: {refusal}"
        # The block of a git remote says all of this already.
        if is_told := refusal.block.rule in ("fetch", "push"):
            text = str(refusal)
    except InputError as error:
        status, text = 400, str(error)
    except TwogateError as error:
        status, text = 502, str(error)
    except (OSError, h11.ProtocolError) as error:
        raise bad_gateway(f"the exchange with {request.endpoint} broke off") from error
    if (call := request.requester.call) and not is_told and len(call.notes) < _MOST_NOTES:
        note = visible(shorten(f"{text[0].upper()}{text[1:]}.", 1000))
        call.notes.extend({note}.difference(call.notes))
    if request.can_resend:
        await request.body_start(_MOST_DISCARDED)
    # API clients show a JSON `message`, git shows plain text, and others only the status line.
    text = f"Twogate's proxy: {text}."
    if "json" in request.headers.get("accept") + request.headers.get("content-type"):
        reply = Reply.of(status, json.dumps({"message": text}).encode(), "application/json")
    else:
        reply = Reply.of(status, f"{text}\n".encode(), "text/plain; charset=utf-8")
    reply.reason += b": " + " ".join(text.split())[:400].encode("ascii", "replace")
    return reply


async def _deliver(reply: Reply, request: Request, peer: Peer) -> None:
    has_body = request.method != "HEAD" and reply.status not in (204, 304)
    if secrets := echoes.of_host(request.host):
        if has_body and reply.encoding not in ("", *echoes.READABLE_ENCODINGS):
            raise bad_gateway(f"{request.endpoint} answered in an encoding that was not asked for")
        if has_body and request.headers.get("accept-encoding") not in ("", "identity"):
            reply.decompress()
        reply.body = (secrets.watching if reply.encoding else secrets.masking)(reply.body)
        masked = ((secrets.masked(n), secrets.masked(v)) for n, v in reply.headers.encoded())
        reply.headers, reply.reason = Headers(masked), secrets.masked(reply.reason)
    headers = reply.headers.encoded()
    await peer.send(h11.Response(status_code=reply.status, reason=reply.reason, headers=headers))
    async for chunk in reply.body:
        if chunk and has_body:
            await peer.send(h11.Data(chunk))
    await peer.send(h11.EndOfMessage())
