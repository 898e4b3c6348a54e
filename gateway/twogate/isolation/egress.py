"""Decides which hosts a profile may reach, for the proxy and for `fetch_url`."""

import asyncio
import contextlib
import errno
import ipaddress
import re
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from twogate.config.settings import HostRule
from twogate.errors import InputError, TwogateError
from twogate.formats.text import shorten

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

ANY_PUBLIC_HOST = (HostRule("*"),)
_LOCALHOST = (ipaddress.ip_address("127.0.0.1"), ipaddress.ip_address("::1"))
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_ENDS_IN_NUMBER = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)$")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# Not `is_global`: its answers differ between patch releases of Python (CVE-2024-4032).
_NOT_PUBLIC = tuple(
    ipaddress.ip_network(network)
    for network in (
        "0.0.0.0/8",  # this machine
        "10.0.0.0/8",
        "100.64.0.0/10",  # carrier NAT and overlay networks
        "127.0.0.0/8",
        "168.63.129.16/32",  # Azure's host agent
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",  # protocol assignments
        "192.0.2.0/24",  # documentation
        "192.88.99.0/24",  # 6to4 relays
        "192.168.0.0/16",
        "198.18.0.0/15",  # benchmarks
        "198.51.100.0/24",  # documentation
        "203.0.113.0/24",  # documentation
        "224.0.0.0/3",  # multicast, reserved and broadcast
        "2001::/23",  # protocol assignments, Teredo among them
        "2001:db8::/32",  # documentation
        "2002::/16",  # 6to4
        "3fff::/20",  # documentation
    )
)
_METADATA = tuple(
    map(ipaddress.ip_address, ("168.63.129.16", "100.100.100.200", "192.0.0.192", "fd00:ec2::254"))
)
# A look-up cannot be cancelled, so slow ones must not fill the threads that the gateway needs.
_RESOLVER = ThreadPoolExecutor(16, "look-up")


class RefusedError(TwogateError):
    """The profile does not reach `target`. Listing that very text would lift the block."""

    def __init__(self, target: str, why: str) -> None:
        super().__init__(f"{target} {why}")
        self.target = target


def endpoint(host: object, port: int) -> str:
    """Return `host:port`, with an IPv6 address in brackets."""
    return f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"


def as_address(host: str) -> Address | None:
    """Parse an IP address, or return None for a name. A mapped IPv4 address is unwrapped."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def canonical(host: str) -> str:
    """Return the one spelling of `host` that no resolver can misread. Raises InputError."""
    if host.isascii() and "%" not in host:
        if address := as_address(host):
            return str(address)
        name = host.lower().removesuffix(".")
        if len(name) <= 253 and _NAME.fullmatch(name):
            if not _ENDS_IN_NUMBER.search(name):
                return name
            with contextlib.suppress(OSError):  # 127.1, 0x7f000001 and their kind
                return socket.inet_ntoa(socket.inet_aton(name))
    raise InputError(f"{shorten(host, 100)!a} is not a valid host name or address")


def is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64 or address.ipv4_mapped:
            return is_public(ipaddress.IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_UNICAST:
            return False
    return not any(address in network for network in _NOT_PUBLIC)


def is_never_offered(address: Address) -> bool:
    """Return whether a cloud's metadata service may be there."""
    return address.is_link_local or address.is_unspecified or address in _METADATA


def is_own(address: Address) -> bool:
    """Return whether this machine holds `address`. Even if public, it leads behind the firewall."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
    except OSError as error:
        if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
            return False
        raise
    return not _binds_any_address(address.version) or _is_source_for_itself(family, address)


def _binds_any_address(version: int) -> bool:
    try:
        return Path(f"/proc/sys/net/ipv{version}/ip_nonlocal_bind").read_text().strip() != "0"
    except OSError:
        return False


def _is_source_for_itself(family: int, address: Address) -> bool:
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        # This only chooses a route: nothing is sent.
        routed = probe.connect_ex((str(address), 9)) == 0
        return routed and as_address(probe.getsockname()[0]) == address


def addresses_of(host: str) -> tuple[Address, ...]:
    """Return the addresses that `host` stands for without a look-up, if any."""
    address = as_address(host)
    is_local = host == "localhost" or (host.endswith(".localhost") and "*" not in host)
    return _LOCALHOST if is_local else (address,) if address else ()


def is_loopback(host: str) -> bool:
    return any(address.is_loopback for address in addresses_of(host))


def names_of(address: str, rules: Sequence[HostRule]) -> list[str]:
    """Return a loopback address, and the names by which a program may have reached it."""
    names = ("localhost", *(rule.host for rule in rules))
    alike = (name for name in names if as_address(address) in addresses_of(name))
    return list(dict.fromkeys((address, *alike)))


def _names(rule: HostRule, host: str) -> bool:
    if rule.host.startswith("*."):
        return not addresses_of(host) and host.endswith(rule.host[1:])
    return rule.host in ("*", host)


def is_listed(rules: Sequence[HostRule], host: str, port: int) -> bool:
    """Return whether a rule names this port and host, which must be canonical."""
    return any(rule.port in (None, port) and _names(rule, host) for rule in rules)


def check_listed(rules: Sequence[HostRule], host: str, port: int) -> None:
    """Raise RefusedError unless a rule names this port and host."""
    if not is_listed(rules, host, port):
        raise RefusedError(endpoint(host, port), "is not listed")


async def look_up(host: str, port: int) -> list[Address]:
    """Return at least one address for a canonical host, or raise OSError."""
    if literal := addresses_of(host):
        return list(literal)
    entries = await asyncio.get_running_loop().run_in_executor(
        _RESOLVER, socket.getaddrinfo, host, port, socket.AF_UNSPEC, socket.SOCK_STREAM
    )
    found = dict.fromkeys(filter(None, (as_address(str(entry[4][0])) for entry in entries)))
    if not found:
        raise OSError(f"{host} has no address")
    return list(found)


async def named_by_user(host: str, port: int) -> list[Address]:
    """Return the addresses of a brokered host. The user named it, so they may be private."""
    found = await look_up(host, port)
    if allowed := [address for address in found if not address.is_link_local]:
        return allowed
    raise RefusedError(endpoint(found[0], port), "is a link-local address")


async def reachable(rules: Sequence[HostRule], host: str, port: int) -> list[Address]:
    """Return the addresses to connect to. Use these: another look-up could give others.

    An unlisted name is refused before any look-up, since a query can itself carry data out.
    Raises RefusedError, InputError for what is no host, and OSError if the look-up fails.
    """
    host = canonical(host)
    rules = [rule for rule in rules if rule.port in (None, port)]
    listed = {address for rule in rules for address in addresses_of(rule.host)}
    literal = addresses_of(host)
    if exact := [address for address in literal if address in listed]:
        return exact
    check_listed(rules, host, port)
    found = await look_up(host, port)
    if allowed := [a for a in found if a in listed or (is_public(a) and not is_own(a))]:
        return allowed
    origin = "" if literal else f" (the address of {host})"
    kind = "belongs to this machine" if is_public(found[0]) else "is not public"
    raise RefusedError(endpoint(found[0], port), f"{kind}{origin} and is not listed")
