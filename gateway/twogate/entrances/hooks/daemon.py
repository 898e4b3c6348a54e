"""The background gateway: it answers hooks and wrappers on a private socket, until it is idle."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import time
from collections.abc import Coroutine
from functools import partial
from typing import Any

from twogate.agents.dialect import failure_answer
from twogate.config.folders import state_dir
from twogate.diagnostics import before_first_line
from twogate.entrances.hooks import wire
from twogate.entrances.hooks.duplicates import Answer, Duplicates
from twogate.entrances.hooks.open_calls import wrapper_answer
from twogate.entrances.hooks.service import HookService
from twogate.entrances.hooks.wrapper import NOT_RUN
from twogate.errors import TwogateError
from twogate.state import session_links

IDLE_VARIABLE = "TWOGATE_HOOK_IDLE"
_IDLE = 1800.0
_PROMPT_IDLE_FACTOR = 8
"""How many times longer to stay for a command whose prompt may still be on the user's screen."""
_HEARTBEAT = 2.0
_SWEEP_EVERY = 600.0


def serve(path: str, config: str, root: str, listener: int, lock: int) -> None:
    """Run the background gateway on the socket and the lock that `daemon_start` hands over."""
    for descriptor in (listener, lock):
        os.set_inheritable(descriptor, False)
    os.ftruncate(lock, 0)
    os.write(lock, b"%d\n" % os.getpid())
    asyncio.run(_Daemon(path, config, root, socket.socket(fileno=listener)).run())


def answer_in_process(agent: str, payload: bytes, config: str, root: str) -> Answer:
    """Answer a hook on a system without Unix sockets, where no command is wrapped either."""

    async def answer() -> Answer:
        async with contextlib.aclosing(HookService(config, root, "")) as service:
            answering = service.answer(agent, payload, os.environ, wire.DEADLINE)
            return await asyncio.wait_for(answering, wire.DEADLINE)

    before_first_line(_drop_diagnostics)
    return asyncio.run(answer())


def _drop_diagnostics() -> None:
    import structlog

    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())


def _idle_time() -> float:
    with contextlib.suppress(ValueError):
        if (seconds := float(os.environ.get(IDLE_VARIABLE, ""))) > 0:
            return seconds
    return _IDLE


