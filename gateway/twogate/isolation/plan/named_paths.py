"""Checks the paths that a profile names, and creates the missing ones that it may write."""

import glob
import os
from collections.abc import Iterator
from typing import Literal

import msgspec

from twogate.config.settings import Profile
from twogate.isolation.paths import WritableFolders, follow, parent_of, real_home, within_any
from twogate.isolation.protected import Protected
from twogate.isolation.secrets import Secrets

_State = Literal["link", "pattern", "absent", "absent_secret", "to_make"]
_EXPLANATIONS: dict[_State, str] = {
    "link": "leads through a link that the agent could redirect, so name the link's target",
    "pattern": "is a pattern, and a profile takes none, so name each path",
    "absent": "does not exist",
    "absent_secret": "does not exist",
    "to_make": "is made when it is needed",
}


class UnavailablePath(msgspec.Struct, frozen=True):
    """A path under a profile's `key` that cannot be granted as it stands, and why."""

    key: str
    path: str
    state: _State

    def __str__(self) -> str:
        return f"`{self.key}`: {self.path} {_EXPLANATIONS[self.state]}"


class NamedPaths:
    """Checks a profile's `read`, `write` and `sockets` against this machine."""

    def __init__(
        self, workspace: str, writable: WritableFolders, secrets: Secrets, protected: Protected
    ) -> None:
        self._writable, self._secrets, self._protected = writable, secrets, protected
        self._workspace = workspace

    def unavailable(self, profile: Profile) -> Iterator[UnavailablePath]:
        """Yield the paths that cannot be granted as they stand."""
        for key in ("read", "write", "sockets"):
            for path in map(str, getattr(profile, key)):
                if state := self._state(profile, key, path):
                    yield UnavailablePath(key, path, state)

    def _state(self, profile: Profile, key: str, named: str) -> _State | None:
        real, links = follow(named) if os.name == "posix" else (named, {})
        if self._writable.planted_link(links):
            return "link"
        if os.path.exists(real):
            return None
        if glob.has_magic(real.removeprefix(self._workspace)):
            return "pattern"
        if self._secrets.covers(real):
            return "absent_secret"
        if key == "write" and (self._is_open(profile, real) or self._can_be_made(profile, real)):
            return "to_make"
        return "absent"

    def _is_open(self, profile: Profile, real: str) -> bool:
        """Return whether a command could create this path by itself."""
        return profile.writes_workspace and within_any(real, [self._workspace])

    def _can_be_made(self, profile: Profile, real: str) -> bool:
        # A name with an ending is likely a file's, and a folder would be in its way.
        is_like_a_file = os.path.splitext(real)[1] and f"{real}/" not in profile.access.write
        if is_like_a_file or self._protected.covers(real):
            return False
        above = parent = os.path.dirname(real)
        while not os.path.lexists(above) and above != os.path.dirname(above):
            above = os.path.dirname(above)
        # Elsewhere, a missing parent is more likely another machine's disk.
        own = within_any(above, (self._workspace, real_home()))
        fits = own or (above == parent and parent != "/")
        return fits and os.path.isdir(above) and os.access(above, os.W_OK)

    def prepare(self, profile: Profile) -> Iterator[UnavailablePath]:
        """Create the missing `write` folders, and yield the paths that are still unavailable."""
        for unavailable in self.unavailable(profile):
            if unavailable.state != "to_make":
                yield unavailable
                continue
            real, links = follow(unavailable.path)
            if not self._is_open(profile, real) and not self._writable.planted_link(links):
                try:
                    _make_folder(real)
                except OSError:
                    yield UnavailablePath(unavailable.key, unavailable.path, "absent")


def _make_folder(real: str) -> None:
    """Create each level without following links, since a command may be changing them."""
    with parent_of(f"{real}/.", make_below=""):
        pass
