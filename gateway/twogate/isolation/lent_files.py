"""Lends copies of a session's temporary files to the host's /tmp, for an agent's own file tools.

Those run outside the sandbox, and some insist on a regular file at the very path that the model
gave. So a copy stands there, if the name is free, and what the tool writes to it is taken back.
A command may swap anything in the session's folder for a link, so none is followed there.
"""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass

from twogate.isolation import temporary
from twogate.isolation.inside.view import within
from twogate.isolation.paths import opened

# Programs that run anywhere below a folder obey these files in it.
_OBEYED_BELOW = re.compile(
    r"\..*|twogate\..*|node_modules|conftest\.py|package\.json|pyproject\.toml|Cargo\.toml"
    r"|go\.work|(pytest|tox)\.ini|setup\.cfg|.*\.config\.\w+|[A-Z]+(\.\w+)?\.md(?<!README\.md)"
)
_MOST_FILES, _MOST_BYTES = 2000, 64 << 20

_Stamp = tuple[int, ...]


@dataclass(frozen=True)
class Place:
    """A temporary path of a session's."""

    folder: str
    """The temporary folder, such as /tmp."""
    kept_folder: str
    """Where the host keeps the session's own."""
    names: tuple[str, ...]

    @property
    def path(self) -> str:
        return os.path.join(self.folder, *self.names)

    @property
    def kept(self) -> str:
        return os.path.join(self.kept_folder, *self.names)

    def upwards(self) -> Iterator["Place"]:
        """Yield the folders above it, from the top, and then itself."""
        for depth in range(1, len(self.names) + 1):
            yield Place(self.folder, self.kept_folder, self.names[:depth])

    def below(self) -> Iterator["Place"]:
        """Yield all that the session has in this folder."""
        for parent, folders, files in os.walk(self.kept):
            above = os.path.relpath(parent, self.kept_folder).split("/")
            yield from (Place(self.folder, self.kept_folder, (*above, n)) for n in folders + files)


@dataclass(frozen=True)
class _Copy:
    place: Place
    stamp: _Stamp
    kept_stamp: _Stamp


def _stamp(path: str) -> _Stamp:
    """Return a file's type, and what changes when it does. () if there is none."""
    try:
        found = os.lstat(path)
    except OSError:
        return ()
    kind = stat.S_IFMT(found.st_mode)
    content = () if kind == stat.S_IFDIR else (found.st_size, found.st_ctime_ns)
    return (kind, found.st_uid, found.st_ino, *content)


@contextlib.contextmanager
def _kept_parent(place: Place, *, make: bool = False) -> Iterator[int]:
    if make:
        os.makedirs(place.kept_folder, exist_ok=True)
    with contextlib.ExitStack() as stack:
        at = stack.enter_context(opened(place.kept_folder, os.O_DIRECTORY))
        for name in place.names[:-1]:
            if make:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=at)
            at = stack.enter_context(opened(name, os.O_DIRECTORY | os.O_NOFOLLOW, at))
        yield at


def _open_regular(name: str, flags: int, mode: int = 0o600, at: int | None = None) -> int:
    file = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode, dir_fd=at)
    if not stat.S_ISREG(os.fstat(file).st_mode):
        os.close(file)
        raise OSError(f"{name} is not a regular file")
    return file


