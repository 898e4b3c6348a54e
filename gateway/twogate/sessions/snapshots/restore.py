"""Carries out an undo's steps. It follows no link, and writes into no file that exists."""

import os
import secrets
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress

from twogate.sessions.snapshots.folders import OpenFolder, open_folder
from twogate.sessions.snapshots.trees import Change, Entry, Read


def restore(workspace: str, steps: Sequence[Change], read: Read) -> None:
    """Apply the steps to the workspace: first the removals, then the rest. Raises OSError."""
    modes: dict[str, int] = {}
    try:
        _unlock_folders(workspace, steps, modes)
        for step in reversed(steps):
            changes_kind = _is_folder(step.before) != _is_folder(step.after)
            if step.before and (not step.after or changes_kind):
                folder, _, name = step.path.rpartition("/")
                with open_folder(workspace, folder) as place:
                    remove = os.rmdir if _is_folder(step.before) else os.unlink
                    remove(place.prefix + name, dir_fd=place.fd)
                modes.pop(step.path, None)
        for step in steps:
            if step.after:
                folder, _, name = step.path.rpartition("/")
                with open_folder(workspace, folder) as place:
                    if not _is_folder(step.after):
                        _replace(place, name, step.after, read)
                    elif not _is_folder(step.before):
                        os.mkdir(place.prefix + name, 0o700, dir_fd=place.fd)
                modes |= {step.path: step.after.mode} if _is_folder(step.after) else {}
    finally:
        for folder in sorted(modes, reverse=True):
            _set_folder_mode(workspace, folder, modes[folder])


def _is_folder(entry: Entry | None) -> bool:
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
