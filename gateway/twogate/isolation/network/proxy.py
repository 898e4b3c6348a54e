"""The egress proxy: a sandbox's only way out. It speaks CONNECT and absolute-form HTTP.

Each request is checked by itself and gets a connection of its own, made to an address that was
checked. Messages are parsed and written again, so both ends agree on where each one stops. For a
brokered host it ends TLS, and hands each request to the sandbox's `Router`.
"""

import asyncio
import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import h11
import msgspec

from twogate.config.settings import HostRule
from twogate.diagnostics import log
from twogate.errors import InputError
from twogate.isolation import egress
from twogate.isolation.network import peers
from twogate.isolation.network.onward import Onward
from twogate.isolation.network.peers import CHUNK, AnswerError, Peer, Stream, owning, relay
from twogate.isolation.network.proxy_messages import Target, target_of, target_within
from twogate.isolation.network.tls import secured

if TYPE_CHECKING:
    from twogate.isolation.network.router import Router
    from twogate.isolation.requester import Requester

_TLS, _HTTP = b"\x16", re.compile(rb"[A-Za-z-]{3,20} (/|\* HTTP|https?://)")
# Seconds of a client's silence after which its protocol may be one where the server begins.
_SILENCE = 0.25


class Proxy(msgspec.Struct, frozen=True):
    """The proxy, as one connection from a sandbox meets it."""

    rules: Sequence[HostRule] | None
    """None for a sandbox that has the host's network."""
    on_refused: Callable[[egress.RefusedError], None]
    """Hears before the client does."""
    brokering: "tuple[Router, Callable[[], Requester]] | None" = None
    onward: Onward = msgspec.field(default_factory=Onward)

    async def serve(self, stream: Stream) -> None:
        """Serve a client that knows it speaks to a proxy, and close it."""
        with _serving(stream):
            await self._serve_requests(Peer(h11.SERVER, stream), target_of)

    async def serve_as(self, stream: Stream, place: Target) -> None:
        """Serve a client that thinks it has reached a brokered port on loopback, and close it."""
        with _serving(stream):
            await self._intercept(stream, place, b"", is_named=False)

    async def _addresses(self, target: Target) -> Sequence[egress.Address]:
        if self.rules is None:
            return await egress.look_up(target.host, target.port)
        return await self.onward.reachable(self.rules, target)

    async def _connect(self, target: Target) -> Stream:
        return await self.onward.connect(target, functools.partial(self._addresses, target))

    async def _serve_requests(self, client: Peer, read: Callable[[h11.Request], Target]) -> None:
        while True:
            request = None
            try:
                if not (request := await peers.next_request(client)):
                    break
                await self._serve_request(client, request, read)
            except AnswerError as answer:
                await peers.send_answer(client, answer, not request or request.method != b"HEAD")
            if not (client.http.our_state is client.http.their_state is h11.DONE):
                break
            client.http.start_next_cycle()
        await peers.linger(client)

    async def _serve_request(
        self, client: Peer, request: h11.Request, read: Callable[[h11.Request], Target]
    ) -> None:
        try:
            target = read(request)
        except InputError as error:
            raise AnswerError(400, str(error)) from error
        try:
            if not (
                self.brokering and (read is not target_of or self.brokering[0].brokers(target))
            ):
                await self._pass_on(client, request, target)
            elif target.scheme:
                router, requester = self.brokering
                await router.serve(client, request, target, requester(), self._addresses)
            else:
                await peers.write(client.stream[1], b"HTTP/1.1 200 Connection established\r\n\r\n")
                with _serving(client.stream):
                    await self._intercept(client.stream, target, client.unread, is_named=True)
        except egress.RefusedError as refusal:
            self.on_refused(refusal)
            text = f"{refusal}. The user can add it to `network` in the sandbox's profile"
            raise AnswerError(403, text, f"Forbidden: the sandbox blocked {target}") from refusal

    async def _pass_on(self, client: Peer, request: h11.Request, target: Target) -> None:
        # Some clients send an https:// URL as it is and leave TLS to the proxy.
        upstream = await self.onward.open(target, functools.partial(self._addresses, target))
        with owning(upstream[1]):
            if target.scheme:
                await peers.forward(client, Peer(h11.CLIENT, upstream), request, target)
            else:
                await peers.write(client.stream[1], b"HTTP/1.1 200 Connection established\r\n\r\n")
                await relay(client.stream, upstream, client.unread)

    async def _intercept(
        self, stream: Stream, place: Target, first: bytes, *, is_named: bool
    ) -> None:
        """Serve a connection to a brokered host, whatever protocol it turns out to speak."""
        assert self.brokering
        if not (first := first or await self._first_bytes(stream, place)):
            return
        scheme, router = "http", self.brokering[0]
        names = [place.host] if is_named else egress.names_of(place.host, router.hosts)
        if first.startswith(_TLS):
            stream = await secured(stream, router.authority.context_for(*names), first=first)
            scheme, first = "https", b""
        elif not _HTTP.match(first):
            try:
                await relay(stream, await self._connect(place), first)
            except egress.RefusedError as refusal:
                self.on_refused(refusal)
            return
        client = Peer(h11.SERVER, stream)
        if first:
            client.http.receive_data(first)
        read = functools.partial(target_within, scheme, names, place.port)
        await self._serve_requests(client, read)

    async def _first_bytes(self, stream: Stream, place: Target) -> bytes:
        """Return what the client says first. If a listed server speaks first, relay the two."""
        with contextlib.ExitStack() as stack:
            from_client = asyncio.create_task(stream[0].read(CHUNK))
            stack.callback(from_client.cancel)
            await asyncio.wait([from_client], timeout=_SILENCE)
            if not from_client.done():
                with contextlib.suppress(egress.RefusedError, AnswerError):
                    server = await self._connect(place)
                    stack.callback(server[1].close)
                    from_server = asyncio.create_task(server[0].read(CHUNK))
                    stack.callback(from_server.cancel)
                    await asyncio.wait([from_client, from_server], return_when="FIRST_COMPLETED")
                    if not from_client.done() and (greeting := from_server.result()):
                        from_client.cancel()
                        await asyncio.wait([from_client])
                        await relay(stream, server, b"", greeting)
                        return b""
            return await from_client


@contextlib.contextmanager
def _serving(stream: Stream) -> Iterator[None]:
    with owning(stream[1]):
        try:
            yield
        except (OSError, h11.ProtocolError, AnswerError):
            pass  # a peer has gone or broken off, and closing tells the other
        except Exception:
            log.exception("the proxy dropped a connection")
