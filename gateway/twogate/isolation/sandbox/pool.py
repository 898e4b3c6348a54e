"""Keeps started sandboxes between calls, for as long as their layout is still the right one."""

import asyncio
import contextlib
import functools
import os
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from pathlib import Path

from twogate.config.settings import Profile, Server, Settings
from twogate.errors import GatewayError
from twogate.isolation.held.change import Change
from twogate.isolation.held.keeper import Keeper
from twogate.isolation.inside import view
from twogate.isolation.layers.lender import Lender, Loan
from twogate.isolation.network.java import Java, with_options
from twogate.isolation.network.namespace import PROXY_PORT, PublishedPorts
from twogate.isolation.network.onward import Onward
from twogate.isolation.network.roots import Roots
from twogate.isolation.network.router import Router
from twogate.isolation.network.routes import Brokering, RouteSource
from twogate.isolation.paths import WritableFolders
from twogate.isolation.plan import toolchains
from twogate.isolation.plan.environment import environment
from twogate.isolation.plan.layout import Layout, SandboxSpec
from twogate.isolation.plan.planner import Planner
from twogate.isolation.plan.private_folders import (
    PrivateFolders,
    make_mount_points,
    temporary_variables,
)
from twogate.isolation.plan.surroundings import Surroundings
from twogate.isolation.protected import Protected
from twogate.isolation.sandbox import shared
from twogate.isolation.sandbox.lease import Lease
from twogate.isolation.sandbox.mark import mark_for
from twogate.isolation.sandbox.sandbox import OUTGROWN, Sandbox
from twogate.isolation.secrets import Secrets
from twogate.model import Access, Caller
from twogate.threads import without_cancelling

_MOST_IDLE = 8


