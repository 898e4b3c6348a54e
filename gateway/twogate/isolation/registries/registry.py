"""One package registry, and which requests are downloads from it."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

from twogate.config.sections.network import host_rule, split_web_url
from twogate.config.settings import HostRule
from twogate.isolation.toolchains import Protocol
from twogate.masking.known_values import is_secret

_PORTS = {"http": 80, "https": 443}
_UNKNOWN = Protocol("(?!)", "(?!)")


@dataclass(frozen=True, repr=False)
class Login:
    """What a package manager would send to show who the user is."""

    headers: tuple[tuple[str, str], ...] = ()
    secrets: tuple[str, ...] = ()
    path: str = ""
    """The registry's path as the user wrote it, if that holds a token."""
    query: str = ""

    @property
    def to_mask(self) -> list[str]:
        """Masking a word such as `admin` would spoil every package that holds it."""
        return [secret for secret in self.secrets if is_secret("password", secret)]

    @classmethod
    def basic(cls, user: str, password: str) -> "Login":
        pair = base64.b64encode(f"{user}:{password}".encode(errors="replace")).decode()
        # Some services take the token as the user's name.
        secret = user if password in ("", "x-oauth-basic") else password
        return cls((("Authorization", f"Basic {pair}"),), (secret, pair))


@dataclass(frozen=True)
class Registry:
    scheme: str
    rule: HostRule
    path: str
    """As in a URL. It ends in a slash."""
    protocol: Protocol = _UNKNOWN
    login: Login | None = None
    is_verified: bool = True
    """False if the user has its certificate go unchecked."""
    placeholders: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def at(cls, url: str) -> "Registry | None":
        """Return the registry at an http or https URL, of which nothing more is known."""
        parts = split_web_url(url) if url.isprintable() else None
        rule = parts and host_rule(parts.hostname or "")
        if not (parts and rule) or re.search(r"[*${}\s]", rule.host + parts.path):
            return None
        place = HostRule(rule.host, parts.port or _PORTS[parts.scheme])
        return cls(parts.scheme, place, parts.path.rstrip("/") + "/")

    @property
    def url(self) -> str:
        """The one spelling that is shown, recorded and granted."""
        place = str(self.rule).removesuffix(f":{_PORTS[self.scheme]}")
        return f"{self.scheme}://{place}{self.path}"

    def below(self, path: str) -> str | None:
        """Return what follows the registry's path in a decoded one, if that lies under it."""
        own = unquote(self.path)
        return path[len(own) :] if f"{path}/".startswith(own) else None

    def is_file(self, path: str) -> bool:
        return bool(re.search(rf"(?:{self.protocol.files})\Z", path))

    def is_download(self, path: str) -> bool:
        """Whether a GET of this path fetches one of its packages, or what describes them."""
        if ";" in path or "\\" in path:
            return False
        if (rest := self.below(path)) is not None and re.fullmatch(self.protocol.index, rest):
            return True
        folder = self.protocol.index_folder
        top = re.sub(rf"(?<=/){folder}\Z", "", unquote(self.path)) if folder else unquote(self.path)
        return path.startswith(top) and self.is_file(path)

    def is_query(self, path: str) -> bool:
        rest, pattern = self.below(path), self.protocol.queries
        return bool(pattern and rest and re.fullmatch(pattern, rest))
