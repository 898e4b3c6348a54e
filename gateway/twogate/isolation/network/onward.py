"""Opens the proxy's connections to servers. Every one of them is made here."""

import asyncio
import contextlib
import os
import ssl
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from twogate.config.settings import HostRule
from twogate.isolation import egress
from twogate.isolation.network import chaining
from twogate.isolation.network.company_proxy import CompanyProxies, CompanyProxy
from twogate.isolation.network.peers import AnswerError, Stream, bad_gateway
from twogate.isolation.network.proxy_messages import Target
from twogate.isolation.network.roots import Roots
from twogate.isolation.network.tls import secured

Addresses = Callable[[], Awaitable[Sequence[egress.Address]]]

_CONNECT_WITHIN, _TUNNEL_WITHIN = 10.0, 60.0


class Onward(msgspec.Struct, frozen=True):
    """One sandbox's way to servers: straight, or through a company's proxy."""

    proxies: CompanyProxies = msgspec.field(default_factory=CompanyProxies)
    roots: Roots | None = None
    """What Twogate trusts when it opens TLS itself, to a server or to a proxy."""

    def by(self, url: str | None) -> "Onward":
        """Return the way through the proxy at a URL: "" for none, and None for the usual ones."""
        if url is None:
            return self
        proxy = CompanyProxy.at(url, self.proxies.exempt)
        if url and proxy is None:
            raise bad_gateway("the proxy that the user's settings name is no HTTP or SOCKS5 URL")
        return Onward(CompanyProxies(proxy, proxy), self.roots)

    async def reachable(self, rules: Sequence[HostRule], target: Target) -> list[egress.Address]:
        """Do as `egress.reachable`, but let `*` lead to nothing behind a company's proxy."""
        proxy, named = self.proxies.for_target(target), [each for each in rules if each.host != "*"]
        if proxy is None or egress.is_listed(named, target.host, target.port):
            return await egress.reachable(rules, target.host, target.port)
        refusal = egress.RefusedError(str(target), "may be private and is not listed")
        if target.host == proxy.host:
            raise refusal
        try:
            return await egress.reachable(rules, target.host, target.port)
        except OSError:
            if proxy.may_be_internal(target.host):
                raise refusal from None
            raise

    async def connect(self, target: Target, find_addresses: Addresses) -> Stream:
        """Return a plain connection to `target`. Raises AnswerError.

        `find_addresses` looks the host up, and raises RefusedError if it is out of reach.
        """
        proxy, addresses = self.proxies.for_target(target), list[egress.Address]()
        try:
            addresses += await find_addresses()
        except OSError as error:
            if proxy is None:
                raise bad_gateway(f"{target.host} does not resolve") from error
        if proxy:
            try:
                return await self._through(proxy, target)
            except AnswerError:
                if not (addresses and self.proxies.is_optional(target)):
                    raise
        return await _open(addresses, target.port, str(target))

    async def open(
        self, target: Target, find_addresses: Addresses, tls: ssl.SSLContext | None = None
    ) -> Stream:
        """Do as `connect`, and add TLS if the scheme says so."""
        if target.scheme != "https":
            return await self.connect(target, find_addresses)
        tls = tls or await asyncio.to_thread(self._tls)
        with contextlib.ExitStack() as on_failure:
            stream = await self.connect(target, find_addresses)
            on_failure.callback(stream[1].close)
            try:
                stream = await secured(stream, tls, server=target.host)
            except ssl.SSLCertVerificationError as error:
                raise bad_gateway(
                    f"the certificate of {target} is not trusted ({error.verify_message}); a root "
                    "counts only in a file that the agent cannot write"
                ) from error
            except OSError as error:
                raise bad_gateway(f"no TLS connection to {target} could be made") from error
            on_failure.pop_all()
        return stream

    async def _through(self, proxy: CompanyProxy, target: Target) -> Stream:
        with contextlib.ExitStack() as on_failure:
            try:
                stream = await _open(await egress.look_up(proxy.host, 0), proxy.port, str(proxy))
                on_failure.callback(stream[1].close)
                if proxy.scheme == "https":
                    tls = await asyncio.to_thread(self._tls)
                    stream = await secured(stream, tls, server=proxy.host)
                async with asyncio.timeout(_TUNNEL_WITHIN):
                    stream = await chaining.through(proxy, stream, target)
            except (OSError, UnicodeError) as error:
                cause = getattr(error, "strerror", None) or type(error).__name__
                raise bad_gateway(f"cannot reach {target} through {proxy} ({cause})") from error
            on_failure.pop_all()
        return stream

    def _tls(self) -> ssl.SSLContext:
        return self.roots.context if self.roots else ssl.create_default_context()


async def _open(addresses: Sequence[egress.Address], port: int, name: str) -> Stream:
    cause = ""
    for address in addresses:
        try:
            async with asyncio.timeout(_CONNECT_WITHIN):
                return await asyncio.open_connection(str(address), port)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else "no answer in time"
    raise bad_gateway(f"cannot connect to {name} ({cause})")
