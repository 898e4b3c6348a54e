"""Finds and hides the secrets that someone else has saved since a layout was planned.

A whole new plan would also judge what a running command has half made, and so could hide that.
"""

import os
import stat
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from twogate.isolation.inside import view
from twogate.isolation.inside.file_status import FileStatus, status_of
from twogate.isolation.paths import within_any
from twogate.isolation.plan.layout import Layout
from twogate.isolation.secrets import Inode, Secrets, shared_files

# Seconds from a file's last change to its verdict. The user's git writes files before it moves
# HEAD, and an observer reports its command's writes a little late.
SETTLING = 0.5


class Newcomer(NamedTuple):
    path: str
    named: str
    """The secret's name that leads to it, which differs for a link."""
    changed: float
    inode: int
    """As `FileStatus` gives it."""

    @property
    def wait(self) -> float:
        """The seconds until it can be judged. Another machine's clock may have stamped it."""
        age = time.time() - self.changed
        return SETTLING - age if 0 <= age < SETTLING else 0.0


class NewSecrets:
    """`named` returns the paths that have a secret's name."""

    def __init__(
        self,
        secrets: Secrets,
        named: Callable[[Layout], set[str]],
        is_accounted_for: Callable[[FileStatus], bool],
    ) -> None:
        self._secrets, self._named, self._is_accounted_for = secrets, named, is_accounted_for

    def find(self, layout: Layout) -> list[Newcomer]:
        """Return the files in view that no sandbox wrote, and that were not found open."""
        newcomers = []
        for named in self._named(layout):
            if layout.kinds.get(named) == view.SECRET:
                continue
            path = os.path.realpath(named) if os.path.islink(named) else named
            if (mount := layout.mounts.get(path)) and (mount.source or mount.copy):
                continue  # a copy without its credentials stands there
            found = status_of(path)
            if not found or not stat.S_ISREG(found.mode) or self._is_accounted_for(found):
                continue
            is_shown = layout.kind_at(path) in view.SHOWN and not within_any(path, layout.granted)
            if is_shown and not self._secrets.exemptions.is_among_dependencies(named):
                newcomers.append(Newcomer(path, named, found.changed / 1e9, found.inode))
        return newcomers

    def links(self, layout: Layout) -> tuple[list[str], list[Inode]]:
        """Return the symbolic links with a secret's name, and the inodes of the hard ones."""
        among = self._secrets.exemptions.is_among_dependencies
        names = [path for path in self._named(layout) if not among(path)]
        return [*filter(os.path.islink, names)], [inode for _, inode in shared_files(names, 0)]

    def hidden(self, layout: Layout, newcomers: Iterable[Newcomer], opening: str = "") -> Layout:
        """Return the layout with a mask on each that is not exempt.

        The path that a process is `opening` gets one too, if it is a hard link to a hidden file.
        """
        paths = [new.path for new in newcomers if not self._secrets.is_exempt(new.path, new.named)]
        is_shown = layout.kind_at(opening) in view.SHOWN and not within_any(opening, layout.granted)
        if is_shown and (inode := dict(shared_files([opening], 0)).get(opening)):
            hidden = shared_files((*paths, *layout.of_kind(view.SECRET)), 0)
            paths += [opening] if any(inode == each for _, each in hidden) else []
        if paths:
            layout = replace(layout, mounts=dict(layout.mounts))
        for path in paths:
            layout.cover(path, view.SECRET)
        return layout
