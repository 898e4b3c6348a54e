"""Sends brokered requests to their servers, over connections that are kept alive."""

import asyncio
import contextlib
import functools
import ssl
import time
from collections.abc import AsyncIterator

import h11

from twogate.isolation import egress
from twogate.isolation.network import echoes, onward
from twogate.isolation.network.exchange import Headers, Reply, Request
from twogate.isolation.network.peers import AnswerError, Peer, Stream, bad_gateway
from twogate.isolation.network.proxy_messages import Target, end_to_end

_Key = tuple[Target, ssl.SSLContext | None, bool, str | None]
_MOST_IDLE, _IDLE_FOR = 64, 30.0


class Connections:
    """One sandbox's idle connections to servers."""

    def __init__(self, way: onward.Onward) -> None:
        self._onward = way
        self._idle: dict[Peer, tuple[_Key, float]] = {}

    async def open(
        self,
        target: Target,
        addresses: onward.Addresses,
        tls: ssl.SSLContext | None = None,
        proxy: str | None = None,
    ) -> Stream:
        """Return a new connection, with TLS if the scheme says so. Raises AnswerError."""
        return await self._onward.by(proxy).open(target, addresses, tls)

    def take(self, key: _Key) -> Peer | None:
        for server, (its_key, since) in reversed(tuple(self._idle.items())):
            if time.monotonic() - since > _IDLE_FOR:
                self._drop(server)
            elif its_key == key:
                del self._idle[server]
                return server
        return None

    def keep(self, key: _Key, server: Peer) -> None:
        server.http.start_next_cycle()
        self._idle[server] = key, time.monotonic()
        if len(self._idle) > _MOST_IDLE:
            self._drop(next(iter(self._idle)))

    def _drop(self, server: Peer) -> None:
        del self._idle[server]
        server.stream[1].transport.abort()

    def close(self) -> None:
        for server in tuple(self._idle):
            self._drop(server)


class Sending:
    """The attempts to send one request. `end` must follow."""

    def __init__(self, connections: Connections, origin: Target) -> None:
        self._connections = connections
        self._target = Target(origin.host, origin.port, origin.scheme)
        self.addresses: onward.Addresses = functools.partial(
            egress.named_by_user, origin.host, origin.port
        )
        self.is_routed = True
        self._attempt: tuple[_Key, Peer, asyncio.Task[None]] | None = None

    async def send(self, request: Request, tls: ssl.SSLContext | None) -> Reply:
        await self.end()
        if aim := request.aim:
            named = functools.partial(egress.named_by_user, aim.target.host, aim.target.port)
            self._target, self.addresses = aim.target, aim.addresses or named
            self.is_routed = aim.addresses is None
        proxy = aim.proxy if aim else None
        key = (self._target, tls, self.is_routed, proxy)
        # An idle connection may have been closed, and only a read can safely be tried twice.
        is_read = request.method in ("GET", "HEAD") and not await request.body_start(1)
        if is_read and (server := self._connections.take(key)):
            with contextlib.suppress(OSError, h11.ProtocolError):
                return await self._try(request, key, server)
            await self.end()
        stream = await self._connections.open(self._target, self.addresses, tls, proxy)
        try:
            return await self._try(request, key, Peer(h11.CLIENT, stream))
        except (OSError, h11.ProtocolError) as error:
            raise await self.end() or bad_gateway(
                f"{self._target} sent no valid HTTP answer"
            ) from error

    async def _try(self, request: Request, key: _Key, server: Peer) -> Reply:
        # A server may answer before it has the body.
        self._attempt = key, server, asyncio.create_task(_upload(request, server))
        while isinstance(head := await server.receive(), h11.InformationalResponse):
            pass
        if not isinstance(head, h11.Response):
            raise ConnectionResetError
        return Reply(head.status_code, Headers(end_to_end(head)), _body(server), head.reason)

    async def end(self) -> AnswerError | None:
        """Let go of the connection. Return the fault in the request's body, if there was one."""
        if self._attempt is None:
            return None
        (key, server, upload), self._attempt = self._attempt, None
        upload.cancel()
        if server.http.our_state is server.http.their_state is h11.DONE and not server.unread:
            self._connections.keep(key, server)
        else:
            server.stream[1].transport.abort()
        await asyncio.wait([upload])
        fault = None if upload.cancelled() else upload.exception()
        return fault if isinstance(fault, AnswerError) else None


async def _upload(request: Request, server: Peer) -> None:
    accepted = request.headers.get("accept-encoding").lower()
    if accepted not in ("", "identity", *echoes.READABLE_ENCODINGS):
        request.headers.set("Accept-Encoding", "gzip" if "gzip" in accepted else "identity")
    try:
        host = (b"Host", request.origin.partition("//")[2].encode())
        headers = [host, *request.headers.encoded()]
        await server.send(
            h11.Request(method=request.method, target=request.target, headers=headers)
        )
        async for chunk in request.body():
            if chunk:
                await server.send(h11.Data(chunk))
        await server.send(h11.EndOfMessage())
    except OSError:
        pass  # the server has stopped listening, and its answer may say why
    except Exception:
        server.stream[1].transport.abort()
        raise


async def _body(server: Peer) -> AsyncIterator[bytes]:
    while isinstance(event := await server.receive(), h11.Data):
        yield bytes(event.data)
