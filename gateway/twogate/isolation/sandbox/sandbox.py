"""The gateway's side of one sandbox.

Starting one costs far more than a small command does, so a session's calls take turns in it.
"""

import asyncio
import contextlib
import errno
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace

import structlog

from twogate.config.accepted.writer import Writer
from twogate.errors import GatewayError
from twogate.isolation.attribution.blocks import Observation, SandboxSpec, Weight
from twogate.isolation.attribution.evidence import Ending, RefusalCollector
from twogate.isolation.attribution.writes import note_open_files
from twogate.isolation.executor import Command
from twogate.isolation.inside import guard
from twogate.isolation.inside.channel import Message
from twogate.isolation.network import egress
from twogate.isolation.network.namespace import Network, PublishedPorts, listed_loopback
from twogate.isolation.plan.authorship import Authorship
from twogate.isolation.plan.cache import PlanCache
from twogate.isolation.plan.layout import Layout
from twogate.isolation.sandbox.bubblewrap import Bubblewrap
from twogate.isolation.sandbox.restrictions import (
    add_missing,
    check_mount_limit,
    first_steps,
    restrict,
)
from twogate.model import Blocked
from twogate.threads import in_thread, without_cancelling

log = structlog.get_logger()

_MONITOR_EVERY = 0.1
_MOUNTS_CHECKED_A_SECOND = 10_000
# Seconds after which a plan and a check of the mounts are redone, even if nothing changed.
_CACHED_FOR = 2.0
# The observer enforces the time limit. The gateway waits this many seconds more for it.
_TIME_LIMIT_MARGIN = 5
_FIRST_UNPRIVILEGED_PORT = 1024


def _is_null(descriptor: int) -> bool:
    found = os.fstat(descriptor)
    return stat.S_ISCHR(found.st_mode) and found.st_rdev == os.makedev(1, 3)


