"""The action for a part of a call that Twogate could not read, which no rule can allow."""

from twogate.formats.text import shorten
from twogate.model import Action


def unfollowed(why: str) -> Action:
    """Return an `opaque` action that may hide anything, with the reason."""
    return Action("opaque", {"why": shorten(why, 300), "unfollowed": True})
