"""What both HTTP transports share: their client, and what a response's status means.

Headers come from the config and from the request's own body, and never from a caller.
"""

import contextlib
import email.utils
import functools
import math
import re
import time
from collections.abc import Iterator
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx2

from twogate import __version__
from twogate.config.settings import Server
from twogate.tools.upstream.link import GONE, TurnedAway, UpstreamLost, too_large
from twogate.tools.upstream.results import quoted

EVENTS = "text/event-stream"
FAILURES = (httpx2.HTTPError, httpx2.InvalidURL, OSError)
_TO_CONNECT = 10.0
_MOST_TO_WAIT = 10**8
_tls = functools.cache(httpx2.create_ssl_context)


def client_options(server: Server, auth: httpx2.Auth | None) -> dict[str, Any]:
    """Return the arguments for the `httpx2.AsyncClient` of one session."""
    headers = httpx2.Headers({"user-agent": f"twogate/{__version__}"})
    headers.update(server.headers)
    # A compressed answer could grow past any limit in one step.
    headers["accept-encoding"] = "identity"
    return {
        "headers": headers,
        "auth": auth,
        # A cookie would be state that clients share.
        "cookies": CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        "verify": _tls(),
        "trust_env": not server.is_local,
        "timeout": httpx2.Timeout(None, connect=_TO_CONNECT),
        "limits": httpx2.Limits(max_connections=None, keepalive_expiry=2),
    }


def is_stream(response: httpx2.Response) -> bool:
    kind = response.headers.get("content-type", "").partition(";")[0]
    return response.is_success and kind.strip().lower() == EVENTS


def check_unpacked(response: httpx2.Response) -> None:
    if response.headers.get("content-encoding", "identity") != "identity":
        raise UpstreamLost("the server packed its answer, though asked not to")


async def read_body(response: httpx2.Response, max_bytes: int) -> bytes:
    if response.is_stream_consumed:  # by a flow that signs in
        return response.content
    chunks, size = [], 0
    async for chunk in response.aiter_raw():
        chunks.append(chunk)
        if (size := size + len(chunk)) > max_bytes:
            raise UpstreamLost(too_large(max_bytes))
    return b"".join(chunks)


def broken(error: Exception) -> UpstreamLost:
    """Put one of `FAILURES` into words."""
    unsent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
    cause = "the server could not be reached" if unsent else GONE
    return UpstreamLost(f"{cause} ({quoted(str(error) or type(error).__name__)})")


def not_followed(url: httpx2.URL) -> UpstreamLost:
    return UpstreamLost(
        f"the server redirects to {quoted(url.netloc.decode() + url.path)}, which Twogate does "
        "not follow; if that is right, put it in the server's `url`"
    )


def failure(response: httpx2.Response, said: str, server: Server) -> TurnedAway | UpstreamLost:
    """Return the error for a status that is no success. `said` is the server's own reason."""
    status, wait = response.status_code, _retry_after(response)
    cause = ", ".join([f"the server answered HTTP {status}", *_details(response, said, wait)])
    if not response.is_client_error:  # a proxy says 502 or 503 of a server that died at work, too
        return UpstreamLost(cause)
    if status in (401, 403):
        cause += f"; check its `headers`, or sign in with `twogate login {server.name}`"
    return TurnedAway(cause, status, wait)


def _details(response: httpx2.Response, said: str, wait: int | None) -> Iterator[str]:
    challenge = response.headers.get("www-authenticate", "")
    reasons = re.findall(r'\b(?:error|error_description|scope)="[^"]*"', challenge[:2000])
    if said := " ".join([*said[:2000].split(), *reasons]):
        yield f"saying '{quoted(said)}'"
    if wait is not None:
        yield f"and asks to wait {wait} seconds (Retry-After: {wait})"


def reason_in(response: httpx2.Response, body: bytes) -> str:
    """Return the text of an error's body, unless that is a web page."""
    is_page = "html" in response.headers.get("content-type", "")
    return "" if is_page else body[:2000].decode(errors="replace")


def _retry_after(response: httpx2.Response) -> int | None:
    """Return the header's seconds. It may give a date instead."""
    given = response.headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,12})?", given):
        return min(math.ceil(float(given)), _MOST_TO_WAIT)
    with contextlib.suppress(ValueError, OverflowError):
        if date := email.utils.parsedate_tz(given):
            seconds = math.ceil(email.utils.mktime_tz(date) - time.time())
            return min(max(seconds, 0), _MOST_TO_WAIT)
    return None


def origin(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port
