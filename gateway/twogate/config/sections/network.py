"""Values that several sections take: hosts, ports, URLs and signing secrets."""

import base64
import binascii
import ipaddress
import re
from urllib.parse import SplitResult, urlsplit

from twogate.config.settings import HostRule
from twogate.config.values import Value

_ENTRY = re.compile(r"(?:\[(?P<address>[^\]]+)\]|(?P<name>[^:\[\]]+))(?::(?P<port>[0-9]{1,9}))?")
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
# Resolvers read 127.1 and 0x7f000001 as addresses, so they cannot pass for names.
_ENDS_IN_NUMBER = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)$")
_FORMS = 'a host such as example.com, "*.example.com:443", 127.0.0.1:5432 or "[::1]:5432"'


def read_host_rule(value: Value) -> HostRule:
    """Read a host, a `*.name` or an address, with or without a port."""
    text = value.word().strip()
    if "://" in text:  # not quoted back, as it may hold a password
        value.fail("expected a host, got a URL; write only its host, or host:port")
    if "/" in text:
        value.expected("one host, without a path or an address range")
    if text in ("host", "none"):
        value.fail(f"{value.shown} is not a host; write it without the list's brackets")
    rule = host_rule(text) or value.expected(_FORMS)
    if rule.port is not None:
        _port(rule.port, value)
    return rule


def host_rule(text: str) -> HostRule | None:
    """Return the rule that a text stands for, if any. Its port may be out of range."""
    if address := _address(text):
        return HostRule(address)
    if not (entry := _ENTRY.fullmatch(text)):
        return None
    name = entry["name"]
    host = (_address(name) or _pattern(name)) if name else _address(entry["address"])
    return HostRule(host, int(entry["port"]) if entry["port"] else None) if host else None


def read_port(value: Value) -> int:
    """Read a port from 1 to 65535."""
    return _port(value.count(), value)


def split_web_url(text: str) -> SplitResult | None:
    """The parts of an http or https URL that has a host and a usable port, or else None."""
    try:
        url = urlsplit(text)
        return url if url.scheme in ("http", "https") and url.hostname and url.port != 0 else None
    except ValueError:
        return None


def private_url(value: Value) -> str:
    """Read an http or https URL. An error does not quote it, since it may hold a secret."""
    text = value.word().strip()
    if not split_web_url(text) or not text.isprintable():
        value.fail("expected an http or https URL")
    return text


def signing_secret(value: Value) -> bytes:
    """Read the key that signs requests: plain text, or `whsec_` and base64."""
    text = value.word().strip()
    if not text.startswith("whsec_"):
        return text.encode()
    try:
        key = base64.b64decode(text.removeprefix("whsec_"), validate=True)
    except binascii.Error:
        value.fail("what follows whsec_ is not base64")
    return key or value.fail("nothing follows whsec_")


def _port(number: int, value: Value) -> int:
    if not 1 <= number <= 65535:
        value.expected("a port from 1 to 65535")
    return number


def _address(text: str) -> str | None:
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        return None


def _pattern(text: str) -> str | None:
    if text == "*":
        return text
    wildcard = "*." if text.startswith("*.") else ""
    name = text.removeprefix(wildcard)
    if not name.isascii():
        import idna  # Python's own codec is IDNA 2003, which turns faß.de into another host

        try:
            name = idna.encode(name, uts46=True).decode()
        except UnicodeError:
            return None
    name = name.lower().removesuffix(".")
    valid = len(name) <= 253 and _NAME.fullmatch(name) and not _ENDS_IN_NUMBER.search(name)
    return wildcard + name if valid else None
