"""Opens one session with a server: a process in its sandbox, or a connection to its URL."""

import time
from dataclasses import dataclass, field

from twogate.config.settings import Limits, Server
from twogate.errors import GatewayError
from twogate.feedback.blocks import advice, described
from twogate.isolation.isolator import Isolator
from twogate.isolation.sandbox.stdio_process import Resident
from twogate.tools.upstream.connection import Upstream
from twogate.tools.upstream.link import UpstreamError
from twogate.tools.upstream.server_messages import ASKABLE
from twogate.tools.upstream.stdio import PipeLink


@dataclass(eq=False)
class ServerSession:
    """An open connection to a server, and who is using it."""

    upstream: Upstream
    resident: Resident | None = None
    """None for a remote server."""
    owner: object = None
    """None while no client has used it, or if all may."""
    users: int = 0
    last_used: float = field(default_factory=time.monotonic)
    log_level: str | None = None

    async def refresh(self) -> None:
        """Bring a local server's sandbox up to date before a call."""
        if self.resident:
            await self.resident.cell.refresh()


async def open_session(
    server: Server, isolator: Isolator, limits: Limits, eras: tuple[str, ...]
) -> ServerSession:
    """Start or connect to the server, or raise GatewayError that says why that failed."""
    if not server.url:
        return await _start(server, isolator, limits, eras)
    from twogate.tools.upstream.http import HttpLink  # the SDK takes a second to import

    upstream = Upstream(HttpLink(server, limits.upstream_result), limits)
    try:
        await upstream.open(eras)
    except UpstreamError as error:
        raise GatewayError(f"the server {server.name!r} did not connect: {error}") from error
    return ServerSession(upstream)


async def _start(
    server: Server, isolator: Isolator, limits: Limits, eras: tuple[str, ...]
) -> ServerSession:
    argv, askable = (server.command, *server.args), dict(ASKABLE)
    if any("server-filesystem" in word for word in argv):
        # It would swap its folders for the client's, and so open other files than were judged.
        del askable["roots"]
    try:
        cell = await isolator.server_cell(server)
        with cell.watch("\n".join(argv)) as witness:
            resident = await Resident.start(cell, argv, str(server.cwd))
            upstream = Upstream(PipeLink(resident, limits.upstream_result), limits, askable)
            await upstream.open(eras)
            return ServerSession(upstream, resident)
    except GatewayError as error:
        raise GatewayError(f"the server {server.name!r} did not start: {error}") from error
    except UpstreamError as error:
        said = resident.complaints()
        isolation = witness.judge(said, failed=True, ending=resident.ending.result()).isolation
        code = resident.ending.result().code
        cause = {126: "it cannot be run", 127: "a program is missing"}.get(code or 0, error)
        parts = [f"the server {server.name!r} did not start: {cause}."]
        if isolation.blocked:
            parts += [f"Its {described(isolation)}.", advice(isolation)]
        parts += [f"It said: {said}"] if said else []
        raise GatewayError(" ".join(parts)) from error
