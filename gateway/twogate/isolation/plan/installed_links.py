"""Parts installed packages from the user's caches, before a sandbox can write them.

uv, pnpm, bun and conda hard-link a cache's files into each environment. A file's bytes, mode and
attributes belong to its inode, so no mount can let one name change and keep another as it is.
"""

import contextlib
import errno
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator

from twogate.errors import GatewayError
from twogate.formats.text import visible
from twogate.isolation import plan_inputs
from twogate.isolation.inside import view
from twogate.isolation.inside.copy_up import replace_with_copy
from twogate.isolation.paths import opened, parent_of
from twogate.isolation.plan.layout import Layout
from twogate.isolation.plan.secret_index import SecretIndex
from twogate.isolation.secrets import Inode
from twogate_audit.event_loop import before_slow_step

_MOST_ON_LOOP = 20
# Bytes that the copies must leave free.
_RESERVE = 256 << 20
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EROFS)


def _inode(found: os.stat_result) -> Inode:
    return found.st_dev, found.st_ino


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        yield from entries


def _again(path: str, earlier: os.stat_result) -> os.stat_result | None:
    """Return a file's status now, unless it has gone or been replaced."""
    with contextlib.suppress(OSError):
        if os.path.samestat(found := os.lstat(path), earlier):
            return found
    return None


def _is_writable(layout: Layout, path: str) -> bool:
    # A file that is mounted by itself was granted as it is.
    return path not in layout.mounts and layout.kind_at(path) in view.WRITABLE


class InstalledLinks:
    """Follows the files with several names in one workspace's installed packages."""

    def __init__(self, index: SecretIndex, secret_inodes: Callable[[], set[Inode]]) -> None:
        self._index, self._secret_inodes = index, secret_inodes
        self._found: dict[str, os.stat_result] = {}
        self._kept: set[tuple[Inode, int]] = set()
        """The inodes whose names are all writable, each with its change time."""
        self._version = 0
        self._done_for: list[dict[str, str]] = []
        """The mounts under which nothing that was found is left to copy."""

    def find(self) -> int:
        """Look at what has been installed since, and return a number that then goes up."""
        self._index.refresh()
        if len(waiting := self._index.installed_changes) > _MOST_ON_LOOP:
            before_slow_step()
        while waiting:
            for entry in _entries(waiting.pop()):
                with contextlib.suppress(OSError):
                    if entry.is_file(follow_symlinks=False):
                        self._note(entry.path, entry.stat(follow_symlinks=False))
        return self._version

    def _note(self, path: str, found: os.stat_result) -> None:
        may_change = found.st_uid == os.geteuid() or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        is_kept = (_inode(found), found.st_ctime_ns) in self._kept
        if found.st_nlink > 1 and may_change and not is_kept:
            self._found[path], self._done_for = found, []
            self._version += 1

    def part(self, layout: Layout) -> None:
        """Copy each file found that the layout lets change, if it has a name that it does not.

        The secrets must have been hidden since `find`: a copy of one would not be known as one.
        """
        version = self._version
        plan_inputs.note_condition(self, lambda: self.find() == version)
        if not self._found:
            return
        kinds = {path: mount.kind for path, mount in layout.mounts.items()}
        if kinds in self._done_for:
            return
        before_slow_step()
        if due := {path: each for path, each in self._found.items() if _is_writable(layout, path)}:
            names = self._writable_names(layout, {each.st_ino for each in due.values()})
            secret = self._secret_inodes()
            # An installer may have added names since, and each copy takes one away.
            for path, found in [(path, _again(path, each)) for path, each in due.items()]:
                if found and names[_inode(found)] >= found.st_nlink:
                    self._kept.add((_inode(found), found.st_ctime_ns))
                elif found and _inode(found) not in secret:
                    _copy(path, found)
                del self._found[path]
        self._done_for = [kinds, *self._done_for[:7]]

    def _writable_names(self, layout: Layout, numbers: set[int]) -> Counter[Inode]:
        names: Counter[Inode] = Counter()
        for folder in self._index.folders:
            if layout.kind_at(folder) in view.WRITABLE:
                files = [entry for entry in _entries(folder) if entry.inode() in numbers]
                with contextlib.suppress(OSError):
                    device = os.lstat(folder).st_dev
                    names.update((device, f.inode()) for f in files if f.path not in layout.mounts)
        return names


def _copy(path: str, found: os.stat_result) -> None:
    try:
        with parent_of(path) as (at, name), _unlocked(at):
            room = os.fstatvfs(at)
            if room.f_blocks and room.f_bavail * room.f_frsize < found.st_size + _RESERVE:
                raise OSError(errno.ENOSPC, "the disk is nearly full")
            replace_with_copy(name, at, found)
    except OSError as error:
        if error.errno not in _GONE:
            raise GatewayError(
                f"{visible(path)} is a hard link to a file outside the workspace, and could not be "
                f"given a copy of its own ({error.strerror}); mend that, or remove the package"
            ) from error


@contextlib.contextmanager
def _unlocked(at: int) -> Iterator[None]:
    """Make an open folder writable for the block, as a command could."""
    if os.access(".", os.W_OK, dir_fd=at):
        yield
        return
    with opened(".", os.O_RDONLY, at) as folder:
        mode = stat.S_IMODE(os.fstat(folder).st_mode)
        os.fchmod(folder, mode | stat.S_IWUSR)
        try:
            yield
        finally:
            os.fchmod(folder, mode)
