"""Turns spans on by OpenTelemetry's own variables. A fault in them never stops a gateway."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from twogate.diagnostics import log
from twogate.telemetry.monitors import Monitor


@asynccontextmanager
async def tracing() -> AsyncIterator[list[Monitor]]:
    """Yield the monitors that export spans: one if it is configured, otherwise none."""
    spans = None
    if _is_wanted():
        try:
            from twogate.telemetry.spans import Spans

            spans = Spans()
        except ImportError:
            log.warning(
                "an OTLP endpoint is set, but no spans are sent without the extra: "
                "pip install 'twogate[otel]'"
            )
        except (ValueError, RuntimeError) as error:
            log.warning(f"no spans are sent; check the OTEL_ variables: {error}")
    try:
        yield [spans] if spans else []
    finally:
        if spans:
            await spans.aclose()


def _is_wanted() -> bool:
    exporters = os.environ.get("OTEL_TRACES_EXPORTER") or "otlp"
    is_off = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if is_off or "otlp" not in exporters.lower() or not (endpoint := _setting("ENDPOINT")):
        return False
    if _setting("PROTOCOL") not in ("", "http/protobuf"):
        log.warning("no spans are sent: OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf")
        return False
    if not (is_url := endpoint.lower().startswith(("http://", "https://"))):
        log.warning("no spans are sent: the OTLP endpoint must start with http:// or https://")
    return is_url


def _setting(name: str) -> str:
    general = os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
    return (os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or general).strip()
