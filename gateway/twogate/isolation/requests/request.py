"""One request from a program in a sandbox, as a service sees it."""

import asyncio
import os
from collections.abc import Sequence

from twogate.isolation.inside import request as wire
from twogate.isolation.requester import Requester

_LONGEST = 1 << 16


class DeclinedError(Exception):
    """Ends a request. The program prints the message, and fails."""


class Request:
    """A program's words and streams. All but `requester` may be made up."""

    service: str
    cwd: str
    variables: dict[str, str]
    """Those of `inside.request.VARIABLES` that the program has."""
    arguments: list[str]

    def __init__(
        self, requester: Requester, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.requester, self._reader, self._writer = requester, reader, writer
        self._has_asked_for_input = False

    async def receive(self) -> None:
        """Read the words with which a request begins."""
        head = await self._reader.readexactly(wire.HEAD)
        if head[:1] != wire.WORDS or (size := int.from_bytes(head[1:], "big")) > _LONGEST:
            raise DeclinedError("the request is malformed or too long")
        words, count = os.fsdecode(await self._reader.readexactly(size)), len(wire.VARIABLES)
        if words.count("\0") <= count:
            raise DeclinedError("the request is malformed")
        self.service, self.cwd, *rest = words.split("\0")
        self.variables = {k: v for k, v in zip(wire.VARIABLES, rest, strict=False) if v}
        self.arguments = rest[count:]

    @property
    def stdin(self) -> asyncio.StreamReader:
        """The program's standard input, which it leaves unread until this is first used."""
        if not self._has_asked_for_input:
            self._has_asked_for_input = True
            self._writer.write(wire.frame(wire.WANT_INPUT))
        return self._reader

    async def read_all(self, most: int) -> bytes:
        """Return all of the standard input, unless it is longer than `most`."""
        try:
            await self.stdin.readexactly(most + 1)
        except asyncio.IncompleteReadError as short:
            return short.partial
        raise DeclinedError(f"the input is longer than {most} bytes")

    async def write(self, data: bytes) -> None:
        """Write to the program's standard output."""
        await self._send(wire.OUTPUT, data)

    async def write_error(self, data: bytes) -> None:
        await self._send(wire.ERRORS, data)

    async def run_inside(self, argv: Sequence[str]) -> int:
        """Have the program become another, in its sandbox. Its `stdin` must be untouched."""
        await self._send(wire.RUN, os.fsencode("\0".join(argv)))
        return 0

    async def finish(self, status: int) -> None:
        await self._send(wire.EXIT, bytes([status if 0 <= status < 256 else 255]))

    async def _send(self, kind: bytes, data: bytes) -> None:
        self._writer.write(wire.frame(kind, data))
        await self._writer.drain()
