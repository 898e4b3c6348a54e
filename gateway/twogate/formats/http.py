"""The HTTP client for addresses that the user configured, and webhook signatures.

httpx2 is imported on first use, since it is slow to load and most commands send nothing.
"""

import base64
import hmac
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import httpx2

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


class RequestError(Exception):
    """A request failed. The message is only the kind of failure, as the URL may be a secret."""


def client(url: "str | httpx2.URL", **options: Any) -> "httpx2.AsyncClient":
    """Make a client for `url`. It uses the environment's proxy unless `url` is on this machine."""
    import httpx2

    return httpx2.AsyncClient(trust_env=_is_remote(url), **options)


@asynccontextmanager
async def post(
    url: str, body: bytes, headers: dict[str, str], timeout: float | None
) -> AsyncIterator["httpx2.Response"]:
    """Send one request and yield the response with its body unread, or raise RequestError."""
    with _without_url():
        async with (
            client(url, timeout=timeout) as sender,
            sender.stream("POST", url, content=body, headers=headers) as response,
        ):
            yield response


def post_blocking(url: str, body: bytes, headers: dict[str, str], timeout: float) -> int:
    """Do as `post` in a thread that has no event loop, and return the status code."""
    import httpx2

    with (
        _without_url(),
        httpx2.Client(trust_env=_is_remote(url), timeout=timeout) as sender,
        sender.stream("POST", url, content=body, headers=headers) as response,
    ):
        return response.status_code


def signed_headers(secret: bytes, message_id: str, body: bytes) -> dict[str, str]:
    """Return the headers that sign a JSON body as Standard Webhooks specifies."""
    now = str(int(time.time()))
    signature = hmac.digest(secret, f"{message_id}.{now}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def _is_remote(url: "str | httpx2.URL") -> bool:
    import httpx2

    return httpx2.URL(url).host not in LOOPBACK_NAMES


@contextmanager
def _without_url() -> Iterator[None]:
    import httpx2

    try:
        yield
    # A malformed proxy variable gives ValueError, and a SOCKS proxy gives ImportError.
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, ImportError) as error:
        raise RequestError(type(error).__name__) from error
