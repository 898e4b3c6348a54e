"""The `serve` section."""

import re
from urllib.parse import urlsplit

from twogate.config.sections.network import private_url
from twogate.config.sections.oauth import SCOPE
from twogate.config.settings import OidcSettings, ServeSettings
from twogate.config.values import Value
from twogate.formats.http import LOOPBACK_NAMES
from twogate.model import Role

_PERIODS = {"s": 1, "min": 60, "h": 3600}


def read_serve(section: Value) -> ServeSettings:
    return section.read_as(
        ServeSettings,
        url=_origin,
        oidc=_oidc,
        metrics_port=_port,
        rate_limit=_rate,
        drain=Value.duration,
    )


def is_safe_source(url: str) -> bool:
    """Whether the URL is https or on loopback, so that keys from it cannot be altered."""
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK_NAMES)


def _port(value: Value) -> int:
    if not re.fullmatch("[0-9]{1,5}", digits := value.text().strip()) or int(digits) > 65535:
        value.expected("a port, up to 65535")
    return int(digits)


def _rate(value: Value) -> tuple[int, int]:
    found = re.fullmatch(r"([1-9][0-9]{0,8}) */ *([a-z]+)", value.text().strip().lower())
    if not found or found[2] not in _PERIODS:
        value.expected("a rate above 0, such as 10/s, 600/min or 5000/h")
    return int(found[1]), _PERIODS[found[2]]


def _origin(value: Value) -> str:
    url = urlsplit(private_url(value).lower())
    if url.path.strip("/") or url.query or url.fragment or "@" in url.netloc:
        value.fail("expected only a scheme, a host and a port, such as https://gate.example.com")
    usual_port = ":443" if url.scheme == "https" else ":80"
    return f"{url.scheme}://{url.netloc.removesuffix(usual_port)}"


def _issuer(value: Value) -> str:
    if not is_safe_source(url := private_url(value)):
        value.fail("an issuer that is not on loopback needs https")
    return url


def _roles(section: Value) -> dict[Role, tuple[str, ...]]:
    found = section.fields({role.value: Value.words for role in Role})
    return {Role(role): groups for role, groups in found.items()}


def _scope(value: Value) -> str:
    if not SCOPE.fullmatch(scope := value.word()):
        value.expected("one scope, in ASCII with no space, quote or backslash")
    return scope


def _oidc(section: Value) -> OidcSettings:
    return section.read_as(
        OidcSettings, issuer=_issuer, roles=_roles, scopes=lambda value: value.each(_scope)
    )
