"""The two ends of a proxied connection, and copying between them."""

import asyncio
import contextlib
from collections.abc import Iterator
from http import HTTPStatus
from typing import Protocol

import h11

from twogate.isolation.network.proxy_messages import Target, onward_request, onward_response

_LARGEST_HEAD = 64 * 1024
_HEAD_WITHIN = 60.0
_LINGER = 2.0
# Connections are copied with no more in memory than a chunk or two.
CHUNK = 64 * 1024


class Reader(Protocol):
    async def read(self, most: int, /) -> bytes: ...


class Writer(Protocol):
    """What the proxy uses of `asyncio.StreamWriter`, so that TLS can stand in for one."""

    @property
    def transport(self) -> asyncio.WriteTransport: ...
    def write(self, data: bytes, /) -> None: ...
    async def drain(self) -> None: ...
    def write_eof(self) -> None: ...
    def is_closing(self) -> bool: ...
    def close(self) -> None: ...


Stream = tuple[Reader, Writer]


class Forwarding(tuple[Reader, Writer]):
    """A connection to another proxy, which takes plain HTTP only with whole URLs."""

    origin: str
    login: list[tuple[bytes, bytes]]

    def readdressed(self, request: h11.Request) -> h11.Request:
        url = self.origin.encode() + request.target.removeprefix(b"*")
        # The connection's end releases what the masking of the login has held back.
        has_hop = any(name == b"connection" for name, _ in request.headers)
        hop = [(b"Connection", b"close")] if self.login and not has_hop else []
        headers = [*request.headers.raw_items(), *self.login, *hop]
        return h11.Request(method=request.method, target=url, headers=headers)


class AnswerError(Exception):
    """The proxy answers by itself, and ends the connection."""

    def __init__(self, status: int, text: str, reason: str = "") -> None:
        super().__init__(text)
        self.status, self.reason = status, reason or HTTPStatus(status).phrase


class Peer:
    def __init__(self, role: type[h11.CLIENT] | type[h11.SERVER], stream: Stream) -> None:
        self.stream = stream
        self.http = h11.Connection(role, _LARGEST_HEAD)

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.stream[0].read(CHUNK))
        return event

    async def send(self, event: h11.Event) -> None:
        if isinstance(event, h11.Request) and isinstance(self.stream, Forwarding):
            event = self.stream.readdressed(event)
        await write(self.stream[1], self.http.send(event) or b"")

    @property
    def unread(self) -> bytes:
        return self.http.trailing_data[0]


def bad_gateway(cause: str) -> AnswerError:
    return AnswerError(502, cause, f"Bad Gateway: {cause}")


async def next_request(client: Peer) -> h11.Request | None:
    try:
        async with asyncio.timeout(_HEAD_WITHIN):
            event = await client.receive()
    except TimeoutError:
        if client.unread:
            raise AnswerError(408, "the request did not come in time") from None
        return None
    except h11.RemoteProtocolError as error:
        raise AnswerError(error.error_status_hint, "cannot read this as HTTP/1.1") from error
    return event if isinstance(event, h11.Request) else None


async def forward(client: Peer, server: Peer, request: h11.Request, target: Target) -> None:
    """Relay a request and its answer at once, since a server may answer before it has the body."""
    upload = asyncio.create_task(_upload(client, server, onward_request(request, target)))
    try:
        await _download(server, client)
        if server.http.their_state is h11.SWITCHED_PROTOCOL:
            await upload
            await relay(client.stream, server.stream, client.unread, server.unread)
    except (OSError, h11.ProtocolError) as error:
        if client.http.our_state is not h11.SEND_RESPONSE:
            raise
        if client.http.their_state is h11.ERROR:
            raise AnswerError(400, "the request's body is malformed or cut short") from error
        raise bad_gateway(f"{target} sent no valid HTTP answer") from error
    finally:
        upload.cancel()
        await asyncio.wait([upload])


async def _upload(client: Peer, server: Peer, head: h11.Request) -> None:
    try:
        await server.send(head)
        await _pass_body(client, server)
        if client.http.their_state in (h11.DONE, h11.MUST_CLOSE) and not client.unread:
            # A server that is holding its answer back must learn that the client has left.
            client.http.receive_data(await client.stream[0].read(CHUNK))
            if not client.unread:
                server.stream[1].write_eof()
    except (OSError, h11.ProtocolError):
        server.stream[1].transport.abort()  # which ends the download as well


async def _download(server: Peer, client: Peer) -> None:
    while isinstance(head := await server.receive(), h11.InformationalResponse):
        if client.http.their_http_version != b"1.0":
            await client.send(onward_response(head))
        if head.status_code == 101:
            return
    if not isinstance(head, h11.Response):
        raise ConnectionResetError
    await client.send(onward_response(head))
    await _pass_body(server, client)


async def _pass_body(source: Peer, sink: Peer) -> None:
    while isinstance(event := await source.receive(), h11.Data):
        await sink.send(event)
    # Trailers stay behind, as they could bring back a header that was removed.
    await sink.send(h11.EndOfMessage())


async def send_answer(client: Peer, answer: AnswerError, with_body: bool) -> None:
    body = f"Twogate's proxy: {answer}.\n".encode()
    headers = [
        ("Content-Type", "text/plain; charset=utf-8"),
        ("Content-Length", str(len(body))),
        ("X-Content-Type-Options", "nosniff"),
        ("Connection", "close"),
    ]
    reason = answer.reason.encode("ascii", "replace")
    await client.send(h11.Response(status_code=answer.status, reason=reason, headers=headers))
    if with_body:
        await client.send(h11.Data(body))
    await client.send(h11.EndOfMessage())


async def linger(client: Peer) -> None:
    """Discard the client's remaining input. Closing with input unread could lose its answer."""
    reader, writer = client.stream
    if writer.is_closing():
        return
    writer.write_eof()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LINGER):
            while await reader.read(CHUNK):
                pass


@contextlib.contextmanager
def owning(writer: Writer) -> Iterator[None]:
    """Close `writer` at the end, without waiting for a peer that may never read."""
    try:
        if not writer.is_closing():
            # So `drain` leaves nothing behind, and only a failure has anything to discard.
            writer.transport.set_write_buffer_limits(0)
        yield
    finally:
        if writer.transport.get_write_buffer_size():
            writer.transport.abort()
        writer.close()


async def write(writer: Writer, data: bytes) -> None:
    if data:
        writer.write(data)
        await writer.drain()


async def relay(a: Stream, b: Stream, from_a: bytes = b"", from_b: bytes = b"") -> None:
    """Copy both ways until both have ended or either breaks, then close both.

    `from_a` and `from_b` are bytes that were already read from each connection.
    """
    with owning(a[1]), owning(b[1]):
        try:
            async with asyncio.TaskGroup() as directions:
                directions.create_task(_copy(a[0], b[1], from_a))
                directions.create_task(_copy(b[0], a[1], from_b))
        except* OSError:
            pass  # closing both is all that a peer can be told


async def _copy(source: Reader, sink: Writer, first: bytes) -> None:
    await write(sink, first)
    while data := await source.read(CHUNK):
        await write(sink, data)
    sink.write_eof()
