"""Runs an agent's command in a sandbox, on the streams of the wrapper that stands in for it."""

import asyncio
import contextlib
import os
import re
import secrets
import shlex
import signal
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from twogate.feedback.results import EDIT_NEEDS_TRUST
from twogate.isolation.attribution.evidence import Ending
from twogate.isolation.executor import Command, Executor
from twogate.isolation.isolator import Isolator
from twogate.isolation.sandbox.lease import Lease
from twogate.isolation.sandbox.variables import command_variables
from twogate.masking import NO_KINDS, Kinds
from twogate.masking.env_files import LoadedValues
from twogate.masking.truncation import ClippedOutput
from twogate.model import Caller, Outcome, text_block
from twogate.tools.wrapped.relay import Relay

_GRACE = 1.0
"""Seconds for a command that is told to stop, to remove its lock files."""
_PORT_CHECK = 0.5
"""Seconds between looks for new listening ports."""
_LONG = 8192


@dataclass(eq=False)
class WrappedCommand:
    """One run of a command, in the folder and environment of the wrapper that stands in for it."""

    isolator: Isolator
    output_limit: int
    caller: Caller
    text: str
    cwd: str
    env: Mapping[str, str]
    stdio: tuple[int, ...]
    gone: asyncio.Future[None]
    """Done once the wrapper has been killed."""
    reports_folder: bool
    """The agent wants to know the folder that the command ends in."""
    in_background: bool
    """The agent asked for it to run in the background, so it has no time limit."""
    may_outlast_call: bool
    """The agent may go on while it runs, so only a time limit that the user has set applies."""
    kinds: Kinds = NO_KINDS
    """The personal data to mask in its output."""
    holds_output: bool = False
    """A handler must see all of its output first, so none is passed on as it comes."""

    def __post_init__(self) -> None:
        self._output = ClippedOutput(self.output_limit)
        self._mark = secrets.token_hex(8)
        # These tell the wrapper how the command ended.
        self.last_folder, self.at_line_start, self.has_masked = "", True, False

    async def run_in(self, executor: Executor) -> Outcome:
        """Run the command until it ends, or until the wrapper is killed."""
        added = executor.profile.access.read
        relay = Relay(
            self.stdio, self._record_output, LoadedValues(added) if added else None, self.kinds
        )
        with executor.watch(self.text) as refusals, contextlib.closing(relay):
            await relay.open(executor)
            await executor.start(self._command(executor, relay))
            relay.handed_over()
            ending = await self._wait(executor)
            flushed = asyncio.ensure_future(relay.flush())
            await asyncio.wait([flushed, self.gone], return_when=asyncio.FIRST_COMPLETED)
            flushed.cancel()
        output, self.has_masked = self._output.text(), relay.has_masked
        outcome = refusals.judge(output, failed=ending.code != 0, ending=ending)
        notes = list(outcome.notes)
        if self.gone.done():
            notes.append("The agent stopped the command.")
        return replace(
            outcome, content=(text_block(output),), exit_code=ending.code, notes=tuple(notes)
        )

    def _command(self, executor: Executor, relay: Relay) -> Command:
        profile, script = executor.profile, self.text
        if self.reports_folder and relay.terminal is None:
            # A sandbox has only three streams, so the last folder comes back marked in one.
            script = (
                f"exec 199>&2; eval -- {quoted(script)}; {{ set +eux -- $?; }} 2>/dev/null; "
                f'builtin printf "\\0{self._mark}%s\\0" "$PWD" >&199; builtin exit $1'
            )
        bash = self.isolator.shell("")[0][0]
        env = command_variables(executor, self.env)
        limit = profile.limits.time if self.may_outlast_call else profile.limits.call_time
        limit = None if self.in_background else limit
        argv = [bash, "-c", "--", script]
        return Command(
            argv,
            self.cwd,
            env,
            relay.stdio,
            limit,
            relay.terminal,
            in_background=self.in_background,
            outside=self.env,
        )

    def _record_output(self, data: bytes) -> bytes:
        if found := re.search(rb"\0%s([^\0]*)\0" % self._mark.encode(), data):
            self.last_folder = os.fsdecode(found[1])
            data = data[: found.start()] + data[found.end() :]
        self._output.add(data)
        if self.holds_output:
            return b""
        self.at_line_start = data.endswith(b"\n") if data else self.at_line_start
        return data

    async def _wait(self, executor: Executor) -> Ending:
        ending, gone = asyncio.ensure_future(executor.wait()), self.gone
        either: list[asyncio.Future[Any]] = [ending, gone]
        try:
            while not (ending.done() or gone.done()):
                await asyncio.wait(either, timeout=_PORT_CHECK, return_when=asyncio.FIRST_COMPLETED)
                if not ending.done():
                    await self._mention_ports(executor)
            for number in (signal.SIGTERM, signal.SIGKILL):
                if not ending.done():
                    await executor.send_signal(number)
                    await asyncio.wait([ending], timeout=_GRACE)
            return await ending
        finally:
            ending.cancel()

    async def _mention_ports(self, executor: Executor) -> None:
        """A server never ends, so what the model must know of it cannot wait for its end."""
        if not (isinstance(executor, Lease) and self.in_background):
            return
        for sentence in await executor.sandbox.new_ports():
            remark = f"Twogate: {sentence} {EDIT_NEEDS_TRUST}\n"
            with contextlib.suppress(OSError):
                await asyncio.to_thread(os.write, self.stdio[2], remark.encode())


def quoted(command: str) -> str:
    """Quote a command briefly: an agent quotes it again, and an argument holds only 128 KiB."""
    single = shlex.quote(command)
    if len(single) < _LONG:
        return single
    return min(single, '"' + re.sub(r'[\\"$`]', r"\\\g<0>", command) + '"', key=len)
