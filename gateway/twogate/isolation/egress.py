"""Which hosts a profile reaches. The proxy and `fetch_url` both ask here."""

import asyncio
import ipaddress
import socket
from collections.abc import Sequence

from twogate.config.settings import HostRule
from twogate.errors import TwogateError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

ANY_PUBLIC_HOST = (HostRule("*"),)
_LOCALHOST = (ipaddress.ip_address("127.0.0.1"), ipaddress.ip_address("::1"))
_CARRY_IPV4 = (ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("::/96"))


class RefusedError(TwogateError):
    """The profile does not reach `target`. Listing that very text would lift the block."""

    def __init__(self, target: str, why: str) -> None:
        super().__init__(f"{target} {why}")
        self.target = target


def endpoint(host: object, port: int) -> str:
    return f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"


def as_address(host: str) -> Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        if address.is_site_local:
            return False
        if any(address in network for network in _CARRY_IPV4):
            return is_public(ipaddress.IPv4Address(int(address) & 0xFFFFFFFF))
        if address.sixtofour:
            return is_public(address.sixtofour)
    return address.is_global and not address.is_multicast


def addresses_of(host: str) -> tuple[Address, ...]:
    """What `host` stands for without a look-up, if anything."""
    address = as_address(host)
    return _LOCALHOST if host == "localhost" else (address,) if address else ()


def _names(rule: HostRule, host: str) -> bool:
    if rule.host.startswith("*."):
        return not addresses_of(host) and host.endswith(rule.host[1:])
    return rule.host in ("*", host)


def check_listed(rules: Sequence[HostRule], host: str, port: int) -> None:
    if not any(rule.port in (None, port) and _names(rule, host) for rule in rules):
        raise RefusedError(endpoint(host, port), "is not listed")


async def look_up(host: str, port: int) -> list[Address]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except UnicodeError as error:
        raise OSError(f"{host} is not a valid host name") from error
    return list(dict.fromkeys(filter(None, (as_address(str(entry[4][0])) for entry in found))))


async def reachable(rules: Sequence[HostRule], host: str, port: int) -> list[Address]:
    """The addresses to connect to. Looking the name up again could give others.

    An unlisted name is refused before any look-up, since a query can itself carry data out.
    """
    host = host.lower().removesuffix(".")
    rules = [rule for rule in rules if rule.port in (None, port)]
    listed = {address for rule in rules for address in addresses_of(rule.host)}
    literal = addresses_of(host)
    if exact := [address for address in literal if address in listed]:
        return exact
    check_listed(rules, host, port)
    found = literal or await look_up(host, port)
    if allowed := [address for address in found if address in listed or is_public(address)]:
        return allowed
    origin = "" if literal else f" (the address of {host})"
    raise RefusedError(endpoint(found[0], port), f"is not public{origin} and is not listed")
