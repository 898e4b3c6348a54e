"""Serves the requests of one sandbox."""

import asyncio
import contextlib
import os
import pkgutil
import select
import socket
from collections.abc import Awaitable, Callable, Iterator

from twogate.diagnostics import log
from twogate.errors import GatewayError
from twogate.isolation.requester import Requester
from twogate.isolation.requests.request import DeclinedError, Request

Service = Callable[[Request], Awaitable[int]]
"""Returns the program's exit status. It is cancelled if the program or its sandbox ends."""

SERVICES = {
    "daemon": "twogate.credentials.remotes.daemon:serve",
    "folder": "twogate.credentials.remotes.folders:serve",
    "git-login": "twogate.credentials.git_http.helper:serve",
    "lfs-folder": "twogate.credentials.remotes.lfs_folder:serve",
    "signing": "twogate.credentials.signing:serve",
    "ssh": "twogate.credentials.remotes.ssh:serve",
}
"""Each `Service` as `module:function`. One is imported only when a program asks for it."""

# Each may cost a process outside. Further ones wait, as those of `git fetch --jobs` may.
_MOST_AT_ONCE, _MOST_WAITING = 16, 64
_WORDS_WITHIN = 30
_FAILED = 128


class RequestServer:
    """Runs a task for each connection that the observer hands over."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._turns = asyncio.Semaphore(_MOST_AT_ONCE)

    def take(self, descriptor: int, requester: Requester) -> None:
        connection = socket.socket(fileno=descriptor)
        if len(self._tasks) >= _MOST_AT_ONCE + _MOST_WAITING:
            connection.close()
            return
        self._tasks.add(task := asyncio.create_task(self._serve(connection, requester)))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: connection.close())

    async def _serve(self, connection: socket.socket, requester: Requester) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=connection)
        request = Request(requester, reader, writer)
        try:
            with contextlib.suppress(OSError), _cancelled_on_hang_up(connection):
                async with self._turns:
                    status = await _status_of(request)
                await request.finish(status)
                # Closing sooner could lose the last frames. The program hangs up once it has them.
                await asyncio.Future()
        finally:
            writer.transport.abort()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def _status_of(request: Request) -> int:
    try:
        await asyncio.wait_for(request.receive(), _WORDS_WITHIN)
        if request.service not in SERVICES:
            raise DeclinedError("there is no such service")
        service: Service = pkgutil.resolve_name(SERVICES[request.service])
        return await service(request)
    except (DeclinedError, GatewayError, OSError, EOFError) as error:
        why = str(error) or "the request timed out"
    except Exception as error:  # noqa: BLE001
        # Its text could hold what the service was handling.
        why = f"the gateway failed with {type(error).__name__}"
        log.error("a request from a sandbox failed", cause=type(error).__name__)
    await request.write_error(os.fsencode(f"twogate: {why}\n"))
    return _FAILED


@contextlib.contextmanager
def _cancelled_on_hang_up(connection: socket.socket) -> Iterator[None]:
    """Reading cannot tell the end of a program from the end of its input, but epoll can."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None

    def cancel() -> None:
        loop.remove_reader(watch)
        task.cancel()

    # The transport closes its own descriptor at an error, which would end the watch.
    with select.epoll() as watch, connection.dup() as watched:
        watch.register(watched, select.EPOLLHUP)
        loop.add_reader(watch, cancel)
        try:
            yield
        finally:
            loop.remove_reader(watch)
