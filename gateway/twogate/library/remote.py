"""A gateway behind `twogate serve`."""

import asyncio
import random
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import quote

import httpx2

from twogate import __version__
from twogate.entrances.requests import OwnDefinitions, Report
from twogate.errors import GatewayError, InputError, UsageError
from twogate.formats import http
from twogate.formats.text import shorten, visible
from twogate.library.connection import AGENT, Link, NoAnswerError, Opener
from twogate.model import JsonObject

_PAUSES = (0.0, 0.2, 1.0)
"""Seconds before each try."""
_LONGEST_BACKOFF = 30.0
"""Seconds that a request may spend, in all, waiting as 429s tell it to."""
_UNSENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


def opener(url: str, token: str | None) -> Opener:
    try:
        address = httpx2.URL(url)
    except httpx2.InvalidURL as error:
        raise UsageError(f"url: {error}") from error
    if address.scheme not in ("http", "https") or not address.host or address.userinfo:
        raise UsageError("url: expected an address like http://127.0.0.1:8765")
    if not token or not re.fullmatch("[!-~]+", token.strip()):
        raise UsageError("a url needs a token, from `twogate token create NAME --role agent`")
    headers = {"authorization": f"Bearer {token.strip()}", "user-agent": f"{AGENT}/{__version__}"}
    return lambda: _opened(address, headers)


@asynccontextmanager
async def _opened(address: httpx2.URL, headers: dict[str, str]) -> AsyncIterator[Link]:
    async with http.client(
        address,
        base_url=address,
        headers=headers,
        # A call takes as long as its profile and its approver allow, which only the server knows.
        timeout=httpx2.Timeout(None, connect=10),
        # The server drops a connection that has been idle for 5 seconds.
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
    ) as client:
        yield _Remote(client)


class _Remote:
    def __init__(self, client: httpx2.AsyncClient) -> None:
        self._client = client

    async def tools(self, session_id: str) -> list[JsonObject]:
        answer = await self._send("tools", "tools", None, session_id=session_id)
        return list(answer["tools"])

    async def denied(self, own: OwnDefinitions) -> dict[str, str]:
        answer = await self._send("tools/denied", "denied", own.model_dump_json().encode())
        return dict(answer["denied"])

    async def call(self, body: bytes, session_id: str, wait: float | None) -> JsonObject:
        return await self._send("calls", "reply", body, session_id=session_id, wait=wait)

    async def admit(self, body: bytes, session_id: str, wait: float | None) -> JsonObject:
        return await self._send("admissions", "admitted", body, session_id=session_id, wait=wait)

    async def finish(self, report: Report) -> JsonObject:
        return await self._send("outcomes", "reply", report.model_dump_json().encode())

    async def session(self, session_id: str) -> JsonObject:
        # Left as they are, `.` and `..` would be resolved as parts of the path.
        name = quote(session_id, safe="").replace(".", "%2E")
        return await self._send(f"sessions/{name}", "account", None)

    async def check_completion(self, session_id: str) -> JsonObject:
        return await self._send("completion", "holds", b"", session_id=session_id)

    async def _send(
        self, route: str, expected: str, body: bytes | None, **query: str | float | None
    ) -> JsonObject:
        """Send a request, with retries. A call's id starts only once, so a retry is safe."""
        params = {"format": "mcp"} | {k: str(v) for k, v in query.items() if v is not None}
        method, where = "GET" if body is None else "POST", self._client.base_url
        cause, may_have_arrived = "", False
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            try:
                got = await self._request(method, f"v1/{route}", params, body)
            except httpx2.RequestError as error:
                cause = f"no answer came from {where} ({str(error) or type(error).__name__})"
                may_have_arrived |= not isinstance(error, _UNSENT)
                continue
            answer = _json(got)
            if got.status_code == 200 and expected in answer:
                return answer
            detail = visible(shorten(str(answer.get("detail", "not as Twogate would")), 300))
            cause = f"{where} answered {got.status_code}: {detail}"
            if got.status_code == 413:
                raise InputError(detail)
            if got.status_code < 500:
                break
            may_have_arrived |= "detail" not in answer  # a proxy's failure, or a crash
        raise NoAnswerError(cause) if may_have_arrived else GatewayError(cause)

    async def _request(
        self, method: str, path: str, params: dict[str, str], body: bytes | None
    ) -> httpx2.Response:
        left, headers = _LONGEST_BACKOFF, _trace_headers()
        while True:
            got = await self._client.request(
                method, path, params=params, content=body, headers=headers
            )
            asked = got.headers.get("retry-after", "")
            seconds = max(int(asked), 1) if re.fullmatch("[0-9]{1,9}", asked) else 1
            if got.status_code != 429 or seconds > left:
                return got
            # Without jitter, all who were refused together would come back together.
            pause = seconds + random.uniform(0, 0.5)
            left -= pause
            await asyncio.sleep(pause)


def _trace_headers() -> dict[str, str]:
    """Return the headers of the current span, if the program has one."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers


def _json(response: httpx2.Response) -> JsonObject:
    try:
        answer = response.json()
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}
