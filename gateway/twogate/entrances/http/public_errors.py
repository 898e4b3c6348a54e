"""What someone who is not yet known may learn of a fault."""

import functools

import structlog

from twogate_audit.errors import AuditError


def public_message(error: Exception) -> str:
    """A store's errors name its host and role, or its folder, so those go to standard error."""
    if not isinstance(error, AuditError) and not isinstance(error.__cause__, AuditError):
        return str(error)
    _warn_once(str(error))
    return "the log cannot be read; the gateway's standard error says why"


@functools.lru_cache(maxsize=1)
def _warn_once(cause: str) -> None:
    structlog.get_logger().warning(cause)
