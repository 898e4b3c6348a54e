"""Copies files on a command's behalf, where the kernel would change too much or refuse to.

A write in place to a hard link changes the file under its names outside too. The gateway parts
installed packages beforehand, which leaves other links, and what the user installs meanwhile. And
an overlay refuses some changes to what it shows.
"""

import contextlib
import errno
import os
import signal
import stat
import time
from collections.abc import Iterator, Mapping

from . import kernel, view

_INSTALLED = ("/node_modules/", "/site-packages/")
_OPENING = ("write", "overwrite")
_IN_PLACE = (*_OPENING, "alter")
_SEARCH_WITHIN = 2.0
_FICLONE = 0x40049409
_OVERLAY_REFUSALS = (errno.EXDEV, errno.EOVERFLOW)


def _spare_name(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".twogate-{os.urandom(8).hex()}")


def _fill(new: int, old: int) -> None:
    """Share the old file's blocks where the file system can, or else copy them."""
    if kernel.libc.ioctl(new, _FICLONE, old) != 0:
        while os.sendfile(new, old, None, 1 << 30):
            pass


def _copy_file(source: str, target: str, at: int | None = None) -> os.stat_result:
    # The command may have put a pipe or a link in the file's place by now.
    with contextlib.ExitStack() as stack:
        old = os.open(source, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=at)
        stack.callback(os.close, old)
        found = os.fstat(old)
        if not stat.S_ISREG(found.st_mode):
            raise OSError(errno.EXDEV, "not a regular file")
        new = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=at)
        stack.callback(os.close, new)
        _fill(new, old)
        mode = stat.S_IMODE(found.st_mode)
        try:
            os.chown(new, found.st_uid, found.st_gid)
        except OSError:
            mode &= ~(stat.S_ISUID | stat.S_ISGID)
        os.chmod(new, mode)
        os.utime(new, ns=(found.st_atime_ns, found.st_mtime_ns))
    return found


def replace_with_copy(path: str, at: int | None = None, only: os.stat_result | None = None) -> None:
    """Give a name a file of its own, with the same content. Raises OSError.

    A relative path starts from the open folder `at`. With `only`, any other file is left alone.
    """
    spare = _spare_name(path)
    try:
        copied = _copy_file(path, spare, at)
        now = os.lstat(path, dir_fd=at)
        if only and not (os.path.samestat(only, copied) and os.path.samestat(only, now)):
            raise OSError(errno.ENOENT, "it has been replaced")
        os.rename(spare, path, src_dir_fd=at, dst_dir_fd=at)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(spare, dir_fd=at)
        raise


class CopyUp:
    """Steps in before and after the calls that change paths."""

    def __init__(self, kinds: Mapping[str, str]) -> None:
        self._kinds = kinds
        self._all_writable: set[tuple[int, int, int]] = set()

    def before(self, named: str, operation: str, real: str) -> bool:
        """Copy a file that is about to change in place, if need be. Return whether it may."""
        if operation not in _IN_PLACE or not os.access(named, os.F_OK):
            return True
        found = os.stat(named)
        if operation != "alter" and not found.st_mode & stat.S_IWUSR:
            return True  # the kernel will refuse
        is_shared = self._is_shared(real, found)
        if is_shared or _is_foreign(self._kinds, real, found):
            with contextlib.suppress(OSError):
                replace_with_copy(real)
        # A path through /proc still leads to the old file.
        return not is_shared or os.stat(named).st_ino != found.st_ino

    def may_alter(self, opened: str) -> bool:
        """Return whether an open file may change. No copy can be put behind a descriptor."""
        return not self._is_shared(os.readlink(opened), os.stat(opened))

    def after(self, pid: int, names: list[tuple[str, str]], result: int) -> int:
        """Return the call's result, which is new if the call has been finished by hand."""
        operation = names[0][0]
        if result < 0 and operation == "remove":
            if _finish_by_hand(self._kinds, [path for _, path in names], -result):
                kernel.set_result(pid, 0)
                return 0
        elif result >= 0 and operation in _OPENING:
            # Another thread may have changed the path since it was read.
            opened = f"/proc/{pid}/fd/{result}"
            with contextlib.suppress(OSError):
                if os.stat(opened).st_nlink > 1 and not self.may_alter(opened):
                    os.kill(pid, signal.SIGKILL)
        return result

    def _is_shared(self, path: str, found: os.stat_result) -> bool:
        """Return whether a file that a command may write has a name that it may not."""
        kinds = self._kinds
        # A file that is mounted by itself was granted as it is.
        if not stat.S_ISREG(found.st_mode) or path in kinds:
            return False
        if view.kind_at(kinds, path) not in view.WRITABLE:
            return False
        if path.endswith(" (deleted)") and not os.path.lexists(path):
            return found.st_nlink > 0
        key = found.st_dev, found.st_ino, found.st_nlink
        if found.st_nlink < 2 or key in self._all_writable:
            return False
        if any(part in path for part in _INSTALLED):
            return True
        names = _names_of(kinds, os.path.dirname(path), found.st_ino)
        if not any(count == found.st_nlink for count, _ in enumerate(names, 1)):
            return True
        self._all_writable.add(key)
        return False


