"""Reports each call to the observers, such as metrics and spans. With none it costs very little."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias

from twogate.model import Permission, Result, Status, ToolCall
from twogate.telemetry.slots import SLOT

Stage: TypeAlias = Literal["call", "admission", "run", "outcome"]
"""A whole call, or a part of one that its caller runs."""
Step: TypeAlias = Literal["policy", "log"]

ADMITTED = "admitted"
_UNOBSERVED = nullcontext()


@dataclass(frozen=True)
class Origin:
    """What an entrance knows of the request behind a call."""

    trace: Mapping[str, object] = field(default_factory=dict)
    """It may hold `traceparent` and `tracestate`."""
    mcp_method: str | None = None
    mcp_version: str = ""
    request_id: int | str | None = None


@dataclass
class Observation:
    """What is known of one stage of a call. It is filled in as the call goes on."""

    stage: Stage
    id: str
    call: ToolCall
    observers: Sequence["Observer"]
    status: str = Status.UNRESOLVED
    permission: Permission = field(default_factory=Permission)
    result: Result | None = None
    steps: list[tuple[Step, float]] = field(default_factory=list)


class Observer(Protocol):
    """Something that measures calls."""

    def watching(self, observation: Observation) -> AbstractContextManager[object]:
        """Surround one stage of a call. `observation` is complete when the context exits."""

    def sending(self, method: str, name: str, server: str) -> AbstractContextManager[object]:
        """Surround a call's request to an MCP server."""


ORIGIN: ContextVar[Origin | None] = ContextVar("origin", default=None)
OUTGOING_TRACE: ContextVar[Mapping[str, str] | None] = ContextVar("onward", default=None)
"""The trace context to send with the current request to a server."""
_OBSERVATION: ContextVar[Observation | None] = ContextVar("watch", default=None)


def continue_trace_of(env: Mapping[str, str]) -> None:
    """Take the parent span of later calls from a process's environment."""
    ORIGIN.set(Origin({key: env.get(key.upper()) for key in ("traceparent", "tracestate")}))


def watching(
    observers: Sequence[Observer], stage: Stage, gateway_id: str, call: ToolCall
) -> AbstractContextManager[object]:
    """Report the code within to the observers, as one stage of this call."""
    if not observers or ((outer := _OBSERVATION.get()) and outer.id == gateway_id):
        return _UNOBSERVED
    return _watching(Observation(stage, gateway_id, call, observers))


@contextmanager
def _watching(observation: Observation) -> Iterator[None]:
    with SLOT.get() or _UNOBSERVED, ExitStack() as stack:
        stack.callback(_OBSERVATION.reset, _OBSERVATION.set(observation))
        for observer in observation.observers:
            stack.enter_context(observer.watching(observation))
        yield


def observed(result: Result) -> Result:
    """Note the current call's result, and return it."""
    if observation := _OBSERVATION.get():
        observation.result, observation.status, observation.permission = (
            result,
            result.status,
            result.permission,
        )
    return result


def observe_admission(permission: Permission) -> None:
    """Note that the current call was admitted, for its caller to run."""
    if observation := _OBSERVATION.get():
        observation.status, observation.permission = ADMITTED, permission


def timed(step: Step) -> AbstractContextManager[object]:
    """Time the code within as a step of the current call."""
    return _timed(observation, step) if (observation := _OBSERVATION.get()) else _UNOBSERVED


@contextmanager
def _timed(observation: Observation, step: Step) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        observation.steps.append((step, time.perf_counter() - start))


def sending(method: str, name: str, server: str) -> AbstractContextManager[object]:
    """Report the code within as the current call's request to an MCP server."""
    return (
        _sending(observation, method, name, server)
        if (observation := _OBSERVATION.get())
        else _UNOBSERVED
    )


@contextmanager
def _sending(observation: Observation, method: str, name: str, server: str) -> Iterator[None]:
    with ExitStack() as stack:
        for observer in observation.observers:
            stack.enter_context(observer.sending(method, name, server))
        yield
