"""One package manager's settings and variables, read for its registries and its proxy."""

import base64
import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from urllib.parse import quote, unquote, urlsplit

from twogate.isolation import egress
from twogate.isolation.registries.registry import Login, Registry
from twogate.isolation.toolchains import Registries
from twogate.isolation.url_logins import PLACEHOLDER, without_channel_token, without_logins

_URL = re.compile(r"(?:([\w.-]+)=)?(?:sparse\+)?(https?://(?:[^\s/]*@)?[^\s,|]+)")
_REFERENCE = re.compile(r"\$\{(?:env\.)?([\w.]+)(?:\?|:?-([^}]*))?\}|\A\$([A-Za-z_]\w*)\Z")
_PAIR = re.compile(r"[^:]*:.*", re.S)


def _plain(name: str) -> str:
    """Return a registry's name as a variable would spell it. The start of a URL stays."""
    return name if "//" in name else re.sub(r"\W", "_", name).upper()


def _decoded(text: str) -> str:
    with contextlib.suppress(ValueError):
        return base64.b64decode(text, validate=True).decode()
    return ""


class ToolSettings:
    """Addresses come from `files` and `trusted` alone. A login may be in any variable of `env`."""

    def __init__(
        self,
        keys: Registries,
        files: Sequence[tuple[str, str]],
        trusted: Mapping[str, str],
        env: Mapping[str, str],
    ) -> None:
        self._keys, self._files, self._trusted, self._env = keys, files, trusted, env
        self._used: dict[str, str] = {}
        """A placeholder for each variable that a setting takes a login from."""

    def _values(self, pattern: str, env: Mapping[str, str]) -> Iterator[tuple[list[str], str]]:
        """Yield each match's groups and its value, variables first since they win."""
        is_match = re.compile(pattern or "(?!)", re.I).fullmatch
        for key, value in (*((f"${name}", value) for name, value in env.items()), *self._files):
            if (found := is_match(key)) and (value := self._filled(value, env)):
                yield [group for group in found.groups() if group] or [""], value

    def _filled(self, value: str, env: Mapping[str, str]) -> str:
        """Put variables and other settings in. A value that lacks one is as good as unset."""
        known, lacking = {**dict(self._files), **env}, []

        def value_of(found: re.Match[str]) -> str:
            name = found[1] or found[3]
            if name in env and env is self._env:
                self._used[name] = PLACEHOLDER
            given = known.get(name) or env.get(f"ORG_GRADLE_PROJECT_{name}") or found[2]
            # A password may look like a variable.
            if given is None and found[1]:
                lacking.append(name)
            return found[0] if given is None else given

        filled = _REFERENCE.sub(value_of, value)
        return "" if lacking else filled

    def _by_name(self, pattern: str) -> dict[str, str]:
        found = [(_plain(names[0]), value) for names, value in self._values(pattern, self._env)]
        return dict(reversed(found))

    def logins(self) -> dict[str, Login]:
        """Return each login by the name of its registry, or by the start of its URL."""
        keys, found = self._keys, {}
        passwords = {n: _decoded(v) for n, v in self._by_name(keys.encoded_password).items()}
        passwords |= self._by_name(keys.password)
        users = self._by_name(keys.user)
        for name in passwords.keys() | users.keys():
            if passwords.get(name) or len(users.get(name, "")) >= 16:
                found[name] = Login.basic(users.get(name, ""), passwords.get(name, ""))
        for name, pair in self._by_name(keys.user_and_password).items():
            user, _, password = (pair if _PAIR.fullmatch(pair) else _decoded(pair)).partition(":")
            found[name] = Login.basic(user, password)
        for name, token in self._by_name(keys.token).items():
            header = ("Authorization", keys.token_scheme + token)
            found[name] = Login((header,), (token.rpartition(" ")[2],))
        values = self._by_name(keys.header_value)
        for name, field in self._by_name(keys.header).items():
            if (value := values.get(name)) and re.fullmatch(r"[\w-]+", field, re.A):
                found[name] = Login(((field, value),), (value.rpartition(" ")[2],))
        return {
            name: login
            for name, login in found.items()
            if all(value.isascii() and value.isprintable() for _, value in login.headers)
        }

    def registries(self) -> Iterator[Registry]:
        """Yield the registries, each with the login that its URL or its name gives it."""
        logins, keys = self.logins(), self._keys
        named = [
            (found[1] or names[0], found[2])
            for names, value in self._values(keys.address, self._trusted)
            for found in _URL.finditer(value)
        ]
        if "" in logins and keys.default and all(name for name, _ in named):
            named.append(("", keys.default))
        for name, url in named:
            if registry := self._registry(name, url):
                yield replace(registry, login=registry.login or logins.get(_plain(name)))

    def bound_to_urls(self) -> Iterator[Registry]:
        """Yield a registry for each login that names its own URL. A project may name the same."""
        for name, login in self.logins().items():
            host = urlsplit(name).hostname if re.fullmatch(r"(https?:)?//[^\[\]]+", name) else ""
            scheme = "http:" if egress.is_loopback(host or "") else "https:"
            url = scheme + name if name.startswith("//") else name
            if host and (registry := self._registry("", url)):
                yield replace(registry, login=login)

    def _registry(self, name: str, url: str) -> Registry | None:
        keys = self._keys
        bare = without_logins(without_channel_token(url) if keys.tokens_in_paths else url)
        if not (bare and (registry := Registry.at(bare)) and (written := Registry.at(url))):
            return None
        parts, login = urlsplit(url), None
        if parts.username or parts.password:
            login = Login.basic(unquote(parts.username or ""), unquote(parts.password or ""))
        elif written.path != registry.path:
            hidden = set(written.path.split("/")) - {"t", *registry.path.split("/")}
            login = Login(secrets=tuple(hidden), path=written.path)
        elif parts.query.isascii() and parts.query:
            values = (pair.rpartition("=")[2] for pair in parts.query.split("&"))
            login = Login(secrets=tuple(values), query=parts.query)
        names = {"name": name, "NAME": _plain(name), "placeholder": PLACEHOLDER}
        filled = {key.format(**names): v.format(**names) for key, v in keys.placeholders.items()}
        return replace(
            registry,
            protocol=keys.protocol,
            login=login,
            is_verified=self._is_verified(name, registry),
            placeholders=self._used | (filled if name[:1].isalpha() else {}),
        )

    def _is_verified(self, name: str, registry: Registry) -> bool:
        unverified = {"false", registry.rule.host, str(registry.rule)}
        return not any(
            names[0] in ("", name) and unverified & set(value.lower().split())
            for names, value in self._values(self._keys.unverified, self._trusted)
        )

    def proxy(self) -> tuple[str, str]:
        """Return the URL of its own proxy, and the hosts that it reaches without."""
        keys, by_name = self._keys, dict[str, dict[str, str]]()
        exempt = ",".join(value for _, value in self._values(keys.no_proxy, self._trusted))
        for _, url in self._values(keys.proxy, self._trusted):
            if url.lower() not in ("false", "null", "none"):
                return url, exempt
        for (name, part), value in self._values(keys.proxy_part, self._trusted):
            by_name.setdefault(name, {})[part.lower().replace("username", "user")] = value
        exempt = ",".join(each.get("nonproxyhosts", "") for each in by_name.values())
        for parts in by_name.values():
            if "host" in parts and parts.get("active") != "false":
                user, password = (quote(parts.get(key, ""), "") for key in ("user", "password"))
                place = f"{parts['host']}:{parts.get('port', 80)}"
                return f"http://{user}:{password}@{place}", exempt.replace("|", ",")
        return "", ""
