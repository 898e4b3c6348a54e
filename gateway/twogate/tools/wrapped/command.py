"""Runs, for the wrapper, a command that a hook admitted."""

import asyncio
import contextlib
import os
import re
import secrets
import signal
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from twogate.agents.adapter import adapter_of
from twogate.entrances.hooks import wire
from twogate.entrances.hooks.open_calls import Entry
from twogate.entrances.hooks.wrapper import NOT_RUN
from twogate.entrances.hooks.wrapper_command import (
    keeps_folder,
    quoted,
)
from twogate.feedback.masks import MASKED_NOTE
from twogate.formats.text import visible
from twogate.isolation.attribution.evidence import Ending
from twogate.isolation.cell import Cell, Clip, Command
from twogate.isolation.network.namespace import Network
from twogate.isolation.plan.environment import environment
from twogate.isolation.sandbox.sandbox import Sandbox
from twogate.model import Outcome, Status, text_block
from twogate.tools.wrapped.relay import Relay

_GRACE = 1.0
"""Seconds for a command that is told to stop, to remove its lock files."""
_LOOK_EVERY = 0.5
_EXPANDED = re.compile(r"\$\{?([A-Z]\w+)")
_ASSIGNED = re.compile(r"\b([A-Z]\w+)=")
_UPPER_CASE = re.compile(r"\b[A-Z][A-Z0-9]*_\w+")
_OF_THE_SHELL = ("PWD", "OLDPWD", "SHLVL", "SHELL", "HOSTNAME", "TMPDIR")


@dataclass(frozen=True)
class Request:
    """What the wrapper hands over."""

    command: str
    cwd: str
    env: Mapping[str, str]
    stdio: tuple[int, ...]
    gone: asyncio.Future[None]
    """Done once the wrapper has been killed."""


@dataclass(frozen=True)
class Ended:
    status: int
    remark: str = ""
    """For the model, after the command's own output."""
    folder: str = ""

    def packed(self) -> bytes:
        remark = self.remark and visible(f"Twogate: {self.remark}\n", keep="\n\t")
        status = b"%d" % self.status
        return wire.pack(wire.DONE, status, remark.encode(), os.fsencode(self.folder))


