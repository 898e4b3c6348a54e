"""Joins git in a sandbox to a remote's program, and stops a push that the policy refuses."""

import asyncio
import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from twogate.credentials.outside import Outside
from twogate.credentials.pushes import push_refusal
from twogate.formats.git_packets import FLUSH, Push, read_push
from twogate.formats.git_url import GitUrl
from twogate.isolation.network.peers import Reader, Writer
from twogate.isolation.requests.request import DeclinedError, Request
from twogate.isolation.sandbox.pipes import OutputPipe, streams
from twogate.masking.truncation import ClippedOutput

_CHUNK, _MOST_ERRORS = 1 << 18, 16_000


def protocol(request: Request) -> dict[str, str]:
    """Return the variable by which git asks for a version of its protocol."""
    asked = request.variables.get("GIT_PROTOCOL", "")
    return {"GIT_PROTOCOL": asked} if re.fullmatch(r"version=\d", asked) else {}


async def relay(
    request: Request, url: GitUrl, service: str, reader: Reader, writer: Writer
) -> None:
    """Pass both streams on, until the remote's has ended."""
    answering = asyncio.create_task(_to_git(reader, request))
    tasks: list[asyncio.Task[Any]] = [answering]
    try:
        if service == "git-receive-pack":
            tasks.append(reading := asyncio.create_task(_start_of_push(request)))
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            push = reading.result() if reading.done() else None
            reason = push and await push_refusal(request.requester, url, push, request.cwd)
            if reason or not (push and push.updates):
                _end(writer, FLUSH)
                await (_reject(request, push, reason) if push and reason else answering)
                return
            writer.write(push.sent)
        tasks.append(asyncio.create_task(_to_remote(request, writer)))
        await answering
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _start_of_push(request: Request) -> Push | None:
    try:
        return await read_push(request.stdin.readexactly)
    except asyncio.IncompleteReadError:  # as when a `pre-push` hook has failed
        return None


async def _reject(request: Request, push: Push, reason: str) -> None:
    if not (answer := push.rejection(reason)):
        raise DeclinedError(reason)
    await request.write(answer)
    # git reads the answer only once it has sent its pack.
    while await request.stdin.read(_CHUNK):
        pass


async def _to_git(reader: Reader, request: Request) -> None:
    while data := await reader.read(_CHUNK):
        await request.write(data)


async def _to_remote(request: Request, writer: Writer) -> None:
    with contextlib.suppress(ConnectionError):
        while data := await request.stdin.read(_CHUNK):
            writer.write(data)
            await writer.drain()
    _end(writer)


def _end(writer: Writer, last: bytes = b"") -> None:
    if not writer.is_closing():
        with contextlib.suppress(OSError):
            writer.write(last)
            writer.write_eof()


async def relay_to_program(
    request: Request, url: GitUrl, service: str, argv: Sequence[str], env: Mapping[str, str]
) -> int:
    """Relay to a program of the user's, which has no terminal. Return its exit status."""
    outside, errors = Outside(request.requester), ClippedOutput(_MOST_ERRORS)
    (its_input, to_it), (from_it, its_output) = os.pipe(), os.pipe()
    async with contextlib.AsyncExitStack() as ours:
        with contextlib.ExitStack() as theirs:
            theirs.callback(os.close, its_input)
            theirs.callback(os.close, its_output)
            # asyncio's own pipes would wait for a connection that ssh keeps for later use.
            pipe = ours.enter_context(contextlib.closing(OutputPipe(errors.add)))
            reader, writer = await streams(from_it, to_it)
            ours.callback(writer.close)
            its_ends, variables = (its_input, its_output, pipe.writer), {**protocol(request), **env}
            process = await ours.enter_async_context(outside.started(argv, its_ends, variables))
        await relay(request, url, service, reader, writer)
        writer.close()
        status = await process.wait()
    await request.write_error(errors.text().encode(errors="replace"))
    return status
