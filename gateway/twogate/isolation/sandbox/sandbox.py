"""The gateway's side of one sandbox.

Starting one costs far more than a small command does, so a session's calls share it.
"""

import asyncio
import contextlib
import errno
import functools
import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from twogate.config.accepted.writer import Writer
from twogate.config.settings import Profile
from twogate.diagnostics import log
from twogate.errors import GatewayError
from twogate.isolation import listeners
from twogate.isolation.attribution.blocks import Observation, Weight
from twogate.isolation.executor import Executor
from twogate.isolation.inside import guard, view
from twogate.isolation.inside.channel import Message
from twogate.isolation.inside.file_status import status_of
from twogate.isolation.inside.processes import mount_points
from twogate.isolation.network.clients import command_behind
from twogate.isolation.network.java import Java, with_options
from twogate.isolation.network.namespace import Network, PublishedPorts, listed_loopback
from twogate.isolation.network.onward import Onward
from twogate.isolation.network.router import Router
from twogate.isolation.paths import WritableFolders
from twogate.isolation.plan.authorship import Authorship
from twogate.isolation.plan.cache import PlanCache
from twogate.isolation.plan.layout import Layout, SandboxSpec
from twogate.isolation.plan.new_secrets import Newcomer, NewSecrets
from twogate.isolation.plan.private_folders import make_mount_points
from twogate.isolation.requester import Requester
from twogate.isolation.requests.server import RequestServer
from twogate.isolation.sandbox import fuse_root
from twogate.isolation.sandbox.bubblewrap import Bubblewrap
from twogate.isolation.sandbox.calls import Call, Calls
from twogate.isolation.sandbox.growth import growth, is_bypassed
from twogate.isolation.sandbox.restrictions import (
    add_missing,
    check_mount_limit,
    first_steps,
    restrict,
)
from twogate.isolation.secrets import Inode
from twogate.model import Blocked, Caller
from twogate.threads import in_thread, without_cancelling

_MONITOR_EVERY = 0.1
_MOUNTS_CHECKED_A_SECOND = 10_000
# Seconds after which a plan and a check of the mounts are redone, even if nothing changed.
_CACHED_FOR = 2.0
# Between calls, planning takes at most this share of the time.
_PLANNING_SHARE = 0.25
# Seconds for a process that is told to stop, to remove its lock files; and then to be gone.
_GRACE, _GONE_WITHIN = 0.5, 2.0
_FIRST_UNPRIVILEGED_PORT = 1024
_MOST_PORTS_MENTIONED = 20
OUTGROWN = "since the sandbox had to be rebuilt for a change to the folders that it shows"


