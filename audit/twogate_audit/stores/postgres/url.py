"""Tells a PostgreSQL URL's passwords from what may be shown. It is split as libpq splits it."""

import re
from urllib.parse import unquote

_URL = re.compile(
    r"(?P<scheme>postgres(?:ql)?://)(?:(?P<user>[^:@/]*)(?::(?P<password>[^@/]*))?@)?"
    r"(?P<hosts>(?:(?:\[[^\]@/]*\]|[^\[:@/?,]*)(?::[0-9]*)?(?:,|(?=[/?])|\Z))+)"
    r"(?P<name>/[^?@]*)?(?:\?(?P<options>[^=&@]+=[^&]*(?:&[^=&@]+=[^&]*)*))?"
)


def is_url(text: str) -> bool:
    """Return whether it is a URL in which no part of a password can pass for a host or a name."""
    return text.isprintable() and _URL.fullmatch(text) is not None


def shown(url: str) -> str:
    """Return the URL without its user, password and options."""
    parts = _URL.fullmatch(url)
    return f"{parts['scheme']}{parts['hosts']}{parts['name'] or ''}" if parts else "PostgreSQL"


def passwords(url: str) -> list[str]:
    """Return the URL's passwords, each as written and percent-decoded."""
    if (parts := _URL.fullmatch(url)) is None:
        return [url]
    options = (option.partition("=") for option in (parts["options"] or "").split("&"))
    found = [parts["password"], *(v for k, _, v in options if unquote(k).endswith("password"))]
    return list(dict.fromkeys(form for one in found if one for form in (one, unquote(one))))
