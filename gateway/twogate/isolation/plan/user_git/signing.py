"""The settings by which git in a sandbox has the gateway sign. See `credentials.signing`."""

from twogate.isolation import git_config
from twogate.isolation.git_config import Entry
from twogate.isolation.plan.user_git.launcher import launcher

PROGRAMS = {"openpgp": "gpg", "x509": "gpgsm", "ssh": "ssh-keygen"}
"""git's own choice for each format."""
DEFAULTS = tuple(
    git_config.entry_of(f"gpg.{kind}.program", name) for kind, name in PROGRAMS.items()
)
PUBLIC_FILES = ("gpg.*.allowedsignersfile", "gpg.*.revocationfile")
"""These hold only public keys, but usually lie in ~/.ssh."""


def stand_in(entry: Entry) -> str | None:
    """Return the script that takes the place of the program which a setting names."""
    kind = "openpgp" if entry.subsection is None else entry.subsection
    if entry.section != "gpg" or not entry.value or kind not in PROGRAMS:
        return None
    if entry.name == "program":
        return launcher(kind, git_config.path_in(entry.value, ""), module="signer")
    return launcher("signing", "default-key") if entry.name == "defaultkeycommand" else None
