"""Adds what `twogate open` has opened to a profile."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from twogate.config.openings import Opening, access_of
from twogate.config.settings import HostRule, Profile
from twogate.model import EVERY_REGISTRY, Access


def opened_access(openings: Sequence[Opening]) -> Access:
    return access_of(openings)


def with_opened(profile: Profile, openings: Sequence[Opening]) -> Profile:
    return with_lasting(profile, opened_access(openings), sealed=any(o.sealed for o in openings))


def with_lasting(profile: Profile, opened: Access, *, sealed: bool) -> Profile:
    """The registries come with the public ones, which package managers use unless told others."""
    profile = profile.with_access(opened, sealed=sealed)
    if EVERY_REGISTRY not in opened.registries or profile.reaches_public_hosts:
        return profile
    from twogate.isolation.toolchains import PUBLIC_REGISTRIES

    public = (HostRule(host, 443) for host in PUBLIC_REGISTRIES)
    return replace(profile, network=tuple(dict.fromkeys((*profile.network, *public))))


def closed_between(before: Collection[Opening], now: Collection[Opening]) -> Access:
    """Return what some sandbox may have, and a new one for the same command would not."""
    still_open = {each.identity for each in now}
    closed = opened_access([each for each in before if each.identity not in still_open])
    return closed - opened_access([each for each in now if not each.command])
