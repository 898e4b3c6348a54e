"""Says which of the config's `credentials` a command plainly needs, and what for."""

import os
import re
from collections.abc import Iterable, Iterator

from twogate.config.settings import Credential, HostRule
from twogate.isolation import egress
from twogate.model import Access, Action
from twogate.stages import Judged

_READ_BY = {
    **dict.fromkeys(("GH_TOKEN", "GH_ENTERPRISE_TOKEN"), "gh"),
    **dict.fromkeys(("GITHUB_TOKEN", "GITHUB_ENTERPRISE_TOKEN"), "gh"),
    "GITLAB_TOKEN": "glab",
}
_MUTATIONS_OF_GH = {
    "pr create": "createPullRequest",
    "pr comment": "addComment",
    "pr review": "addPullRequestReview",
    "pr ready": "markPullRequestReadyForReview",
    "pr merge": "mergePullRequest",
    "pr close": "closePullRequest",
    "issue create": "createIssue",
    "issue comment": "addComment",
    "issue close": "closeIssue",
}


def is_for_gh(credential: Credential) -> bool:
    return _READ_BY.get(credential.env) == "gh"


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


def writes_foreseen(judged: Judged, credentials: Iterable[Credential]) -> Iterator[Action]:
    """Yield the requests that `gh` is known to make, so that one yes can cover them too."""
    from twogate.credentials.request_actions import mutation  # few configs need the proxy's code

    runs = (a.facts for a in judged.actions if a.facts.get("program") == "gh")
    names = (f"{run['subcommand']} {run['args'][0]}" for run in runs if run["args"])
    fields = dict.fromkeys(filter(None, map(_MUTATIONS_OF_GH.get, names)))
    for each in credentials:
        if is_for_gh(each) and each.name in judged.all_access.credentials:
            if egress.is_listed(each.hosts, "api.github.com", 443):
                place, path = HostRule("api.github.com"), "/graphql"
            elif len(each.hosts) == 1 and "*" not in each.hosts[0].host:
                place, path = each.hosts[0], "/api/graphql"
            else:
                continue
            yield from (mutation(each.name, place, path, field) for field in fields)
