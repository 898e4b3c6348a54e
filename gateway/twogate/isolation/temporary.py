"""A session's /tmp and TMPDIR, as seen from the host, which keeps them in the state folder."""

import os
import re
from collections.abc import Iterable, Mapping

import msgspec

from twogate.isolation.inside.view import covering, within
from twogate.isolation.paths import follow, real_home, within_any

VARIABLES = ("TMPDIR", "TMP", "TEMP", "TEMPDIR")
_TEMPORARY_NAME = re.compile(r"(?i)te?mp(?!late)|scratch|^/run/user/")

lent: set[str] = set()
"""The host's paths at which this process has put a copy of a session's temporary file."""


def is_only_lent(path: str) -> bool:
    """Whether the host has this path, or its folder, only as a copy of a session's."""
    return path in lent or (os.path.dirname(path) in lent and not os.path.lexists(path))


def looks_temporary(folder: str) -> bool:
    """Whether a folder is named as one that is only for temporary files."""
    return bool(_TEMPORARY_NAME.search(folder.removeprefix(real_home())))


def can_be_private(folder: str) -> bool:
    """Whether a folder that a variable names may be replaced by one of the session's own.

    The agent may have set the variable, and must not get to fill a folder of system libraries.
    """
    if folder in ("/tmp", real_home()) or within_any(folder, ("/dev", "/proc")):
        return False
    return os.path.isdir(folder) and (looks_temporary(folder) or within(folder, real_home()))


def top_below(folder: str, path: str) -> str:
    """Return the entry of a folder that holds, or is, this path."""
    return os.path.join(folder, path[len(folder) + 1 :].partition("/")[0])


class TemporarySpace(msgspec.Struct, frozen=True):
    """Translates between the paths that a session's commands see and the host's."""

    folders: Mapping[str, str]
    """For each temporary folder, where the host keeps the session's own."""
    shown: Iterable[str]
    """What the sandbox shows of the host in those folders."""
    sees_users_files: bool
    """A name that only the user has means the user's file, as it does to an agent's file tools."""

    def kept_at(self, real: str) -> str | None:
        """Return where the host keeps this path, if it is the session's. It need not exist."""
        if (folder := covering(self.folders, real)) is None:
            return None
        if any(within(real, each) and within(each, folder) for each in self.shown):
            return None
        kept, path = self.folders[folder], real
        while self.sees_users_files and path != folder:
            if os.path.lexists(kept + path[len(folder) :]):
                break
            if path not in lent and os.path.lexists(path):
                return None
            path = os.path.dirname(path)
        return kept + real[len(folder) :]

    def seen_as(self, path: str) -> str | None:
        """The reverse of `kept_at`."""
        for folder, kept in self.folders.items():
            if within(path, kept):
                return folder + path[len(kept) :]
        return None

    def resolve(self, path: str) -> str:
        """Return the real path, following the session's links as its commands would."""
        return follow(self.seen_as(path) or path, lambda step: self.kept_at(step) or step)[0]
