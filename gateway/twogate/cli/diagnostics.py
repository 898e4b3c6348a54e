"""Twogate's own diagnostics. They go to standard error, since standard output carries MCP."""

import sys

import structlog
from structlog.typing import EventDict, WrappedLogger

from twogate.formats.text import visible
from twogate.masking import masked_text


def _render(logger: WrappedLogger, level: str, event: EventDict) -> str:
    trace = event.pop("exception", "")
    head = f"twogate: {level}: {event.pop('event')}"
    line = " ".join((head, *(f"{key}={value!r}" for key, value in event.items())))
    line, trace = masked_text(line), masked_text(trace)
    return visible(line) + (f"\n{visible(trace, keep=chr(10))}" if trace else "")


def log_to_stderr() -> None:
    """Have structlog write one masked line for each event to standard error."""
    structlog.configure(
        processors=[structlog.processors.format_exc_info, _render],
        wrapper_class=structlog.make_filtering_bound_logger("info"),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
