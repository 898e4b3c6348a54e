"""What a caller who is not yet authenticated may learn of a failure."""

import functools

import structlog

from twogate_audit.errors import AuditError


def public_message(error: Exception) -> str:
    """Return an error's message, unless it is a store's.

    Those name the store's host and role, or its folder, so they go to standard error instead.
    """
    if not isinstance(error, AuditError) and not isinstance(error.__cause__, AuditError):
        return str(error)
    _warn_once(str(error))
    return "the log cannot be read; the gateway's standard error says why"


@functools.lru_cache(maxsize=1)
def _warn_once(cause: str) -> None:
    structlog.get_logger().warning(cause)
