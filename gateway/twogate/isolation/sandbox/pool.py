"""Keeps started sandboxes between calls, for as long as their layout is still the right one."""

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from twogate.config.settings import Profile, Server, Settings
from twogate.isolation.attribution.blocks import SandboxSpec
from twogate.isolation.held.change import Change
from twogate.isolation.held.keeper import Keeper
from twogate.isolation.layers.lender import Lender, Loan
from twogate.isolation.network.namespace import PublishedPorts
from twogate.isolation.paths import WritableFolders
from twogate.isolation.plan import toolchains
from twogate.isolation.plan.environment import environment
from twogate.isolation.plan.layout import Layout
from twogate.isolation.plan.planner import Planner
from twogate.isolation.plan.private_folders import (
    PrivateFolders,
    make_mount_points,
    temporary_variables,
)
from twogate.isolation.plan.surroundings import Surroundings
from twogate.isolation.protected import Protected
from twogate.isolation.sandbox.mark import mark_for
from twogate.isolation.sandbox.sandbox import Sandbox
from twogate.isolation.secrets import Secrets
from twogate.model import Caller
from twogate.threads import without_cancelling

_MOST_IDLE = 8


class SandboxPool:
    """Starts the sandboxes of one workspace. An idle one is reused only by its own session."""

    def __init__(
        self,
        bwrap: str,
        settings: Settings,
        writable: WritableFolders,
        secrets: Secrets,
        protected: Protected,
        keeper: Keeper,
        surroundings: Surroundings,
    ) -> None:
        self._keeper, self._surroundings = keeper, surroundings
        self._bwrap, self._writable = bwrap, writable
        self._workspace, self._state = str(settings.workspace), os.path.realpath(settings.state_dir)
        self._private = PrivateFolders(settings)
        self._mark_for = functools.partial(mark_for, settings, protected)
        self._planner = Planner(settings, writable, secrets, protected, keeper.shadows.mount)
        self.layers = Lender(bwrap, settings, writable, secrets)
        self._planning = asyncio.Lock()
        """Plans share the planner's indexes, and may be made in threads, so they take turns."""
        self._idle: dict[Sandbox, Path] = {}
        self._busy: dict[Sandbox, Path] = {}
        """Both map each sandbox to its session's folder."""
        self._private.sweep()
        keeper.shadows.sweep()
        self._sweeping: asyncio.Task[None] | None = None

    async def take(self, profile: Profile, caller: Caller, *, for_agent: bool) -> Sandbox:
        """Return an idle sandbox with the right layout, or a new one. `give_back` must follow."""
        # A server that a call has only just started must be within this call's reach.
        for busy in tuple(self._busy):
            if busy.network:
                await busy.network.publish()
        session = self._private.session(caller)
        async with self.layers.lend(caller.principal.id if for_agent else None) as loan:
            plan = functools.partial(
                self._planner.plan,
                profile,
                self._private.for_session(session),
                for_agent=for_agent,
                additions=functools.partial(self._surroundings.of, caller),
                layer=loan.mounts,
            )
            spec = await self._spec(profile, plan)
            sandbox = await self._reuse(profile, spec.layout, session) or await self._open(
                self._sandbox(spec, environment(profile), plan), session, loan
            )
        if for_agent:
            sandbox.broker = functools.partial(
                self._keeper.broker.handle, self._planner.hider.checkouts
            )
        self._busy[sandbox] = session
        return sandbox

    async def settle(self) -> tuple[list[Change], dict[str, OSError]]:
        """Apply what commands have written to shadows. See `Shadows.settle`."""
        shadows, hider = self._keeper.shadows, self._planner.hider
        async with self._planning:
            return await without_cancelling(lambda: shadows.settle(hider.agent_folders()))

    async def settle_secrets(self) -> None:
        """Exempt the files with a secret's name that sandboxes have written."""
        if self._planner.hider.has_unsettled_writes():
            async with self._planning:
                await without_cancelling(self._planner.hider.settle)

    def _sandbox(
        self, spec: SandboxSpec, env: Mapping[str, str], plan: Callable[[], Layout]
    ) -> Sandbox:
        authorship = self._planner.hider.authorship(spec.layout)
        return Sandbox(spec, env, plan, self._planning, authorship)

    async def _reuse(self, profile: Profile, layout: Layout, session: Path) -> Sandbox | None:
        for sandbox, owner in reversed(tuple(self._idle.items())):
            if sandbox.profile is profile and owner == session and sandbox in self._idle:
                del self._idle[sandbox]
                if sandbox.spec.layout == layout and sandbox.is_reusable():
                    # A gateway that is killed cannot say when it last used the session.
                    with contextlib.suppress(OSError):
                        os.utime(session)
                    return sandbox
                await sandbox.close()
        return None

    async def give_back(self, sandbox: Sandbox) -> None:
        """Keep a sandbox for its session's next call, or close it."""
        session = self._busy.pop(sandbox)
        if not sandbox.is_reusable():
            await sandbox.close()
            return
        self._idle[sandbox] = session
        if len(self._idle) > _MOST_IDLE:
            oldest = next(iter(self._idle))
            del self._idle[oldest]
            await oldest.close()

    async def for_server(self, server: Server, profile: Profile, env: Mapping[str, str]) -> Sandbox:
        """Start a sandbox for an MCP server, which the caller closes."""
        code = toolchains.server_code(server, env["PATH"], self._writable)
        private = self._private.for_server(server)
        plan = functools.partial(
            self._planner.plan,
            profile,
            private,
            code,
            str(server.cwd),
            additions=self._surroundings.for_servers,
        )
        sandbox = self._sandbox(await self._spec(profile, plan), env, plan)
        return await self._open(sandbox, Path(private["/tmp"]).parent, Loan(), serves=True)

    async def _spec(self, profile: Profile, plan: Callable[[], Layout]) -> SandboxSpec:
        async with self._planning:
            layout = await without_cancelling(plan)
        return SandboxSpec(profile, layout, self._workspace, self._state)

    async def _open(
        self, sandbox: Sandbox, session: Path, loan: Loan, *, serves: bool = False
    ) -> Sandbox:
        if self._private.is_sweep_due() and (self._sweeping is None or self._sweeping.done()):
            self._sweeping = asyncio.create_task(asyncio.to_thread(self._private.sweep))
        try:
            sandbox.resources.enter_context(loan.hold())
            sandbox.resources.enter_context(self._private.hold(session, sandbox.spec.layout))
            sandbox.mark = self._mark_for(sandbox.spec.layout, serves=serves)
            sandbox.resources.callback(sandbox.mark.close)
            await self._start(sandbox, session, loan)
        except BaseException:
            await sandbox.close()
            raise
        return sandbox

    async def _start(self, sandbox: Sandbox, session: Path, loan: Loan) -> None:
        layout = sandbox.spec.layout
        make_mount_points(layout)
        files = {}
        resolver = os.path.realpath("/etc/resolv.conf")
        if not sandbox.profile.host_network and os.path.isfile(resolver):
            # A query to loopback gets as far as being sent, so the observer can read its name.
            files[resolver] = "nameserver 127.0.0.1\noptions attempts:1\n"
        sandbox.env = {**sandbox.env, **layout.env}
        sandbox.env |= temporary_variables(layout, sandbox.env)
        bwrap = (*loan.launcher, self._bwrap)
        await sandbox.open(bwrap, files, PublishedPorts(session / "published"))

    async def aclose(self) -> None:
        idle, self._idle = self._idle, {}
        await asyncio.gather(*(sandbox.close() for sandbox in idle))
        async with self._planning:
            self._planner.close()
        if self._sweeping:
            await self._sweeping
        await self.layers.aclose()
