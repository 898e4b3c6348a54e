"""Chooses the profile that a call runs under. Only a person's approval can widen the sandbox."""

from collections.abc import Mapping

from twogate.config.settings import Profile
from twogate.errors import GatewayError
from twogate.model import Decision, Verdict


def _requested_profiles(verdict: Verdict) -> set[str | None]:
    """Return the profiles that the call's commands ask for. None stands for the usual one."""
    requested: set[str | None] = set()
    if verdict.decision is Decision.ASK:
        for ruling in verdict.rulings:
            if ruling.action.kind in ("exec", "opaque"):
                requested |= {rule.profile for rule in ruling.rules if rule.profile} or {None}
    return requested


def profile_for(verdict: Verdict, usual: Profile, profiles: Mapping[str, Profile]) -> Profile:
    """Return the profile that all of the call's commands ask for, or else the usual one."""
    requested = _requested_profiles(verdict)
    for name in filter(None, requested):
        if name not in profiles:
            raise GatewayError(f"a policy asks for the profile {name!r}, which does not exist")
    agreed = requested.pop() if len(requested) == 1 else None
    return usual if agreed is None else profiles[agreed]


def unmet_profile_requests(verdict: Verdict) -> list[str]:
    """Return the profiles that were asked for but not given, because the commands disagree."""
    requested = _requested_profiles(verdict)
    return sorted(filter(None, requested)) if len(requested) > 1 else []
