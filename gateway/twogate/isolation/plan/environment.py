"""Chooses the environment variables that a command sees."""

import fnmatch
import os
from collections.abc import Mapping

from twogate.config.settings import Profile
from twogate.masking.known_values import is_exporter_headers

_HARMLESS = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "LC_*", "TZ", "TERM", "COLORTERM"),
    *("NO_COLOR", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "NVM_DIR"),
    *("JAVA_HOME", "GOROOT", "CARGO_HOME", "RUSTUP_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
# A refused update check would be listed as a block, and blamed for the next failure.
_NO_UPDATE_CHECKS = {
    **dict.fromkeys(("npm_config_update_notifier", "pnpm_config_update_notifier"), "false"),
    **dict.fromkeys(("CONDA_NOTIFY_OUTDATED_CONDA", "PDM_CHECK_UPDATE"), "false"),
    **dict.fromkeys(("PIP_DISABLE_PIP_VERSION_CHECK", "NO_UPDATE_NOTIFIER"), "1"),
    **dict.fromkeys(("DENO_NO_UPDATE_CHECK", "GH_NO_UPDATE_NOTIFIER", "CHECKPOINT_DISABLE"), "1"),
    **dict.fromkeys(("NEXT_TELEMETRY_DISABLED", "DOTNET_CLI_TELEMETRY_OPTOUT"), "1"),
    "DO_NOT_TRACK": "1",
}


def environment(profile: Profile, outside: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the variables from `outside` that the profile lets in, with defaults."""

    def is_let_in(name: str, value: str) -> bool:
        if name.startswith("TWOGATE_") or is_exporter_headers(name):
            return name in profile.env
        if profile.host_network and name.lower() in _PROXIES and "@" not in value:
            return True
        patterns = (*_HARMLESS, *profile.env)
        return not profile.isolated or any(fnmatch.fnmatchcase(name, each) for each in patterns)

    defaults = {"PATH": os.defpath, "HOME": os.path.expanduser("~")}
    if not profile.host_network:
        defaults |= _NO_UPDATE_CHECKS
    return defaults | {name: value for name, value in outside.items() if is_let_in(name, value)}
