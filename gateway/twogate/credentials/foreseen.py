"""Says which of the config's `credentials` a command plainly needs."""

import os
import re
from collections.abc import Iterable

from twogate.config.settings import Credential
from twogate.isolation import egress
from twogate.model import Access
from twogate.stages import Judged

_READ_BY = {
    **dict.fromkeys(("GH_TOKEN", "GH_ENTERPRISE_TOKEN"), "gh"),
    **dict.fromkeys(("GITHUB_TOKEN", "GITHUB_ENTERPRISE_TOKEN"), "gh"),
    "GITLAB_TOKEN": "glab",
}


def credentials_needed(judged: Judged, credentials: Iterable[Credential]) -> Access:
    """Return those whose program it runs, or whose variable or host it names."""
    text = "\n".join(str(judged.call.arguments.get(name)) for name in judged.command_args)
    runs = [a.facts for a in judged.actions if a.kind == "exec"]
    programs = {os.path.basename(run["program"]) for run in runs if not run["read_only"]}
    # git brings its own credentials.
    connects = [a.facts for a in judged.actions if a.kind == "connect" and programs - {"git"}]

    def is_needed(credential: Credential) -> bool:
        return bool(
            programs & {credential.name, _READ_BY.get(credential.env)}
            or re.search(rf"\b{credential.env}\b", text)
            or any(egress.is_listed(credential.hosts, c["host"], c["port"]) for c in connects)
        )

    return Access(credentials=tuple(each.name for each in credentials if text and is_needed(each)))
