"""Provides the place where a call runs: a sandbox, or a plain process for the profile `none`."""

import asyncio
import contextlib
import os
import platform
import shutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import structs

from twogate.config.openings import access_of, openings_of
from twogate.config.settings import Profile, Server, Settings
from twogate.errors import GatewayError, TwogateError
from twogate.isolation.executor import Executor
from twogate.isolation.half_done import HalfDone, with_half_clone
from twogate.isolation.held.keeper import Keeper
from twogate.isolation.inside.syscalls import AUDIT_ARCH
from twogate.isolation.offers import Offers
from twogate.isolation.opened import closed_between, opened_access, with_lasting, with_opened
from twogate.isolation.own_repository import note_if_absent
from twogate.isolation.paths import WritableFolders, parent_of
from twogate.isolation.plan.environment import basic_environment, environment
from twogate.isolation.plan.surroundings import Surroundings
from twogate.isolation.protected import Protected
from twogate.isolation.running_call import RunningCall, running_as
from twogate.isolation.sandbox.capture import capture
from twogate.isolation.sandbox.unconfined import Unconfined
from twogate.isolation.secrets import Secrets
from twogate.model import NO_ACCESS, Access, Caller, Outcome, Principal
from twogate.stages import Judged
from twogate.threads import to_its_end

if TYPE_CHECKING:
    from twogate.isolation.network.routes import RouteSource
    from twogate.isolation.plan.layout import Layout
    from twogate.isolation.registries.registry import Registry
    from twogate.isolation.sandbox.pool import SandboxPool
    from twogate.isolation.sandbox.shared import SharedSandboxes

WITHOUT_ISOLATION = "set `profile: none` in twogate.yaml, at the top and for each of `mcpServers`"
_WATCH_EVERY = 0.5


