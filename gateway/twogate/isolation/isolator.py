"""Gives out cells: a sandbox that fits the profile, or for `none` a plain process."""

import asyncio
import contextlib
import os
import shutil
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import TYPE_CHECKING

from twogate.config.settings import Profile, Server, Settings
from twogate.errors import GatewayError
from twogate.isolation.cell import Cell
from twogate.isolation.paths import AgentGround
from twogate.isolation.plan.environment import environment
from twogate.isolation.protected import Protected
from twogate.isolation.sandbox.capture import capture
from twogate.isolation.sandbox.unconfined import Unconfined
from twogate.isolation.secrets import Secrets
from twogate.isolation.support import find_bwrap
from twogate.model import Caller, Principal

if TYPE_CHECKING:
    from twogate.isolation.sandbox.pool import SandboxPool


class Isolator:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.ground = AgentGround(settings)
        self.secrets = Secrets(settings)
        self.protected = Protected(settings)
        self._pool: asyncio.Task[SandboxPool] | None = None

    async def _sandboxes(self) -> "SandboxPool":
        """Made when first needed, in a thread, since that walks the workspace."""
        if self._pool is None or (self._pool.done() and self._pool.exception()):
            self._pool = asyncio.create_task(asyncio.to_thread(self._make_pool))
        return await asyncio.shield(self._pool)

    def _make_pool(self) -> "SandboxPool":
        bwrap = find_bwrap(self.ground)
        # This imports what only Linux has.
        from twogate.isolation.sandbox.pool import SandboxPool

        return SandboxPool(bwrap, self._settings, self.ground, self.secrets, self.protected)

    @contextlib.asynccontextmanager
    async def cell(self, profile: Profile, caller: Caller) -> AsyncIterator[Cell]:
        """A cell for one call. Leaving the block ends whatever still runs in it."""
        if not profile.isolated:
            unconfined = Unconfined(profile, environment(profile))
            try:
                yield unconfined
            finally:
                await unconfined.close()
            return
        with _as_gateway_error():
            pool = await self._sandboxes()
            sandbox = await pool.take(profile, caller)
        try:
            yield sandbox
        finally:
            await pool.give_back(sandbox)

    async def server_cell(self, server: Server) -> Cell:
        """A cell for a server to live in, which the caller closes."""
        profile = self._settings.profiles[server.profile]
        env = environment(profile)
        # So that `command: python` means something on a system that has only python3.
        env["PATH"] += os.pathsep + os.path.dirname(sys.executable)
        env |= server.env
        if not profile.isolated:
            return Unconfined(profile, env)
        with _as_gateway_error():
            return await (await self._sandboxes()).for_server(server, profile, env)

    async def probe(self) -> None:
        """Raises GatewayError unless a new session could run a command now."""
        profile = self._settings.profiles[self._settings.profile]
        argv: Sequence[str] = [os.path.realpath(sys.executable), "-I", "-S", "-c", ""]
        if "run_shell_command" in self._settings.builtin_tools:
            argv, _ = self.shell("")
        with _as_gateway_error():
            async with self.cell(profile, Caller(Principal("readyz"), "readyz")) as cell:
                # Closed, it is not kept for the next probe, which must start one of its own.
                try:
                    outcome = await capture(cell, argv, cwd="/", stdin=b"", request="", most=400)
                finally:
                    await cell.close()
        if outcome.exit_code != 0:
            raise GatewayError(f"an empty command failed ({outcome.content[0]['text'].strip()})")

    def shell(self, command: str) -> tuple[Sequence[str], bytes]:
        """How to run a command line: the arguments, and what to give it as input."""
        bash = self.ground.find_program("bash") or shutil.which("/bin/bash")
        if bash is None:
            raise GatewayError("bash, which runs commands, is not installed")
        script = command.encode()
        # The kernel takes no argument longer than 128 KiB.
        if len(script) > 100_000:
            return [bash, "-c", 'eval "$(cat)" </dev/null'], script
        return [bash, "-c", "--", command], b""

    async def aclose(self) -> None:
        if self._pool is not None:
            with contextlib.suppress(GatewayError, OSError):
                await (await self._pool).aclose()


@contextlib.contextmanager
def _as_gateway_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GatewayError(f"the sandbox could not be prepared ({error})") from error
