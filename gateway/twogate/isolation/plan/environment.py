"""Chooses the environment variables that a command, a handler or a server sees."""

import fnmatch
import functools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from twogate.config.settings import Profile
from twogate.isolation.paths import within_any
from twogate.isolation.toolchains import NO_RETRIES, NO_UPDATE_CHECKS, VARIABLES, names_a_registry
from twogate.isolation.url_logins import without_channel_token, without_logins
from twogate.masking import finder
from twogate.masking.known_values import is_exporter_headers
from twogate.masking.variables import secret_variables

SECRET, WAY_OUT, REPLACED = "secret", "way out", "replaced"
"""Why a variable is kept out. The sandbox has its own counterpart of one that is `REPLACED`."""

_BASIC = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "LC_*", "TZ", "TERM", "COLORTERM"),
    *("NO_COLOR", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "NVM_DIR"),
    *("JAVA_HOME", "GOROOT", "CARGO_HOME", "RUSTUP_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_PROXY = re.compile(r"(?i)(.*_)?(https?|ftp|all|no|socks5?|rsync|grpc|pip|config)_proxy")
_WAY_OUT = re.compile(
    r"SSH_AUTH_SOCK|SSH_AGENT_PID|GPG_AGENT_INFO|GNOME_KEYRING_\w+|KRB5CCNAME|\w*ASKPASS\w*"
    r"|(WAYLAND_)?DISPLAY|WAYLAND_SOCKET|(X|ICE)AUTHORITY|SESSION_MANAGER|PULSE_SERVER|DBUS_\w+"
    r"|XDG_RUNTIME_DIR|(DOCKER|CONTAINER|BUILDKIT)_(HOST|CONTEXT|CONNECTION|CERT_PATH|SSHKEY)"
    r"|TMUX(_PANE)?|STY|ZELLIJ|KITTY_LISTEN_ON|NVIM(_LISTEN_ADDRESS)?|WSL_INTEROP"
    r"|\w+_IPC_(HOOK|HANDLE)\w*|\w+_SSE_PORT|AWS_CONTAINER_CREDENTIALS_\w+"
    r"|(IDENTITY|MSI)_(ENDPOINT|HEADER)|ACTIONS_ID_TOKEN_REQUEST_URL"
)
_SOCKET = re.compile(r"(?:unix:(?://|path=)?)?(/[^,]*)")


def environment(profile: Profile, outside: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return a command's variables: all from `outside` that are not kept out, with defaults."""
    out = kept_out(profile, outside)
    kept = {name: value for name, value in outside.items() if name not in out}
    # Without its registry, a package manager would take a public package of the same name.
    registries = {name: _registry_in(name, outside[name]) for name in out if out[name] == REPLACED}
    return _defaults(profile) | kept | {name: urls for name, urls in registries.items() if urls}


def _registry_in(name: str, value: str) -> str | None:
    """Return the URLs in a variable that sets a registry, less their logins."""
    if "://" not in value or not names_a_registry(name):
        return None
    urls = without_logins(without_channel_token(value) if name.startswith("CONDA") else value)
    return urls if urls and not finder.current().spans(finder.encoded(urls)) else None


def basic_environment(profile: Profile, outside: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the short list, for a program that the user's variables are not meant for."""

    def is_let_in(name: str, value: str) -> bool:
        if _is_twogates(name):
            return name in profile.env
        if profile.host_network and name.lower() in _PROXIES and "@" not in value:
            return True
        return not profile.isolated or _matches(name, (*_BASIC, *profile.env))

    out = _of_credentials(profile, outside)
    chosen = {n: value for n, value in outside.items() if n not in out and is_let_in(n, value)}
    return _defaults(profile) | chosen


def kept_out(profile: Profile, outside: Mapping[str, str]) -> Mapping[str, str]:
    """Return why each variable that a command does not get is kept out."""
    reasons = _kept_out(
        tuple(outside.items()),
        tuple(profile.env) if profile.isolated else (*profile.env, "*"),
        tuple(map(str, profile.sockets)),
        profile.host_network,
        finder.current(),
    )
    return reasons | _of_credentials(profile, outside) if profile.credentials else reasons


def _of_credentials(profile: Profile, outside: Mapping[str, str]) -> dict[str, str]:
    """Find the variables that hold a credential, which not even a profile's `env` lets in."""
    if not (profile.credentials and profile.isolated):
        return {}
    names = {credential.env for credential in profile.credentials}
    given = {each.get(name, "").strip() for name in names for each in (outside, os.environ)}
    values = [value for value in given if len(value) >= finder.SHORTEST]
    return {
        name: REPLACED if name in names else SECRET
        for name, text in outside.items()
        if name in names or (name not in ("PATH", "HOME") and any(v in text for v in values))
    }


@functools.lru_cache(maxsize=32)
def _kept_out(
    variables: tuple[tuple[str, str], ...],
    listed: tuple[str, ...],
    sockets: tuple[str, ...],
    host_network: bool,
    _known_secrets: finder.Finder,
) -> dict[str, str]:
    """The last argument only makes the cache forget its answers when a new secret is learnt."""
    secret, reasons = secret_variables(dict(variables)), {}
    for name, value in variables:
        if _is_twogates(name):
            if name not in listed:
                reasons[name] = SECRET if name in secret else REPLACED
        elif _matches(name, listed) or name in ("PATH", "HOME"):
            continue
        elif (
            name.startswith("GIT_CONFIG")
            or (_PROXY.fullmatch(name) and not host_network)
            or _registry_in(name, value) not in (None, value)
        ):
            reasons[name] = REPLACED
        elif name in secret:
            reasons[name] = SECRET
        elif leads_out(name, value, sockets):
            reasons[name] = WAY_OUT
    return reasons


def leads_out(name: str, value: str = "", granted: Iterable[str] = ()) -> bool:
    """Whether it points to a service of the user's desktop or session that is not granted."""
    path = found[1] if (found := _SOCKET.match(value)) else ""
    if path and within_any(os.path.realpath(path), map(os.path.realpath, granted)):
        return False
    if _WAY_OUT.fullmatch(name) or value.startswith("unix:"):
        return True
    try:
        return bool(path) and Path(path).is_socket()
    except OSError:
        return False


def _is_twogates(name: str) -> bool:
    return name.startswith("TWOGATE_") or is_exporter_headers(name)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, each) for each in patterns)


def _defaults(profile: Profile) -> dict[str, str]:
    defaults = {"PATH": os.defpath, "HOME": os.path.expanduser("~")}
    if profile.isolated:
        defaults |= VARIABLES
    if not profile.host_network:
        defaults |= NO_UPDATE_CHECKS
    if not profile.reaches_public_hosts:
        defaults |= NO_RETRIES
    return defaults
