"""Opens the workspace's folders and files without following any link."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

# A FIFO that replaces a file between the stat and the open must not block.
_SAFELY = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_NOCTTY", "O_BINARY"))


class OpenFolder(NamedTuple):
    """An open folder. Windows cannot open one, so there it is a path."""

    fd: int | None
    prefix: str = ""

    def names(self) -> list[str]:
        return os.listdir(self.prefix if self.fd is None else self.fd)

    def status(self, name: str) -> os.stat_result:
        return os.stat(self.prefix + name, dir_fd=self.fd, follow_symlinks=False)

    def target(self, name: str) -> str:
        return os.readlink(self.prefix + name, dir_fd=self.fd)

    def open(self, name: str, flags: int) -> int:
        return os.open(self.prefix + name, flags | _SAFELY, 0o600, dir_fd=self.fd)

    def read(self, name: str, most: int) -> bytes:
        """Return the start of a regular file. Raises OSError for anything else."""
        if stat.S_ISREG(self.status(name).st_mode):
            with open(self.open(name, os.O_RDONLY), "rb") as stream:
                status = os.fstat(stream.fileno())
                if stat.S_ISREG(status.st_mode):
                    return stream.read(min(status.st_size, most))
        raise OSError(f"{name} is not a regular file")


def is_folder(status: os.stat_result) -> bool:
    """Return whether it is a real folder. A junction on Windows looks like one, but is a link."""
    return stat.S_ISDIR(status.st_mode) and getattr(status, "st_reparse_tag", 0) != 0xA0000003


@contextmanager
def open_folder(workspace: str, folder: str) -> Iterator[OpenFolder]:
    """Open a folder of the workspace one name at a time. Raises OSError at a link."""
    parts = folder.split("/") if folder else []
    if sys.platform == "win32":
        for depth in range(len(parts) + 1):
            if not is_folder(os.lstat(path := os.path.join(workspace, *parts[:depth]))):
                raise NotADirectoryError(path)
        yield OpenFolder(None, os.path.join(path, ""))
    else:
        flags = os.O_RDONLY | os.O_DIRECTORY | _SAFELY
        fd = os.open(workspace, flags)
        try:
            for part in parts:
                fd, outer = os.open(part, flags, dir_fd=fd), fd
                os.close(outer)
            yield OpenFolder(fd)
        finally:
            os.close(fd)
