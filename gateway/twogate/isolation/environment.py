"""The variables that a command sees."""

import fnmatch
import os

from twogate.config.settings import Profile

_HARMLESS = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "LC_*", "TZ", "TERM", "COLORTERM"),
    *("NO_COLOR", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "NVM_DIR"),
    *("JAVA_HOME", "GOROOT", "CARGO_HOME", "RUSTUP_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def environment(profile: Profile) -> dict[str, str]:
    def is_let_in(name: str, value: str) -> bool:
        if name.startswith("TWOGATE_"):
            return name in profile.env
        if profile.host_network and name.lower() in _PROXIES and "@" not in value:
            return True
        patterns = (*_HARMLESS, *profile.env)
        return not profile.isolated or any(fnmatch.fnmatchcase(name, each) for each in patterns)

    defaults = {"PATH": os.defpath, "HOME": os.path.expanduser("~")}
    return defaults | {name: value for name, value in os.environ.items() if is_let_in(name, value)}
