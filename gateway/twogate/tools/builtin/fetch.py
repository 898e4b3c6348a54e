"""`fetch_url`. It runs in the gateway, and checks each redirect against profile and policy."""

import asyncio
from collections.abc import Awaitable, Callable

import httpx2
import webencodings

from twogate import __version__
from twogate.actions.hosts import connect_action, parse_url
from twogate.config.settings import HostRule, Limits, Profile
from twogate.errors import InputError
from twogate.isolation import egress
from twogate.masking.truncation import ClippedOutput
from twogate.model import Blocked, Isolation, Outcome, Status, text_block

_MOST_REDIRECTS = 10
_CONNECT_WITHIN = 10


class _FetchError(Exception):
    pass


_FAILURES = (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError, InputError, _FetchError)


class Fetch:
    """One GET request, with its redirects."""

    def __init__(
        self, profile: Profile, limits: Limits, is_allowed: Callable[[str], Awaitable[bool]]
    ) -> None:
        """`is_allowed` tells whether the policy allows a redirect's URL without asking."""
        self._profile, self._limits, self._is_allowed = profile, limits, is_allowed

    async def run(self, url: str) -> Outcome:
        """Return the page's text, or an outcome that says why it was not fetched."""
        seconds = self._profile.limits.call_time
        deadline = asyncio.timeout(seconds)
        try:
            async with deadline:
                return await self._follow(parse_url(url))
        except egress.RefusedError as refusal:
            block = Blocked("network", refusal.target, "network", "gateway")
            return self._outcome(Status.SANDBOX_DENIED, f"{refusal}.", block)
        except _FAILURES as error:
            if deadline.expired():  # a socket's own time-out is no limit of the profile
                block = Blocked("limit", f"time {seconds:g} s", "limits.time", "gateway")
                late = "The answer did not come in time."
                return self._outcome(Status.SANDBOX_DENIED, late, block)
            cause = str(error) or type(error).__name__
            return self._outcome(Status.TOOL_ERROR, f"The URL could not be fetched: {cause}")

    def _outcome(self, status: Status, text: str, *blocked: Blocked) -> Outcome:
        isolated = self._profile.isolated
        isolation = Isolation(self._profile.name, isolated, isolated, blocked)
        return Outcome(status, isolation, (text_block(text),))

    async def _follow(self, url: httpx2.URL) -> Outcome:
        for _ in range(_MOST_REDIRECTS + 1):
            # A transport for each hop: connections are pooled by address, certificates by name.
            async with httpx2.AsyncHTTPTransport() as transport:
                response = await self._get(transport, url)
                if not response.has_redirect_location:
                    return await self._read(response)
                await response.aclose()
            target = parse_url(str(url.join(response.headers["location"])))
            is_elsewhere = connect_action(target) != connect_action(url)
            if is_elsewhere and not await self._is_allowed(str(target)):
                await self._check_profile_alone(target)
                raise _FetchError(
                    f"it redirects to {target}, which needs permission of its own. "
                    "Call fetch_url with that URL."
                )
            url = target
        raise _FetchError(f"it redirects more than {_MOST_REDIRECTS} times")

    async def _check_profile_alone(self, url: httpx2.URL) -> None:
        """Raise if the profile would refuse the URL, without looking its name up.

        This spares the model a call that could not succeed.
        """
        host, port = _endpoint(url)
        if self._profile.isolated and egress.addresses_of(host):
            await self._addresses(url)
        elif self._profile.isolated:
            egress.check_listed(self._rules, host, port)

    @property
    def _rules(self) -> tuple[HostRule, ...]:
        return self._profile.network or egress.ANY_PUBLIC_HOST

    async def _addresses(self, url: httpx2.URL) -> list[egress.Address]:
        host, port = _endpoint(url)
        if self._profile.isolated:
            return await egress.reachable(self._rules, host, port)
        return await egress.look_up(host, port)

    async def _get(self, transport: httpx2.AsyncHTTPTransport, url: httpx2.URL) -> httpx2.Response:
        headers = {"host": url.netloc.decode("ascii"), "user-agent": f"twogate/{__version__}"}
        extensions = {"sni_hostname": _endpoint(url)[0], "timeout": {"connect": _CONNECT_WITHIN}}
        failure: Exception = _FetchError("its host has no address")
        for address in await self._addresses(url):
            pinned = url.copy_with(host=str(address))
            request = httpx2.Request("GET", pinned, headers=headers, extensions=extensions)
            try:
                return await transport.handle_async_request(request)
            except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
                failure = error
        raise failure

    async def _read(self, response: httpx2.Response) -> Outcome:
        body, size = ClippedOutput(self._limits.output), 0
        charset = webencodings.lookup(response.charset_encoding or "")
        decoder = webencodings.IncrementalDecoder(charset or webencodings.UTF8)
        async for chunk in response.aiter_bytes():
            text = decoder.decode(chunk)
            if not size and "\0" in text:
                raise _FetchError(f"it is not text ({response.headers.get('content-type')})")
            body.add(text.encode(errors="replace"))
            size += len(chunk)
            if size > self._limits.upstream_result:
                body.add(b"\n[the rest was not fetched]")
                break
        else:
            body.add(decoder.decode(b"", final=True).encode(errors="replace"))
        await response.aclose()
        if response.is_success:
            return self._outcome(Status.OK, body.text())
        head = f"HTTP {response.status_code} {response.reason_phrase}"
        return self._outcome(Status.TOOL_ERROR, f"{head}\n{body.text()}")


def _endpoint(url: httpx2.URL) -> tuple[str, int]:
    facts = connect_action(url).facts
    return facts["host"], facts["port"]
