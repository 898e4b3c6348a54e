"""`log`, to which every module writes its diagnostics.

It is structlog's logger. structlog is slow to import and most runs log nothing, so the first line
loads it.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any

_pending: list[Callable[[], None]] = []
_configuring = threading.RLock()


def before_first_line(configure: Callable[[], None]) -> None:
    """Configure structlog now if it is loaded, and otherwise when a line needs it."""
    _pending.append(configure)
    if "structlog" in sys.modules:
        _structlog()


def log_to(stream: Any) -> Any:
    """Return a logger that writes to this stream, even where structlog's default is stdout."""
    structlog = _structlog()
    return structlog.wrap_logger(structlog.PrintLogger(stream))


def _structlog() -> Any:
    import structlog

    # No line may pass meanwhile, since the configuration is what masks it.
    with _configuring:
        while _pending:
            _pending[0]()
            del _pending[0]
    return structlog


class _Log:
    def __getattr__(self, level: str) -> Any:
        if level.startswith("_"):
            raise AttributeError(level)
        try:
            return getattr(_structlog().get_logger(), level)
        except OSError as error:  # no descriptor is left, which the caller may be handling
            print(f"twogate: {level}: a message is lost: {error.strerror}", file=sys.stderr)
            return lambda *event, **details: None


log = _Log()
