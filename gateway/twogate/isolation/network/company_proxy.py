"""A company's proxy: which hosts are reached through it, and which must not be."""

import contextlib
import functools
import ipaddress
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec

from twogate.config.settings import HostRule
from twogate.isolation import egress
from twogate.isolation.network.proxy_messages import Target

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_INTERNAL = re.compile(
    r"[^.]+|.*\.(internal|intranet|intra|corp|lan|home|local|localdomain|private|arpa|svc|consul)"
    # Public services resolve such a name to the address in it.
    r"|.*\b\d+[.-]\d+[.-]\d+[.-]\d+\b.*|.*\.(nip\.io|sslip\.io|localtest\.me|lvh\.me)"
)


@dataclass(frozen=True)
class CompanyProxy:
    scheme: str
    host: str
    port: int
    user: str = field(repr=False)
    password: str = field(repr=False)
    exempt: tuple[str, ...]
    """The entries of its NO_PROXY."""

    @classmethod
    def at(cls, url: str, exempt: str) -> "CompanyProxy | None":
        """Return the proxy at a URL, which may lack its scheme, or None if it names none."""
        with contextlib.suppress(ValueError):
            parts = urlsplit(url if "://" in url else f"http://{url}")
            if parts.hostname and parts.scheme in _PORTS:
                login = (unquote(parts.username or ""), unquote(parts.password or ""))
                entries = tuple(filter(None, re.split(r"[\s,]+", exempt.lower())))
                port = parts.port or _PORTS[parts.scheme]
                return cls(parts.scheme, parts.hostname, port, *login, entries)
        return None

    def __str__(self) -> str:
        return f"your proxy {egress.endpoint(self.host, self.port)}"

    def serves(self, target: Target) -> bool:
        """On another machine, loopback would be that machine's own."""
        is_exempt = any(_is_exempt(entry, target) for entry in self.exempt)
        return not (is_exempt or egress.is_loopback(target.host))

    def may_be_internal(self, name: str) -> bool:
        """Whether a name that does not resolve here may lead this proxy into its own network."""
        around = () if egress.as_address(self.host) else (self.host.partition(".")[2],)
        domains = (each for each in (*around, *_search_domains()) if "." in each)
        is_below = any(f".{name}".endswith(f".{domain}") for domain in domains)
        return is_below or bool(_INTERNAL.fullmatch(name))


def _is_exempt(entry: str, target: Target) -> bool:
    if address := egress.as_address(target.host):
        with contextlib.suppress(ValueError):
            return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
    rule = HostRule.of(entry)
    name = rule.host.lstrip("*.")
    if rule.port not in (None, target.port):
        return False
    if rule.host.endswith("*"):  # all hosts, or Java's way to give a range
        return target.host.startswith(rule.host[:-1])
    return f".{target.host}".endswith(f".{name}")


@functools.cache
def _search_domains() -> list[str]:
    with contextlib.suppress(OSError, ValueError):
        lines = re.findall(r"(?m)^(?:search|domain)\s(.*)", Path("/etc/resolv.conf").read_text())
        return [name.strip(".").lower() for line in lines for name in line.split()]
    return []


class CompanyProxies(msgspec.Struct):
    """The proxies that the user's variables and package managers name."""

    secure: CompanyProxy | None = None
    plain: CompanyProxy | None = None
    """Those of HTTPS_PROXY and HTTP_PROXY."""
    of_registries: dict[HostRule, CompanyProxy | None] = msgspec.field(default_factory=dict)
    """Each registry's host, with its package manager's own."""
    spare: CompanyProxy | None = None
    """A package manager's own, for the other hosts where no variable names one."""
    exempt: str = ""
    """The value of NO_PROXY."""

    @classmethod
    def of_variables(cls, env: Mapping[str, str]) -> "CompanyProxies":
        def first(*names: str) -> str:
            return next(filter(None, (env.get(n) or env.get(n.upper()) for n in names)), "")

        urls = (first(name, "all_proxy") for name in ("https_proxy", "http_proxy"))
        secure, plain = (CompanyProxy.at(url, first("no_proxy")) for url in urls)
        return cls(secure, plain, exempt=first("no_proxy"))

    def add(self, proxy: CompanyProxy | None, registries: Iterable[HostRule]) -> None:
        self.spare = self.spare or proxy
        for place in registries:
            self.of_registries[place] = self.of_registries.get(place) or proxy

    def for_target(self, target: Target) -> CompanyProxy | None:
        place = HostRule(target.host, target.port)
        general = self.plain if target.scheme == "http" else self.secure
        if general and not general.serves(target):
            return None
        if place in self.of_registries:
            proxy = self.of_registries[place] or general
        else:
            proxy = general or self.spare
        return proxy if proxy and proxy.serves(target) else None

    def is_optional(self, target: Target) -> bool:
        """Whether only another tool's setting names the proxy, so that it may be out of date."""
        general = self.plain if target.scheme == "http" else self.secure
        return not general and HostRule(target.host, target.port) not in self.of_registries
