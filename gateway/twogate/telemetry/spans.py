"""OpenTelemetry spans, by the GenAI and MCP conventions. They hold no arguments or results."""

import asyncio
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from twogate import __version__
from twogate.formats.text import shorten, visible
from twogate.masking import masked_line
from twogate.model import Status
from twogate.telemetry.monitors import ADMITTED, ORIGIN, OUTGOING_TRACE, Measurement, Origin

_LAST_EXPORT = 1.0
"""Seconds that an exit waits for the collector."""
_LONGEST_CONTEXT = 512
_EXECUTE, _CALL_TOOL = "execute_tool", "tools/call"
_LATER_STAGES = {"run": "run_admitted", "outcome": "report_outcome"}
_W3C = TraceContextTextMapPropagator()
_HEADER_PARSER = "opentelemetry.util.re"
_QUOTING_LOGGERS = (_HEADER_PARSER, "opentelemetry.trace.span", OTLPSpanExporter.__module__)


class Spans:
    """A `Monitor` that exports spans. It leaves the global provider to the host program."""

    def __init__(self) -> None:
        for name in _QUOTING_LOGGERS:
            logging.getLogger(name).addFilter(_made_safe)
        own = Resource.create({"service.name": "twogate", "service.version": __version__})
        resource = own.merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("twogate", __version__)

    @contextmanager
    def watching(self, measurement: Measurement) -> Iterator[None]:
        origin = ORIGIN.get() or Origin()
        operation = _LATER_STAGES.get(measurement.stage) or origin.mcp_method or _EXECUTE
        kind = SpanKind.SERVER if origin.mcp_method else SpanKind.INTERNAL
        with self._span(operation, kind, _parent(origin)) as span:
            try:
                yield
            finally:
                if span.is_recording():
                    _describe(span, operation, measurement, origin)

    @contextmanager
    def sending(self, method: str, name: str, server: str) -> Iterator[None]:
        tool = _text(name) if method == _CALL_TOOL else ""
        with self._span(f"{method} {tool}".strip(), SpanKind.CLIENT, None) as span:
            span.set_attributes({"mcp.method.name": method, "twogate.server": _text(server)})
            if tool:
                span.set_attribute("gen_ai.tool.name", tool)
            carrier: dict[str, str] = {}
            _W3C.inject(carrier)
            token = OUTGOING_TRACE.set(carrier)
            try:
                yield
            except BaseException as error:
                _fail(span, str(getattr(error, "code", type(error).__name__)))
                raise
            finally:
                OUTGOING_TRACE.reset(token)

    async def aclose(self) -> None:
        """Flush in a daemon thread, since the SDK would wait half a minute for a dead collector."""
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        deadline = time.monotonic() + _LAST_EXPORT
        while closing.is_alive() and time.monotonic() < deadline:
            await asyncio.sleep(0.005)

    @contextmanager
    def _span(self, name: str, kind: SpanKind, parent: Context | None) -> Iterator[Span]:
        """Start a span that records no exception, whose message may quote an argument."""
        span = self._tracer.start_span(name, parent, kind)
        with trace.use_span(span, True, record_exception=False, set_status_on_exception=False):
            yield span


def _parent(origin: Origin) -> Context | None:
    """Return the caller's trace context, or None for the current span of the host program."""
    if not origin.trace:
        return None
    given = ((key, origin.trace.get(key)) for key in ("traceparent", "tracestate"))
    texts = ((key, value) for key, value in given if isinstance(value, str))
    return _W3C.extract({key: text for key, text in texts if len(text) <= _LONGEST_CONTEXT})


def _describe(span: Span, operation: str, measurement: Measurement, origin: Origin) -> None:
    call, permission, result = measurement.call, measurement.permission, measurement.result
    tool, is_tool = _text(call.tool), origin.mcp_method in (None, _CALL_TOOL)
    attributes: dict[str, str | int | bool | None] = {
        "gen_ai.operation.name": _EXECUTE if operation in (_EXECUTE, _CALL_TOOL) else None,
        "gen_ai.tool.name": tool if is_tool else None,
        "gen_ai.tool.call.id": _text(call.call_id),
        "gen_ai.conversation.id": _text(call.caller.session_id),
        "twogate.id": measurement.id,
        "twogate.status": str(measurement.status),
        "twogate.decision": permission.decision and permission.decision.value,
        "twogate.approval_id": permission.approval_id,
    }
    if result and result.ran is not False:
        attributes["twogate.profile"] = result.isolation.profile
        attributes["twogate.enforced"] = result.isolation.enforced
        attributes["twogate.blocks"] = len(result.isolation.blocked)
    if origin.mcp_method:
        attributes["mcp.method.name"] = origin.mcp_method
        attributes["mcp.protocol.version"] = _text(origin.mcp_version)
        if origin.request_id is not None:
            attributes["jsonrpc.request.id"] = _text(str(origin.request_id))
    span.set_attributes({key: value for key, value in attributes.items() if value is not None})
    # Backends count spans by name, and a tool that was never judged may be made up.
    if is_tool and permission.decision:
        span.update_name(f"{operation} {tool}")
    if measurement.status not in (Status.OK, ADMITTED):
        _fail(span, str(measurement.status))


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _text(given: str) -> str:
    """Make text safe for a span. One lone surrogate would lose the whole batch."""
    return shorten(masked_line(given), 200).encode(errors="replace").decode()


def _made_safe(record: logging.LogRecord) -> bool:
    """Mask the SDK's warnings, which quote headers, the endpoint and a caller's `tracestate`."""
    if record.name == _HEADER_PARSER:
        record.msg = "An entry of OTEL_EXPORTER_OTLP_HEADERS is ignored: it is not name=value."
    else:
        record.msg = visible(masked_line(record.getMessage()))
    record.args = ()
    return True