def _onward(brokering: Brokering) -> Onward:
    from twogate.isolation.registries.user_setup import find_setup  # few sandboxes need it

    setup = find_setup(brokering.settings, brokering.writable, brokering.outside)
    brokering.roots.more_files = setup.certificates
    return Onward(setup.proxies, brokering.roots)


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
        routes: RouteSource | None,
        usual: Profile,
    ) -> None:
        self._settings, self._routes = settings, routes
        self._keeper, self._surroundings = keeper, surroundings
        self._bwrap, self._writable = bwrap, writable
        self._workspace, self._state = str(settings.workspace), os.path.realpath(settings.state_dir)
        self._private = PrivateFolders(settings)
        self._mark_for = functools.partial(mark_for, settings, protected)
        self._planner = Planner(settings, writable, secrets, protected, self._mount_held)
        self._repositories = keeper.broker.repositories
        self._repositories.checkouts = self._planner.hider.checkouts
        self.layers = Lender(bwrap, settings, writable, secrets)
        self._planning = asyncio.Lock()
        """Plans share the planner's indexes, and may be made in threads, so they take turns."""
        self._idle: dict[Sandbox, Path] = {}
        self._lent: dict[Lease, Path] = {}
        """Both map to the session's folder."""
        self._usual = usual
        self.shared = shared.SharedSandboxes(settings.limits.session_idle)
        self._turns = weakref.WeakValueDictionary[Path, asyncio.Lock]()
        self._followed: dict[Sandbox, asyncio.Task[None]] = {}
        self._private.sweep()
        keeper.shadows.sweep()
        self._sweeping: asyncio.Task[None] | None = None

    def _mount_held(self, layout: Layout, found: set[str], for_agent: bool) -> Iterable[str]:
        """Between commands, a repository may have come back, which the plan must protect."""
        if not self._keeper.is_running:
            self._repositories.settle()
        return self._keeper.shadows.mount(layout, found, for_agent)

    async def take(
        self, profile: Profile, caller: Caller, *, for_agent: bool, layered: bool
    ) -> Lease:
        """Lend a sandbox with the right layout. `give_back` must follow."""
        session = self._private.session(caller)
        # A server that a call has only just started must be within this call's reach.
        if (own := self.shared.sessions.get(session)) and own.sandbox.network:
            await own.sandbox.network.publish()
        is_shared = for_agent and self._is_usual(profile)
        turn = self._turns.setdefault(session, asyncio.Lock()) if is_shared else asyncio.Lock()
        async with turn, self.layers.lend(caller.principal.id if layered else None) as loan:
            plan = self._plan(profile, caller, loan, for_agent=for_agent)
            is_shared = is_shared and self._is_usual(profile)
            lease = await self._join(session, plan) if is_shared else None
            if lease is None:
                spec = await self._spec(profile, plan)
                sandbox = await self._reuse(spec, session, for_agent=for_agent)
                if sandbox is None:
                    sandbox = self._sandbox(spec, environment(profile), plan)
                    sandbox.for_agent, sandbox.is_shared = for_agent, is_shared
                    await self._open(sandbox, session, loan, caller)
                sandbox.is_shared = is_shared = is_shared and self._is_usual(profile)
                lease = Lease(sandbox)
                if is_shared:
                    self.shared.add(shared.Session(session, caller, sandbox))
                    shared.collect_news(sandbox, session)
        if for_agent:
            lease.sandbox.upkeep.broker = self._keeper.broker.handle
        self._lent[lease] = session
        return lease

    def _is_usual(self, profile: Profile) -> bool:
        """That may end at any `await`, by a new config or by `twogate open`."""
        return profile is self._usual and not self.shared.is_outdated

    @property
    def is_in_use(self) -> bool:
        return bool(self._lent or self.shared.sessions)

    async def change_usual(self, usual: Profile, closed: Access) -> None:
        """Give the shared sandboxes this profile, and end what would go on with `closed` access."""
        self._usual, why = usual, "since something that `twogate open` had opened was closed"

        def had_it(sandbox: Sandbox) -> bool:
            return not set(closed.items()).isdisjoint(sandbox.profile.access.items())

        async def follow(session: shared.Session) -> None:
            sandbox = session.sandbox
            if sandbox.profile is usual:
                return
            if sandbox.is_alive and shared.only_adds(usual, sandbox.profile):
                with contextlib.suppress(GatewayError):
                    await sandbox.change_profile(usual, environment(usual))
                    return
            rebuilt = "since `twogate open` opened what only a new sandbox can have"
            await self.shared.end(session.folder, why if had_it(sandbox) else rebuilt)

        leases = (lease for lease in self._lent if had_it(lease.sandbox))
        await asyncio.gather(*(lease.end_if_unlimited(why) for lease in leases))
        await asyncio.gather(*map(follow, self.shared.sessions.values()))

    async def plan_anew(self, bwrap: str) -> None:
        """Forget all that was worked out from where the agent could write."""
        self._bwrap = bwrap
        async with self._planning:
            await without_cancelling(self._planner.plan_base)
            await without_cancelling(self.layers.find_anew, bwrap)

    def _plan(
        self, profile: Profile, caller: Caller, loan: Loan, *, for_agent: bool
    ) -> Callable[[], Layout]:
        # Found once, so that a checkout which the call itself makes stays free to be filled.
        below = functools.partial(self._planner.hider.governing_below, profile.access.write)
        return functools.partial(
            self._planner.plan,
            profile,
            self._private.for_session(self._private.session(caller)),
            for_agent=for_agent,
            additions=functools.partial(self._surroundings.of, caller),
            layer=loan.mounts,
            governing=functools.cache(below),
        )

    async def layout_for(self, profile: Profile, caller: Caller) -> Layout:
        """Return the layout that an agent's call would get, and start no sandbox."""
        async with self.layers.lend(caller.principal.id) as loan:
            plan = self._plan(profile, caller, loan, for_agent=True)
            return (await self._spec(profile, plan)).layout

    @contextlib.asynccontextmanager
    async def _lend(self, profile: Profile, caller: Caller) -> AsyncIterator[Lease]:
        lease = await self.take(profile, caller, for_agent=False, layered=False)
        try:
            yield lease
        finally:
            await self.give_back(lease)

    async def _join(self, session: Path, plan: Callable[[], Layout]) -> Lease | None:
        """Lend the session's shared sandbox, if it is in use and can be given the new layout."""
        if (own := self.shared.sessions.get(session)) is None:
            return None
        sandbox = own.sandbox
        sandbox.drain()
        if self.shared.remove_if_unused(session):
            await self._keep_or_close(sandbox, session)
            return None
        sandbox.upkeep.plan, sandbox.upkeep.planning = plan, self._planning
        sandbox.writable = self._writable
        sandbox.mark_for = functools.partial(self._mark_for, serves=False)
        sandbox.lend = self._lend
        # This keeps it the session's, if its other calls end meanwhile.
        waiting = sandbox.calls.add()
        try:
            if sandbox.is_alive:
                await sandbox.upkeep.refresh(anew=True)
        except GatewayError:
            sandbox.mounts.is_outgrown = True
        finally:
            sandbox.calls.remove(waiting)
        if sandbox.is_alive and sandbox.is_shared and not sandbox.mounts.is_outgrown:
            return Lease(sandbox)
        await self.shared.end(session, OUTGROWN)
        if not len(sandbox.calls):
            await sandbox.close()
        return None

    async def settle(self) -> tuple[list[Change], dict[str, OSError]]:
        """Apply what commands have written to shadows. See `Shadows.settle`."""
        self._follow_leftovers()
        shadows, hider = self._keeper.shadows, self._planner.hider

        def settle() -> tuple[list[Change], dict[str, OSError]]:
            self._repositories.settle()
            return shadows.settle(hider.agent_folders())

        async with self._planning:
            return await without_cancelling(settle)

    async def settle_secrets(self) -> None:
        """Exempt the files with a secret's name that sandboxes have written."""
        if self._planner.hider.has_unsettled_writes():
            async with self._planning:
                await without_cancelling(self._planner.hider.settle)

    def _sandbox(
        self, spec: SandboxSpec, env: Mapping[str, str], plan: Callable[[], Layout]
    ) -> Sandbox:
        hider = self._planner.hider
        authorship = hider.authorship(spec.layout)
        return Sandbox(spec, env, plan, self._planning, authorship, hider.new_secrets)

    def _follow_leftovers(self) -> None:
        """Take new agents' folders for the agent's own work, until its last process has gone."""

        async def follow(sandbox: Sandbox) -> None:
            try:
                await sandbox.calls.empty.wait()
                await self.settle()
            finally:
                del self._followed[sandbox]
                self._keeper.shadows.has_lasting = bool(self._followed)
                self._follow_leftovers()

        for sandbox in (each.sandbox for each in self.shared.sessions.values()):
            if sandbox.is_active and sandbox not in self._followed:
                self._keeper.shadows.has_lasting = True
                self._followed[sandbox] = asyncio.create_task(follow(sandbox))

    async def _reuse(self, spec: SandboxSpec, session: Path, *, for_agent: bool) -> Sandbox | None:
        for sandbox, owner in reversed(tuple(self._idle.items())):
            is_alike = sandbox.profile is spec.profile and sandbox.for_agent == for_agent
            if is_alike and owner == session and sandbox in self._idle:
                del self._idle[sandbox]
                if sandbox.spec.layout == spec.layout and sandbox.is_reusable():
                    # A gateway that is killed cannot say when it last used the session.
                    with contextlib.suppress(OSError):
                        os.utime(session)
                    return sandbox
                await sandbox.close()
        return None

    async def give_back(self, lease: Lease) -> None:
        """End a call's use of its sandbox. Keep that for the session's next call, or close it."""
        session, sandbox = self._lent.pop(lease), lease.sandbox
        await lease.release()
        own = self.shared.sessions.get(session)
        if own and own.sandbox is sandbox:
            self.shared.touch(session)
            if not self.shared.remove_if_unused(session):
                await self.shared.make_room(own.caller)
                return
        elif sandbox.is_shared or len(sandbox.calls):  # another pool has it, or another call
            return
        await self._keep_or_close(sandbox, session)

    async def _keep_or_close(self, sandbox: Sandbox, session: Path) -> None:
        shared.leave_news(sandbox, session)
        # Access that was added for one call ends with it.
        lasting = (self._usual, *self._settings.profiles.values())
        if sandbox.profile not in lasting or not sandbox.is_reusable():
            await sandbox.close()
            return
        self._idle[sandbox] = session
        if len(self._idle) > _MOST_IDLE:
            oldest = next(iter(self._idle))
            del self._idle[oldest]
            await oldest.close()

    def note_activity(self, caller: Caller) -> None:
        if self.shared.sessions:
            self.shared.touch(self._private.session(caller))

    async def end_session(self, caller: Caller) -> None:
        await self.shared.end(self._private.session(caller), None)

    async def take_over(self, old: shared.SharedSandboxes) -> list[Caller]:
        """Take the sessions of an earlier config's pool that this one's usual profile can hold.

        Return their callers. A `take` for each must follow, which gives it this config's layout.
        """
        taken = [
            each
            for each in old.sessions.values()
            if each.folder == self._private.session(each.caller)
            and shared.only_adds(self._usual, each.sandbox.profile)
            and each.sandbox.is_active
            and each.sandbox.is_shared
        ]
        for each in taken:
            self.shared.add(old.sessions.pop(each.folder))
            author = self._planner.hider.authorship(each.sandbox.spec.layout)
            each.sandbox.upkeep.authorship = each.sandbox.upkeep.authorship.hand_over(author)
            each.sandbox.upkeep.new_secrets = self._planner.hider.new_secrets
        self._follow_leftovers()
        for each in taken:
            await each.sandbox.change_profile(self._usual, environment(self._usual))
        return [each.caller for each in taken]

    async def for_server(self, server: Server, profile: Profile, env: Mapping[str, str]) -> Lease:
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
        return Lease(await self._open(sandbox, Path(private["/tmp"]).parent, Loan(), serves=True))

    async def _spec(self, profile: Profile, plan: Callable[[], Layout]) -> SandboxSpec:
        async with self._planning:
            layout = await without_cancelling(plan)
        return SandboxSpec(profile, layout, self._workspace, self._state)

    async def _open(
        self,
        sandbox: Sandbox,
        session: Path,
        loan: Loan,
        caller: Caller | None = None,
        *,
        serves: bool = False,
    ) -> Sandbox:
        if self._private.is_sweep_due() and (self._sweeping is None or self._sweeping.done()):
            self._sweeping = asyncio.create_task(asyncio.to_thread(self._private.sweep))
        try:
            sandbox.resources.enter_context(loan.hold())
            sandbox.resources.enter_context(self._private.hold(session, sandbox.spec.layout))
            sandbox.mark_for = functools.partial(self._mark_for, serves=serves)
            sandbox.writable, sandbox.lend, sandbox.serves = self._writable, self._lend, serves
            sandbox.add_mark(sandbox.spec.layout)
            files = await self._prepare_network(sandbox, caller)
            await self._start(sandbox, session, loan, files)
        except BaseException:
            await sandbox.close()
            raise
        return sandbox

    def _brokering(self, sandbox: Sandbox, caller: Caller | None) -> Brokering:
        outside = self._surroundings.variables_of(caller) if caller else os.environ
        writable = self._writable.with_more(map(str, sandbox.profile.write))
        roots = Roots(outside, writable.touches)
        return Brokering(
            self._settings, sandbox.profile, outside, writable, roots, sandbox.for_agent
        )

    async def _prepare_network(self, sandbox: Sandbox, caller: Caller | None) -> dict[str, str]:
        """Give a sandbox its way onward and its routes, and return the files that it then needs.

        A server has no `caller`, and gets no route.
        """
        brokering, profile = self._brokering(sandbox, caller), sandbox.profile
        files: dict[str, str] = {}
        kind_at = sandbox.spec.layout.kind_at
        sandbox.onward = functools.cache(functools.partial(_onward, brokering))
        sandbox.java = Java(brokering.outside, lambda path: kind_at(path) == view.READ)
        if routes := caller and self._routes and await self._routes(brokering):
            onward = await asyncio.to_thread(sandbox.onward)
            router = sandbox.router = Router(routes, brokering.roots, onward)
            files, env = router.trust(profile, sandbox.java)
            sandbox.env = with_options(sandbox.env, {**env, **router.env})
        if (routes or profile.network) and not profile.host_network:
            files |= sandbox.java.proxy_files(PROXY_PORT)
        return files

    async def _start(
        self, sandbox: Sandbox, session: Path, loan: Loan, files: dict[str, str]
    ) -> None:
        layout = sandbox.spec.layout
        make_mount_points(layout)
        resolver = os.path.realpath("/etc/resolv.conf")
        if not sandbox.profile.host_network and os.path.isfile(resolver):
            # A query to loopback gets as far as being sent, so the observer can read its name.
            files[resolver] = "nameserver 127.0.0.1\noptions attempts:1\n"
        sandbox.env = {**sandbox.env, **temporary_variables(layout, sandbox.env)}
        bwrap = (*loan.launcher, self._bwrap)
        await sandbox.open(bwrap, files, PublishedPorts(session / "published"))

    async def aclose(self) -> None:
        await self.shared.aclose()
        for sandbox, following in tuple(self._followed.items()):
            if sandbox.is_active:  # another pool has taken it over
                following.cancel()
        await asyncio.gather(*self._followed.values(), return_exceptions=True)
        idle, self._idle = self._idle, {}
        await asyncio.gather(*(sandbox.close() for sandbox in idle))
        async with self._planning:
            self._planner.close()
        if self._sweeping:
            await self._sweeping
        await self.layers.aclose()
