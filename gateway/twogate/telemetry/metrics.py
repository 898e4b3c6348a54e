"""Prometheus metrics. Each label has a few fixed values, so no caller can add a series."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Literal, TypeAlias, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from twogate import __version__
from twogate.model import Decision, Resource, Status
from twogate.telemetry.monitors import ADMITTED, Measurement, Step

Reason: TypeAlias = Literal["overload", "rate_limit", "no_token", "stopping"]

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_STEP_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)
_CALL_SECONDS = (*_STEP_SECONDS[2:], 5, 10, 30, 60, 120, 300)


class Metrics:
    """A `Monitor` that counts and times calls."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        gauge = partial(Gauge, namespace="twogate", registry=registry)
        counter = partial(Counter, namespace="twogate", registry=registry)
        seconds = partial(Histogram, namespace="twogate", registry=registry, buckets=_STEP_SECONDS)
        gauge("build_info", "The version that runs.", ["version"]).labels(__version__).set(1)
        self._in_flight = gauge("calls_in_flight", "Calls under way, held ones included.")
        self.pending = gauge("approvals_pending", "Approvals that wait, on any replica.")
        self._duration = seconds("call_duration_seconds", "Of whole calls.", buckets=_CALL_SECONDS)
        calls = counter("calls", "Results given.", ["status", "decision"])
        steps = seconds("step_duration_seconds", "Of a call's steps.", ["step"])
        blocks = counter("sandbox_blocks", "Operations that a sandbox refused.", ["resource"])
        refusals = counter("requests_refused", "Requests that were turned away.", ["reason"])
        # Made at once, since `rate` misses the first increase of a new series.
        self._calls = {
            (status.value, decision): calls.labels(status.value, decision or "none")
            for status in Status
            for decision in (None, *Decision)
        }
        self._steps = {step: steps.labels(step) for step in get_args(Step)}
        self._blocks = {resource: blocks.labels(resource) for resource in get_args(Resource)}
        self._refusals = {reason: refusals.labels(reason) for reason in get_args(Reason)}

    @contextmanager
    def watching(self, measurement: Measurement) -> Iterator[None]:
        start = time.perf_counter()
        self._in_flight.inc()
        try:
            yield
        finally:
            self._in_flight.dec()
            if measurement.stage == "call":
                self._duration.observe(time.perf_counter() - start)
            if measurement.status != ADMITTED:  # its outcome will count
                self._calls[measurement.status, measurement.permission.decision].inc()
            for step, seconds in measurement.steps:
                self._steps[step].observe(seconds)
            for block in measurement.result.isolation.blocked if measurement.result else ():
                self._blocks[block.resource].inc()

    def sending(self, method: str, name: str, server: str) -> AbstractContextManager[None]:
        return nullcontext()

    def refused(self, reason: Reason) -> None:
        """Count a request that was turned away before it became a call."""
        self._refusals[reason].inc()

    def text(self) -> bytes:
        """Return the metrics as text, less the `_created` gauges, which would double the series."""
        lines = generate_latest(self._registry).splitlines(keepends=True)
        return b"".join(line for line in lines if b"_created" not in line)