def _names_of(kinds: Mapping[str, str], start: str, inode: int) -> Iterator[str]:
    """Yield a file's writable names, nearest first, until time runs out."""
    waiting, seen, until = [start], {start}, time.monotonic() + _SEARCH_WITHIN
    for folder in waiting:
        if time.monotonic() > until:
            return
        near = [os.path.dirname(folder)]
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    near.append(entry.path)
                elif entry.inode() == inode and entry.path not in kinds:
                    yield entry.path
        for path in near:
            if path not in seen and view.kind_at(kinds, path) in view.WRITABLE:
                seen.add(path)
                waiting.append(path)


def _is_foreign(kinds: Mapping[str, str], path: str, found: os.stat_result) -> bool:
    """Return whether this is a file of the user's with a group that an overlay cannot copy up."""
    is_own = stat.S_ISREG(found.st_mode) and found.st_uid == os.getuid()
    return is_own and found.st_gid != os.getgid() and view.kind_at(kinds, path) == view.PRIVATE


def _finish_by_hand(kinds: Mapping[str, str], paths: list[str], error: int) -> bool:
    """Do a rename or rmdir that failed only because of a layer. Return whether it is done.

    An overlay cannot rename a folder of the user's, and the top of a cache is a mount point.
    """
    top = view.covering(kinds, paths[0])
    if top is None or kinds[top] != view.PRIVATE or top == "/tmp":
        return False
    if len(paths) == 1:
        return paths[0] == top and error in (errno.EBUSY, errno.EROFS) and not os.listdir(top)
    source, target = paths
    if error not in _OVERLAY_REFUSALS or view.covering(kinds, target) != top:
        return False
    if any(view.within(mount, source) for mount in kinds):
        return False
    return _move(source, target)


def _move(source: str, target: str) -> bool:
    import shutil  # here, since most commands would only wait for the import

    spare = _spare_name(target)
    try:
        if os.path.isdir(source) and not os.path.islink(source):
            shutil.copytree(source, spare, symlinks=True, copy_function=_copy_file)
        else:
            _copy_file(source, spare)
        os.rename(spare, target)
    except (OSError, RecursionError):
        _remove(spare)
        return False
    _remove(source)
    return not os.path.lexists(source)


def _remove(top: str) -> None:
    import shutil

    with contextlib.suppress(OSError, RecursionError):
        if os.path.islink(top) or not os.path.isdir(top):
            os.unlink(top)
            return
        # Go's modules are in folders that nobody may write.
        for folder, _, _ in os.walk(top):
            if not os.access(folder, os.W_OK):
                os.chmod(folder, stat.S_IRWXU)
        shutil.rmtree(top)
