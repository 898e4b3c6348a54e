"""Serves downloads from the user's registries, and adds the logins that a sandbox never sees."""

import asyncio
import contextlib
import functools
import ssl
from collections.abc import Callable, Sequence
from urllib.parse import unquote, urljoin, urlsplit

from twogate.config.settings import HostRule
from twogate.isolation import egress
from twogate.isolation.network.exchange import Reply, Request
from twogate.isolation.network.routes import Brokering, Route
from twogate.isolation.plan.environment import environment
from twogate.isolation.registries.registry import Login, Registry
from twogate.isolation.registries.user_setup import UserSetup, find_setup
from twogate.threads import in_thread

_READS = ("GET", "HEAD")
# With these, some servers take a GET for another method, or for another path.
_OVERRIDES = (
    *("X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"),
    *("X-Original-URL", "X-Rewrite-URL", "X-Forwarded-Prefix"),
)
_MOST_REDIRECTS, _MOST_HOSTS = 10_000, 64
_LOOK_UP_WITHIN = 2.0


async def registry_routes(brokering: Brokering) -> list[Route]:
    """Return the route for the registries that a sandbox may reach, if any of them needs one."""
    profile = brokering.profile
    find = functools.partial(find_setup, brokering.settings, brokering.writable, brokering.outside)
    known = (await in_thread(find)).registries
    urls = (*profile.access.registries, *(known if profile.reaches_registries else ()))
    granted = [each for url in dict.fromkeys(urls) if (each := known.get(url) or Registry.at(url))]

    async def is_open(registry: Registry) -> bool:
        """Whether the sandbox reaches it as it is, so that its TLS can be left alone."""
        if registry.login or profile.host_network:
            return not registry.login
        with contextlib.suppress(OSError, egress.RefusedError):
            async with asyncio.timeout(_LOOK_UP_WITHIN):
                await egress.reachable(profile.network, registry.rule.host, registry.rule.port or 0)
                return True
        return False

    are_open = await asyncio.gather(*map(is_open, granted))
    served = [each for each, is_left in zip(granted, are_open, strict=True) if not is_left]
    if not served:
        return []
    route, inside = RegistryRoute(served, find), environment(profile, brokering.outside)
    wanted = (pair for each in served if each.login for pair in each.placeholders.items())
    route.env = {name: value for name, value in wanted if name not in inside}
    return [route]


class RegistryRoute(Route):
    """Takes only what reads packages. Any other request goes as the profile says, with no login."""

    def __init__(self, registries: Sequence[Registry], find: Callable[[], UserSetup]) -> None:
        self._registries = sorted(registries, key=lambda each: -len(each.path))
        self._find = find
        self.hosts: list[HostRule] = list(dict.fromkeys(each.rule for each in registries))
        self._redirects: dict[tuple[str, str], Registry] = {}
        """Each origin and target that a registry has sent a download on to."""

    def _at(self, request: Request) -> list[Registry]:
        place = request.scheme, HostRule(request.host, request.port)
        return [each for each in self._registries if (each.scheme, each.rule) == place]

    def takes(self, request: Request) -> bool:
        here, path = self._at(request), request.path
        if request.method not in _READS:
            return request.method == "POST" and any(each.is_query(path) for each in here)
        return (request.origin, unquote(request.target)) in self._redirects or any(
            each.below(path) is not None or each.is_file(path) for each in here
        )

    async def serve(self, request: Request) -> Reply:
        request.headers.remove(*_OVERRIDES)
        here = self._at(request)
        own = next((each for each in here if each.is_download(request.path)), None)
        is_plain_read = request.method in _READS and not await request.body_start(1)
        if not is_plain_read or "_method" in unquote(request.query):
            own = None
        # What the program chose must not decide where a redirect leads.
        origin = self._redirects.get((request.origin, unquote(request.target)))
        origin = origin or (None if request.query else own)
        tls = _unverified() if any(not each.is_verified for each in here) else None
        url, target = request.origin + request.target, request.target
        if own and own.login:
            _sign(request, own, own.login)
        reply = await request.send(tls)
        if own and own.login and reply.status in (401, 403) and (login := await self._renewed(own)):
            request.target = target
            _sign(request, own, login)
            reply = await request.send(tls)
        if origin and 300 <= reply.status < 400 and (location := reply.headers.get("location")):
            with contextlib.suppress(ValueError, OSError):
                await self._follow(origin, urljoin(url, location))
        return reply

    async def _renewed(self, registry: Registry) -> Login | None:
        """Return a login that the user has put in place of one that ran out."""
        now = (await in_thread(self._find)).registries.get(registry.url)
        if not (now and now.login) or now.login == registry.login:
            return None
        self._registries = [now if each.url == now.url else each for each in self._registries]
        return now.login

    async def _follow(self, registry: Registry, url: str) -> None:
        """Let the sandbox read the one URL where a registry keeps a file, if that is private."""
        if (place := Registry.at(url)) is None or len(self.hosts) >= _MOST_HOSTS:
            return
        if place.rule not in self.hosts:
            addresses = await egress.look_up(place.rule.host, place.rule.port or 0)
            leads_here = any(each.is_loopback or egress.is_own(each) for each in addresses)
            if (
                any(egress.is_public(each) or egress.is_never_offered(each) for each in addresses)
                or (leads_here and not egress.is_loopback(registry.rule.host))
                # A public registry has no say over the user's own network.
                or await _is_public(registry)
            ):
                return
            self.hosts.append(place.rule)
        parts = urlsplit(url)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._redirects[place.url.removesuffix(place.path), unquote(target)] = registry
        if len(self._redirects) > _MOST_REDIRECTS:
            del self._redirects[next(iter(self._redirects))]


async def _is_public(registry: Registry) -> bool:
    addresses = await egress.look_up(registry.rule.host, registry.rule.port or 0)
    return any(map(egress.is_public, addresses))


def _sign(request: Request, registry: Registry, login: Login) -> None:
    for secret in login.to_mask:
        request.conceal("registry-login", secret)
    for name, value in login.headers:
        request.headers.set(name, value)
    if login.path and request.target.startswith(registry.path):
        request.target = login.path + request.target[len(registry.path) :]
    if login.query:
        request.target += ("&" if request.query else "?") + login.query


@functools.cache
def _unverified() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
