"""The egress proxy: a sandbox's only way out. It speaks CONNECT and absolute-form HTTP.

Each request is checked by itself and gets a connection of its own, made to an address that was
checked. Messages are parsed and written again, so both ends agree on where each one stops.
"""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from http import HTTPStatus

import h11
import structlog

from twogate.config.settings import HostRule
from twogate.errors import InputError
from twogate.isolation.network import egress
from twogate.isolation.network.proxy_messages import (
    Target,
    onward_request,
    onward_response,
    target_of,
)

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]
OnRefused = Callable[[egress.RefusedError], None]

_LARGEST_HEAD = 64 * 1024
_HEAD_WITHIN = 60.0
_CONNECT_WITHIN = 10.0
_LINGER = 2.0
# Connections are copied with no more in memory than a chunk or two.
_CHUNK = 64 * 1024


class _AnswerError(Exception):
    """The proxy answers by itself, and ends the connection."""

    def __init__(self, status: int, text: str, reason: str = "") -> None:
        super().__init__(text)
        self.status, self.reason = status, reason or HTTPStatus(status).phrase


class _Peer:
    def __init__(self, role: type[h11.CLIENT] | type[h11.SERVER], stream: Stream) -> None:
        self.stream = stream
        self.http = h11.Connection(role, _LARGEST_HEAD)

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.stream[0].read(_CHUNK))
        return event

    async def send(self, event: h11.Event) -> None:
        await _write(self.stream[1], self.http.send(event) or b"")

    @property
    def unread(self) -> bytes:
        return self.http.trailing_data[0]


async def serve_proxy(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    rules: Sequence[HostRule],
    on_refused: OnRefused,
) -> None:
    """Serve one client until it ends, and close it. `on_refused` hears before the client does."""
    client = _Peer(h11.SERVER, (reader, writer))
    with _owning(writer):
        try:
            while await _serve_request(client, rules, on_refused):
                client.http.start_next_cycle()
            await _linger(client)
        except (OSError, h11.ProtocolError):
            pass  # a peer has gone or broken off, and closing tells the other
        except Exception:  # noqa: BLE001 - fail closed: only this connection ends
            structlog.get_logger().exception("the proxy dropped a connection")


async def _serve_request(client: _Peer, rules: Sequence[HostRule], on_refused: OnRefused) -> bool:
    """Serve one request, and return whether another may follow."""
    request = None
    try:
        if not (request := await _next_request(client)):
            return False
        target, addresses = await _admit(request, rules, on_refused)
        upstream = await _connect(target, addresses)
        with _owning(upstream[1]):
            if target.scheme:
                await _forward(client, _Peer(h11.CLIENT, upstream), request, target)
            else:
                await _write(client.stream[1], b"HTTP/1.1 200 Connection established\r\n\r\n")
                await relay(client.stream, upstream, client.unread)
    except _AnswerError as answer:
        await _answer(client, answer, with_body=not request or request.method != b"HEAD")
    return client.http.our_state is h11.DONE and client.http.their_state is h11.DONE


async def _next_request(client: _Peer) -> h11.Request | None:
    try:
        async with asyncio.timeout(_HEAD_WITHIN):
            event = await client.receive()
    except TimeoutError:
        if client.unread:
            raise _AnswerError(408, "the request did not come in time") from None
        return None
    except h11.RemoteProtocolError as error:
        raise _AnswerError(error.error_status_hint, "cannot read this as HTTP/1.1") from error
    return event if isinstance(event, h11.Request) else None


async def _admit(
    request: h11.Request, rules: Sequence[HostRule], on_refused: OnRefused
) -> tuple[Target, list[egress.Address]]:
    try:
        target = target_of(request)
    except InputError as error:
        raise _AnswerError(400, str(error)) from error
    try:
        addresses = await egress.reachable(rules, target.host, target.port)
    except egress.RefusedError as refusal:
        on_refused(refusal)
        text = f"{refusal}. The user can add it to `network` in the sandbox's profile"
        raise _AnswerError(403, text, f"Forbidden: the sandbox blocked {target}") from refusal
    except OSError as error:
        raise _bad_gateway(f"{target.host} does not resolve") from error
    if target.scheme == "https":
        raise _AnswerError(501, "use CONNECT for an https:// URL")
    return target, addresses


def _bad_gateway(cause: str) -> _AnswerError:
    return _AnswerError(502, cause, f"Bad Gateway: {cause}")


async def _connect(target: Target, addresses: Sequence[egress.Address]) -> Stream:
    cause = ""
    for address in addresses:
        try:
            async with asyncio.timeout(_CONNECT_WITHIN):
                return await asyncio.open_connection(str(address), target.port)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else "no answer in time"
    raise _bad_gateway(f"cannot connect to {target} ({cause})")


async def _forward(client: _Peer, server: _Peer, request: h11.Request, target: Target) -> None:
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
            raise _AnswerError(400, "the request's body is malformed or cut short") from error
        raise _bad_gateway(f"{target} sent no valid HTTP answer") from error
    finally:
        upload.cancel()
        await asyncio.wait([upload])


async def _upload(client: _Peer, server: _Peer, head: h11.Request) -> None:
    try:
        await server.send(head)
        await _pass_body(client, server)
        if client.http.their_state in (h11.DONE, h11.MUST_CLOSE) and not client.unread:
            # A server that is holding its answer back must learn that the client has left.
            client.http.receive_data(await client.stream[0].read(_CHUNK))
            if not client.unread:
                server.stream[1].write_eof()
    except (OSError, h11.ProtocolError):
        server.stream[1].transport.abort()  # which ends the download as well


async def _download(server: _Peer, client: _Peer) -> None:
    while isinstance(head := await server.receive(), h11.InformationalResponse):
        if client.http.their_http_version != b"1.0":
            await client.send(onward_response(head))
        if head.status_code == 101:
            return
    if not isinstance(head, h11.Response):
        raise ConnectionResetError
    await client.send(onward_response(head))
    await _pass_body(server, client)


async def _pass_body(source: _Peer, sink: _Peer) -> None:
    while isinstance(event := await source.receive(), h11.Data):
        await sink.send(event)
    # Trailers stay behind, as they could bring back a header that was removed.
    await sink.send(h11.EndOfMessage())


async def _answer(client: _Peer, answer: _AnswerError, with_body: bool) -> None:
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


async def _linger(client: _Peer) -> None:
    """Discard the client's remaining input. Closing with input unread could lose its answer."""
    reader, writer = client.stream
    if writer.is_closing():
        return
    writer.write_eof()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LINGER):
            while await reader.read(_CHUNK):
                pass


@contextlib.contextmanager
def _owning(writer: asyncio.StreamWriter) -> Iterator[None]:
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


async def _write(writer: asyncio.StreamWriter, data: bytes) -> None:
    if data:
        writer.write(data)
        await writer.drain()


async def relay(a: Stream, b: Stream, from_a: bytes = b"", from_b: bytes = b"") -> None:
    """Copy both ways until both have ended or either breaks, then close both.

    `from_a` and `from_b` are bytes that were already read from each connection.
    """
    with _owning(a[1]), _owning(b[1]):
        try:
            async with asyncio.TaskGroup() as directions:
                directions.create_task(_copy(a[0], b[1], from_a))
                directions.create_task(_copy(b[0], a[1], from_b))
        except* OSError:
            pass  # closing both is all that a peer can be told


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter, first: bytes) -> None:
    await _write(sink, first)
    while data := await source.read(_CHUNK):
        await _write(sink, data)
    sink.write_eof()
