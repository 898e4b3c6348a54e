"""One call's use of a sandbox, which the session's other calls may be using too."""

import asyncio
import contextlib
import os
import signal
import stat
from collections.abc import Iterator, Mapping
from dataclasses import asdict

from twogate.isolation.attribution.evidence import Ending, RefusalCollector
from twogate.isolation.executor import Command
from twogate.isolation.plan.layout import SandboxSpec
from twogate.isolation.running_call import running_call
from twogate.isolation.sandbox.sandbox import Sandbox
from twogate.isolation.sandbox.sealing import sealed_variables
from twogate.threads import to_its_end

# The observer enforces the time limit. The gateway waits this many seconds more for it.
_TIME_LIMIT_MARGIN = 5
_GRACE = 2


def _is_null(descriptor: int) -> bool:
    found = os.fstat(descriptor)
    return stat.S_ISCHR(found.st_mode) and found.st_rdev == os.makedev(1, 3)


class Lease:
    """An `Executor` that runs its command in a sandbox."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox, self.profile = sandbox, sandbox.profile
        self.env: Mapping[str, str] = {**sandbox.env, **sandbox.spec.layout.env}
        self._call = sandbox.calls.add()
        self._time_limit: float | None = None

    @property
    def spec(self) -> SandboxSpec:
        return self.sandbox.spec

    async def start(self, command: Command) -> None:
        self._time_limit, self._call.in_background = command.time_limit, command.in_background
        self._call.running, self._call.outside = running_call.get(), command.outside
        request = {
            "argv": list(command.argv),
            "cwd": command.cwd,
            "env": self._variables(command),
            "terminal": command.terminal,
            "serves": command.serves,
            "in_background": command.in_background,
            "null": [number for number, each in enumerate(command.stdio) if _is_null(each)],
            "limits": asdict(self.profile.limits) | {"time": command.time_limit},
        }
        await self.sandbox.start(self._call, request, command.stdio)

    def _variables(self, command: Command) -> dict[str, str]:
        if not self.profile.sealed:
            return dict(command.env)
        writable = self.sandbox.writable
        assert writable is not None
        more = writable.with_more(map(str, self.profile.write))
        return sealed_variables(command.env, self.spec.layout, more)

    async def end_if_unlimited(self, why: str) -> None:
        """End a command that has no time limit, such as a server. The model is told `why`."""
        if self._call.is_running and self._time_limit is None:
            self.sandbox.calls.tell(f"A command that was still running was ended, {why}.")
            await self.send_signal(signal.SIGTERM)
            if not await self.sandbox.finished(self._call, _GRACE):
                await self.close()

    async def wait(self) -> Ending:
        sandbox = self.sandbox
        limit = self._time_limit and self._time_limit + _TIME_LIMIT_MARGIN
        if (answer := await sandbox.finished(self._call, limit)) is None:
            late = sandbox.is_alive
            await sandbox.close()
            return Ending(137, "time") if late else Ending(None)
        notes, sandbox.calls.news = sandbox.calls.news, []
        if answer["left"]:
            notes += await sandbox.new_ports()
        unpublished = sandbox.network.newly_unpublished() if sandbox.network else {}
        ended = tuple(" ".join(each["argv"]) for each in answer["ended"])
        return Ending(answer["code"], answer["limit"], ended, unpublished, answer["left"], notes)

    async def refresh(self) -> None:
        await self.sandbox.upkeep.refresh()

    async def open_terminal(self) -> tuple[int, int]:
        return await self.sandbox.open_terminal()

    async def send_signal(self, number: int) -> None:
        self.sandbox.send_signal(self._call, number)

    @contextlib.contextmanager
    def watch(self, request: str) -> Iterator[RefusalCollector]:
        call = self._call
        self.sandbox.drain()
        refusals = RefusalCollector(self.spec, request, self.env, call.open_files)
        call.collectors.append(refusals)
        if len(call.collectors) > 1:
            for overlapping in call.collectors:
                overlapping.uncertain = True
        try:
            yield refusals
        finally:
            # A refusal is sent before its process goes on, so it is here by the time of the answer.
            self.sandbox.drain()
            call.collectors.remove(refusals)

    async def close(self) -> None:
        """End this call's command. Other calls' processes go on, unless the sandbox is stuck."""
        sandbox, call = self.sandbox, self._call
        if sandbox.is_shared or len(sandbox.calls) > 1:
            sandbox.send_signal(call, signal.SIGKILL)
            if not call.is_running or await sandbox.finished(call, _TIME_LIMIT_MARGIN):
                return
        await sandbox.close()

    async def release(self) -> None:
        """Give the sandbox back, after ending the command if it still runs."""
        try:
            if self._call.is_running:
                await to_its_end(asyncio.create_task(self.close()))
        finally:
            self.sandbox.calls.remove(self._call)
