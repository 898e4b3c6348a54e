"""Takes the logins out of the URLs that package managers are set to."""

import re

PLACEHOLDER = "twogate-placeholder"
"""Stands where a tool would not start without a login."""

_IN_URL = re.compile(r"(?<=://)[^/\s]*@|/t/[\w-]{16,}(?=/|\Z)|\?\S*")
# In a channel's URL, conda takes whatever follows /t/ for a token, however short.
_CHANNEL_TOKEN = re.compile(r"/t/[\w-]+")
_TOKEN_IN_PATH = re.compile(r"://\S*/(?=[a-z]*[A-Z\d])(?=[A-Z\d]*[a-z])[A-Za-z\d]{16,}(/|\Z)")


def without_logins(text: str) -> str | None:
    """Drop each URL's user, password and query. None if a path may hold a token all the same."""
    text = _IN_URL.sub("", text) if "://" in text else text
    return None if _TOKEN_IN_PATH.search(text) else text


def without_channel_token(text: str) -> str:
    return _CHANNEL_TOKEN.sub("", text)
