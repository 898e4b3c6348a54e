"""Checks that a sandbox may use a remote, and says what would let it."""

from twogate.formats.git_url import Direction, GitUrl
from twogate.isolation.requester import Requester
from twogate.model import Access, Blocked


def has_access(requester: Requester, url: GitUrl, direction: Direction) -> bool:
    return (direction, str(url)) in requester.access.items()


def refusal(requester: Requester, url: GitUrl, direction: Direction) -> str | None:
    """Return why the remote is closed in this direction, and report the block. None if open."""
    if has_access(requester, url, direction):
        return None
    lifted_by = Access.of([(direction, str(url))])
    requester.report(Blocked("network", str(url), direction, "gateway", lifted_by=lifted_by))
    return f"this command may not {'push to' if direction == 'push' else 'fetch from'} {url}"
