"""The user's `http.*` settings for one URL."""

import contextlib
import os
import re
import ssl
import time
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from twogate.credentials.outside import Outside
from twogate.credentials.user_config import UserConfig
from twogate.errors import GatewayError
from twogate.formats.git_url import GitUrl, parse_git_url
from twogate.isolation import git, git_config
from twogate.isolation.network.roots import Roots

_VARIABLES = {
    "sslcainfo": "GIT_SSL_CAINFO",
    "sslcapath": "GIT_SSL_CAPATH",
    "sslcert": "GIT_SSL_CERT",
    "sslkey": "GIT_SSL_KEY",
}
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):\s*([ -~]+?)\s*", re.A)


def _closeness(pattern: str | None, url: GitUrl) -> tuple[int, int] | None:
    """Return how well a subsection fits a URL, as git ranks them, or None if it does not."""
    if pattern is None:
        return 0, 0
    with contextlib.suppress(ValueError):
        parts = urlsplit(pattern)
        port = parts.port or GitUrl(parts.scheme, "").port_or_usual
        host, path = parts.hostname or "", unquote(parts.path).rstrip("/")
        labels = (r"[^.]+" if each == "*" else re.escape(each) for each in host.split("."))
        is_server = (parts.scheme, port) == (url.scheme, url.port_or_usual)
        is_below = f"{unquote(url.path)}/".startswith(f"{path}/")
        if is_server and is_below and re.fullmatch(r"\.".join(labels), url.host):
            return len(host), len(path)
    return None


class UrlSettings:
    """A file counts only if the agent cannot write it."""

    def __init__(self, outside: Outside, config: UserConfig, url: GitUrl) -> None:
        self._outside, self._config, self._url = outside, config, url

    def _all(self, name: str) -> Iterator[str]:
        """git passes over a setting that fits less well than an earlier one."""
        best = (0, 0)
        for entry in self._config.entries:
            if (entry.section, entry.name) == ("http", name):
                fit = _closeness(entry.subsection, self._url)
                if fit is not None and fit >= best:
                    best = fit
                    yield entry.value or ""

    def get(self, name: str) -> str | None:
        values = [None, *self._all(name)]
        return self._outside.env.get(_VARIABLES.get(name, "")) or values[-1]

    def file(self, name: str) -> str | None:
        path = os.path.expanduser(self.get(name) or "")
        return path if self._outside.is_users_file(path) else None

    @property
    def proxy(self) -> str | None:
        """None leaves it to the user's variables, and "" means none."""
        for entry in reversed(self._config.entries):
            if entry.key == "remote.*.proxy":
                urls = self._config.all(
                    *(f"remote.{entry.subsection}.{k}url" for k in ("", "push"))
                )
                if self._url in map(parse_git_url, urls):
                    return entry.value
        return self.get("proxy")

    def headers(self) -> list[tuple[str, str]]:
        """Return those of `http.extraHeader` and `http.cookieFile`."""
        found: list[tuple[str, str]] = []
        for value in self._all("extraheader"):
            if not value:
                found = []
            elif header := _HEADER.fullmatch(value):
                found.append((header[1], header[2]))
        cookies = "; ".join(self._cookies())
        return [*found, ("Cookie", cookies)] if cookies else found

    def _cookies(self) -> Iterator[str]:
        text = (git.start_of(file, 1 << 20) or b"") if (file := self.file("cookiefile")) else b""
        for line in text.decode("latin-1").splitlines():
            match line.removeprefix("#HttpOnly_").split("\t"):
                case [domain, below, path, secure, expiry, name, value] if expiry.isdecimal():
                    host, domain = self._url.host, domain.lstrip(".").lower()
                    is_host = host == domain or (below == "TRUE" and host.endswith(f".{domain}"))
                    is_safe = secure != "TRUE" or self._url.scheme == "https"
                    is_live = not 0 < int(expiry) < time.time()
                    if is_host and is_safe and is_live and f"{self._url.path}/".startswith(path):
                        yield f"{name}={value}"

    def tls(self, roots: Roots, *, as_user: bool, password: str = "") -> ssl.SSLContext:
        """Return the context for this server. `as_user` adds the client's certificate."""
        if self.get("pinnedpubkey"):
            raise GatewayError("git's http.pinnedPubkey is set, which the gateway cannot check")
        verify = self.get("sslverify")
        is_unchecked = verify is not None and not git_config.is_true(verify)
        is_unchecked |= "GIT_SSL_NO_VERIFY" in self._outside.env
        bundle, folder = self.file("sslcainfo"), self.file("sslcapath")
        certificate = self.file("sslcert") if as_user else None
        if not (is_unchecked or bundle or folder or certificate):
            return roots.context
        context = roots.new_context()
        if is_unchecked:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        try:
            if bundle or folder:
                context.load_verify_locations(bundle, folder)
            if certificate:
                # Without a function here, OpenSSL would ask on the gateway's terminal.
                context.load_cert_chain(certificate, self.file("sslkey"), lambda: password)
        except OSError as error:
            raise GatewayError(
                "a file of git's http.sslCAInfo, sslCert or sslKey is missing, locked, or not PEM"
            ) from error
        # As curl does: the user may trust a server's own certificate, or an old root.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context
