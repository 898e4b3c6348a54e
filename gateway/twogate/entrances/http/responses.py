"""The JSON responses of the HTTP API."""

import json
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from twogate.threads import in_thread
from twogate_audit import large_json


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
    """Return the response for an HTTP error."""
    return Json({"detail": error.detail}, error.status_code, error.headers)
