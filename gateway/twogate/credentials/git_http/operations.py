"""The requests that git and git-lfs make below a remote's URL. No other gets a credential.

See gitprotocol-http(5), and the documents on git-lfs's API.
"""

import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import parse_qsl, urlencode

from twogate.formats.git_url import Direction

Kind = Literal["git", "push", "batch", "locks"]

_FETCH: tuple[Direction, ...] = ("fetch",)
_PUSH: tuple[Direction, ...] = ("push",)
_HASH = "[0-9a-f]{38,64}"
_DUMB = rf"HEAD|info/refs|objects/(info/(packs|(http-)?alternates)|[0-9a-f]{{2}}/{_HASH})"
_KNOWN: tuple[tuple[str, str, Kind, tuple[Direction, ...]], ...] = (
    ("GET", r"info/refs\?service=git-upload-(pack|archive)", "git", _FETCH),
    ("POST", "git-upload-(pack|archive)", "git", _FETCH),
    ("GET", r"info/refs\?service=git-receive-pack", "git", _PUSH),
    ("POST", "git-receive-pack", "push", _PUSH),
    ("GET", rf"{_DUMB}|objects/pack/pack-{_HASH}\.(pack|idx)", "git", _FETCH),
    ("POST", "objects/batch", "batch", (*_FETCH, *_PUSH)),
    ("GET", r"locks(\?.*)?", "locks", (*_FETCH, *_PUSH)),
    ("POST", r"locks(/verify|/[\w=-]+/unlock)?", "locks", _PUSH),
)
_OF_A_LIST = ("path", "id", "cursor", "limit", "refspec")


@dataclass(frozen=True)
class Operation:
    kind: Kind
    base: str
    """The path of the repository, or of its LFS server."""
    suffix: str
    """The rest of the target, from its slash on."""
    directions: tuple[Direction, ...]
    """Access in any of these allows it."""

    @property
    def is_lfs(self) -> bool:
        return self.kind in ("batch", "locks")


def operation_of(method: str, path: str, query: str) -> Operation | None:
    """Return what a request is, if it is git's or git-lfs's."""
    if "?" in path:
        return None
    target = f"{path}?{query}" if query else path
    for its_method, pattern, kind, directions in _KNOWN:
        if method == its_method and (
            found := re.fullmatch(f"([^?]*?)(/(?:{pattern}))", target, re.A)
        ):
            suffix = found[2]
            if kind == "locks" and query:
                known = urlencode([pair for pair in parse_qsl(query) if pair[0] in _OF_A_LIST])
                suffix = f"/locks?{known}".rstrip("?")
            return Operation(kind, found[1], suffix, directions)
    return None


def lfs_path(repository: str) -> str:
    """Return the path of a repository's usual LFS server."""
    return f"{repository.removesuffix('.git')}.git/info/lfs"