class Isolator:
    """A gateway's access to isolation. Its methods raise GatewayError if a sandbox cannot start."""

    def __init__(self, settings: Settings, routes: "RouteSource | None" = None) -> None:
        self._settings, self._routes = settings, routes
        self.writable = WritableFolders(settings)
        self.secrets = Secrets(settings)
        self.protected = Protected(settings, self.writable.checkout)
        self.keeper = Keeper(settings, self.writable, self.secrets, self.protected)
        self.surroundings = Surroundings(settings)
        self.offers = Offers(self.secrets, self.protected)
        self._half_done = HalfDone()
        self._pool: asyncio.Task[SandboxPool] | None = None
        self._stored = openings_of(settings)
        self.openings = self._stored.current
        self.usual = self._with_projects_openings()
        """The config's `profile`, with what is opened for the whole project."""
        self._following = asyncio.Lock()
        self._watching: asyncio.Task[None] | None = None

    def _with_projects_openings(self) -> Profile:
        shared = [each for each in self.openings if not each.command]
        return with_opened(self._settings.profiles[self._settings.profile], shared)

    async def follow_openings(self) -> None:
        """Put into force what has been opened or closed, or has expired, since the last time."""
        if self._stored.refresh() is not self.openings or self._following.locked():
            await to_its_end(asyncio.create_task(self._follow_openings()))

    async def _follow_openings(self) -> None:
        async with self._following:
            if self._pool:
                await asyncio.wait([self._pool])
            before, self.openings = self.openings, self._stored.current
            if (usual := self._with_projects_openings()) != self.usual:
                self.usual = usual
            if (pool := self._started) is None or before == self.openings:
                return
            try:
                with _as_gateway_error():
                    await pool.change_usual(self.usual, closed_between(before, self.openings))
                    if access_of(before).write != access_of(self.openings).write:
                        await pool.plan_anew(_find_bwrap(self.writable))
            except GatewayError:
                self.openings = before  # so that the next call tries again, or fails too
                raise
            self._watch_openings(pool)

    def _watch_openings(self, pool: "SandboxPool") -> None:
        """A process must lose what is closed even if no call comes."""

        async def watch() -> None:
            while self.openings and pool.is_in_use:
                await asyncio.sleep(_WATCH_EVERY)
                with contextlib.suppress(TwogateError):  # the next call says why
                    await self.follow_openings()

        if self.openings and (self._watching is None or self._watching.done()):
            self._watching = asyncio.create_task(watch())

    async def require_open(self, opened: Access) -> None:
        """A call may wait at the agent's prompt for long after it was decided."""
        if opened:
            await self.follow_openings()
            if opened - opened_access(self.openings):
                raise GatewayError("some of what was open for it has been closed; send it again")

    async def _sandboxes(self) -> "SandboxPool":
        """Return the pool, created on first use in a thread since that walks the workspace."""
        return await asyncio.shield(self._making_pool())

    def prepare_for_servers(self) -> None:
        """Begin to make the pool, if an MCP server will need it. This starts no server."""
        local = (server for server in self._settings.servers.values() if not server.url)
        if any(self._settings.profiles[server.profile].isolated for server in local):
            self._making_pool()

    def _making_pool(self) -> "asyncio.Task[SandboxPool]":
        if self._pool is None or (self._pool.done() and self._pool.exception()):
            self._pool = asyncio.create_task(asyncio.to_thread(self._make_pool))
        return self._pool

    def _make_pool(self) -> "SandboxPool":
        bwrap = _find_bwrap(self.writable)
        # This imports what only Linux has.
        from twogate.isolation.sandbox.pool import SandboxPool

        return SandboxPool(
            bwrap,
            self._settings,
            self.writable,
            self.secrets,
            self.protected,
            self.keeper,
            self.surroundings,
            self._routes,
            self.usual,
        )

    @contextlib.asynccontextmanager
    async def executor(
        self, profile: Profile, caller: Caller, *, for_agent: bool = False, layered: bool = False
    ) -> AsyncIterator[Executor]:
        """Lend an `Executor` for one call. Leaving the block ends its command.

        `for_agent` marks one of the agent's own calls, as against a handler's or the user's.
        Unless sealed, those have the project's layer, and so has any other that is `layered`.
        Under the usual profile, what such a command leaves running lasts for the session.
        """
        if not profile.isolated:
            unconfined = Unconfined(profile, environment(profile))
            try:
                yield unconfined
            finally:
                await unconfined.close()
            return
        is_layered = (layered or for_agent) and not profile.sealed
        absent = [path for path in profile.access.write if not os.path.lexists(path)]
        with _as_gateway_error():
            pool = await self._sandboxes()
            lease = await pool.take(profile, caller, for_agent=for_agent, layered=is_layered)
        self._watch_openings(pool)
        try:
            yield lease
        finally:
            await pool.give_back(lease)
            # A folder that was made for this call alone, and is still empty, was never wanted.
            for folder in () if lease.sandbox.is_shared else absent:
                with (
                    contextlib.suppress(OSError),
                    parent_of(folder.rstrip("/")) as (at, name),
                ):
                    os.rmdir(name, dir_fd=at)

    @property
    def _started(self) -> "SandboxPool | None":
        is_made = self._pool and self._pool.done() and not self._pool.exception()
        return self._pool.result() if self._pool and is_made else None

    @property
    def has_processes(self) -> bool:
        """Whether a command under the usual profile, or what one left running, is alive."""
        return bool(self._started and self._started.shared.have_processes)

    def note_repository(self) -> None:
        """Remember, before a call, if the agent could make the project's repository."""
        with _as_gateway_error():
            note_if_absent(str(self._settings.state_dir), self.writable.checkout)

    def note_activity(self, caller: Caller) -> None:
        """Note that a session is not idle."""
        if pool := self._started:
            pool.note_activity(caller)

    async def end_session(self, caller: Caller) -> None:
        """End all that a session has running under the usual profile."""
        if pool := self._started:
            await pool.end_session(caller)

    async def take_over(self, old: "Isolator") -> None:
        """Keep the processes of an earlier config's sessions running, or else end them."""
        self._half_done = old._half_done  # noqa: SLF001 - same class
        if (pool := old._started) is None:  # noqa: SLF001 - same class
            return
        earlier, why = pool.shared, "since the config changed"
        earlier.is_outdated = True
        if earlier.have_processes:
            await self._adopt(old, earlier, why)
        await earlier.end_all(why)

    async def _adopt(self, old: "Isolator", earlier: "SharedSandboxes", why: str) -> None:
        self.keeper.shadows.known |= old.keeper.shadows.known
        self.surroundings.sessions |= old.surroundings.sessions
        try:
            for caller in await (await self._sandboxes()).take_over(earlier):
                async with self.executor(self.usual, caller, for_agent=True):
                    pass
        except (GatewayError, OSError):
            if pool := self._started:
                await pool.shared.end_all(why)

    def profile_of(self, judged: Judged) -> Profile:
        """Return the profile that a call runs under, with the access that is added for it."""
        profile = usual = self.usual
        if (judged.profile, judged.opened) != (usual.name, usual.access):
            profile = self._settings.profiles[judged.profile]
            profile = with_lasting(profile, judged.opened, sealed=judged.sealed)
        return profile.with_access(judged.access)

    def registries_of(self, judged: Judged) -> "list[Registry]":
        """Return the registries that the user's package managers are set to. This reads files."""
        from twogate.isolation.registries.user_setup import find_setup  # only Linux has this

        writable = self.writable.with_more(map(str, self.profile_of(judged).write))
        outside = self.surroundings.variables_of(judged.call.caller)
        return list(find_setup(self._settings, writable, outside).registries.values())

    async def layout_of(self, judged: Judged) -> "Layout":
        """Return what a call's sandbox would hold without the access that is added for it."""
        profile = self.profile_of(structs.replace(judged, access=NO_ACCESS))
        with _as_gateway_error():
            return await (await self._sandboxes()).layout_for(profile, judged.call.caller)

    async def run_command(
        self, running: RunningCall, run: Callable[[], Awaitable[Outcome]]
    ) -> Outcome:
        """Run an agent's command, and then settle what it wrote to the files that govern it."""
        pool, admitted = await self._sandboxes(), running.admitted
        if (self.has_processes or not self.keeper.has_looked) and not self.keeper.is_running:
            self.keeper.disown((await pool.settle())[0])
        caller = admitted.call.caller
        running = replace(running, half_done=self._half_done.of(caller))
        with self.keeper.during(admitted), running_as(running):
            try:
                outcome = await run()
            finally:
                held, faults = await pool.settle()
            if notes := (*running.notes, *pool.layers.take_notes(caller.principal.id)):
                outcome = replace(outcome, notes=(*outcome.notes, *notes))
            if running.asking:
                outcome = replace(outcome, asking=tuple(running.asking))
            outcome = self._half_done.settled(caller, running.sent, outcome)
            outcome = with_half_clone(admitted.actions, outcome)
            return self.keeper.account(outcome, held, faults)

    async def settle_secrets(self) -> None:
        """Open the files with a secret's name that a call wrote. A failure leaves them hidden."""
        if self._pool is not None and self._pool.done():
            with contextlib.suppress(GatewayError, OSError):
                await self._pool.result().settle_secrets()

    async def server_executor(self, server: Server) -> Executor:
        """Return an `Executor` for an MCP server to run in, which the caller closes."""
        profile = self._settings.profiles[server.profile]
        env = basic_environment(profile)
        # So that `command: python` means something on a system that has only python3.
        env["PATH"] += os.pathsep + os.path.dirname(sys.executable)
        env |= server.env
        if not profile.isolated:
            return Unconfined(profile, env)
        with _as_gateway_error():
            return await (await self._sandboxes()).for_server(server, profile, env)

    async def probe(self) -> None:
        """Raise GatewayError unless a new session could run a command now."""
        profile = self._settings.profiles[self._settings.profile]
        argv: Sequence[str] = [os.path.realpath(sys.executable), "-I", "-S", "-c", ""]
        if "run_shell_command" in self._settings.builtin_tools:
            argv, _ = self.shell("")
        with _as_gateway_error():
            async with self.executor(profile, Caller(Principal("readyz"), "readyz")) as executor:
                # Closing keeps it out of the pool, so the next probe starts a sandbox too.
                try:
                    outcome = await capture(
                        executor, argv, cwd="/", stdin=b"", request="", most=400
                    )
                finally:
                    await executor.close()
        if outcome.exit_code != 0:
            raise GatewayError(f"an empty command failed ({outcome.content[0]['text'].strip()})")

    def shell(self, command: str) -> tuple[Sequence[str], bytes]:
        """Return the arguments and the standard input that run a command line in bash."""
        bash = self.writable.find_program("bash") or shutil.which("/bin/bash")
        if bash is None:
            raise GatewayError("bash, which runs commands, is not installed")
        script = command.encode()
        # The kernel takes no argument longer than 128 KiB.
        if len(script) > 100_000:
            return [bash, "-c", 'eval "$(cat)" </dev/null'], script
        return [bash, "-c", "--", command], b""

    async def aclose(self) -> None:
        """Close the sandboxes, and end what was left running in them."""
        if self._watching:
            self._watching.cancel()
            await asyncio.wait([self._watching])
        if self._pool is not None:
            with contextlib.suppress(GatewayError, OSError):
                await (await self._pool).aclose()


def _find_bwrap(writable: WritableFolders) -> str:
    if not sys.platform.startswith("linux") or platform.machine() not in AUDIT_ARCH:
        raise GatewayError(
            f"the sandbox needs Linux on x86-64 or aarch64; to go without it, {WITHOUT_ISOLATION}"
        )
    bwrap = writable.find_program("bwrap")
    if bwrap is None:
        raise GatewayError(
            "there is no sandbox, because bubblewrap (bwrap) is not on PATH outside the folders "
            "that the agent can write; install it with `sudo apt-get install bubblewrap`"
        )
    return bwrap


@contextlib.contextmanager
def _as_gateway_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GatewayError(f"the sandbox could not be prepared ({error})") from error
