"""Holds up the opening of a file that may be a secret which the user has only just saved.

A server that reloads on a change opens the file within milliseconds, long before the gateway's
next look at the host.
"""

import os
import re
import stat
import time
from collections.abc import Mapping

from . import view
from .broker import Broker
from .changes import ChangesByCommand

_MOST_REMEMBERED = 10_000


class NewSecrets:
    """Has the gateway judge each version of a file with a secret's name before it is opened."""

    def __init__(
        self, names: str, kinds: Mapping[str, str], broker: Broker, changes: ChangesByCommand
    ) -> None:
        self._could_be_named = re.compile(names).match
        self._kinds, self._broker, self._changes = kinds, broker, changes
        self._judged: set[tuple[int, int, int]] = set()
        self._began = time.time()

    def before_open(self, path: str) -> None:
        """Return once the file has its mask, if it needs one."""
        if not self._could_be_named(path.rpartition("/")[2]) or not os.path.exists(path):
            return
        found = os.stat(path)
        version = found.st_dev, found.st_ino, found.st_ctime_ns
        if version in self._judged or not stat.S_ISREG(found.st_mode):
            return
        real = os.path.realpath(path)
        kind = view.kind_at(self._kinds, real)
        # Some programs open each of the system's certificates.
        is_old = kind == view.READ and found.st_ctime < self._began
        is_due = kind in (*view.SHOWN, view.SECRET) and not is_old
        # Until a change has ended, the gateway cannot know that it is the command's own.
        if is_due and not self._changes.is_under_way(real):
            self._broker.ask("open", real)
            if len(self._judged) > _MOST_REMEMBERED:
                self._judged.clear()
            self._judged.add(version)
