"""Explains a program's call for a login, since its own advice cannot work in a sandbox."""

import re
from collections.abc import Iterable

from twogate.config.settings import Credential
from twogate.credentials.foreseen import is_for_gh
from twogate.model import Action, Outcome

_OF_GH = re.compile(r"gh auth login|Bad credentials|HTTP 401")
_OF_PUBLISHERS = re.compile(r"ENEEDAUTH|Missing credentials")
_PUBLISHERS = ("npm", "pnpm", "uv")


def missing_login(
    actions: Iterable[Action], outcome: Outcome, credentials: Iterable[Credential]
) -> str | None:
    """Return a note for the model, if the command failed for want of one of the user's logins."""
    runs = [action.facts for action in actions if action.kind == "exec"]

    def says(words: re.Pattern[str]) -> bool:
        return any(words.search(block.get("text", "")) for block in outcome.content)

    runs_gh = any(run["program"] == "gh" for run in runs)
    if runs_gh and not any(map(is_for_gh, credentials)) and says(_OF_GH):
        return (
            "The user's GitHub login stays outside the sandbox, and `gh auth login` cannot change "
            "that. Ask the user to add `gh` to `credentials` in twogate.local.yaml, as "
            "`twogate init` offers to. It then works without seeing the token."
        )
    own = (run["argv"] for run in runs if run["program"] in _PUBLISHERS)
    if any("publish" in argv for argv in own) and says(_OF_PUBLISHERS):
        return (
            "The user's login for a registry stays outside the sandbox, and goes only with "
            "downloads. Give the user the command to run."
        )
    return None
