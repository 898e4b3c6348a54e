"""The file that a traced `open` names, looked up once for all that must judge the call."""

import contextlib
import os

from . import kernel


class Target:
    """A path, with its status after following links, or None if it has none."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.found: os.stat_result | None = None
        self.is_direct = True
        """Whether no symbolic link lies on the way to it."""
        try:
            self.found = kernel.status_without_links(path)
        except OSError:
            self.is_direct = False
            with contextlib.suppress(OSError):
                self.found = os.stat(path)

    @property
    def is_real(self) -> bool:
        """Whether the path needs no resolving."""
        return self.is_direct and os.path.normpath(self.path) == self.path and self.path[:2] != "//"
