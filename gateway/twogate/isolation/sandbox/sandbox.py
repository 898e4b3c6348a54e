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
from twogate.errors import GatewayError
from twogate.isolation import listeners
from twogate.isolation.attribution.blocks import Observation, Weight
from twogate.isolation.executor import Executor
from twogate.isolation.inside.channel import Message
from twogate.isolation.network.clients import command_behind
from twogate.isolation.network.java import Java, with_options
from twogate.isolation.network.namespace import Network, PublishedPorts, listed_loopback
from twogate.isolation.network.onward import Onward
from twogate.isolation.network.router import Router
from twogate.isolation.paths import WritableFolders
from twogate.isolation.plan.authorship import Authorship
from twogate.isolation.plan.layout import Layout, SandboxSpec
from twogate.isolation.plan.new_secrets import NewSecrets
from twogate.isolation.requester import Requester
from twogate.isolation.requests.server import RequestServer
from twogate.isolation.sandbox.bubblewrap import Bubblewrap
from twogate.isolation.sandbox.calls import Call, Calls
from twogate.isolation.sandbox.mounts import Mounts
from twogate.isolation.sandbox.restrictions import (
    check_mount_limit,
    restrict,
)
from twogate.isolation.sandbox.upkeep import Upkeep
from twogate.model import Blocked, Caller

_MONITOR_EVERY = 0.1
_MOUNTS_CHECKED_A_SECOND = 10_000
# Seconds for a process that is told to stop, to remove its lock files; and then to be gone.
_GRACE, _GONE_WITHIN = 0.5, 2.0
_FIRST_UNPRIVILEGED_PORT = 1024
_MOST_PORTS_MENTIONED = 20
OUTGROWN = "since the sandbox had to be rebuilt for a change to the folders that it shows"


class Sandbox:
    """A running bubblewrap, with its calls and its network. A call uses it through a `Lease`."""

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
        self.env, self.profile = env, spec.profile
        self.for_agent = False
        self.serves = False
        """Whether it is an MCP server's, which lives on and so has every look-up traced."""
        self.is_shared = False
        """Whether it is a session's usual one: calls overlap in it, and leave processes running."""
        self.calls = Calls(self._on_empty)
        self.mounts = Mounts(
            spec, self.calls, self._on_message, self.add_mark, lambda: self.is_shared
        )
        upkeep = Upkeep(self.mounts, self.calls, lambda: self.is_shared, self._mirror_ports)
        upkeep.plan, upkeep.planning = plan, planning
        upkeep.authorship, upkeep.new_secrets = authorship, new_secrets
        self.upkeep = upkeep
        self._answering: asyncio.Task[None] | None = None
        self.network: Network | None = None
        self.router: Router | None = None
        self.resources = contextlib.ExitStack()
        """Released when the sandbox has ended."""
        self._requests = RequestServer()
        self._marks: list[Writer] = []
        """Busy for as long as a process lives in it."""
        self._mentioned: set[int] = set()
        self._monitor: asyncio.Task[None] | None = None
        self._is_stale = False

    @property
    def spec(self) -> SandboxSpec:
        return self.mounts.spec

    @property
    def _bubblewrap(self) -> Bubblewrap:
        return self.mounts.bubblewrap

    async def open(
        self, bwrap: Sequence[str], files: Mapping[str, str], published: PublishedPorts
    ) -> None:
        """Start bubblewrap and finish the mounts. The caller must `close`, even after failure."""
        profile = self.profile
        check_mount_limit(self.spec.layout)
        may_use_fuse = profile.observe and not self.serves
        await self.mounts.start(
            bwrap, files, low_ports=self._has_low_ports(), may_use_fuse=may_use_fuse
        )
        await self.mounts.set_up()
        bubblewrap = self._bubblewrap
        if self.router or not profile.host_network:
            self.network = Network(
                *(profile, bubblewrap.pid, bubblewrap.ask, published, self._requester_at),
                *(self.router, self.onward, self.java),
            )
            self.network.is_announced = self.is_shared
            self.env = with_options(self.env, await self.network.open_proxy())

    def add_mark(self, layout: Layout) -> None:
        self._marks.append(mark := self.mark_for(layout))
        self.resources.callback(mark.close)
        if self.is_active:
            mark.busy(self._bubblewrap.pid)

    async def change_profile(self, profile: Profile, env: Mapping[str, str]) -> None:
        """Go over to a profile that takes nothing away. `upkeep.refresh` must follow."""
        self.profile, self.mounts.spec = profile, replace(self.spec, profile=profile)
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
            self._answering = asyncio.create_task(self.upkeep.answer(message))
            return
        if message["type"] == "connection":
            self._requests.take(message["fds"][0], self.requester(message["command"]))
            return
        # /dev/shm may be what filled the memory.
        self._is_stale |= bool(message.get("limit") or message.get("why"))
        self.upkeep.authorship.record(message)
        if message["type"] == "finished":
            self.mounts.restore_guarded()
        self.calls.take_in(message)
        # With no observer, all that is alive may have written anything.
        is_known = self.profile.observe or not self.is_active
        if message["type"] in ("finished", "empty") and is_known:
            self.upkeep.authorship.end()

    def _on_empty(self) -> None:
        self.mounts.end_guard()
        self._mentioned.clear()
        for mark in self._marks:
            mark.idle()
        if self.network:
            self.network.withdraw()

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
        self.mounts.have_changed()
        return not (self._is_stale or self.mounts.were_changed or self.mounts.is_outgrown)

    async def start(self, call: Call, request: Message, stdio: Sequence[int]) -> None:
        """Start a call's command. `finished` says how it ends."""
        await self._mirror_ports()
        if not self.profile.observe and not self.is_active:
            self.mounts.guard_unobserved()
        given = (*request["argv"], *request["env"].values())
        self.upkeep.authorship.begin(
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
                if self.mounts.have_changed() or time.monotonic() > due:
                    await self.upkeep.keep_tight()
                    due = time.monotonic() + every
                if self.mounts.is_outgrown and self.upkeep.is_between_calls:
                    await self.retire(OUTGROWN)
                if self.network:
                    await self.network.publish()
                    await self.network.mirror()
        except (GatewayError, OSError) as error:
            await self.upkeep.end_because(error)
        if self.is_alive:
            self._on_empty()
            return
        if self.is_active and self.is_shared:
            self.calls.tell("The sandbox was lost, and with it all that was running there.")
        self._monitor = None
        await self.close()

    async def _mirror_ports(self) -> None:
        if self.network:
            await self.network.mirror()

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
            self.upkeep.authorship.close()
            await self._requests.close()
            if monitor := self._monitor:
                monitor.cancel()
                await asyncio.wait([monitor])
            if self.network:
                self.network.close()
            self.resources.close()
            self._on_empty()
            self.calls.empty.set()
            await self.upkeep.close()

    def _has_low_ports(self) -> bool:
        profile = self.profile
        listed = listed_loopback((*profile.network, *(self.router.hosts if self.router else ())))
        ports = (*profile.listen, *(port or 0 for _, port in listed))
        return not profile.host_network and any(port < _FIRST_UNPRIVILEGED_PORT for port in ports)
