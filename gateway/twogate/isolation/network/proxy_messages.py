"""Parses requests to the proxy, and builds the messages that it passes on. It does no I/O."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote, unquote

import h11

from twogate.errors import InputError
from twogate.isolation import egress

_Head = h11.Request | h11.Response | h11.InformationalResponse

_PORTS = {"http": 80, "https": 443}
_URL = re.compile(r"(?P<scheme>https?)://(?P<authority>[^/?#]*)(?P<path>[^#]*)(?:#.*)?", re.I)
_AUTHORITY = re.compile(
    r"(?:\[(?P<address>[^\]]*:[^\]]*)\]|(?P<name>[^:\[\]]+))(?::(?P<port>[0-9]{0,5}))?"
)
_UNCLEAR = re.compile(r"[/\\]\.\.?(?:[/\\;]|$)|[\x00-\x1f\x7f]")
_FRAMING = frozenset({b"content-length", b"transfer-encoding"})
_NOT_PASSED_ON = frozenset({b"connection", b"host", b"keep-alive", b"te", b"trailer", b"upgrade"})


@dataclass(frozen=True)
class Target:
    """Where a request to the proxy wants to go."""

    host: str
    port: int
    scheme: str | None = None
    """None for a tunnel."""
    path: str = ""

    def __str__(self) -> str:
        return egress.endpoint(self.host, self.port)


def target_of(request: h11.Request) -> Target:
    """Read the target from the request line, ignoring the Host header. Raises InputError."""
    framing, text = _framing(request), request.target.decode("ascii")
    if request.method == b"CONNECT":
        if any(value != b"0" for value in framing.values()):
            raise InputError("CONNECT takes no body")
        return Target(*_host_and_port(text, 0))
    if not (url := _URL.fullmatch(text)):
        raise InputError("expected CONNECT or a whole http:// URL")
    is_of_server = request.method == b"OPTIONS" and not url["path"]
    return replace(target_at(text), path="*") if is_of_server else target_at(text)


def target_at(url: str) -> Target:
    """Read a whole URL, as a redirect gives it. Raises InputError."""
    if not (found := _URL.fullmatch(url)):
        raise InputError("expected a whole http:// or https:// URL")
    scheme, path = found["scheme"].lower(), quote(found["path"], string.punctuation)
    host, port = _host_and_port(found["authority"], _PORTS[scheme])
    return Target(host, port, scheme, path if path.startswith("/") else f"/{path}")


def target_within(scheme: str, names: Sequence[str], port: int, request: h11.Request) -> Target:
    """Read a request on a connection to one server. It can only choose among that one's `names`."""
    _framing(request)
    path = request.target.decode("ascii").partition("#")[0]
    if request.method == b"CONNECT" or not path.startswith("/"):
        raise InputError("expected a path that starts with /")
    given = _AUTHORITY.fullmatch(dict(request.headers).get(b"host", b"").decode("latin-1").lower())
    name = (given["address"] or given["name"]) if given else ""
    return Target(name if name in names else names[0], port, scheme, path)


def resolved(target: str) -> tuple[str, str]:
    """Return a request's target without `.` and `..`, and its path as a server will read it.

    Raises InputError if servers differ on where it leads.
    """
    path, mark, query = target.partition("?")
    kept: list[str] = []
    for segment in path.split("/")[1:]:
        if unquote(segment) == "..":
            del kept[-1:]
        elif unquote(segment) != ".":
            kept.append(segment)
    path = "/" + "/".join(kept)
    decoded = unquote(path)
    if _UNCLEAR.search(unquote(decoded)):
        raise InputError("the path has an encoded `..` or a control character")
    return path + mark + query, re.sub("/+", "/", decoded)


def _framing(request: h11.Request) -> dict[bytes, bytes]:
    framing = {name: value for name, value in request.headers if name in _FRAMING}
    if len(framing) > 1:
        raise InputError("a request cannot have both Content-Length and Transfer-Encoding")
    return framing


def _host_and_port(authority: str, default_port: int) -> tuple[str, int]:
    if "@" in authority:  # not quoted back, as it may hold a password
        raise InputError("a user name or password belongs in a header, not before the host")
    if not (parts := _AUTHORITY.fullmatch(authority)):
        raise InputError("expected host:port")
    port = int(parts["port"] or default_port)
    if not 0 < port < 65536:
        raise InputError("expected a port from 1 to 65535")
    return egress.canonical(parts["address"] or parts["name"]), port


def onward_request(request: h11.Request, target: Target) -> h11.Request:
    """Return the request to send to the server, without the headers meant for the proxy."""
    host = (b"Host", str(target).removesuffix(f":{_PORTS[target.scheme or 'http']}").encode())
    hop = _upgrade(request) if request.http_version >= b"1.1" else []
    headers = [host, *end_to_end(request), *(hop or [(b"Connection", b"close")])]
    return h11.Request(method=request.method, target=target.path, headers=headers)


def onward_response(
    response: h11.Response | h11.InformationalResponse,
) -> h11.Response | h11.InformationalResponse:
    """Return the response to send to the client, without the headers meant for the proxy."""
    headers = end_to_end(response) + (_upgrade(response) if response.status_code == 101 else [])
    return type(response)(status_code=response.status_code, reason=response.reason, headers=headers)


def _options(head: _Head) -> set[bytes]:
    values = (value for name, value in head.headers if name == b"connection")
    return {option.strip() for value in values for option in value.lower().split(b",")}


def end_to_end(head: _Head) -> list[tuple[bytes, bytes]]:
    # Without its framing, a body would be read as the next message.
    dropped = _NOT_PASSED_ON | (_options(head) - _FRAMING)
    return [
        (name, value)
        for name, value in head.headers.raw_items()
        if name.lower() not in dropped and not name.lower().startswith(b"proxy-")
    ]


def _upgrade(head: _Head) -> list[tuple[bytes, bytes]]:
    offers = [(b"Upgrade", value) for name, value in head.headers if name == b"upgrade"]
    return [(b"Connection", b"Upgrade"), *offers] if offers and b"upgrade" in _options(head) else []
