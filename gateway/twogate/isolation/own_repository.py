"""Tells a repository that the user made from one that the agent may have made.

The project's git config is protected, but only once it exists. So a project that an agent has
worked in without a repository is remembered, and a config that appears there is not the user's.
"""

import functools
import hashlib
import os

from twogate.isolation import git


@functools.lru_cache(maxsize=64)
def _mark(state: str, checkout: str) -> str:
    name = hashlib.sha256(os.fsencode(checkout)).hexdigest()[:32]
    return os.path.join(state, "without-git-1", name)


def note_if_absent(state: str, checkout: str) -> None:
    """Call this before any of the agent's calls."""
    has_config = os.path.isfile(f"{checkout}/.git/config") or os.path.isfile(f"{checkout}/.git")
    if not (has_config or os.path.exists(mark := _mark(state, checkout))):
        os.makedirs(os.path.dirname(mark), mode=0o700, exist_ok=True)
        os.close(os.open(mark, os.O_WRONLY | os.O_CREAT, 0o600))


def users_directory(state: str, checkout: str) -> str | None:
    """Return the git directory that holds the project's config, if that is the user's own."""
    if (own := git.own_directory(checkout)) is None:
        return None
    common = git.common_directory(own)
    marks = (_mark(state, each) for each in (checkout, os.path.dirname(common)))
    return None if any(map(os.path.exists, marks)) else common
