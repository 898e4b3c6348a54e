"""Adds what `twogate open` has opened to a profile."""

from collections.abc import Collection, Sequence

from twogate.config.openings import Opening, access_of
from twogate.config.settings import Profile
from twogate.model import Access


def opened_access(openings: Sequence[Opening]) -> Access:
    return access_of(openings)


def with_opened(profile: Profile, openings: Sequence[Opening]) -> Profile:
    return profile.with_access(opened_access(openings), sealed=any(o.sealed for o in openings))


def closed_between(before: Collection[Opening], now: Collection[Opening]) -> Access:
    """Return what some sandbox may have, and a new one for the same command would not."""
    still_open = {each.identity for each in now}
    closed = opened_access([each for each in before if each.identity not in still_open])
    return closed - opened_access([each for each in now if not each.command])
