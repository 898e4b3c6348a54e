"""One sandbox, seen from outside.

Starting one costs far more than a small command does, so a session's calls take turns in it.
"""

import asyncio
import contextlib
import errno
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace

import structlog

from twogate.errors import GatewayError
from twogate.isolation.attribution.evidence import Ending, Witness
from twogate.isolation.attribution.file_blocks import Scene, Sighting, Weight
from twogate.isolation.attribution.writes import note_open_files
from twogate.isolation.cell import Command
from twogate.isolation.inside import guard
from twogate.isolation.inside.channel import Message
from twogate.isolation.network import egress
from twogate.isolation.network.namespace import Network, Noticeboard, listed_loopback
from twogate.isolation.plan.cache import Premises
from twogate.isolation.plan.layout import Layout
from twogate.isolation.sandbox.bubblewrap import Bubblewrap
from twogate.isolation.sandbox.restrictions import check_room, first_steps, missing_steps, tighten
from twogate.model import Blocked
from twogate.threads import without_cancelling

log = structlog.get_logger()

_UPKEEP_EVERY = 0.1
_MOUNTS_CHECKED_A_SECOND = 10_000
# However quiet the host seems, a plan and a check of the mounts are believed only for so long.
_BELIEVED_FOR = 2.0
# The observer enforces the time limit. This much later the gateway stops waiting for it.
_BACKSTOP = 5
_FIRST_UNPRIVILEGED_PORT = 1024


def _is_null(descriptor: int) -> bool:
    found = os.fstat(descriptor)
    return stat.S_ISCHR(found.st_mode) and found.st_rdev == os.makedev(1, 3)


