"""The HTTP API's responses, and what they may say of a failure."""

import functools
import json
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from twogate.diagnostics import log
from twogate.threads import in_thread
from twogate_audit import large_json
from twogate_audit.errors import AuditError


class Json(JSONResponse):
    """A JSON response in ASCII, which can carry a lone surrogate from a tool's output."""

    _large: Any = None
    """Content that is left for a thread to write."""

    def render(self, content: Any) -> bytes:
        if large_json.exceeds(content):
            self._large = content
            return b""
        return json.dumps(content, separators=(",", ":")).encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._large is not None:
            self.body = (await in_thread(large_json.dumps, self._large)).encode()
            self.headers["content-length"] = str(len(self.body))
        await super().__call__(scope, receive, send)


def refusal(error: HTTPException) -> Json:
    return Json({"detail": error.detail}, error.status_code, error.headers)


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
    log.warning(cause)
