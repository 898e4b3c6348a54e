"""Twogate's own diagnostics. They go to standard error, since standard output carries MCP."""

import sys
from collections.abc import MutableMapping
from typing import Any

from twogate.diagnostics import before_first_line


def log_to_stderr() -> None:
    """Have structlog write one masked line for each event to standard error."""
    stream = sys.stderr
    before_first_line(lambda: _configure(stream))


def _configure(stream: Any) -> None:
    import structlog

    from twogate.formats.text import visible
    from twogate.masking import masked_line

    def render(logger: object, level: str, event: MutableMapping[str, Any]) -> str:
        trace = event.pop("exception", "")
        head = f"twogate: {level}: {event.pop('event')}"
        line = " ".join((head, *(f"{key}={value!r}" for key, value in event.items())))
        line, trace = masked_line(line), masked_line(trace)
        return visible(line) + (f"\n{visible(trace, keep=chr(10))}" if trace else "")

    structlog.configure(
        processors=[structlog.processors.format_exc_info, render],
        wrapper_class=structlog.make_filtering_bound_logger("info"),
        logger_factory=structlog.WriteLoggerFactory(stream),
    )
