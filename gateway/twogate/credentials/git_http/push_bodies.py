"""Puts a push over HTTP to the policy before any of it is sent."""

import zlib

from twogate.credentials.pushes import push_refusal
from twogate.errors import GatewayError
from twogate.formats.git_packets import read_push
from twogate.formats.git_url import GitUrl
from twogate.isolation.network.exchange import Reply, Request

_LONGEST_COMPRESSED = 16 << 20


class _Start:
    """Reads the start of a body as the server will, and leaves all of it to be sent."""

    def __init__(self, request: Request) -> None:
        self._request, self._taken, self._at = request, 0, 0
        self._data = bytearray()
        encoding = request.headers.get("content-encoding").lower()
        if encoding not in ("", "gzip", "x-gzip"):
            raise GatewayError("the push is in an encoding that git does not use")
        self._gzip = zlib.decompressobj(zlib.MAX_WBITS | 16) if encoding else None

    async def _more(self) -> bytes:
        """Doubling keeps the work linear. A body has an end, so this cannot wait for ever."""
        start = await self._request.body_start(min(2 * self._taken + 4, _LONGEST_COMPRESSED))
        more, self._taken = start[self._taken :], len(start)
        if not more:
            raise GatewayError("the push is cut short, or its list of refs is too long")
        return more

    async def read_exactly(self, size: int) -> bytes:
        while (lacking := self._at + size - len(self._data)) > 0:
            if self._gzip is None:
                self._data += await self._more()
                continue
            try:
                waiting = self._gzip.unconsumed_tail
                piece = self._gzip.decompress(waiting, lacking)
                if not (piece or waiting):
                    piece = self._gzip.decompress(await self._more(), lacking)
            except zlib.error:
                raise GatewayError("the push cannot be decompressed") from None
            if self._gzip.eof and not piece:
                raise GatewayError("the push is cut short")
            self._data += piece
        self._at += size
        return bytes(self._data[self._at - size : self._at])


async def rejection_of(request: Request, url: GitUrl) -> Reply | None:
    """Return the reply by which git shows the refs as rejected, or None if the push may go on."""
    start = _Start(request)
    push = await read_push(start.read_exactly)
    if not push.updates:
        # git's probe before a large push. A server might read more refs in whatever follows.
        await request.body_start(len(push.sent) + 1)
        request.replace_body(push.sent)
    if (why := await push_refusal(request.requester, url, push)) is None:
        return None
    # git reads no answer until it has sent its pack.
    async for _ in request.body():
        pass
    if not (answer := push.rejection(why)):
        raise GatewayError(why)
    return Reply.of(200, answer, "application/x-git-receive-pack-result")
