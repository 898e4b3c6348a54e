"""What the path of a call tells its observers. With none, it costs next to nothing."""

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
_UNWATCHED = nullcontext()


@dataclass(frozen=True)
class Origin:
    """What an entrance knows of the request behind a call."""

    trace: Mapping[str, object] = field(default_factory=dict)
    """It may hold `traceparent` and `tracestate`."""
    mcp_method: str | None = None
    mcp_version: str = ""
    request_id: int | str | None = None


@dataclass
class Watch:
    stage: Stage
    id: str
    call: ToolCall
    observers: Sequence["Observer"]
    status: str = Status.UNRESOLVED
    permission: Permission = field(default_factory=Permission)
    result: Result | None = None
    steps: list[tuple[Step, float]] = field(default_factory=list)


class Observer(Protocol):
    def watching(self, watch: Watch) -> AbstractContextManager[object]:
        """`watch` is complete at the exit."""

    def sending(self, method: str, name: str, server: str) -> AbstractContextManager[object]:
        """Around a call's request to an MCP server."""


ORIGIN: ContextVar[Origin | None] = ContextVar("origin", default=None)
ONWARD: ContextVar[Mapping[str, str] | None] = ContextVar("onward", default=None)
"""The trace context for the server that is being asked."""
_WATCH: ContextVar[Watch | None] = ContextVar("watch", default=None)


def continue_trace_of(env: Mapping[str, str]) -> None:
    """A program is told its parent span in the environment."""
    ORIGIN.set(Origin({key: env.get(key.upper()) for key in ("traceparent", "tracestate")}))


def watching(
    observers: Sequence[Observer], stage: Stage, gateway_id: str, call: ToolCall
) -> AbstractContextManager[object]:
    if not observers or ((outer := _WATCH.get()) and outer.id == gateway_id):
        return _UNWATCHED
    return _watching(Watch(stage, gateway_id, call, observers))


@contextmanager
def _watching(watch: Watch) -> Iterator[None]:
    with SLOT.get() or _UNWATCHED, ExitStack() as stack:
        stack.callback(_WATCH.reset, _WATCH.set(watch))
        for observer in watch.observers:
            stack.enter_context(observer.watching(watch))
        yield


def observed(result: Result) -> Result:
    if watch := _WATCH.get():
        watch.result, watch.status, watch.permission = result, result.status, result.permission
    return result


def observe_admission(permission: Permission) -> None:
    if watch := _WATCH.get():
        watch.status, watch.permission = ADMITTED, permission


def timed(step: Step) -> AbstractContextManager[object]:
    return _timed(watch, step) if (watch := _WATCH.get()) else _UNWATCHED


@contextmanager
def _timed(watch: Watch, step: Step) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        watch.steps.append((step, time.perf_counter() - start))


def sending(method: str, name: str, server: str) -> AbstractContextManager[object]:
    return _sending(watch, method, name, server) if (watch := _WATCH.get()) else _UNWATCHED


@contextmanager
def _sending(watch: Watch, method: str, name: str, server: str) -> Iterator[None]:
    with ExitStack() as stack:
        for observer in watch.observers:
            stack.enter_context(observer.sending(method, name, server))
        yield