class LentFiles:
    """The copies that one process has put on the host. A copy that another changes is theirs."""

    def __init__(self) -> None:
        self._copies: dict[str, _Copy] = {}

    def can_lend(self, place: Place, *, whole: bool) -> bool:
        """Whether the path is free on the host. With `whole`, a folder's files are lent too."""
        if not place.names or not temporary.looks_temporary(place.folder):
            return False
        if _OBEYED_BELOW.fullmatch(place.names[0]) or not os.access(place.folder, os.W_OK):
            return False
        if not all(map(self._is_free, place.upwards())):
            return False
        size = 0
        for count, each in enumerate(self._with_files(place, whole=whole)):
            stamp = _stamp(each.kept)
            size += stamp[3] if stamp[3:] else 0
            if count > _MOST_FILES or size > _MOST_BYTES or not self._is_free(each):
                return False
        return _stamp(place.kept)[:1] in ((), (stat.S_IFREG,), (stat.S_IFDIR,))

    def _is_free(self, place: Place) -> bool:
        stamp, copy = _stamp(place.path), self._copies.get(place.path)
        return not stamp or (copy is not None and (copy.place, copy.stamp) == (place, stamp))

    @staticmethod
    def _with_files(place: Place, *, whole: bool) -> Iterator[Place]:
        yield place
        yield from place.below() if whole else ()

    def lend(self, place: Place, *, whole: bool, to_write: bool) -> None:
        """Make the host's path show what the session has there, even if that is nothing."""
        for copy in self._below(place):
            if copy.kept_stamp != _stamp(copy.place.kept):
                self._withdraw(copy)
        if not to_write and not os.path.lexists(place.kept):
            return
        for each in (*list(place.upwards())[:-1], *self._with_files(place, whole=whole)):
            if not self._is_free(each):
                raise FileExistsError(f"{each.path} has just been made by another program")
            kept_stamp = _stamp(each.kept)
            if os.path.lexists(each.path):
                continue
            if kept_stamp[:1] == (stat.S_IFREG,):
                self._copy_out(each)
            elif kept_stamp[:1] == (stat.S_IFDIR,) or len(each.names) < len(place.names):
                os.mkdir(each.path, 0o700)
            else:
                continue
            self._note(each, kept_stamp)

    @staticmethod
    def _copy_out(place: Place) -> None:
        with (
            _kept_parent(place) as at,
            open(_open_regular(place.names[-1], os.O_RDONLY, at=at), "rb") as source,
            open(_open_regular(place.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb") as copy,
        ):
            shutil.copyfileobj(source, copy)
            copy.flush()
            # An agent tells by this whether the file has changed since its model read it.
            found = os.fstat(source.fileno())
            os.utime(copy.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))

    def _note(self, place: Place, kept_stamp: _Stamp) -> None:
        self._copies[place.path] = _Copy(place, _stamp(place.path), kept_stamp)
        temporary.lent.add(place.path)

    def take_back(self, place: Place) -> None:
        """Apply to the session's file what a tool has just done to its copy."""
        stamp, copy = _stamp(place.path), self._copies.get(place.path)
        if not stamp:
            for gone in self._below(place):
                self._forget(gone)
                remove = os.rmdir if gone.stamp[0] == stat.S_IFDIR else os.unlink
                with contextlib.suppress(FileNotFoundError), _kept_parent(gone.place) as at:
                    remove(gone.place.names[-1], dir_fd=at)
        elif stamp[:2] == (stat.S_IFREG, os.geteuid()) and not (copy and copy.stamp == stamp):
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            with (
                open(_open_regular(place.path, os.O_RDONLY), "rb") as source,
                _kept_parent(place, make=True) as at,
                open(_open_regular(place.names[-1], flags, 0o666, at), "wb") as kept,
            ):
                shutil.copyfileobj(source, kept)
            for each in place.upwards():
                self._note(each, _stamp(each.kept))

    def withdraw(self, kept_folders: tuple[str, ...] | None = None) -> None:
        """Remove the copies from these folders of a session's, or all of them."""
        for path in sorted(self._copies, reverse=True):
            copy = self._copies[path]
            if kept_folders is None or copy.place.kept_folder in kept_folders:
                self._withdraw(copy)

    def _below(self, place: Place) -> list[_Copy]:
        """Return the session's copies at and below a path, deepest first."""
        paths = sorted((path for path in self._copies if within(path, place.path)), reverse=True)
        copies = (self._copies[path] for path in paths)
        return [copy for copy in copies if copy.place.kept_folder == place.kept_folder]

    def _withdraw(self, copy: _Copy) -> None:
        self._forget(copy)
        with contextlib.suppress(OSError):
            if copy.stamp == _stamp(copy.place.path):
                (os.rmdir if copy.stamp[0] == stat.S_IFDIR else os.unlink)(copy.place.path)

    def _forget(self, copy: _Copy) -> None:
        del self._copies[copy.place.path]
        temporary.lent.discard(copy.place.path)
