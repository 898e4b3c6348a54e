"""Says which access a person may be offered, and the narrowest that would do.

The agent chooses what its commands name and what they run into. So nothing is offered that would
hand it a secret, or a way to run a program outside the sandbox.
"""

import os
import re
from collections.abc import Mapping
from pathlib import PurePath

from twogate.config.files import CONFIG_NAMES
from twogate.config.settings import HostRule
from twogate.errors import InputError
from twogate.formats.git_url import parse_git_url
from twogate.isolation import egress, git_config
from twogate.isolation.agent_folders import agent_folder
from twogate.isolation.inside.view import within
from twogate.isolation.paths import real_home, within_any
from twogate.isolation.plan.environment import leads_out
from twogate.isolation.protected import Protected
from twogate.isolation.secrets import Secrets
from twogate.masking.variables import secret_variables

_KERNELS = ("/proc", "/sys", "/dev")
_SYSTEM = ("/bin", "/boot", "/etc", "/lib", "/lib32", "/lib64", "/run", "/sbin", "/usr")
_STARTS_PROGRAMS = ("/var/spool", "/var/lib", "/snap", "/nix", "/home/linuxbrew")
_RUNNING_CODE = re.compile(r"/(bin|sbin|site-packages|dist-packages|\.git|[^/]+\.git)(/|$)")
_HOLDS_A_LOGIN = re.compile(
    r"credential|secret|token|passw|cookie|keyring|keychain|wallet|(^|[^a-z])(auth|logins?|keys?)"
    r"([^a-z]|$)|_history$|\.(kdbx|jks|keystore|ppk|gpg|tfstate|ovpn)$",
    re.I,
)
_PROFILES_OF_APPLICATIONS = re.compile(
    r"/(\.mozilla|\.thunderbird|\.pki|google-chrome[^/]*|chromium|BraveSoftware|microsoft-edge)(/|$)"
)
# A user's runtime folder has keyrings and podman's logins.
_OF_RUNNING_SERVICES = re.compile(r"/run(/(user|secrets|credentials)(/.*)?)?")
_OF_ALL_APPLICATIONS = (".cache", ".config", ".local", ".local/share", ".local/state")
_SOCKETS_THAT_LEAD_OUT = re.compile(
    r"docker|podman|containerd|crio|buildkit|lxd|incus|libvirt|snapd|dbus|/bus$|systemd|ssh|agent"
    r"|gnupg|keyring|tmux|screen|zellij|kitty|wezterm|nvim|emacs|vscode|wayland|X11-unix|ICE-unix"
    r"|sway|i3/|hypr|pulse|pipewire|1password|nix/.*daemon",
    re.I,
)
_DOCKER_PORTS = (2375, 2376)


class Offers:
    """What one workspace's prompts may offer. A rule or a profile of the user's can give more."""

    def __init__(self, secrets: Secrets, protected: Protected) -> None:
        self._secrets, self._protected = secrets, protected

    def objection(self, key: str, thing: str, env: Mapping[str, str] = os.environ) -> str | None:
        """Return why a thing is never offered, to follow its name. None if it may be.

        `key` is one of `Access`, a path is a real one, and `env` is that of the agent's shell.
        """
        if not thing.isprintable():
            return "has a name that cannot be shown"
        match key:
            case "read":
                return self._against_reading(thing)
            case "write":
                return self._against_reading(thing) or self._against_writing(thing, env)
            case "sockets":
                return self._against_socket(thing, env)
            case "hosts":
                return _against_host(HostRule.of(thing))
            case "fetch" | "push":
                return self._against_remote(thing)
            case "env" if thing in secret_variables(dict(env)) or thing.startswith("TWOGATE_"):
                return "holds a secret"
            case "env" if leads_out(thing, env.get(thing, "")):
                return "leads out of the sandbox"
        return None

    def _against_reading(self, path: str) -> str | None:
        secrets, home = self._secrets, real_home()
        if within(home, path):
            return "holds the whole home folder"
        if within_any(path, _KERNELS) or self._protected.is_state(path):
            return "is protected"
        is_dotted = path.startswith(f"{home}/.")
        if (
            secrets.covers(path)
            or (os.path.isdir(path) and secrets.covers_folder(path))
            or _HOLDS_A_LOGIN.search(path.removeprefix(home) if is_dotted else "")
            or _PROFILES_OF_APPLICATIONS.search(path)
            or _OF_RUNNING_SERVICES.fullmatch(path)
            or path.removeprefix(f"{home}/") in _OF_ALL_APPLICATIONS
        ):
            return "may hold a key or a credential"
        return None

    def _against_writing(self, path: str, env: Mapping[str, str]) -> str | None:
        protected, home = self._protected, real_home()
        is_governing = agent_folder(path) or os.path.basename(path) in CONFIG_NAMES
        if is_governing or protected.covers(path) or protected.lies_below(path):
            return "is protected, or holds what is"
        if os.path.dirname(path) == home and not os.path.isdir(path):
            return "lies in the home folder itself"
        on_path = {*os.get_exec_path(), *os.get_exec_path(env)}
        if (
            any(within(path, each) or within(each, path) for each in map(os.path.realpath, on_path))
            or within_any(path, (*_SYSTEM, *_STARTS_PROGRAMS))
            or path in ("/var", "/opt")
            or _RUNNING_CODE.search(path)
            or _is_in_bare_repository(path)
            or within_any(path, git_config.hooks_folders(_checkout_of(path)))
            # Nearly every program's settings can name another program, so none is told apart.
            or (path.startswith(f"{home}/.") and not path.startswith(f"{home}/.cache/"))
        ):
            return "may hold programs, or settings that start them"
        return None

    def _against_remote(self, text: str) -> str | None:
        if (url := parse_git_url(text)) is None:
            return "is no address that git can be served at"
        if url.scheme == "file":
            return self._against_reading(url.path)
        try:
            return _against_host(HostRule(egress.canonical(url.host), url.port_or_usual))
        except InputError:
            return "names no valid host"

    def _against_socket(self, path: str, env: Mapping[str, str]) -> str | None:
        named = (value.removeprefix("unix://") for name, value in env.items() if leads_out(name))
        if (
            self._protected.is_state(path)
            or _SOCKETS_THAT_LEAD_OUT.search(path)
            or within_any(path, (os.path.realpath(each) for each in named if os.path.isabs(each)))
        ):
            return "leads out of the sandbox"
        return None


def narrowest_for_writing(path: str, *, is_entry: bool = False) -> str:
    """Return the path to open so that a command can write this real path.

    To make a name, or with `is_entry` to remove or replace one, it needs the folder.
    """
    if is_entry or not os.path.lexists(path):
        path = os.path.dirname(path)
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path


def _against_host(rule: HostRule) -> str | None:
    if rule.port in _DOCKER_PORTS:
        return "is Docker's port"
    address = egress.as_address(rule.host)
    if address and egress.is_never_offered(address):
        return "is a link-local address"
    is_metadata = rule.host in ("metadata", "metadata.google.internal", "instance-data")
    return "is a link-local address" if is_metadata else None


def _ancestors(path: str) -> list[str]:
    return [path, *map(str, PurePath(path).parents)]


def _checkout_of(path: str) -> str:
    return next((each for each in _ancestors(path) if os.path.lexists(f"{each}/.git")), path)


def _is_in_bare_repository(path: str) -> bool:
    names = ("HEAD", "objects", "refs")
    return any(all(os.path.exists(f"{each}/{n}") for n in names) for each in _ancestors(path))