class Sandbox:
    def __init__(
        self,
        scene: Scene,
        env: Mapping[str, str],
        plan: Callable[[], Layout],
        planning: asyncio.Lock,
    ) -> None:
        """`planning` must be held to make a plan, or to check the premises of one."""
        self.scene, self.env, self.profile = scene, env, scene.profile
        self._plan, self._planning = plan, planning
        self.network: Network | None = None
        self.resources = contextlib.ExitStack()
        """Released when the sandbox has ended."""
        self._wrap = Bubblewrap(self._hear)
        self._witnesses: list[Witness] = []
        self._open_files: set[int] = set()
        self._time_limit: float | None = None
        self._unobserved = guard.Guard(())
        self._guarded = set(scene.layout.guarded)
        self._upkeep: asyncio.Task[None] | None = None
        self._tightening = asyncio.Lock()
        self._spoilt = False
        self._premises: Premises | None = None
        self._tight: Layout | None = None
        """The layout that the mounts were last found to match."""
        self._plan_until = self._tight_until = 0.0

    async def open(self, bwrap: str, files: Mapping[str, str], board: Noticeboard) -> None:
        """The caller closes the sandbox, also if this fails."""
        profile, wrap = self.profile, self._wrap
        check_room(self.scene.layout)
        await wrap.start(bwrap, self.scene, files)
        ports = (*profile.listen, *(port or 0 for _, port in listed_loopback(profile)))
        low_ports = any(port < _FIRST_UNPRIVILEGED_PORT for port in ports)
        low_ports &= not profile.host_network
        await tighten(wrap.pid, list(first_steps(self.scene.layout)), low_ports=low_ports)
        await wrap.set_up(self.scene)
        self._mounts_changed = wrap.watch_mounts()
        if not profile.host_network:
            self.network = Network(profile, wrap.pid, wrap.ask, board, self._refused)
            self.env = {**self.env, **await self.network.open_proxy()}

    def _hear(self, message: Message) -> None:
        for witness in self._witnesses:
            witness.hear(message)
        note_open_files(self._open_files, message)

    def _refused(self, refusal: egress.RefusedError) -> None:
        block = Blocked("network", refusal.target, "network", "proxy")
        for witness in self._witnesses:
            witness.add(Sighting(block, Weight.STRONG, errno.EACCES))

    def is_reusable(self) -> bool:
        self._wrap.drain()
        if not self._wrap.alive or not self._wrap.reply.done():
            return False
        self._have_mounts_changed()
        return not self._spoilt

    def _have_mounts_changed(self) -> bool:
        changed = self._mounts_changed()
        self._spoilt |= changed
        return changed

    async def start(self, command: Command) -> None:
        if self.network:
            await self.network.mirror()
        self._time_limit = command.time_limit
        if not self.profile.observe:
            self._unobserved = guard.Guard(self._guarded)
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
        self._wrap.request(request, command.stdio)
        self._upkeep = asyncio.create_task(self._keep_up())

    async def _keep_up(self) -> None:
        """While a command runs, follow what the host and the session's other calls do."""
        # Checking thousands of mounts is slow, so it is done less often unless one has come off.
        every = len(self.scene.layout.mounts) / _MOUNTS_CHECKED_A_SECOND
        due = time.monotonic() + every
        try:
            while True:
                await asyncio.sleep(_UPKEEP_EVERY)
                if self._have_mounts_changed() or time.monotonic() > due:
                    premises = None if self._planning.locked() else self._premises
                    is_quiet = premises is not None and premises.hold()
                    if not is_quiet or time.monotonic() > self._tight_until:
                        self._tight = None
                    await self._tighten()
                    due = time.monotonic() + every
                if self.network:
                    await self.network.publish()
                    await self.network.mirror()
        except (GatewayError, OSError) as error:
            if self._wrap.alive:
                log.error("ending a sandbox that cannot be kept tight", cause=str(error))
                await self._wrap.close()

    async def _tighten(self) -> None:
        # Unobserved, a new name may be the command's own work, which must not be kept.
        self._restore_guarded()
        if self._tight is self.scene.layout:
            return
        async with self._tightening:
            self._restore_guarded()
            layout = self.scene.layout
            if self._tight is layout:
                return
            if gone := layout.unguarded() - self._guarded:
                self._guarded |= gone
                self._unobserved.add(gone if not self.profile.observe else ())
                await self._wrap.ask({"type": "guard", "paths": sorted(gone)})
            await tighten(self._wrap.pid, list(missing_steps(self._wrap.pid, layout)))
            self._tight, self._tight_until = layout, time.monotonic() + _BELIEVED_FOR

    async def refresh(self) -> None:
        try:
            if self._premises is None:
                self._premises = Premises(self._wrap.pid)
                if not self._wrap.alive:  # nothing would close them later
                    self._premises.close()
            premises = self._premises
            async with self._planning:
                if time.monotonic() > self._plan_until or not premises.hold():
                    with premises.recording():
                        layout = await without_cancelling(self._plan)
                    self.scene = replace(self.scene, layout=layout)
                    self._plan_until = time.monotonic() + _BELIEVED_FOR
            await self._tighten()
            if self.network:
                await self.network.mirror()
        except OSError as error:
            raise GatewayError(f"the sandbox could not be checked ({error})") from error

    async def wait(self) -> Ending:
        reply = self._wrap.reply
        await asyncio.wait([reply], timeout=self._time_limit and self._time_limit + _BACKSTOP)
        if not reply.done() or (answer := reply.result()) is None:
            late = not reply.done()
            await self.close()
            return Ending(137, "time") if late else Ending(None)
        self._spoilt |= answer["limit"] is not None
        unpublished = dict(self.network.unpublished) if self.network else {}
        await self._stop_upkeep()
        self._restore_guarded()
        self._unobserved = guard.Guard(())
        return Ending(
            answer["code"], answer["limit"], tuple(map(" ".join, answer["ended"])), unpublished
        )

    async def _stop_upkeep(self) -> None:
        upkeep, self._upkeep = self._upkeep, None
        if upkeep:
            upkeep.cancel()
            await asyncio.wait([upkeep])
        if self.network:
            self.network.withdraw()

    def _restore_guarded(self) -> None:
        """With no observer, nothing stopped a command from making a protected name."""
        for path, state in self._unobserved.changes().items():
            guard.put_back(path, state)
            for witness in self._witnesses:
                witness.undone(path)

    async def open_terminal(self) -> tuple[int, int]:
        master, slave = await self._wrap.ask({"type": "terminal"})
        return master, slave

    async def send_signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            await self._wrap.ask({"type": "signal", "number": int(number)})

    @contextlib.contextmanager
    def watch(self, request: str) -> Iterator[Witness]:
        self._wrap.drain()
        witness = Witness(self.scene, request, self.env, self._open_files)
        self._witnesses.append(witness)
        if len(self._witnesses) > 1:
            for overlapping in self._witnesses:
                overlapping.uncertain = True
        try:
            yield witness
        finally:
            # A refusal is sent before its process goes on, so it is here by the time of the answer.
            self._wrap.drain()
            self._witnesses.remove(witness)

    async def close(self) -> None:
        try:
            await self._wrap.close()
        finally:
            await self._stop_upkeep()
            if self.network:
                self.network.close()
            self.resources.close()
            self._restore_guarded()
            self._unobserved = guard.Guard(())
            if self._premises:
                async with self._planning:
                    self._premises.close()
