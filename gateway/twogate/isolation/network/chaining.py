"""Asks a company's proxy for a connection to a server. Its password goes nowhere else."""

import base64
import re
from collections.abc import AsyncIterator

import h11

from twogate.isolation import egress
from twogate.isolation.network.company_proxy import CompanyProxy
from twogate.isolation.network.echoes import Echoes
from twogate.isolation.network.peers import CHUNK, Forwarding, Reader, Stream, bad_gateway, write
from twogate.isolation.network.proxy_messages import Target

_LARGEST_HEAD = 64 * 1024
_SOCKS_ADDRESS_SIZES = {1: 4, 4: 16}


async def through(proxy: CompanyProxy, stream: Stream, target: Target) -> Stream:
    """Turn a connection to the proxy into one to `target`. Raises AnswerError and OSError."""
    if proxy.scheme.startswith("socks"):
        await _by_socks(proxy, stream, target)
        return stream
    pair = f"{proxy.user}:{proxy.password}".encode(errors="replace")
    login = [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair))] if pair != b":" else []
    # Most proxies give no tunnel to port 80.
    if target.scheme == "http":
        forwarding = Forwarding((_Masked(stream[0], pair) if login else stream[0], stream[1]))
        forwarding.origin, forwarding.login = f"http://{target}".removesuffix(":80"), login
        return forwarding
    request = h11.Request(
        method="CONNECT", target=str(target), headers=[(b"Host", str(target).encode()), *login]
    )
    await write(stream[1], h11.Connection(h11.CLIENT).send(request) or b"")
    head = b""
    # What follows the head is the server's, and must stay unread.
    while not head.endswith((b"\n\r\n", b"\n\n")) and len(head) < _LARGEST_HEAD:
        head += await _exactly(stream[0], 1)
    status = found[1].decode() if (found := re.match(rb"HTTP/\S+ (\d{3})", head)) else "no HTTP"
    if status == "407":
        raise bad_gateway(f"{proxy} wants a login that Twogate lacks (407); it can give Basic only")
    if not status.startswith("2"):
        raise bad_gateway(f"{proxy} did not connect to {target} ({status})")
    return stream


async def _exactly(reader: Reader, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := await reader.read(size - len(data))):
            raise ConnectionResetError
        data += more
    return data


async def _by_socks(proxy: CompanyProxy, stream: Stream, target: Target) -> None:
    """As RFC 1928 and RFC 1929 specify."""

    async def answer_to(message: bytes, size: int) -> bytes:
        await write(stream[1], message)
        return await _exactly(stream[0], size)

    def counted(text: str) -> bytes:
        data = text.encode(errors="replace")[:255]
        return bytes([len(data)]) + data

    method = (await answer_to(b"\x05\x02\x00\x02" if proxy.user else b"\x05\x01\x00", 2))[1]
    if method == 2:
        method = (await answer_to(b"\x01" + counted(proxy.user) + counted(proxy.password), 2))[1]
    if method:
        raise bad_gateway(f"{proxy} wants a login that Twogate lacks")
    host = b"\x03" + counted(target.host)
    if address := egress.as_address(target.host):
        host = (b"\x01" if address.version == 4 else b"\x04") + address.packed
    reply = await answer_to(b"\x05\x01\x00" + host + target.port.to_bytes(2), 4)
    if reply[1]:
        raise bad_gateway(f"{proxy} did not connect to {target} (SOCKS error {reply[1]})")
    size = _SOCKS_ADDRESS_SIZES.get(reply[3]) or (await _exactly(stream[0], 1))[0]
    await _exactly(stream[0], size + 2)


class _Masked:
    """A proxy's error page may quote the request, with the login."""

    def __init__(self, reader: Reader, pair: bytes) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            while chunk := await reader.read(CHUNK):
                yield chunk

        echoes = Echoes()
        echoes.add(pair)
        self._chunks = echoes.masking(chunks())

    async def read(self, _most: int, /) -> bytes:
        async for chunk in self._chunks:
            if chunk:
                return chunk
        return b""