class Sandbox:
    """An `Executor` that runs its commands in bubblewrap.

    The host's files change while it runs, so it keeps adding the mounts that hide and protect them.
    """

    mark: Writer
    """Busy for as long as a process lives in it. The pool sets it."""

    def __init__(
        self,
        spec: SandboxSpec,
        env: Mapping[str, str],
        plan: Callable[[], Layout],
        planning: asyncio.Lock,
        authorship: Authorship,
    ) -> None:
        """`plan` returns a fresh layout. `planning` must be held to call it or to ask the cache."""
        self.spec, self.env, self.profile = spec, env, spec.profile
        self._plan, self._planning, self._authorship = plan, planning, authorship
        self.broker: Callable[[Layout, str, str, str], int | None] = lambda *_: None
        """Deals with the observer's requests: see `held.broker`. `planning` is held meanwhile."""
        self._answering: asyncio.Task[None] | None = None
        self._told = spec.layout
        """The layout as the observer knows it."""
        self.network: Network | None = None
        self.resources = contextlib.ExitStack()
        """Released when the sandbox has ended."""
        self._bubblewrap = Bubblewrap(self._on_message)
        self._collectors: list[RefusalCollector] = []
        self._open_files: set[int] = set()
        self._time_limit: float | None = None
        self._unobserved_guard = guard.Guard(())
        self._guarded = set(spec.layout.guarded)
        self._monitor: asyncio.Task[None] | None = None
        self._restricting = asyncio.Lock()
        self._is_stale = False
        self._cache: PlanCache | None = None
        self._applied: Layout | None = None
        """The layout that the mounts were last found to match."""
        self._plan_until = self._applied_until = 0.0

    async def open(
        self, bwrap: Sequence[str], files: Mapping[str, str], published: PublishedPorts
    ) -> None:
        """Start bubblewrap and finish the mounts. The caller must `close`, even after failure."""
        profile, bubblewrap = self.profile, self._bubblewrap
        check_mount_limit(self.spec.layout)
        await bubblewrap.start(bwrap, self.spec, files)
        ports = (*profile.listen, *(port or 0 for _, port in listed_loopback(profile)))
        low_ports = any(port < _FIRST_UNPRIVILEGED_PORT for port in ports)
        low_ports &= not profile.host_network
        await restrict(bubblewrap.pid, list(first_steps(self.spec.layout)), low_ports=low_ports)
        await bubblewrap.set_up(self.spec)
        self._mounts_changed = bubblewrap.watch_mounts()
        if not profile.host_network:
            self.network = Network(
                profile, bubblewrap.pid, bubblewrap.ask, published, self._on_proxy_refusal
            )
            self.env = {**self.env, **await self.network.open_proxy()}

    def _on_message(self, message: Message) -> None:
        if message["type"] == "request":
            self._answering = asyncio.create_task(self._answer(message))
            return
        for collector in self._collectors:
            collector.record(message)
        note_open_files(self._open_files, message)
        self._authorship.record(message)

    async def _answer(self, request: Message) -> None:
        """Have the broker deal with a request, and bring the mounts in step with what it did."""
        operation, path, source = (request[key] for key in ("operation", "path", "source"))
        try:
            async with self._planning:
                existed = os.path.lexists(path)
                result = await in_thread(self.broker, self.spec.layout, operation, path, source)
            answer: Message = {"type": "answer", "result": result}
            if operation == "cover" or existed != os.path.lexists(path):
                answer |= await self._replan()
            await self._bubblewrap.ask(answer)
        except (GatewayError, OSError) as error:
            await self._end_because(error)

    async def _replan(self) -> Message:
        """Mount what a fresh plan calls for, and return what the observer must know of it."""
        self._plan_until = 0.0
        await self.refresh()
        told, layout = self._told.kinds, self.spec.layout
        changed = {path for path, _ in told.items() ^ layout.kinds.items()}
        self._told, self._guarded = layout, layout.unguarded()
        kinds = {path: layout.kinds.get(path) for path in changed}
        return {"kinds": kinds, "guarded": sorted(self._guarded)}

    async def _end_because(self, error: Exception) -> None:
        if self._bubblewrap.alive:
            log.error("ending a sandbox that cannot be kept tight", cause=str(error))
            await self._bubblewrap.close()

    def _on_proxy_refusal(self, refusal: egress.RefusedError) -> None:
        block = Blocked("network", refusal.target, "network", "proxy")
        for collector in self._collectors:
            collector.add(Observation(block, Weight.STRONG, errno.EACCES))

    def is_reusable(self) -> bool:
        """Return whether it is alive and idle, with no limit hit and no mount changed."""
        self._bubblewrap.drain()
        if not self._bubblewrap.alive or not self._bubblewrap.reply.done():
            return False
        self._have_mounts_changed()
        return not self._is_stale

    def _have_mounts_changed(self) -> bool:
        changed = self._mounts_changed()
        self._is_stale |= changed
        return changed

    async def start(self, command: Command) -> None:
        if self.network:
            await self.network.mirror()
        self._time_limit = command.time_limit
        if not self.profile.observe:
            self._unobserved_guard = guard.Guard(self._guarded)
        request = {
            "argv": list(command.argv),
            "cwd": command.cwd,
            "env": dict(command.env),
            "terminal": command.terminal,
            "serves": command.serves,
            "null": [number for number, each in enumerate(command.stdio) if _is_null(each)],
            "limits": asdict(self.profile.limits) | {"time": command.time_limit},
        }
        self._open_files.clear()
        given = (*command.argv, *command.env.values())
        self._authorship.begin(given, observed=self.profile.observe)
        self.mark.busy(self._bubblewrap.pid)
        self._bubblewrap.request(request, command.stdio)
        self._monitor = asyncio.create_task(self._monitor_host())

    async def _monitor_host(self) -> None:
        """While a command runs, keep the mounts and ports in step with the host and other calls."""
        # Checking thousands of mounts is slow, so it is done less often unless one has come off.
        every = len(self.spec.layout.mounts) / _MOUNTS_CHECKED_A_SECOND
        due = time.monotonic() + every
        try:
            while True:
                await asyncio.sleep(_MONITOR_EVERY)
                if self._have_mounts_changed() or time.monotonic() > due:
                    cache = None if self._planning.locked() else self._cache
                    is_unchanged = cache is not None and cache.is_valid()
                    if not is_unchanged or time.monotonic() > self._applied_until:
                        self._applied = None
                    await self._restrict()
                    due = time.monotonic() + every
                if self.network:
                    await self.network.publish()
                    await self.network.mirror()
        except (GatewayError, OSError) as error:
            await self._end_because(error)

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
            if gone := layout.unguarded() - self._guarded:
                self._guarded |= gone
                self._unobserved_guard.add(gone if not self.profile.observe else ())
                await self._bubblewrap.ask({"type": "guard", "paths": sorted(gone)})
            await add_missing(self._bubblewrap.pid, layout)
            self._applied, self._applied_until = layout, time.monotonic() + _CACHED_FOR

    async def refresh(self) -> None:
        try:
            if self._cache is None:
                self._cache = PlanCache(self._bubblewrap.pid)
                if not self._bubblewrap.alive:  # nothing would close them later
                    self._cache.close()
            cache = self._cache
            async with self._planning:
                if time.monotonic() > self._plan_until or not cache.is_valid():
                    with cache.recording():
                        layout = await without_cancelling(self._plan)
                    self.spec = replace(self.spec, layout=layout)
                    self._authorship.follow(layout)
                    self._plan_until = time.monotonic() + _CACHED_FOR
            await self._restrict()
            if self.network:
                await self.network.mirror()
        except OSError as error:
            raise GatewayError(f"the sandbox could not be checked ({error})") from error

    async def wait(self) -> Ending:
        reply = self._bubblewrap.reply
        await asyncio.wait(
            [reply], timeout=self._time_limit and self._time_limit + _TIME_LIMIT_MARGIN
        )
        if not reply.done() or (answer := reply.result()) is None:
            late = not reply.done()
            await self.close()
            return Ending(137, "time") if late else Ending(None)
        self._authorship.end()
        self.mark.idle()
        self._is_stale |= answer["limit"] is not None
        unpublished = dict(self.network.unpublished) if self.network else {}
        await self._stop_monitor()
        self._restore_guarded()
        self._unobserved_guard = guard.Guard(())
        return Ending(
            answer["code"], answer["limit"], tuple(map(" ".join, answer["ended"])), unpublished
        )

    async def _stop_monitor(self) -> None:
        monitor, self._monitor = self._monitor, None
        if monitor:
            monitor.cancel()
            await asyncio.wait([monitor])
        if self.network:
            self.network.withdraw()

    def _restore_guarded(self) -> None:
        """Revert changes to protected names, which nothing stopped if there is no observer."""
        for path, state in self._unobserved_guard.changes().items():
            guard.put_back(path, state)
            for collector in self._collectors:
                collector.record_reverted(path)

    async def open_terminal(self) -> tuple[int, int]:
        master, slave = await self._bubblewrap.ask({"type": "terminal"})
        return master, slave

    async def send_signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            await self._bubblewrap.ask({"type": "signal", "number": int(number)})

    @contextlib.contextmanager
    def watch(self, request: str) -> Iterator[RefusalCollector]:
        self._bubblewrap.drain()
        refusals = RefusalCollector(self.spec, request, self.env, self._open_files)
        self._collectors.append(refusals)
        if len(self._collectors) > 1:
            for overlapping in self._collectors:
                overlapping.uncertain = True
        try:
            yield refusals
        finally:
            # A refusal is sent before its process goes on, so it is here by the time of the answer.
            self._bubblewrap.drain()
            self._collectors.remove(refusals)

    async def close(self) -> None:
        try:
            await self._bubblewrap.close()
        finally:
            self._authorship.close()
            await self._stop_monitor()
            if self.network:
                self.network.close()
            self.resources.close()
            self._restore_guarded()
            self._unobserved_guard = guard.Guard(())
            if self._cache:
                async with self._planning:
                    self._cache.close()
