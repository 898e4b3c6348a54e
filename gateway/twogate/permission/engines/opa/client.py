"""Requests to OPA, with errors that say what went wrong."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import anyio
from opa_client.opa_async import AsyncOpaClient

from twogate.config.settings import OpaSettings
from twogate.errors import ConfigError, GatewayError
from twogate.formats.text import shorten, visible
from twogate.model import JsonObject
from twogate.permission.rego.syntax import Source
from twogate.threads import at_once_or_in_thread
from twogate_audit import large_json

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)
# Otherwise OPA skips a rule in which a builtin fails, even a deny rule.
_STRICT = {"strict-builtin-errors": "true"}
_COMPILE_TIME = 5.0
"""Extra seconds for each request, since OPA compiles all of its modules on each write."""


class UnreachableError(GatewayError):
    """No answer came, or one that is not OPA's."""


class HungUpError(UnreachableError):
    """The connection broke, as a reused one does after a restart. A new one may work."""


class RefusedError(GatewayError):
    """OPA answered with an error, perhaps about a line of a module."""

    def __init__(self, cause: str, file: str | None, line: int | None) -> None:
        super().__init__(f"OPA refused a request: {cause}")
        self.cause, self.file, self.line = cause, file, line

    def as_config_error(self, sources: Mapping[str, Source]) -> ConfigError:
        """Name the user's own file in the error. `sources` are keyed by their ids in OPA."""
        file = sources[self.file].origin if self.file and self.file in sources else self.file
        return ConfigError(self.cause, file, self.line if file else None)


class Client(AsyncOpaClient):  # type: ignore[misc]
    """The library's client, with time limits and with OPA's own error messages.

    Each of the library's methods goes through `_request`, which by itself drops OPA's message and
    follows redirects. Its session reads no proxy variables.
    """

    def __init__(self, settings: OpaSettings, time_limit: float) -> None:
        secure = urlsplit(settings.url).scheme == "https"
        super().__init__(ssl=secure, token=settings.token, retries=0, timeout=None)
        self.root_url = f"{settings.url}/v1"
        self.name = f"OPA at {settings.url}"
        self._token, self._closed = settings.token, False
        self._time_limit, self._patience = time_limit, time_limit + _COMPILE_TIME

    async def ask(self, path: str, document: JsonObject, **flags: str) -> Any:
        """Return OPA's whole reply for the rule at `path`, which has dots between its parts."""
        with anyio.move_on_after(seconds := self._time_limit):
            return await self.query_rule(document, path, query_params=_STRICT | flags)
        raise GatewayError(
            f"the policy took longer than {seconds:g} s to evaluate, or {self.name} is stuck"
        )

    async def policies(self) -> list[JsonObject]:
        """List OPA's modules with their text, which the library's own listings leave out."""
        async with self._request("GET", f"{self.root_url}/policies") as response:
            return list((await response.json())["result"])

    async def aclose(self) -> None:
        self._closed = True
        with anyio.CancelScope(shield=True):
            await self.close_connection()

    @asynccontextmanager
    async def _request(self, method: str, url: str, **options: Any) -> AsyncIterator[Any]:
        if self._closed:
            raise GatewayError("the policy engine has been shut down")
        if self._session is None:
            await self.__aenter__()
        if "json" in options:
            body = await at_once_or_in_thread(_encode, options.pop("json"))
            options["data"] = aiohttp.BytesPayload(body, content_type="application/json")
        try:
            with anyio.move_on_after(seconds := self._patience):
                async with super()._request(method, url, allow_redirects=False, **options) as reply:
                    if reply.status not in (200, 204):
                        raise self._error_from(reply.status, await reply.read())
                    yield reply
                return
        except aiohttp.ClientConnectorError as error:
            raise UnreachableError(
                f"{self.name} cannot be reached: {self._safe_text(error)}"
            ) from None
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, OSError):
            raise HungUpError(f"{self.name} closed the connection without an answer") from None
        except (aiohttp.ClientError, ValueError, KeyError, TypeError):
            raise UnreachableError(
                f"{self.name} does not answer as OPA does; check the URL"
            ) from None
        raise UnreachableError(f"{self.name} is stuck: it did not answer within {seconds:g} s")

    def _error_from(self, status: int, body: bytes) -> GatewayError:
        if status in (401, 403):
            return UnreachableError(
                f"{self.name} refused access (HTTP {status}); check policy.opa.token, and what "
                "OPA's authorization policy lets it do"
            )
        try:
            reply = json.loads(body)
            first = (reply.get("errors") or [reply])[0]
            cause, place = first["message"], first.get("location") or {}
            file = self._safe_text(place["file"]) if place.get("file") else None
            return RefusedError(self._safe_text(cause), file, place.get("row"))
        except (ValueError, LookupError, TypeError, AttributeError):
            return UnreachableError(f"{self.name} answered HTTP {status}, and not as OPA does")

    def _safe_text(self, value: object) -> str:
        text = str(value).replace(self._token, "[token]") if self._token else str(value)
        return visible(shorten(text, 300))


def _encode(document: JsonObject) -> bytes:
    """Encode strictly, since OPA would replace half a surrogate pair with another character."""
    try:
        return large_json.dumps(document, _ENCODER).encode()
    except (ValueError, TypeError, RecursionError) as error:
        raise GatewayError(f"the call cannot be shown to the policy: {error}") from None
