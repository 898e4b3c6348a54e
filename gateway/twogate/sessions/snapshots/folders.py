"""Reads and restores the workspace's folders and files, without following any link."""

import os
import secrets
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from twogate.sessions.snapshots.trees import Change, Entry, Read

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


def restore(workspace: str, steps: Sequence[Change], read: Read) -> None:
    """Apply an undo's steps, removals first. It writes into no existing file. Raises OSError."""
    modes: dict[str, int] = {}
    try:
        _unlock_folders(workspace, steps, modes)
        for step in reversed(steps):
            changes_kind = _is_folder_entry(step.before) != _is_folder_entry(step.after)
            if step.before and (not step.after or changes_kind):
                folder, _, name = step.path.rpartition("/")
                with open_folder(workspace, folder) as place:
                    remove = os.rmdir if _is_folder_entry(step.before) else os.unlink
                    remove(place.prefix + name, dir_fd=place.fd)
                modes.pop(step.path, None)
        for step in steps:
            if step.after:
                folder, _, name = step.path.rpartition("/")
                with open_folder(workspace, folder) as place:
                    if not _is_folder_entry(step.after):
                        _replace(place, name, step.after, read)
                    elif not _is_folder_entry(step.before):
                        os.mkdir(place.prefix + name, 0o700, dir_fd=place.fd)
                if _is_folder_entry(step.after):
                    modes[step.path] = step.after.mode
    finally:
        for folder in sorted(modes, reverse=True):
            _set_folder_mode(workspace, folder, modes[folder])


def _is_folder_entry(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def _unlock_folders(workspace: str, steps: Sequence[Change], modes: dict[str, int]) -> None:
    """Make read-only folders writable for the undo, and note their old modes in `modes`."""
    for folder in sorted({step.path.rpartition("/")[0] for step in steps} - {""}):
        outer, _, name = folder.rpartition("/")
        with suppress(OSError), open_folder(workspace, outer) as place:
            mode = place.status(name).st_mode
            if stat.S_ISDIR(mode) and ~mode & stat.S_IRWXU:
                _set_folder_mode(workspace, folder, stat.S_IMODE(mode) | stat.S_IRWXU)
                modes[folder] = stat.S_IMODE(mode)


def _set_folder_mode(workspace: str, folder: str, mode: int) -> None:
    outer, _, name = folder.rpartition("/")
    if sys.platform != "win32":
        with open_folder(workspace, outer) as place:
            os.chmod(name, mode, dir_fd=place.fd, follow_symlinks=False)


def _replace(place: OpenFolder, name: str, entry: Entry, read: Read) -> None:
    temporary = f".twogate-{secrets.token_hex(8)}"
    try:
        if entry.kind == "link":
            os.symlink(entry.ref, place.prefix + temporary, dir_fd=place.fd)
        else:
            with open(place.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb") as stream:
                stream.write(read(entry.ref))
                stream.flush()
                _set_file_mode(place, temporary, stream.fileno(), entry.mode)
        source, target = place.prefix + temporary, place.prefix + name
        os.replace(source, target, src_dir_fd=place.fd, dst_dir_fd=place.fd)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(place.prefix + temporary, dir_fd=place.fd)


def _set_file_mode(place: OpenFolder, name: str, fd: int, mode: int) -> None:
    if sys.platform == "win32" or place.fd is None:
        os.chmod(place.prefix + name, mode)
    else:
        # Root must not come to own a user's file, least of all one with a set-user-ID bit.
        if os.geteuid() == 0:
            folder = os.fstat(place.fd)
            with suppress(PermissionError):
                os.fchown(fd, folder.st_uid, folder.st_gid)
        os.fchmod(fd, mode)