class Sandbox:
    """A running bubblewrap. A call uses it through a `Lease`.

    The host's files change while it runs, so it keeps adding the mounts that hide and protect them.
    """

    mark_for: Callable[[Layout], Writer]
    """Makes the mark of what a layout lets it write. The pool sets it."""
    onward: Callable[[], Onward]
    java: Java
    writable: WritableFolders
    lend: Callable[[Profile, Caller], contextlib.AbstractAsyncContextManager[Executor]]
    """The pool sets these too."""

    def __init__(
        self,
        spec: SandboxSpec,
        env: Mapping[str, str],
        plan: Callable[[], Layout],
        planning: asyncio.Lock,
        authorship: Authorship,
        new_secrets: NewSecrets,
    ) -> None:
        """`plan` returns a fresh layout. `planning` must be held to call it or to ask the cache."""
        self.spec, self.env, self.profile = spec, env, spec.profile
        self.plan, self.planning, self.authorship = plan, planning, authorship
        self.new_secrets = new_secrets
        self.for_agent = False
        self.serves = False
        """Whether it is an MCP server's, which lives on and so has every look-up traced."""
        self.is_shared = False
        """Whether it is a session's usual one: calls overlap in it, and leave processes running."""
        self.is_outgrown = False
        """Whether its layout has changed in a way that it cannot follow."""
        self.calls = Calls(self._on_empty)
        self.broker: Callable[[Layout, str, str, str], int | None] = lambda *_: None
        """Deals with the observer's requests: see `held.broker`. `planning` is held meanwhile."""
        self._answering: asyncio.Task[None] | None = None
        self._told, self._kinds = spec.layout, spec.layout.kinds
        """The last layout that was applied, and the mounts as the observer knows them."""
        self.network: Network | None = None
        self.router: Router | None = None
        self.resources = contextlib.ExitStack()
        """Released when the sandbox has ended."""
        self._bubblewrap = Bubblewrap(self._on_message)
        self._requests = RequestServer()
        self._marks: list[Writer] = []
        """Busy for as long as a process lives in it."""
        self._mentioned: set[int] = set()
        self._unobserved_guard = guard.Guard(())
        self._guarded = set(spec.layout.guarded)
        self._monitor: asyncio.Task[None] | None = None
        self._restricting, self._following = asyncio.Lock(), asyncio.Lock()
        self._is_stale = self._has_fuse_root = False
        self._cache: PlanCache | None = None
        self._applied: Layout | None = None
        """The layout that the mounts were last found to match."""
        self._plan_until = self._applied_until = self._rest_until = 0.0

    async def open(
        self, bwrap: Sequence[str], files: Mapping[str, str], published: PublishedPorts
    ) -> None:
        """Start bubblewrap and finish the mounts. The caller must `close`, even after failure."""
        profile = self.profile
        check_mount_limit(self.spec.layout)
        await self._start(bwrap, files)
        bubblewrap = self._bubblewrap
        await bubblewrap.set_up(self.spec)
        self._mounts_changed = bubblewrap.watch_mounts()
        if self.router or not profile.host_network:
            self.network = Network(
                *(profile, bubblewrap.pid, bubblewrap.ask, published, self._requester_at),
                *(self.router, self.onward, self.java),
            )
            self.network.is_announced = self.is_shared
            self.env = with_options(self.env, await self.network.open_proxy())

    async def _start(self, bwrap: Sequence[str], files: Mapping[str, str]) -> None:
        """Start bubblewrap and add the first mounts, with a FUSE root if that can be had."""
        layout, low_ports, failure = self.spec.layout, self._has_low_ports(), None
        await self._bubblewrap.start(bwrap, self.spec, files)
        steps = list(first_steps(layout))
        if self.profile.observe and not self.serves and not fuse_root.why_no_fuse():
            plan = fuse_root.replacements(layout)
            try:
                with self._bubblewrap.serving(plan["stand_ins"]) as connection:
                    plan["to_observer"] = connection
                    await restrict(self._bubblewrap.pid, steps, low_ports=low_ports, fuse=plan)
            except GatewayError as error:
                failure = str(error)
            else:
                self._has_fuse_root = True
                return
            # Its mounts may be half moved.
            await self._bubblewrap.close()
            self._bubblewrap = Bubblewrap(self._on_message)
            await self._bubblewrap.start(bwrap, self.spec, files)
        await restrict(self._bubblewrap.pid, steps, low_ports=low_ports)
        if failure:
            fuse_root.failures.append(failure)

    def add_mark(self, layout: Layout) -> None:
        self._marks.append(mark := self.mark_for(layout))
        self.resources.callback(mark.close)
        if self.is_active:
            mark.busy(self._bubblewrap.pid)

    async def change_profile(self, profile: Profile, env: Mapping[str, str]) -> None:
        """Go over to a profile that takes nothing away. `refresh` must follow."""
        self.profile, self.spec = profile, replace(self.spec, profile=profile)
        self.env = {**env, **self.env}
        await restrict(self._bubblewrap.pid, (), low_ports=self._has_low_ports())
        if self.network:
            self.network.profile = profile
            self.env = with_options(self.env, await self.network.open_proxy())

    @property
    def is_alive(self) -> bool:
        return self._bubblewrap.alive

    @property
    def is_active(self) -> bool:
        """Whether a command, or anything that one left running, may be alive."""
        return not self.calls.empty.is_set()

    def drain(self) -> None:
        """Handle all that the observer has reported so far."""
        self._bubblewrap.drain()

    def _on_message(self, message: Message) -> None:
        if message["type"] == "request":
            self._answering = asyncio.create_task(self._answer(message))
            return
        if message["type"] == "connection":
            self._requests.take(message["fds"][0], self.requester(message["command"]))
            return
        # /dev/shm may be what filled the memory.
        self._is_stale |= bool(message.get("limit") or message.get("why"))
        self.authorship.record(message)
        if message["type"] == "finished":
            self._restore_guarded()
        self.calls.take_in(message)
        # With no observer, all that is alive may have written anything.
        is_known = self.profile.observe or not self.is_active
        if message["type"] in ("finished", "empty") and is_known:
            self.authorship.end()

    def _on_empty(self) -> None:
        self._restore_guarded()
        self._unobserved_guard = guard.Guard(())
        self._mentioned.clear()
        for mark in self._marks:
            mark.idle()
        if self.network:
            self.network.withdraw()

    async def _answer(self, request: Message) -> None:
        """Have the broker deal with a request, and bring the mounts in step with what it did."""
        operation, path, source = (request[key] for key in ("operation", "path", "source"))
        try:
            # The monitor would take a name that the broker has made for one to protect.
            async with self._following:
                answer: Message = {"type": "answer", "result": None}
                if operation == "open":
                    answer["result"] = await self._before_open(path)
                elif operation == "links":
                    answer["symbolic"], answer["hard"] = await self._links_to_secrets()
                elif operation == "exists":
                    answer["result"] = os.path.lexists(source)
                else:
                    answer |= await self._broker_change(operation, path, source)
            await self._bubblewrap.ask(answer)
        except (GatewayError, OSError) as error:
            await self._end_because(error)

    async def _broker_change(self, operation: str, path: str, source: str) -> Message:
        async with self.planning:
            existed, layout = os.path.lexists(path), self.spec.layout
            answer = {"result": await in_thread(self.broker, layout, operation, path, source)}
        if operation == "cover" or existed != os.path.lexists(path):
            return answer | await self._replan()
        return answer

    async def _before_open(self, path: str) -> bool:
        """Hide a file that a process is waiting for, and return True, if it is a secret."""
        await self._flush()
        inode = (found := status_of(path)) and found.inode
        waits = [new.wait for new in await self._newcomers() if new.inode == inode]
        if waits or (found and found.links > 1):
            await asyncio.sleep(max(waits, default=0))
            await self._hide(lambda new: new.inode == inode or new.path == path, path)
        if is_hidden := self.spec.layout.kinds.get(path) == view.SECRET:
            self._applied = None
            await self._restrict()
        return is_hidden

    async def _links_to_secrets(self) -> tuple[list[str], list[Inode]]:
        async with self.planning:
            return await without_cancelling(self.new_secrets.links, self.spec.layout)

    async def _newcomers(self) -> list[Newcomer]:
        async with self.planning:
            return await without_cancelling(self.new_secrets.find, self.spec.layout)

    async def _hide(self, is_due: Callable[[Newcomer], bool], opening: str = "") -> None:
        """Add masks to the layout, for the new secrets that are not the sandbox's own."""
        await self._flush()
        async with self.planning:
            found = await without_cancelling(self.new_secrets.find, self.spec.layout)
            due = list(filter(is_due, found))
            hidden = self.new_secrets.hidden
            layout = await without_cancelling(hidden, self.spec.layout, due, opening)
            self.spec = replace(self.spec, layout=layout)
            self.authorship.follow(layout)
        for collector in (each for call in self.calls for each in call.collectors):
            collector.follow(self.spec)

    async def _flush(self) -> None:
        """Take in all the changes that commands have made so far."""
        await self._bubblewrap.ask({"type": "flush"})
        self.drain()

    async def _replan(self) -> Message:
        """Mount what a fresh plan calls for, and return what the observer must know of it."""
        await self.refresh(anew=True)
        self._guarded = self.spec.layout.unguarded()
        return {"guarded": sorted(self._guarded)}

    async def _end_because(self, error: Exception) -> None:
        if self._bubblewrap.alive:
            log.error("ending a sandbox that cannot be kept tight", cause=str(error))
            await self._bubblewrap.close()

    def _requester_at(self, ends: listeners.Ends) -> Callable[[], Requester]:
        """Return a function that says who is behind a connection to the proxy."""
        search = functools.cache(lambda: command_behind(self._bubblewrap.pid, ends))
        return lambda: self.requester(call.number if (call := self.calls.only_one()) else search())

    def requester(self, number: int | None) -> Requester:
        """Return what is known of a process of the command with this number."""

        def report(block: Blocked) -> None:
            for collector in self.calls.collectors_of(number):
                collector.add(Observation(block, Weight.STRONG, errno.EACCES))

        call = self.calls.answering_for(number)
        outside = call.outside or os.environ
        return Requester(self.spec, call.running, outside, report, self.writable, self.lend)

    def is_reusable(self) -> bool:
        """Return whether it is alive and empty, with no limit hit and no mount changed."""
        self.drain()
        if not self.is_alive or self.is_active:
            return False
        self._have_mounts_changed()
        return not (self._is_stale or self.is_outgrown)

    def _have_mounts_changed(self) -> bool:
        if changed := self._mounts_changed():
            self._is_stale, self._applied = True, None
        return changed

    async def start(self, call: Call, request: Message, stdio: Sequence[int]) -> None:
        """Start a call's command. `finished` says how it ends."""
        if self.network:
            await self.network.mirror()
        if not self.profile.observe and not self.is_active:
            self._unobserved_guard = guard.Guard(self._guarded)
        given = (*request["argv"], *request["env"].values())
        self.authorship.begin(
            call.number, given, observed=self.profile.observe, is_alone=not self.is_active
        )
        for mark in self._marks:
            mark.busy(self._bubblewrap.pid)
        order = {"type": "run", "command": call.number, "may_last": self.is_shared}
        self._bubblewrap.order(request | order, stdio)
        self.calls.begin(call)
        if self._monitor is None or self._monitor.done():
            self._monitor = asyncio.create_task(self._monitor_host())

    async def finished(self, call: Call, within: float | None) -> Message | None:
        """Return how a call's command ended, or None if the sandbox is lost or the time is up."""
        assert call.finished is not None
        either: list[asyncio.Future[Any]] = [call.finished, self._bubblewrap.lost]
        await asyncio.wait(either, timeout=within, return_when=asyncio.FIRST_COMPLETED)
        return call.finished.result() if call.finished.done() else None

    async def _monitor_host(self) -> None:
        """While any process is alive, keep the mounts and ports in step with the host."""
        # Checking thousands of mounts is slow, so it is done less often unless one has come off.
        every = len(self.spec.layout.mounts) / _MOUNTS_CHECKED_A_SECOND
        due = time.monotonic() + every
        try:
            while True:
                await asyncio.sleep(_MONITOR_EVERY)
                if not (self.is_active and self.is_alive):
                    break
                if self._have_mounts_changed() or time.monotonic() > due:
                    async with self._following:
                        await self._keep_tight()
                    due = time.monotonic() + every
                if self.is_outgrown and self._is_between_calls:
                    await self.retire(OUTGROWN)
                if self.network:
                    await self.network.publish()
                    await self.network.mirror()
        except (GatewayError, OSError) as error:
            await self._end_because(error)
        if self.is_alive:
            self._on_empty()
            return
        if self.is_active and self.is_shared:
            self.calls.tell("The sandbox was lost, and with it all that was running there.")
        self._monitor = None
        await self.close()

    @property
    def _is_between_calls(self) -> bool:
        return self.is_shared and all(call.in_background for call in self.calls)

    async def _keep_tight(self) -> None:
        cache, began = None if self.planning.locked() else self._cache, time.monotonic()
        is_unchanged = cache is not None and cache.is_valid()
        if not is_unchanged or began > self._applied_until:
            self._applied = None
        await self._restrict()
        if began < self._rest_until:
            return
        if self._is_between_calls:
            if not is_unchanged:
                await self.refresh()
        # A command keeps what it could see at its start, less the secrets that others save.
        elif self.profile.observe and any(not new.wait for new in await self._newcomers()):
            await self._hide(lambda new: not new.wait)
            await self._restrict()
        self._rest_until = began + (time.monotonic() - began) / _PLANNING_SHARE

    async def _restrict(self) -> None:
        """Add the mounts and guards that the layout calls for and the sandbox lacks."""
        # With no observer, a new protected name may be the command's work, so revert it first.
        self._restore_guarded()
        if self._applied is self.spec.layout:
            return
        async with self._restricting:
            self._restore_guarded()
            layout = self.spec.layout
            if self._applied is layout:
                return
            await self._grow(layout)
            kinds, gone = self._changed_kinds(layout), layout.unguarded() - self._guarded
            self._told = layout
            if gone or kinds:
                self._guarded |= gone
                self._unobserved_guard.add(gone if not self.profile.observe else ())
                news = {"type": "layout", "paths": sorted(gone), "kinds": kinds}
                await self._bubblewrap.ask(news)
            # A name that has only just been made may have been covered read-only meanwhile.
            shadows = [path for path, kind in kinds.items() if kind == view.SHADOW]
            await add_missing(self._bubblewrap.pid, layout, shadows)
            covers = (view.SECRET, view.PROTECTED, view.SHADOW)
            added = [path for path, kind in kinds.items() if kind in covers]
            self.is_outgrown |= self.is_shared and is_bypassed(self._bubblewrap.pid, added)
            self._applied, self._applied_until = layout, time.monotonic() + _CACHED_FOR

    def _changed_kinds(self, layout: Layout) -> dict[str, str | None]:
        """Return what the observer must learn: each changed mount's kind, or None if it is gone."""
        earlier, now = self._kinds, dict(layout.kinds)
        # One that is needed no more still stands in the way, until the broker removes its path.
        fixed = (view.PINNED, view.PROTECTED)
        if needless := {path for path in earlier.keys() - now.keys() if earlier[path] in fixed}:
            now |= {path: earlier[path] for path in needless & mount_points(self._bubblewrap.pid)}
        self._kinds = now
        return {path: now.get(path) for path, _ in earlier.items() ^ now.items()}

    async def _grow(self, layout: Layout) -> None:
        """Show the session's sandbox what a new one would show."""
        if not self.is_shared or self._told is layout or self._told == layout:
            return
        gains = growth(self._told, layout, mount_points(self._bubblewrap.pid))
        self.is_outgrown |= gains is None
        try:
            if gains is not None:
                if any(layout.kinds[path] == view.WRITE for _, path, _ in gains.shown):
                    self.add_mark(layout)
                make_mount_points(layout)
                if self._has_fuse_root and gains.places:
                    await self._bubblewrap.ask({"type": "places", "places": gains.places})
                    gains = replace(gains, places=[])
                await restrict(self._bubblewrap.pid, (), gains=gains)
        except (GatewayError, OSError) as error:
            log.warning("a running sandbox could not be extended", cause=str(error))
            self.is_outgrown = True

    async def refresh(self, *, anew: bool = False) -> None:
        """Bring the mounts in step with the host. With `anew`, the last plan is not trusted."""
        try:
            if self._cache is None:
                self._cache = PlanCache(self._bubblewrap.pid)
                if not self._bubblewrap.alive:  # nothing would close them later
                    self._cache.close()
            cache = self._cache
            async with self.planning:
                if anew or time.monotonic() > self._plan_until or not cache.is_valid():
                    layout = await self._plan_beside_processes(cache)
                    self.spec = replace(self.spec, layout=layout)
                    self.authorship.follow(layout)
                    self._plan_until = time.monotonic() + _CACHED_FOR
            self._have_mounts_changed()
            await self._restrict()
            if self.network:
                await self.network.mirror()
        except OSError as error:
            raise GatewayError(f"the sandbox could not be checked ({error})") from error

    async def _plan_beside_processes(self, cache: PlanCache) -> Layout:
        """A key that a running command has only just made must not be taken for the user's."""
        if is_writing := self.is_shared and self.is_active:
            await self._flush()
        with cache.recording():
            layout = await without_cancelling(self.plan)
        return self.authorship.less_unfinished(layout) if is_writing else layout

    def _restore_guarded(self) -> None:
        """Revert changes to protected names, which nothing stopped if there is no observer."""
        for path, state in self._unobserved_guard.changes().items():
            guard.put_back(path, state)
            if call := self.calls.only_one():
                for collector in call.collectors:
                    collector.record_reverted(path)
            else:
                self.calls.tell(f"A change to {path}, which is protected, was undone.")

    async def new_ports(self) -> list[str]:
        """Return a sentence for each port that is newly served, and closed to the host."""
        if not self.network or len(self._mentioned) > _MOST_PORTS_MENTIONED:
            return []
        await self.network.publish()
        ports = self.network.served().keys() - self._mentioned - set(self.profile.listen)
        self._mentioned |= ports
        return [
            f"Port {port} is open to this session's commands only. For the user's browser to "
            f"reach it, they must add `listen: [{port}]` to the profile in twogate.yaml."
            for port in sorted(ports)[:5]
        ]

    async def open_terminal(self) -> tuple[int, int]:
        master, slave = await self._bubblewrap.ask({"type": "terminal"})
        return master, slave

    def send_signal(self, call: Call, number: int) -> None:
        self._order({"type": "signal", "command": call.number, "number": int(number)})

    def _order(self, order: Message) -> None:
        if self.is_alive:
            with contextlib.suppress(GatewayError):
                self._bubblewrap.order(order)

    async def retire(self, why: str | None) -> None:
        """End what commands left running, and be shared no more. The model is told `why`.

        Running commands go on, unless there is no `why` because the session is over.
        """
        self.is_shared, self._is_stale = False, True
        for number, seconds in ((signal.SIGTERM, _GRACE), (signal.SIGKILL, _GONE_WITHIN)):
            if not (self.is_active and self.is_alive):
                return
            told = why if number == signal.SIGTERM else None
            self.calls.answered.clear()
            self._order({"type": "end", "number": int(number), "why": told})
            for call in self.calls if why is None else ():
                self.send_signal(call, number)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.calls.answered.wait(), _GONE_WITHIN)
                if why is None or told or not any(call.is_running for call in self.calls):
                    await asyncio.wait_for(self.calls.empty.wait(), seconds)

    async def close(self) -> None:
        try:
            await self._bubblewrap.close()
        finally:
            self.authorship.close()
            await self._requests.close()
            if monitor := self._monitor:
                monitor.cancel()
                await asyncio.wait([monitor])
            if self.network:
                self.network.close()
            self.resources.close()
            self._on_empty()
            self.calls.empty.set()
            if self._cache:
                async with self.planning:
                    self._cache.close()

    def _has_low_ports(self) -> bool:
        profile = self.profile
        listed = listed_loopback((*profile.network, *(self.router.hosts if self.router else ())))
        ports = (*profile.listen, *(port or 0 for _, port in listed))
        return not profile.host_network and any(port < _FIRST_UNPRIVILEGED_PORT for port in ports)
