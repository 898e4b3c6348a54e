"""Runs commands for the profile `none`, as plain processes. Only the time limit applies."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping

from twogate.config.settings import Profile
from twogate.errors import GatewayError
from twogate.isolation.attribution.evidence import Ending, RefusalCollector
from twogate.isolation.executor import Command
from twogate.isolation.plan.layout import Layout, SandboxSpec

# Ends a process group when its input closes, which it does even if the gateway is killed.
_LIFELINE = 'read _; kill -s KILL -- "-$0"'


def _take_terminal(stream: int | None) -> Callable[[], object] | None:
    if stream is None or sys.platform == "win32":
        return None
    import fcntl
    import termios

    return lambda: fcntl.ioctl(stream, termios.TIOCSCTTY, 0)


class Unconfined:
    """An `Executor` with no sandbox."""

    def __init__(self, profile: Profile, env: Mapping[str, str]) -> None:
        self.profile, self.env = profile, env
        self._process: asyncio.subprocess.Process | None = None
        self._lifeline: asyncio.subprocess.Process | None = None
        self._time_limit: float | None = None

    async def start(self, command: Command) -> None:
        self._time_limit = command.time_limit
        stdin, stdout, stderr = command.stdio
        try:
            self._process = await asyncio.create_subprocess_exec(
                *command.argv,
                cwd=command.cwd,
                env=command.env,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                preexec_fn=_take_terminal(command.terminal),
            )
        except OSError as error:
            raise GatewayError(f"cannot run {command.argv[0]}: {error.strerror}") from error
        if sys.platform != "win32":
            self._lifeline = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _LIFELINE, str(self._process.pid)),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.DEVNULL,
                start_new_session=True,
            )

    async def wait(self) -> Ending:
        assert self._process is not None
        try:
            code = await asyncio.wait_for(self._process.wait(), self._time_limit)
        except TimeoutError:
            await self.close()
            return Ending(137, "time")
        ended = ("a background process",) if self._kill_group() else ()
        await self.close()
        return Ending(128 - code if code < 0 else code, ended=ended)

    def _kill_group(self) -> bool:
        assert self._process is not None
        try:
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)
        except OSError:
            return False
        return True

    async def refresh(self) -> None:
        """Do nothing, since no secret is hidden."""

    async def open_terminal(self) -> tuple[int, int]:
        if sys.platform == "win32":
            raise GatewayError("Windows has no pseudo-terminals")
        return os.openpty()

    async def send_signal(self, number: int) -> None:
        assert self._process is not None
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                self._process.terminate()
            else:
                os.killpg(self._process.pid, number)

    @contextlib.contextmanager
    def watch(self, request: str) -> Iterator[RefusalCollector]:
        yield RefusalCollector(SandboxSpec(self.profile, Layout(), "", ""), request, self.env)

    async def close(self) -> None:
        lifeline, self._lifeline = self._lifeline, None
        if self._process is not None and self._process.returncode is None:
            self._kill_group()
            await self._process.wait()
        if lifeline is not None:
            await lifeline.communicate(b"\n")
