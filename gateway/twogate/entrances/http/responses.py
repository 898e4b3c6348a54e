"""How answers are written."""

import json
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        """As ASCII, which can carry a lone surrogate from a tool's output."""
        return json.dumps(content, separators=(",", ":")).encode()


def refusal(error: HTTPException) -> Json:
    return Json({"detail": error.detail}, error.status_code, error.headers)
