"""Only a person can widen the sandbox, by approving a call that asks for another profile."""

from collections.abc import Mapping

from twogate.config.settings import Profile
from twogate.errors import GatewayError
from twogate.model import Decision, Verdict


def _wishes(verdict: Verdict) -> set[str | None]:
    """The profile that each command asks for. None stands for the usual one."""
    wishes: set[str | None] = set()
    if verdict.decision is Decision.ASK:
        for ruling in verdict.rulings:
            if ruling.action.kind in ("exec", "opaque"):
                wishes |= {rule.profile for rule in ruling.rules if rule.profile} or {None}
    return wishes


def profile_for(verdict: Verdict, usual: Profile, profiles: Mapping[str, Profile]) -> Profile:
    wishes = _wishes(verdict)
    for name in filter(None, wishes):
        if name not in profiles:
            raise GatewayError(f"a policy asks for the profile {name!r}, which does not exist")
    agreed = wishes.pop() if len(wishes) == 1 else None
    return usual if agreed is None else profiles[agreed]


def unmet_wishes(verdict: Verdict) -> list[str]:
    """The profiles that were asked for in vain, because the call's commands differ."""
    wishes = _wishes(verdict)
    return sorted(filter(None, wishes)) if len(wishes) > 1 else []