class _Daemon:
    def __init__(self, path: str, config: str, root: str, listener: socket.socket) -> None:
        self._path, self._listener, self._place = path, listener, os.fsencode(f"{config}\0{root}")
        self._service = HookService(config, root, path)
        self._duplicates = Duplicates()
        self._clients: set[asyncio.Task[None]] = set()
        self._answering = 0
        self._active_at = time.monotonic()
        self._own = self._socket_file()

    def _socket_file(self) -> tuple[int, int] | None:
        with contextlib.suppress(OSError):
            found = os.lstat(self._path)
            return found.st_ino, found.st_mtime_ns
        return None

    async def run(self) -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        self._listener.setblocking(False)
        loop.add_reader(self._listener, self._accept)
        idle, sweep_at = _idle_time(), 0.0
        while not stop.is_set() and self._own and self._socket_file() == self._own:
            if time.monotonic() > sweep_at:
                session_links.sweep(state_dir())
                sweep_at = time.monotonic() + _SWEEP_EVERY
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), min(1.0, idle))
            calls = self._service.open_calls.calls
            if not self._answering:
                await self._service.gateways.close_outdated({call.gateway for call in calls})
            asking = any(call.ticket and call.admitted.permission.by == "agent" for call in calls)
            quiet = time.monotonic() - self._active_at
            # `limits.session_idle` ends those, unless the user has said when to exit.
            if self._service.gateways.have_processes and IDLE_VARIABLE not in os.environ:
                continue
            if not self._clients and quiet > idle * (_PROMPT_IDLE_FACTOR if asking else 1):
                break
        loop.remove_reader(self._listener)
        self._listener.close()
        if self._own and self._socket_file() == self._own:
            os.unlink(self._path)
        for client in self._clients:
            client.cancel()
        await asyncio.gather(*self._clients, return_exceptions=True)
        await self._service.aclose()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            task = asyncio.create_task(self._serve_client(self._listener.accept()[0]))
            self._clients.add(task)
            task.add_done_callback(self._clients.discard)

    async def _serve_client(self, link: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        link.setblocking(False)
        with link, contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(self._mark_active)
            async with asyncio.timeout(wire.SILENCE):
                (kind, *fields), stdio = await _request(link, stack)
            gone = _when_readable(link, stack)
            if kind == wire.RUN:
                answer = await self._run(fields, stdio, gone)
            else:
                answer = await _with_heartbeat(link, gone, self._hook(fields, _peer_pid(link)))
            await loop.sock_sendall(link, answer)

    def _mark_active(self) -> None:
        self._active_at = time.monotonic()

    async def _hook(self, fields: list[bytes], pid: int) -> bytes:
        place, agent, seconds, variables, payload = fields
        if place != self._place:
            cause = "the background gateway at this address serves another project"
            return wire.pack(wire.DONE, *failure_answer(agent.decode(), payload, cause))
        env = wire.unpack_environment(variables)
        decide = partial(self._service.answer, agent.decode(), payload, env, float(seconds), pid)
        self._answering += 1
        try:
            answer = await self._duplicates.once(payload, env.get(wire.SOURCE, ""), decide)
        finally:
            self._answering -= 1
        return wire.pack(wire.DONE, *answer)

    async def _run(
        self, fields: list[bytes], stdio: tuple[int, ...], gone: asyncio.Future[None]
    ) -> bytes:
        ticket, command, cwd = map(os.fsdecode, fields[:3])
        self._answering += 1
        try:
            call = await self._service.redeem(ticket, command, cwd)
        except TwogateError as error:
            call = f"Gateway error: {error}. Nothing ran."
        finally:
            self._answering -= 1
        if isinstance(call, str):
            return wrapper_answer(NOT_RUN, call)
        try:
            return await call.run(cwd, wire.unpack_environment(fields[3]), stdio, gone)
        finally:
            self._service.note_run(call)


def _peer_pid(link: socket.socket) -> int:
    if sys.platform != "linux":
        return 0
    return int.from_bytes(link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4), sys.byteorder)


def _when_readable(link: socket.socket, stack: contextlib.ExitStack) -> asyncio.Future[None]:
    loop = asyncio.get_running_loop()
    readable: asyncio.Future[None] = loop.create_future()

    def notice() -> None:
        loop.remove_reader(link)
        if not readable.done():
            readable.set_result(None)

    loop.add_reader(link, notice)
    stack.callback(loop.remove_reader, link)
    return readable


async def _request(
    link: socket.socket, stack: contextlib.ExitStack
) -> tuple[list[bytes], tuple[int, ...]]:
    """Read a request. The descriptors that came with it stay open as long as `stack`."""
    assert sys.platform != "win32"
    await _when_readable(link, stack)
    first, descriptors, *_ = socket.recv_fds(link, 1 << 16, 3)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
        stack.callback(os.close, descriptor)
    data = bytearray(first)
    while len(data) < wire.WIDTH + int.from_bytes(data[: wire.WIDTH]):
        if not (more := await asyncio.get_running_loop().sock_recv(link, 1 << 20)):
            raise ConnectionResetError
        data += more
    return wire.unpack(bytes(data[wire.WIDTH :])), tuple(descriptors)


async def _with_heartbeat(
    link: socket.socket, gone: asyncio.Future[None], work: Coroutine[Any, Any, bytes]
) -> bytes:
    """Do the work, but cancel it if the hook is killed, so that it uses up no later approval."""
    task = asyncio.create_task(work)
    try:
        while not task.done():
            if gone.done():
                raise ConnectionResetError
            link.send(wire.pack(wire.ALIVE))
            either: list[asyncio.Future[Any]] = [task, gone]
            await asyncio.wait(either, timeout=_HEARTBEAT, return_when=asyncio.FIRST_COMPLETED)
        return task.result()
    finally:
        task.cancel()
