"""Turns a URL or a host into a `connect` action."""

from typing import TYPE_CHECKING

from twogate.errors import InputError
from twogate.formats.text import shorten
from twogate.isolation import egress
from twogate.model import Action

if TYPE_CHECKING:
    import httpx2

_PORTS = {"http": 80, "https": 443}


def parse_url(text: str) -> "httpx2.URL":
    """Parse with the library that will fetch it, so that the policy and the client see one host."""
    import httpx2

    try:
        url = httpx2.URL(text)
        if url.scheme in _PORTS and url.raw_host and (url.port is None or 0 < url.port < 65536):
            return url
    except (httpx2.InvalidURL, ValueError):
        pass
    raise InputError(f"expected an http or https URL with a host, got {shorten(text, 200)!r}")


def connect_action(url: "httpx2.URL") -> Action:
    """Return the action for a URL from `parse_url`."""
    return host_action(url.raw_host.decode("ascii"), url.port or _PORTS[url.scheme])


def host_action(host: str, port: int) -> Action:
    return Action("connect", {"host": egress.canonical(host), "port": port})
