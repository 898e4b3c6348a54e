"""The parent's end of a worker process."""

import asyncio
import json
import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import anyio

from twogate.errors import GatewayError
from twogate.isolation.sandbox.children import kill_child
from twogate.launch import worker_argv, worker_environment

_LAST_CHANCE = 0.01
PATIENCE = 0.1
"""Seconds after which an evaluation counts as slow, and those behind it go elsewhere."""


class RegoError(Exception):
    """Regorus refused a request, in its own words. The worker is still usable."""


class DisplacedError(Exception):
    """The request must go to another worker: this one ended, or is slow over an earlier request."""


class _Request(NamedTuple):
    verb: str
    seconds: float
    reply: asyncio.Future[bytes]
    principal: str | None
    """Whose call is evaluated. None for a request of another kind."""


class WorkerProcess(asyncio.SubprocessProtocol):
    """One worker. Requests are sent as they come, and answered in order."""

    _transport: asyncio.SubprocessTransport

    def __init__(self, lifeline: int) -> None:
        self._lifeline, self._loop = lifeline, asyncio.get_running_loop()
        self._waiting: deque[_Request] = deque()
        self._partial: list[bytes] = []
        self.held_by: str | None = None
        """The principal whose slow or large evaluation it has had since it was last idle."""
        self.must_wait: Callable[[str], bool] = lambda principal: True
        """Whether this principal's evaluations stay in line behind its own slow one."""
        self._alarm: asyncio.TimerHandle | None = None
        self._ended = asyncio.Event()
        self.usable = True

    @classmethod
    async def start(cls, longest: float) -> Self:
        """Start a worker that gives up by itself on a request that takes `longest` seconds."""
        theirs, ours = os.pipe()
        worker = cls(ours)
        try:
            await worker._loop.subprocess_exec(
                lambda: worker,
                *worker_argv("twogate.permission.engines.regorus.worker"),
                *(str(theirs), str(longest)),
                stderr=subprocess.DEVNULL,
                cwd=Path(__file__).anchor,
                env=worker_environment() | {"TZ": "UTC"},
                start_new_session=True,
                pass_fds=[theirs] if sys.platform == "linux" else [],
            )
        except BaseException as error:
            if worker.usable:
                worker.usable = False
                os.close(ours)
            if isinstance(error, OSError):
                raise GatewayError(f"the policy engine did not start: {error}") from error
            raise
        finally:
            os.close(theirs)
        return worker

    @property
    def load(self) -> int:
        return len(self._waiting)

    async def request(
        self, verb: str, body: bytes, seconds: float, principal: str | None = None
    ) -> Any:
        if not self.usable:
            raise DisplacedError
        reply = self._loop.create_future()
        self._waiting.append(_Request(verb, seconds, reply, principal))
        if len(self._waiting) == 1:
            self._start_timer()
        stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        stdin.write(b"%s %s\n" % (verb.encode(), body))
        outcome, _, answer = (await reply).partition(b" ")
        if outcome != b"ok":
            raise RegoError(json.loads(answer))
        return json.loads(answer)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._partial = b"".join((*self._partial, end)), []
            if self._waiting and not (reply := self._waiting.popleft().reply).done():
                reply.set_result(line)
        if ends:
            self._start_timer()
        if rest:
            self._partial.append(rest)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)

    def process_exited(self) -> None:
        self._transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended.set()
        if self.usable:
            self._end(f"the policy engine crashed (exit status {self._transport.get_returncode()})")

    def _start_timer(self) -> None:
        """Start timing the oldest request."""
        if self._alarm:
            self._alarm.cancel()
        if not self._waiting:
            self.held_by = None
            return
        first, now = self._waiting[0], self._loop.time()
        if first.principal is None or first.seconds <= PATIENCE:
            self._set_alarm(now + first.seconds, self._time_out)
        else:
            self._set_alarm(now + PATIENCE, lambda: self._displace_others(now + first.seconds))

    def _set_alarm(self, when: float, action: Callable[[], None]) -> None:
        def ring() -> None:
            # An answer that came while the loop was held up is still on its way here.
            self._alarm = self._loop.call_later(_LAST_CHANCE, action)

        self._alarm = self._loop.call_at(when, ring)

    def _time_out(self) -> None:
        first = self._waiting[0]
        self._end(f"the policy took longer than {first.seconds:g} s to {first.verb}")

    def _displace_others(self, deadline: float) -> None:
        """Send the requests behind a slow one elsewhere."""
        first, *others = self._waiting
        self.held_by = first.principal
        for _, _, reply, principal in others:
            stays = principal is None or (principal == self.held_by and self.must_wait(principal))
            if not (stays or reply.done()):
                reply.set_exception(DisplacedError())
        if all(request.reply.done() for request in self._waiting):
            self._end("nobody waits for its answers")
        else:
            self._set_alarm(deadline, self._time_out)

    def _end(self, cause: str) -> None:
        self.usable, error = False, cast(Exception, GatewayError(cause))
        while self._waiting:
            if not (reply := self._waiting.popleft().reply).done():
                reply.set_exception(error)
            error = DisplacedError()
        if self._alarm:
            self._alarm.cancel()
        os.close(self._lifeline)
        kill_child(self._transport)

    async def aclose(self) -> None:
        if self.usable:
            self._end("the policy engine has been shut down")
        with anyio.CancelScope(shield=True):
            await self._ended.wait()
