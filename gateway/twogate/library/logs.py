"""Masks Twogate's own log lines within someone else's program, and leaves the program's alone."""

import inspect
import logging
import sys

import structlog
from structlog.typing import EventDict, WrappedLogger

from twogate.masking import masked_line


def mask_own_lines() -> None:
    """Install the masking. It is safe to repeat, since a program may reconfigure structlog."""
    if not structlog.is_configured():
        structlog.configure(logger_factory=_logger)
    if _masked not in (processors := structlog.get_config()["processors"]):
        structlog.configure(processors=[_masked, *processors])
    # It logs the URL of each request, and that of a server or a webhook may hold a key.
    logging.getLogger("httpx2").addFilter(_mask_record)


def _logger(*_: object) -> structlog.PrintLogger:
    """Send Twogate's lines to standard error. The application's go where they did."""
    return structlog.PrintLogger(sys.stderr if _is_own_line() else None)


def _masked(logger: WrappedLogger, level: str, event: EventDict) -> EventDict:
    if _is_own_line():
        event = structlog.processors.format_exc_info(logger, level, event)
        for key, value in event.items():
            text = value if isinstance(value, str) else repr(value)
            if (shown := masked_line(text)) != text:
                event[key] = shown
    return event


def _is_own_line() -> bool:
    frame = inspect.currentframe()
    while frame and (frame := frame.f_back):
        module = frame.f_globals.get("__name__", "")
        if module != __name__ and (package := module.partition(".")[0]) != "structlog":
            return bool(package == "twogate")
    return False


def _mask_record(record: logging.LogRecord) -> bool:
    if (shown := masked_line(text := record.getMessage())) != text:
        record.msg, record.args = shown, ()
    return True
