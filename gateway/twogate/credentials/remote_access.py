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
    requester.report(block_of(url, direction))
    return why_closed(url, direction)


def block_of(url: GitUrl, direction: Direction) -> Blocked:
    lifted_by = Access.of([(direction, str(url))])
    return Blocked("network", str(url), direction, "gateway", lifted_by=lifted_by)


def why_closed(url: GitUrl, direction: Direction) -> str:
    return f"this command may not {'push to' if direction == 'push' else 'fetch from'} {url}"
