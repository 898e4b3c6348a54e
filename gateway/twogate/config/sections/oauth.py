"""A remote server's `oauth`, as Twogate's users and other agents write it."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from twogate.config.sections.network import split_web_url
from twogate.config.settings import OAuth
from twogate.config.values import Value
from twogate.formats.http import LOOPBACK_NAMES

OAUTH_KEYS = ("oauth", "auth")
SCOPE = re.compile(r"[!#-\[\]-~]+")  # RFC 6749, section 3.3
_KEYS = (
    *("client_id", "client_secret", "scopes", "grant", "issuer", "resource", "audience"),
    *("redirect_uri", "authorization_url", "token_url"),
)
_SPELLINGS = {
    "clientId": "client_id",
    "clientSecret": "client_secret",
    **dict.fromkeys(("callback_port", "callbackPort"), "callback_port"),
    "scope": "scopes",
    "grant_type": "grant",
    "audiences": "audience",
    "redirectUri": "redirect_uri",
    "authorizationUrl": "authorization_url",
    "tokenUrl": "token_url",
}
_NOT_APPLIED = ("tokenParamName", "registrationUrl")
_FOREIGN = (*_SPELLINGS, *_NOT_APPLIED, "enabled", "authServerMetadataUrl")
_CURSORS = ("CLIENT_ID", "CLIENT_SECRET", "scopes")
_GRANTS = ("authorization_code", "client_credentials")
_WELL_KNOWN = re.compile(r"/\.well-known/(oauth-authorization-server|openid-configuration)")


def read_oauth(name: str, section: Value) -> OAuth | None:
    """Read one of `OAUTH_KEYS`. None means that OAuth is switched off for this server."""
    if section.is_text:
        return OAuth() if section.text() == "oauth" or section.flag() else None
    keys: dict[str, Value] = {}
    given = section.section(_CURSORS) if name == "auth" else section.section(_KEYS, also=_FOREIGN)
    for written, value in given.items():
        if written in _NOT_APPLIED:
            value.warn("not applied")
        elif keys.setdefault(key := _own_name(written), value) is not value:
            value.fail(f"`{key}` is given already")
    if "enabled" in keys and not keys["enabled"].flag():
        return None
    grant = keys["grant"].choice(_GRANTS, "grant") if "grant" in keys else _GRANTS[0]
    oauth = OAuth(
        client_id=_line(keys["client_id"]) if "client_id" in keys else "",
        client_secret=_line(keys["client_secret"]) if "client_secret" in keys else "",
        scopes=_names(keys["scopes"]) if "scopes" in keys else None,
        is_service=grant == "client_credentials",
        issuer=_issuer(keys),
        resource=_line(keys["resource"]) if "resource" in keys else "",
        audience=" ".join(_names(keys["audience"])) if "audience" in keys else "",
        redirect_uri=_redirect_uri(keys),
        authorization_url=_url(keys["authorization_url"]) if "authorization_url" in keys else "",
        token_url=_url(keys["token_url"]) if "token_url" in keys else "",
    )
    if oauth.client_secret and not oauth.client_id:
        section.fail("`client_secret` needs its `client_id`")
    if oauth.is_service and not oauth.client_secret:
        section.fail("the grant client_credentials needs `client_id` and `client_secret`")
    for key in ("authorization_url", "token_url"):
        if key in keys and not oauth.names_endpoints:
            keys[key].warn("not applied; give `client_id`, `authorization_url` and `token_url`")
    return oauth


def secret_variables(section: Value) -> dict[str, str]:
    """The environment variables that bring the client's secret, with their values."""
    keys = section.entries() if section.is_mapping else {}
    secrets = (value for key, value in keys.items() if _own_name(key) == "client_secret")
    return {name: text for secret in secrets for name, text in secret.variables().items()}


def _own_name(key: str) -> str:
    return _SPELLINGS.get(key) or (key.lower() if key in _CURSORS else key)


def _line(value: Value) -> str:
    if not (text := value.text().strip()).isprintable():
        value.fail("expected one line of text")  # not quoted back, as it may be the secret
    return text


def _names(value: Value) -> tuple[str, ...]:
    """Read a list of scopes or audiences, or one text that has them between spaces."""
    names = " ".join([value.text()] if value.is_text else value.words()).split()
    if not all(SCOPE.fullmatch(name) for name in names):
        value.expected("names in ASCII, without quotes or backslashes")
    return tuple(dict.fromkeys(names))


def _url(value: Value) -> str:
    parts = split_web_url(url := _line(value))
    if not parts or " " in url or not (parts.scheme == "https" or parts.hostname in LOOPBACK_NAMES):
        value.expected("an https URL, or an http one on loopback")
    return url


def _issuer(keys: Mapping[str, Value]) -> str:
    if "issuer" in keys:
        return _url(keys["issuer"])
    if metadata := keys.get("authServerMetadataUrl"):
        if _WELL_KNOWN.search(url := _url(metadata)):
            return _WELL_KNOWN.sub("", url)
        metadata.warn("not applied; name the authorization server as `issuer`")
    return ""


def _redirect_uri(keys: Mapping[str, Value]) -> str:
    if given := keys.get("redirect_uri"):
        parts = urlsplit(uri := _url(given))
        if parts.scheme != "http" or not parts.port or "{" in uri:
            given.expected("an address on loopback with a port, as http://localhost:7777/callback")
        return uri
    if port := keys.get("callback_port"):
        if port.count() > 65535:
            port.expected("a port, up to 65535")
        return f"http://localhost:{port.count()}/callback"
    return ""
