"""The service's readiness and metrics. Neither waits long for a store that hangs."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from twogate.diagnostics import log
from twogate.errors import GatewayError, TwogateError
from twogate.pipeline.gateway import Gateway
from twogate.telemetry.metrics import CONTENT_TYPE, Metrics
from twogate.threads import in_thread

T = TypeVar("T")

_TIME_LIMIT = 2.0
_FRESH_FOR = 1.0
_SLOW_SPACING = 5


class _Probe(Generic[T]):
    """A check whose result all callers share, so that those without a token cause little work."""

    def __init__(self, check: Callable[[], Coroutine[Any, Any, T]], fresh_for: float) -> None:
        self._check, self._fresh_for = check, fresh_for
        self._task: asyncio.Task[T | TwogateError] | None = None
        self._begun = 0.0

    async def result(self) -> T | TwogateError:
        now = time.monotonic()
        if self._task is None or (self._task.done() and now >= self._begun + self._fresh_for):
            self._task, self._begun = asyncio.create_task(self._run()), now
        if not (task := self._task).done():
            await asyncio.wait([task], timeout=max(0, self._begun + _TIME_LIMIT - now))
        return task.result() if task.done() else GatewayError(f"no answer in {_TIME_LIMIT:g} s")

    async def _run(self) -> T | TwogateError:
        try:
            return await self._check()
        except TwogateError as error:
            return error

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()


class _SlowProbe(_Probe[None]):
    """A check that keeps its last result while it runs, and runs less often if it is slow.

    A sandbox starts slowly in a large workspace, and that is no fault.
    """

    _last: TwogateError | None = GatewayError("the first one is still starting")

    async def result(self) -> TwogateError | None:
        await super().result()
        return self._last

    async def _run(self) -> TwogateError | None:
        self._last = await super()._run()
        self._fresh_for = max(_FRESH_FOR, _SLOW_SPACING * (time.monotonic() - self._begun))
        return self._last


class Health:
    """Answers `/readyz` and `/metrics`."""

    def __init__(self, gateway: Gateway, metrics: Metrics) -> None:
        self._gateway, self._metrics = gateway, metrics
        self._parts = {
            "log": _Probe(self._write, _FRESH_FOR),
            "policy": _Probe(self._query_policy, _FRESH_FOR),
        }
        # A gateway that offers no tool which starts a process is of use without a sandbox.
        if set(gateway.settings.builtin_tools) - {"fetch_url"}:
            self._parts["sandbox"] = _SlowProbe(gateway.isolator.probe, _FRESH_FOR)
        self._pending = _Probe(self._count_pending, 0)
        self._failing: list[str] = []
        self._refusals_seen = 0

    async def failing(self) -> list[str]:
        """Return the names of the failing parts. Anyone may ask, so causes are only logged."""
        if not self._gateway.waiting.has_stopped:
            results = await asyncio.gather(*(part.result() for part in self._parts.values()))
            faults = {name: got for name, got in zip(self._parts, results, strict=True) if got}
            if list(faults) != self._failing:
                causes = "; ".join(f"{name}: {fault}" for name, fault in faults.items())
                log.warning(f"not ready: {causes}") if faults else log.info("ready again")
            self._failing = list(faults)
        return self._failing if not self._gateway.waiting.has_stopped else ["stopping"]

    async def metrics(self) -> Response:
        pending = await self._pending.result()
        self._metrics.pending.set(pending if isinstance(pending, int) else math.nan)
        return Response(self._metrics.text(), media_type=CONTENT_TYPE)

    async def metrics_app(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve `serve.metrics_port`, which has only `/metrics`."""
        is_asked = (scope["method"], scope["path"]) == ("GET", "/metrics")
        response = await self.metrics() if is_asked else PlainTextResponse("GET /metrics\n", 404)
        await response(scope, receive, send)

    def close(self) -> None:
        self._pending.cancel()
        for probe in self._parts.values():
            probe.cancel()

    async def _write(self) -> None:
        """Write a value that is no record, since a full or read-only store can still be read."""
        state = self._gateway.state
        if (refusals := state.refused_writes) > self._refusals_seen:
            await state.probe(ballast=True)
            self._refusals_seen = refusals
        await state.probe()

    async def _query_policy(self) -> None:
        await (await self._gateway.policy.current()).probe()

    async def _count_pending(self) -> int:
        return len(await in_thread(self._gateway.approvals.list))
