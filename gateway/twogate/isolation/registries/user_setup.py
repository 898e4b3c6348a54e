"""Finds all that the user's package managers are set to. It takes no address from the agent."""

import contextlib
import netrc
import os
import re
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from twogate.config.settings import Settings
from twogate.isolation import egress
from twogate.isolation.inside.view import within
from twogate.isolation.layers.places import NAMES_CERTIFICATES, Places, UsersFiles
from twogate.isolation.layers.settings_files import every_value
from twogate.isolation.network.company_proxy import CompanyProxies, CompanyProxy
from twogate.isolation.paths import WritableFolders, opened
from twogate.isolation.registries.registry import Login, Registry
from twogate.isolation.registries.tool_settings import ToolSettings
from twogate.isolation.toolchains import NETRC, TOOLCHAINS, shared_locator
from twogate.masking import finder

_ASSIGNED = re.compile(rb"^\s*(?:export\s+)?([\w.-]+)\s*[=:]", re.M)
_LARGEST_ENV_FILE = 16 << 20


@dataclass
class UserSetup:
    registries: dict[str, Registry] = field(default_factory=dict)
    """By their URLs."""
    proxies: CompanyProxies = field(default_factory=CompanyProxies)
    certificates: list[str] = field(default_factory=list)
    """The files of roots that their settings name."""

    def add(self, registry: Registry) -> None:
        """Two package managers may be set to one registry, and only one of them have the login."""
        if any(map(egress.is_never_offered, egress.addresses_of(registry.rule.host))):
            return
        known = self.registries.get(registry.url, registry)
        self.registries[registry.url] = replace(
            known,
            login=known.login or registry.login,
            placeholders={**registry.placeholders, **known.placeholders},
        )


def find_setup(settings: Settings, writable: WritableFolders, env: Mapping[str, str]) -> UserSetup:
    """Read the user's files afresh. `env` holds the agent's variables over the gateway's."""
    files, places = UsersFiles(settings, writable), Places(None)
    planted = _names_in_env_files(settings.workspace, writable.checkout)
    trusted = {name: value for name, value in env.items() if name not in planted}
    found = UserSetup(proxies=CompanyProxies.of_variables(trusted))
    machines = _machines(name for name, _ in files.read(NETRC, places))
    bound: list[Registry] = []
    for toolchain in TOOLCHAINS.values():
        if (keys := toolchain.registries) is None:
            continue
        texts = files.read(dict.fromkeys((*toolchain.credentials, *toolchain.settings)), places)
        values = [pair for name, text in texts for pair in every_value(name, text)]
        tool = ToolSettings(keys, values, trusted, env)
        own = list(tool.registries())
        for registry in own:
            in_netrc = machines.get(registry.rule.host) if keys.reads_netrc else None
            found.add(replace(registry, login=registry.login or in_netrc))
        bound += tool.bound_to_urls()
        found.proxies.add(CompanyProxy.at(*tool.proxy()), (each.rule for each in own))
        named = (value for key, value in values if NAMES_CERTIFICATES.search(key))
        found.certificates += shared_locator().expand(named)
    for login in sorted(bound, key=lambda each: -len(each.path)):
        _bind(login, found)
    logins = (each.login for each in found.registries.values() if each.login)
    finder.learn(("registry-login", finder.encoded(s)) for each in logins for s in each.to_mask)
    return found


def _bind(login: Registry, found: UserSetup) -> None:
    """Give a login to the registries under its URL. If there is none, that URL is one."""
    start = login.url.partition(":")[2]
    under = [
        each
        for each in found.registries.values()
        if each.protocol is login.protocol and each.url.partition(":")[2].startswith(start)
    ]
    for each in under or [login]:
        found.add(replace(each, login=login.login, placeholders=login.placeholders))


def _machines(paths: Iterable[str]) -> dict[str, Login]:
    """Return netrc's logins by host. Its `default` would go to any registry, and is not taken."""
    logins: dict[str, Login] = {}
    for path in paths:
        with contextlib.suppress(OSError, ValueError, netrc.NetrcParseError):
            for host, (user, _, password) in netrc.netrc(path).hosts.items():
                logins.setdefault(host.lower(), Login.basic(user, password or ""))
    logins.pop("default", None)
    return logins


def _names_in_env_files(workspace: Path, checkout: str) -> set[str]:
    """Return what the project's `.env` sets. Some agents load it, and the agent can write one."""
    names: set[str] = set()
    for folder in (workspace, *workspace.parents):
        if within(str(folder), checkout):
            flags = os.O_RDONLY | os.O_NONBLOCK
            with contextlib.suppress(OSError), opened(folder / ".env", flags) as file:
                if stat.S_ISREG(os.fstat(file).st_mode):
                    text = os.read(file, _LARGEST_ENV_FILE).replace(b"\r", b"\n")
                    names.update(map(os.fsdecode, _ASSIGNED.findall(text)))
    return names
