"""Keeps the URLs and tokens that an LFS server hands out, and gives the sandbox a stand-in."""

import json
import re
import secrets
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from twogate.credentials.git_http.logins import Login
from twogate.errors import GatewayError
from twogate.formats.git_url import Direction, GitUrl
from twogate.model import JsonObject

HOST = "lfs.twogate.invalid"
"""The proxy itself answers for it."""
API = "API"
_MOST = 50_000
_FRAMING = ("host", "connection", "content-length", "transfer-encoding")
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+: [!-~]([ -~]*[!-~])?", re.A)


@dataclass(frozen=True)
class Ticket:
    """It serves only a sandbox that has this access to the remote."""

    remote: GitUrl
    direction: Direction
    method: str
    """The one that may be used, or `API` for a whole LFS server."""
    server: GitUrl | None
    """For a remote over SSH, the LFS server that has issued it."""
    href: str = field(repr=False)
    headers: tuple[tuple[str, str], ...] = field(repr=False)


_issued: dict[str, Ticket] = {}


def issue(
    action: Any, remote: GitUrl, direction: Direction, method: str, server: GitUrl | None = None
) -> JsonObject:
    """Return what the sandbox gets in place of a server's `href` and `header`."""
    try:
        parts, given = urlsplit(action["href"]), dict(action.get("header") or {})
        headers = {k: v.strip() for k, v in given.items() if _HEADER.fullmatch(f"{k}: {v.strip()}")}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise GatewayError("the LFS server's answer is malformed") from None
    if parts.username is not None:
        login = Login.basic(unquote(parts.username), unquote(parts.password or ""))
        headers = {"Authorization": login.authorization} | headers
    href = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()
    kept = tuple(each for each in headers.items() if each[0].lower() not in _FRAMING)
    _issued[key := secrets.token_hex(16)] = Ticket(remote, direction, method, server, href, kept)
    if len(_issued) > _MOST:
        del _issued[next(iter(_issued))]
    shown = {name: action[name] for name in ("expires_in", "expires_at") if name in action}
    framing = {
        name: value for name, value in headers.items() if name.lower() == "transfer-encoding"
    }
    return shown | {"href": f"http://{HOST}/{key}", "header": framing}


def find(key: str) -> Ticket | None:
    return _issued.get(key)


def for_ssh(url: GitUrl, direction: Direction, answer: bytes) -> bytes:
    """Return what the sandbox gets in place of the output of `git-lfs-authenticate`."""
    try:
        action = json.loads(answer)
    except ValueError:
        action = None
    return json.dumps(issue(action, url, direction, API)).encode()
