"""Reads and writes a small tree of files without following a link: a command may be changing it."""

import contextlib
import errno
import hashlib
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from twogate.isolation.paths import opened, parent_of
from twogate_audit.event_loop import before_slow_step

_MOST_ENTRIES, _MOST_ON_LOOP, _DEEPEST, _LARGEST_FILE = 10_000, 300, 32, 32 << 20
# A file that is younger could change again, and keep its times.
_SETTLED_AFTER = 100_000_000
_MOST_REMEMBERED = 4 * _MOST_ENTRIES

_digests: dict[tuple[int, ...], str] = {}


class Content(NamedTuple):
    """A `file`, a `program` or a `link`, as git tells them apart."""

    kind: str
    data: bytes


def digest_of(content: Content | None) -> str:
    """Return what identifies a content, or "" for a file that does not exist."""
    return f"{content.kind}:{hashlib.sha256(content.data).hexdigest()}" if content else ""


def read(path: str) -> Content | None:
    """Return what stands at a real path, or None if that is neither a file nor a link."""
    try:
        with parent_of(path) as (at, name):
            return _read(at, name, os.lstat(name, dir_fd=at))
    except (FileNotFoundError, NotADirectoryError):
        return None


def _read(at: int, name: str, found: os.stat_result) -> Content | None:
    if stat.S_ISLNK(found.st_mode):
        return Content("link", os.fsencode(os.readlink(name, dir_fd=at)))
    if not stat.S_ISREG(found.st_mode):
        return None
    if found.st_size > _LARGEST_FILE:
        raise OSError(errno.EFBIG, f"{name} is larger than {_LARGEST_FILE >> 20} MiB")
    with open(os.open(name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=at), "rb") as file:
        data = file.read(found.st_size) or b""
    return Content("program" if found.st_mode & stat.S_IXUSR else "file", data)


def overwrite(path: str, content: Content) -> None:
    """Change a file in place, since replacing it would take its mounts off."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    with parent_of(path) as (at, name), open(os.open(name, flags, 0o666, dir_fd=at), "wb") as file:
        file.write(content.data)
        file.truncate()
        os.fchmod(file.fileno(), _mode(content, os.fstat(file.fileno()).st_mode))


def _mode(content: Content, earlier: int) -> int:
    plain = earlier & 0o666
    return plain | (plain & 0o444) >> 2 if content.kind == "program" else plain


def remove(path: str) -> None:
    """Remove a file, a link or a whole folder, if there is one."""
    with contextlib.suppress(FileNotFoundError), parent_of(path) as (at, name):
        if stat.S_ISDIR(os.lstat(name, dir_fd=at).st_mode):
            shutil.rmtree(name, dir_fd=at)
        else:
            os.unlink(name, dir_fd=at)


def remove_if_empty(folder: str) -> None:
    """Raise OSError, as `rmdir` does, unless the folder is empty."""
    with parent_of(folder) as (at, name):
        os.rmdir(name, dir_fd=at)


def move(source: str, path: str) -> None:
    with parent_of(source) as (start, old), parent_of(path) as (end, new):
        os.rename(old, new, src_dir_fd=start, dst_dir_fd=end)


def make_folder(path: str) -> None:
    with parent_of(path) as (at, name):
        os.mkdir(name, dir_fd=at)


class Tree:
    """A folder, or one file. Its entries are named from `/`, and the file itself is `""`."""

    def __init__(self, top: str) -> None:
        self.top = top

    def digests(self, is_apart: Callable[[str, bool], bool]) -> dict[str, str]:
        """Return each file's digest, less the entries and folders that `is_apart` picks."""
        digests: dict[str, str] = {}
        with contextlib.suppress(FileNotFoundError), parent_of(self.top) as (at, name):
            for count, (entry, digest) in enumerate(self._visit(at, name, "", is_apart)):
                if count == _MOST_ON_LOOP:
                    before_slow_step()
                if count > _MOST_ENTRIES or entry.count("/") > _DEEPEST:
                    raise OSError(errno.EFBIG, "it holds too many files, or is too deep")
                if digest:
                    digests[entry] = digest
        return digests

    def _visit(
        self, at: int, name: str, entry: str, is_apart: Callable[[str, bool], bool]
    ) -> Iterator[tuple[str, str]]:
        with contextlib.suppress(FileNotFoundError):
            found = os.lstat(name, dir_fd=at)
            if is_apart(entry, stat.S_ISDIR(found.st_mode)):
                return
            yield entry, _digest(at, name, found)
            if stat.S_ISDIR(found.st_mode):
                with opened(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, at) as inner:
                    for below in os.listdir(inner):
                        yield from self._visit(inner, below, f"{entry}/{below}", is_apart)

    def read(self, entry: str) -> Content | None:
        return read(self.top + entry)

    def write(self, entry: str, content: Content | None) -> None:
        """Put content at an entry. None removes it, and the folders that this leaves empty."""
        path = self.top + entry
        if content is None:
            with contextlib.suppress(FileNotFoundError), parent_of(path) as (at, name):
                os.unlink(name, dir_fd=at)
            with contextlib.suppress(OSError):
                while entry := entry.rpartition("/")[0]:
                    remove_if_empty(self.top + entry)
        elif not entry:
            overwrite(path, content)
        else:
            with parent_of(path, make_below=self.top) as (at, name):
                _replace(at, name, content)

    def add_folder(self, entry: str) -> None:
        """Make a folder, unless something else has its place."""
        with (
            contextlib.suppress(FileExistsError, NotADirectoryError),
            parent_of(self.top + entry, make_below=self.top) as (at, name),
        ):
            os.mkdir(name, dir_fd=at)

    def clear_way(self, entry: str) -> None:
        """Remove whatever keeps an entry from being written."""
        path = self.top
        for name in entry.split("/")[1:]:
            path += f"/{name}"
            if path == self.top + entry or os.path.islink(path) or not os.path.isdir(path):
                remove(path)


def _digest(at: int, name: str, found: os.stat_result) -> str:
    if stat.S_ISDIR(found.st_mode):
        return ""
    version = found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns
    if (digest := _digests.get(version)) is None:
        digest = digest_of(_read(at, name, found))
        if len(_digests) > _MOST_REMEMBERED:
            _digests.clear()
        if time.time_ns() - found.st_ctime_ns > _SETTLED_AFTER:
            _digests[version] = digest
    return digest


def _replace(at: int, name: str, content: Content) -> None:
    draft = f".twogate-{os.urandom(8).hex()}.partial"
    try:
        if content.kind == "link":
            os.symlink(content.data, os.fsencode(draft), dir_fd=at)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(draft, flags, 0o666, dir_fd=at), "wb") as file:
                file.write(content.data)
                mode = os.fstat(file.fileno()).st_mode
                with contextlib.suppress(FileNotFoundError):
                    mode &= os.lstat(name, dir_fd=at).st_mode
                os.fchmod(file.fileno(), _mode(content, mode))
        os.rename(draft, name, src_dir_fd=at, dst_dir_fd=at)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=at)
