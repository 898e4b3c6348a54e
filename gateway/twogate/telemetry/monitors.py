"""Reports each call to the monitors, such as metrics and spans. With none it costs very little."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Literal, Protocol, TypeAlias

import msgspec

from twogate.model import Permission, Result, Status, ToolCall
from twogate.telemetry.slots import SLOT

Stage: TypeAlias = Literal["call", "admission", "run", "outcome"]
"""A whole call, or a part of one that its caller runs."""
Step: TypeAlias = Literal["policy", "log"]

ADMITTED = "admitted"
_UNMEASURED = nullcontext()


class Origin(msgspec.Struct, frozen=True):
    """What an entrance knows of the request behind a call."""

    trace: Mapping[str, object] = msgspec.field(default_factory=dict)
    """It may hold `traceparent` and `tracestate`."""
    mcp_method: str | None = None
    mcp_version: str = ""
    request_id: int | str | None = None


class Measurement(msgspec.Struct):
    """What is known of one stage of a call. It is filled in as the call goes on."""

    stage: Stage
    id: str
    call: ToolCall
    monitors: Sequence["Monitor"]
    status: str = Status.UNRESOLVED
    permission: Permission = msgspec.field(default_factory=Permission)
    result: Result | None = None
    steps: list[tuple[Step, float]] = msgspec.field(default_factory=list)


class Monitor(Protocol):
    """Something that measures calls."""

    def watching(self, measurement: Measurement) -> AbstractContextManager[object]:
        """Surround one stage of a call. `measurement` is complete when the context exits."""

    def sending(self, method: str, name: str, server: str) -> AbstractContextManager[object]:
        """Surround a call's request to an MCP server."""


ORIGIN: ContextVar[Origin | None] = ContextVar("origin", default=None)
OUTGOING_TRACE: ContextVar[Mapping[str, str] | None] = ContextVar("outgoing_trace", default=None)
"""The trace context to send with the current request to a server."""
_MEASUREMENT: ContextVar[Measurement | None] = ContextVar("measurement", default=None)


def continue_trace_of(env: Mapping[str, str]) -> None:
    """Take the parent span of later calls from a process's environment."""
    ORIGIN.set(Origin({key: env.get(key.upper()) for key in ("traceparent", "tracestate")}))


def watching(
    monitors: Sequence[Monitor], stage: Stage, gateway_id: str, call: ToolCall
) -> AbstractContextManager[None]:
    """Report the code within to the monitors, as one stage of this call."""
    if not monitors or ((outer := _MEASUREMENT.get()) and outer.id == gateway_id):
        return _UNMEASURED
    return _watching(Measurement(stage, gateway_id, call, monitors))


@contextmanager
def _watching(measurement: Measurement) -> Iterator[None]:
    with SLOT.get() or nullcontext(), ExitStack() as stack:
        stack.callback(_MEASUREMENT.reset, _MEASUREMENT.set(measurement))
        for monitor in measurement.monitors:
            stack.enter_context(monitor.watching(measurement))
        yield


def note_result(result: Result) -> Result:
    """Note the current call's result, and return it."""
    if measurement := _MEASUREMENT.get():
        measurement.result = result
        measurement.status, measurement.permission = result.status, result.permission
    return result


def note_admission(permission: Permission) -> None:
    """Note that the current call was admitted, for its caller to run."""
    if measurement := _MEASUREMENT.get():
        measurement.status, measurement.permission = ADMITTED, permission


def timed(step: Step) -> AbstractContextManager[None]:
    """Time the code within as a step of the current call."""
    return _timed(measurement, step) if (measurement := _MEASUREMENT.get()) else _UNMEASURED


@contextmanager
def _timed(measurement: Measurement, step: Step) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        measurement.steps.append((step, time.perf_counter() - start))


def sending(method: str, name: str, server: str) -> AbstractContextManager[object]:
    """Report the code within as the current call's request to an MCP server."""
    if (measurement := _MEASUREMENT.get()) is None:
        return _UNMEASURED
    return _within([monitor.sending(method, name, server) for monitor in measurement.monitors])


@contextmanager
def _within(contexts: Sequence[AbstractContextManager[object]]) -> Iterator[None]:
    with ExitStack() as stack:
        for context in contexts:
            stack.enter_context(context)
        yield
