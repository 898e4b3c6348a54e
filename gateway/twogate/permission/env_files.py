"""Keeps the project's `.env` and the network apart, when the pack `autonomous` offers that file."""

from collections.abc import Iterable

from msgspec import structs

from twogate.config.settings import Profile
from twogate.model import NO_ACCESS, Action, Decision, Rule, Ruling
from twogate.stages import Judged

NOT_WITH_NETWORK = Rule(
    "env-file-with-network",
    "A command gets a .env file only while it can reach no network and no socket.",
    hint="Send the part that loads the file by itself, or ask the user to run the command.",
)


def offers_env_file(rules: Iterable[Rule]) -> bool:
    return any(rule.id == "load-env-file" for rule in rules)


def without_a_way_out(judged: Judged, profile: Profile) -> Judged:
    """Deny a call that loads such a file if it could send it away. `profile` is all it gets."""
    if profile.is_offline:
        return judged
    judged = structs.replace(judged, access=NO_ACCESS)
    return judged.with_ruling(Ruling(Action("call"), Decision.DENY, (NOT_WITH_NETWORK,)))
