"""A request to a brokered host and its reply, as a route sees them."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import NamedTuple

import h11

from twogate.isolation import egress
from twogate.isolation.network import echoes
from twogate.isolation.network.peers import AnswerError, Peer
from twogate.isolation.network.proxy_messages import Target, end_to_end, resolved, target_at
from twogate.isolation.requester import Requester

# This much of a body is kept once it is sent, so that the request can be sent again.
_MOST_KEPT = 4 << 20


class Headers:
    """A message's headers. Names match in any case, and bytes are read as Latin-1."""

    def __init__(self, items: Iterable[tuple[bytes, bytes]] = ()) -> None:
        self.items = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in items]

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self.items)

    def get(self, name: str) -> str:
        """Return a header's values joined by commas, or "" if there is none."""
        return ", ".join(value for each, value in self if each.lower() == name.lower())

    def remove(self, *names: str) -> None:
        unwanted = {name.lower() for name in names}
        self.items = [item for item in self if item[0].lower() not in unwanted]

    def set(self, name: str, value: str) -> None:
        self.remove(name)
        self.items.append((name, value))

    def encoded(self) -> list[tuple[bytes, bytes]]:
        return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in self]


async def _chain(first: bytes, rest: AsyncIterator[bytes] | None = None) -> AsyncIterator[bytes]:
    yield first
    if rest:
        async for chunk in rest:
            yield chunk


class Reply:
    """A server's reply, whose body is still to come, or one that a route has made."""

    def __init__(
        self, status: int, headers: Headers, body: AsyncIterator[bytes], reason: bytes = b""
    ) -> None:
        self.status, self.headers, self.body, self.reason = status, headers, body, reason

    @classmethod
    def of(cls, status: int, body: bytes, content_type: str = "text/plain") -> "Reply":
        headers = {b"Content-Type": content_type.encode(), b"Content-Length": b"%d" % len(body)}
        return cls(
            status, Headers(headers.items()), _chain(body), HTTPStatus(status).phrase.encode()
        )

    @property
    def encoding(self) -> str:
        return self.headers.get("content-encoding").lower().replace("identity", "")

    def decompress(self) -> None:
        if self.encoding in echoes.READABLE_ENCODINGS:
            self.body = echoes.inflated(self.body)
            self.headers.remove("content-encoding", "content-length")

    async def read(self, most: int) -> bytes | None:
        """Return the body, decompressed, or None if it is longer. The program still gets it."""
        self.decompress()
        data = bytearray()
        async for chunk in self.body:
            data += chunk
            if len(data) > most:
                break
        self.body = _chain(bytes(data), self.body)
        return bytes(data) if len(data) <= most else None

    def replace_body(self, body: bytes) -> None:
        self.body = _chain(body)
        self.headers.remove("content-encoding", "transfer-encoding")
        self.headers.set("Content-Length", str(len(body)))


class Aim(NamedTuple):
    """Where a route sends a request, in place of its own host, and by which way."""

    target: Target
    addresses: Callable[[], Awaitable[Sequence[egress.Address]]] | None
    """None for any that the host has, as for one that the user has named."""
    proxy: str | None
    """A proxy's URL in place of the user's usual one, or "" for none."""


class Request:
    """One request from a sandbox. A route may change `headers` and `target` before it sends it."""

    def __init__(
        self,
        client: Peer,
        head: h11.Request,
        origin: Target,
        requester: Requester,
        send: Callable[["Request", ssl.SSLContext | None], Awaitable[Reply]],
    ) -> None:
        """Raises InputError for a path that servers read in different ways."""
        self.method = head.method.decode().upper()
        self.scheme, self.host, self.port = origin.scheme or "", origin.host, origin.port
        self.endpoint = str(origin)
        self.target, self.path = resolved(origin.path)
        """`target` is sent, with its query. `path` is what a server makes of it: decoded."""
        self.headers = Headers(end_to_end(head))
        """Without Host, which is always `host`, and without Upgrade."""
        self.headers.remove("expect")
        self.requester = requester
        self._client, self._send = client, send
        self._kept = bytearray()
        self.can_resend = True
        """False once more of the body has been sent than is kept."""
        self._has_ended = False
        self.aim: Aim | None = None

    @property
    def query(self) -> str:
        return self.target.partition("?")[2]

    @property
    def origin(self) -> str:
        """Such as `https://example.com`, with the port unless it is the scheme's own."""
        usual = ":443" if self.scheme == "https" else ":80"
        return f"{self.scheme}://{self.endpoint.removesuffix(usual)}"

    @property
    def is_private(self) -> bool:
        """Whether nobody on the way can read it: it goes by TLS, or stays on this machine."""
        return self.scheme == "https" or egress.is_loopback(self.host)

    def aim_at(
        self,
        url: str,
        addresses: Callable[[], Awaitable[Sequence[egress.Address]]] | None = None,
        proxy: str | None = None,
    ) -> None:
        """Have `send` go to this URL from now on. Raises InputError."""
        target = target_at(url)
        self.scheme, self.host, self.port = target.scheme or "", target.host, target.port
        self.endpoint, self.target = str(target), target.path
        self.aim = Aim(replace(target, path=""), addresses, proxy)

    def replace_body(self, body: bytes) -> None:
        self._kept, self._has_ended = bytearray(body), True
        self.headers.remove("content-encoding", "transfer-encoding")
        self.headers.set("Content-Length", str(len(body)))

    def conceal(self, name: str, secret: str, host: str = "") -> None:
        """Mask a secret that is about to be sent: in its host's replies, results and the log."""
        echoes.add(host or self.host, name, secret.encode(errors="surrogateescape"))

    async def send(self, tls: ssl.SSLContext | None = None) -> Reply:
        """Send it to its host, verified by `tls` or else by the user's roots.

        While `can_resend`, this may be called again, which drops the earlier reply.
        """
        if not self.can_resend:
            raise AnswerError(502, "the request is too large to be sent a second time")
        return await self._send(self, tls)

    async def body_start(self, size: int) -> bytes:
        """Return the body's first bytes as they were sent. Fewer than `size` are the whole body."""
        while len(self._kept) < size and (chunk := await self._next_chunk()):
            self._kept += chunk
        return bytes(self._kept[:size])

    async def body(self) -> AsyncIterator[bytes]:
        """Yield the whole body, for sending."""
        yield bytes(self._kept)
        while chunk := await self._next_chunk():
            self.can_resend &= len(self._kept) < _MOST_KEPT
            if self.can_resend:
                self._kept += chunk
            yield chunk

    async def _next_chunk(self) -> bytes:
        client = self._client
        try:
            if client.http.they_are_waiting_for_100_continue:
                await client.send(h11.InformationalResponse(status_code=100, headers=[]))
            while not self._has_ended:
                if not isinstance(event := await client.receive(), h11.Data):
                    self._has_ended = True
                elif event.data:
                    return bytes(event.data)
        except (OSError, h11.ProtocolError) as error:
            raise AnswerError(400, "the request's body is malformed or cut short") from error
        return b""
