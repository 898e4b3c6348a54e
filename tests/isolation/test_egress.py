"""Addresses here are data: nothing is connected to, and the resolver is a table."""

import ipaddress
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from twogate.config.settings import HostRule
from twogate.errors import InputError
from twogate.isolation import egress

pytestmark = pytest.mark.anyio

PUBLIC = "93.184.215.14"
NOT_PUBLIC = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.127.255.255 127.0.0.1 127.255.255.254 168.63.129.16
    169.254.0.1 172.16.0.1 172.31.255.255 192.0.0.8 192.0.0.192 192.0.2.1 192.88.99.1 192.168.1.1
    198.19.0.1 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 ::10.0.0.1 ::93.184.215.14 ::ffff:10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1
    64:ff9b:1::1 100::1 2001::1 2001:db8::1 2002:a00:1:: 3fff::1 5f00::1 fc00::1 fd00::1 fe80::1
    fec0::1 ff0e::1
"""
ARE_PUBLIC = """
    9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 192.0.1.1
    198.20.0.0 223.255.255.255 2001:200::1 2606:2800::1 64:ff9b::93.184.215.14 ::ffff:93.184.215.14
"""


@pytest.fixture(autouse=True)
def resolver(monkeypatch):
    class Resolver(dict):
        def __call__(self, host, port, *_):
            self.asked.append(host)
            return [(0, 0, 0, "", (address, port)) for address in self[host]]

    resolver = Resolver()
    resolver.asked = []
    monkeypatch.setattr(socket, "getaddrinfo", resolver)
    monkeypatch.setattr(egress, "is_own", lambda address: False)  # see test_names.py
    return resolver


async def reach(host, *rules, port=443):
    rules = [HostRule(*rule) if isinstance(rule, tuple) else HostRule(rule) for rule in rules]
    return [str(address) for address in await egress.reachable(rules, host, port)]


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
async def test_a_special_address_is_refused_until_it_is_listed(address, resolver):
    assert not egress.is_public(ipaddress.ip_address(address))
    resolver["a.test"] = [address]
    plain = egress.canonical(address)
    for host in (address, "a.test"):
        with pytest.raises(egress.RefusedError) as refusal:
            await reach(host, "*", "a.test")
        assert refusal.value.target == egress.endpoint(plain, 443)
        assert await reach(host, "a.test", (plain, 443)) == [plain]


@pytest.mark.parametrize("address", ARE_PUBLIC.split())
async def test_the_neighbours_of_special_ranges_are_public(address):
    assert egress.is_public(ipaddress.ip_address(address))
    assert await reach(address, "*") == [egress.canonical(address)]


@given(st.ip_addresses())
def test_nothing_is_public_that_python_knows_to_be_special(address):
    carried = egress.as_address(str(address))
    assert not egress.is_public(address) or (carried.is_global and not carried.is_multicast)


@pytest.mark.parametrize(
    ("host", "rule"),
    [
        ("b.test", "a.test"),
        ("x.a.test", "a.test"),
        ("a.test.b.test", "a.test"),
        ("a.test", "*.a.test"),
        ("xa.test", "*.a.test"),
        ("a.test", ("a.test", 80)),
        ("a.test", ("*", 80)),
        ("a.test", PUBLIC),
        (PUBLIC, "a.test"),
        ("localhost", "*"),
        ("localhost", ("127.0.0.1", 80)),
    ],
)
async def test_an_unlisted_host_is_refused_without_a_look_up(host, rule, resolver):
    with pytest.raises(egress.RefusedError):
        await reach(host, rule)
    assert resolver.asked == []


@pytest.mark.parametrize("rule", ["*", "*.test", "*.a.test", "x.a.test", ("x.a.test", 443)])
async def test_a_listed_name_gives_only_its_public_addresses(rule, resolver):
    resolver["x.a.test"] = ["10.0.0.1", PUBLIC, "::1", PUBLIC]
    assert await reach("X.a.Test.", rule) == [PUBLIC]
    assert resolver.asked == ["x.a.test"]


async def test_localhost_is_never_left_to_the_resolver(resolver):
    assert await reach("localhost", "127.0.0.1") == ["127.0.0.1"]
    assert await reach("::1", "localhost") == ["::1"]
    assert resolver.asked == []


async def test_a_name_without_addresses_is_no_refusal(resolver):
    resolver["a.test"] = []
    with pytest.raises(OSError, match="no address"):
        await reach("a.test", "a.test")


@given(st.ip_addresses(v=4))
def test_every_spelling_of_an_address_is_that_address(address):
    a, b, *_ = address.packed
    number = int(address)
    octal = ".".join(f"0{part:o}" for part in address.packed)
    for host in (f"{number}", f"0X{number:X}", f"{a}.{b}.{number & 0xFFFF}", octal):
        assert egress.canonical(host) == str(address)
    assert egress.canonical(f"::FFFF:{address}") == egress.canonical(f"{address}.") == str(address)


@pytest.mark.parametrize(
    "host",
    [
        *("", ".", ".a.test", "x..a.test", "a.test..", "x" * 64 + ".a.test", "x." * 130 + "a.test"),
        *("b.test\0.a.test", "b.test .a.test", "b.test\\.a.test", "b.test/.a.test", "a.test\n"),
        *("\u212a.a.test", "b\u3002a.test", "*.a.test", "%61.test", "fe80::1%lo", "::1%.a.test"),
        *("1.2.3.4.5", "256.0.0.1", "a.1", "127.0.0.1 x", "09.0.0.1"),
    ],
)
async def test_what_is_no_host_never_reaches_the_resolver(host, resolver):
    with pytest.raises(InputError, match="not a valid host"):
        await reach(host, "*", "*.a.test")
    assert resolver.asked == []