class Job:
    def __init__(self, entry: Entry, request: Request, jobs: set["Job"]) -> None:
        """`jobs` are all that the gateway is running, and this joins them while it runs."""
        self._entry, self._request, self._jobs = entry, request, jobs
        self._output = Clip(entry.gateway.settings.limits.output)
        self._mark = secrets.token_hex(8)
        self._folder, self._at_line_start = "", True
        self._has_masked = False
        self._network: Network | None = None
        self._adapter = adapter_of(entry.event.agent)
        self._in_background = self._adapter.runs_in_background(entry.event)
        self._lasting = self._in_background or self._adapter.commands_outlast_calls

    async def run(self) -> Ended:
        entry, command = self._entry, self._request.command
        result = await entry.gateway.handovers.run(entry.admitted, self._run_in)
        remark = result.message if result.noteworthy else ""
        status = NOT_RUN if result.exit_code is None else result.exit_code
        if not remark and (meaning := self._adapter.meaning_of_status(command, status)):
            status, remark = 0, f"exit status {status}, which here means: {meaning}."
        if self._has_masked and not result.masked:  # in a part that is too long to record
            remark = f"{remark} {MASKED_NOTE}".lstrip()
        if remark and not self._at_line_start:
            with contextlib.suppress(OSError):
                await asyncio.to_thread(os.write, self._request.stdio[2], b"\n")
        return Ended(status, remark, self._folder)

    async def _run_in(self, cell: Cell) -> Outcome:
        request, relay = self._request, Relay(self._request.stdio, self._hear)
        with cell.watch(request.command) as witness, contextlib.closing(relay), self._among(cell):
            await relay.open(cell)
            await cell.start(self._command(cell, relay))
            relay.handed_over()
            ending = await self._wait(cell)
            flushed = asyncio.ensure_future(relay.flush())
            await asyncio.wait([flushed, request.gone], return_when=asyncio.FIRST_COMPLETED)
            flushed.cancel()
        text, self._has_masked = self._output.text(), relay.has_masked
        outcome = witness.judge(text, failed=ending.code != 0, ending=ending)
        notes = list(outcome.notes)
        if request.gone.done():
            notes.append("The agent stopped the command.")
        elif ending.ended and outcome.status is not Status.SANDBOX_DENIED:
            notes.append("To keep a server running, start it as a background call, without `&`.")
        notes += self._missed_variables(cell, text if ending.code else "")
        return replace(
            outcome, content=(text_block(text),), exit_code=ending.code, notes=tuple(notes)
        )

    def _missed_variables(self, cell: Cell, complaint: str) -> list[str]:
        """A variable that is kept out is no refused operation, so nothing else would tell of it."""
        request = self._request
        kept_out = request.env.keys() - environment(cell.profile, request.env).keys()
        named = {*_EXPANDED.findall(request.command), *_UPPER_CASE.findall(complaint)}
        assigned = {*_ASSIGNED.findall(request.command), *_OF_THE_SHELL}
        if not (missed := sorted((kept_out & named) - assigned)[:5]):
            return []
        return [
            f"Profile '{cell.profile.name}' keeps {', '.join(missed)} out of the environment. "
            "If that matters, ask the user to add it to `env` in a profile in twogate.yaml."
        ]

    def _command(self, cell: Cell, relay: Relay) -> Command:
        request, profile, script = self._request, cell.profile, self._request.command
        if keeps_folder(self._entry.event, script) and relay.terminal is None:
            # A sandbox has only three streams, so the last folder comes back marked in one.
            script = (
                f"exec 199>&2; eval -- {quoted(script)}; {{ set +eux -- $?; }} 2>/dev/null; "
                f'builtin printf "\\0{self._mark}%s\\0" "$PWD" >&199; builtin exit $1'
            )
        bash = self._entry.gateway.isolator.shell("")[0][0]
        usual = environment(profile)
        added = {name: value for name, value in cell.env.items() if usual.get(name) != value}
        env = environment(profile, request.env) | added
        limit = profile.limits.time if self._lasting else profile.limits.call_time
        limit = None if self._in_background else limit
        argv = [bash, "-c", "--", script]
        return Command(argv, request.cwd, env, relay.stdio, limit, relay.terminal)

    def _hear(self, data: bytes) -> bytes:
        if found := re.search(rb"\0%s([^\0]*)\0" % self._mark.encode(), data):
            self._folder = os.fsdecode(found[1])
            data = data[: found.start()] + data[found.end() :]
        self._output.add(data)
        self._at_line_start = data.endswith(b"\n") if data else self._at_line_start
        return data

    @contextlib.contextmanager
    def _among(self, cell: Cell) -> Iterator[None]:
        """Let the command reach the servers of the session's other commands."""
        self._network = cell.network if isinstance(cell, Sandbox) else None
        if self._network:
            self._network.neighbours = self._neighbours
        self._jobs.add(self)
        try:
            yield
        finally:
            self._jobs.remove(self)
            if self._network:
                self._network.neighbours = tuple

    def _neighbours(self) -> list[Network]:
        """Only under the same profile: a server must not lend a wider one's reach."""
        own = self._entry.admitted
        return [
            job._network
            for job in self._jobs
            if job._network and job._lasting and job is not self
            if (other := job._entry.admitted).profile == own.profile
            and other.call.caller == own.call.caller
        ]

    async def _wait(self, cell: Cell) -> Ending:
        ending, gone = asyncio.ensure_future(cell.wait()), self._request.gone
        told = set(cell.profile.listen)
        try:
            while not (ending.done() or gone.done()):
                either: list[asyncio.Future[Ending] | asyncio.Future[None]] = [ending, gone]
                await asyncio.wait(either, timeout=_LOOK_EVERY, return_when=asyncio.FIRST_COMPLETED)
                if not ending.done():
                    await self._mention_ports(told)
            for number in (signal.SIGTERM, signal.SIGKILL):
                if not ending.done():
                    await cell.send_signal(number)
                    await asyncio.wait([ending], timeout=_GRACE)
            return await ending
        finally:
            ending.cancel()

    async def _mention_ports(self, told: set[int]) -> None:
        """A server never ends, so what the model must know of it cannot wait for its end."""
        if not (self._network and self._in_background) or len(told) > 20:
            return
        for port in self._network.served().keys() - told:
            told.add(port)
            remark = (
                f"Twogate: port {port} is open to this session's commands only. For the user's "
                f"browser to reach it, the profile in twogate.yaml needs `listen: [{port}]`.\n"
            )
            with contextlib.suppress(OSError):
                await asyncio.to_thread(os.write, self._request.stdio[2], remark.encode())
