"""The folders that replace /tmp and home in a sandbox. They live in the state folder."""

import contextlib
import fcntl
import hashlib
import json
import os
import stat
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from twogate.config.settings import Server, Settings
from twogate.isolation import temporary
from twogate.isolation.inside import view
from twogate.isolation.paths import opened
from twogate.isolation.plan.layout import Layout
from twogate.model import Caller

NEWS = "news"
"""The file in a session's folder that holds what its model has yet to be told."""
_CACHES = (".cache", ".npm", ".local/state")
_REAL_FOLDER = os.O_DIRECTORY | os.O_NOFOLLOW
_SPARE_TMP = "/tmp/.session"
_IDLE_LIFETIME = 24 * 3600
_LEAST_BETWEEN_SWEEPS = 16


def folder_name(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def remove_tree(folder: Path) -> None:
    """Remove a tree. It may be too deep for `rmtree`, so each folder is first moved to the top."""
    with contextlib.suppress(OSError), _unlock_and_open(str(folder)) as top:
        left = os.listdir(top)
        while left:
            with contextlib.suppress(OSError):
                _flatten_and_remove(top, left.pop(), left)
        folder.rmdir()


def _flatten_and_remove(top: int, name: str, left: list[str]) -> None:
    if not _unlock_folder(name, top):
        os.unlink(name, dir_fd=top)
        return
    with _unlock_and_open(name, top) as inner:
        for entry in os.listdir(inner):
            _unlock_folder(entry, inner)
            left.append(os.urandom(12).hex())
            os.rename(entry, left[-1], src_dir_fd=inner, dst_dir_fd=top)
    os.rmdir(name, dir_fd=top)


def _unlock_folder(name: str, at: int | None) -> bool:
    """Give a folder's owner full access to it. Return whether it is a folder."""
    mode = os.lstat(name, dir_fd=at).st_mode
    if stat.S_ISDIR(mode) and ~mode & stat.S_IRWXU:
        with contextlib.suppress(NotImplementedError, ValueError):  # it has just become a link
            os.chmod(name, stat.S_IRWXU, dir_fd=at, follow_symlinks=False)
    return stat.S_ISDIR(mode)


def _unlock_and_open(name: str, at: int | None = None) -> contextlib.AbstractContextManager[int]:
    _unlock_folder(name, at)
    return opened(name, os.O_RDONLY | _REAL_FOLDER, at)


def session_folder(settings: Settings, caller: Caller) -> Path:
    """Return a session's folder on the host. A sandbox sees only some folders inside it."""
    name = folder_name(str(settings.workspace), caller.principal.id, caller.session_id)
    return settings.state_dir / "private" / "sessions" / name


def empty_session(state_dir: Path, workspace: str, principal: str, session_id: str) -> None:
    """Remove what a session left in its /tmp and caches. The folders stay: they may be mounted."""
    session = state_dir / "private" / "sessions" / folder_name(workspace, principal, session_id)
    (session / NEWS).unlink(missing_ok=True)
    for folder in (*session.glob("tmp*"), *(session / "home" / name for name in _CACHES)):
        if not folder.is_dir():
            continue
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
        for entry in folder.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                remove_tree(entry)
            else:
                entry.unlink(missing_ok=True)
            if os.path.lexists(entry):
                raise OSError(f"{entry} could not be removed")


def _absolute(folders: dict[str, Path]) -> dict[str, str]:
    return {path: str(folder) for path, folder in folders.items() if os.path.isabs(path)}


def _lock(folder: Path, how: int) -> contextlib.ExitStack:
    """Lock a folder. Raise FileNotFoundError if the last holder of the lock removed it."""
    with contextlib.ExitStack() as stack:
        descriptor = stack.enter_context(opened(folder, os.O_RDONLY))
        fcntl.flock(descriptor, how)
        if not os.path.samestat(os.fstat(descriptor), os.stat(folder)):
            raise FileNotFoundError(folder)
        return stack.pop_all()


def _remove_empty_folders(session: Path, layout: Layout) -> None:
    """Remove the folders that were made for a sandbox, unless a command has put something there."""
    places = filter(None, map(layout.private_place, (*layout.mounts, _SPARE_TMP)))
    made = [Path(source, *rest) for source, rest in places]
    made += (Path(mount.source) for mount in layout.mounts.values() if mount.source)
    folders = {up for path in made for up in (path, *path.parents) if up.is_relative_to(session)}
    # No sandbox of the session is left, so nothing can swap a folder for a link meanwhile.
    with contextlib.suppress(OSError), _lock(session, fcntl.LOCK_EX | fcntl.LOCK_NB):
        real = session.resolve()
        for folder in sorted(folders, reverse=True):
            with contextlib.suppress(OSError):
                if os.path.realpath(folder) == str(real / folder.relative_to(session)):
                    folder.rmdir()
        os.utime(session)


class PrivateFolders:
    """Names, creates and expires the private folders of one workspace."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._root = settings, settings.state_dir / "private"
        self._workspace, self._home = str(settings.workspace), os.path.expanduser("~")
        moved = os.path.normpath(os.environ.get("XDG_CACHE_HOME", "/"))
        is_wide = any(view.within(path, moved) for path in (self._home, self._workspace, "/tmp"))
        self._moved_cache = [] if is_wide else [moved]
        self._until_sweep = 0
        settings.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._root.mkdir(mode=0o700, exist_ok=True)

    def session(self, caller: Caller) -> Path:
        return session_folder(self._settings, caller)

    def for_session(self, session: Path) -> dict[str, str]:
        """Map /tmp and the caches to the host. Home stays read-only, so a write to it fails."""
        in_home = {os.path.join(self._home, name): session / "home" / name for name in _CACHES}
        moved = dict.fromkeys(self._moved_cache, session / "home" / _CACHES[0])
        return _absolute({"/tmp": session / "tmp", **moved, **in_home})

    def for_server(self, server: Server) -> dict[str, str]:
        """Map a server's home and /tmp to the host's folders that back them."""
        name = folder_name(self._workspace, server.name, server.command, *server.args)
        home, session = self._root / "servers" / name, self._root / "sessions" / name
        return _absolute({self._home: home, "/tmp": session / "tmp"})

    @staticmethod
    @contextlib.contextmanager
    def hold(session: Path, layout: Layout) -> Iterator[None]:
        """Keep every gateway from removing a sandbox's private folders."""
        lock = None
        while lock is None:
            session.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                lock = _lock(session, fcntl.LOCK_SH)
        try:
            with lock:
                os.utime(session)
                yield
        finally:
            _remove_empty_folders(session, layout)

    def is_sweep_due(self) -> bool:
        """Count one sandbox's start. The more folders the last sweep kept, the later the next."""
        self._until_sweep -= 1
        return self._until_sweep <= 0

    def sweep(self) -> None:
        """Remove the folders that were unused for a day. A session may go on in another process."""
        kept = 0
        with contextlib.suppress(OSError):
            for folder in (self._root / "sessions").iterdir():
                with contextlib.suppress(OSError):
                    if folder.stat().st_mtime > time.time() - _IDLE_LIFETIME:
                        kept += 1
                        continue
                    with _lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                        remove_tree(folder)
        self._until_sweep = max(kept, _LEAST_BETWEEN_SWEEPS)


def temporary_variables(layout: Layout, env: Mapping[str, str]) -> dict[str, str]:
    """Return a new value for TMPDIR and its like, where theirs is of no use in the sandbox."""
    usable = (*view.WRITABLE, view.PRIVATE, view.OWN)
    named = {name: env[name] for name in temporary.VARIABLES if os.path.isabs(env.get(name, ""))}
    real = {name: os.path.realpath(folder) for name, folder in named.items()}
    unusable = [name for name in real if layout.kind_at(real[name]) not in usable]
    # The folder above a workspace in /tmp is read-only, and may have the very name that a program
    # wants in /tmp. So programs are sent to a folder where no name is taken.
    place = layout.private_place(_SPARE_TMP)
    if place is None or "/tmp" not in map(os.path.dirname, layout.of_kind(view.ABSENT)):
        return dict.fromkeys(unusable, "/tmp")
    with contextlib.suppress(FileExistsError):
        os.mkdir(os.path.join(place[0], *place[1]))
    spare = ["TMPDIR"] if real.get("TMPDIR", "/tmp") == "/tmp" else []
    return dict.fromkeys((*unusable, *spare), _SPARE_TMP)


def make_mount_points(layout: Layout) -> None:
    """Create private folders and their mount points, moving aside links that a command left."""
    for folder in filter(None, (mount.source for mount in layout.mounts.values())):
        if not os.path.exists(folder):
            os.makedirs(folder, exist_ok=True)
    links = {path: to for path, to in layout.links.items() if layout.kind_at(path) == view.PRIVATE}
    uppers = {mount.source for mount in layout.mounts.values() if mount.overlay}
    for path in (*layout.mounts, *links):
        place = layout.private_place(path)
        if place is None:
            continue
        source, (*folders, last) = place
        # An empty file in an overlay's upper folder would hide the user's from other sandboxes.
        if source in uppers and _has_nothing_at(source, (*folders, last)):
            continue
        with contextlib.ExitStack() as stack:
            at = stack.enter_context(opened(source, os.O_PATH))
            for name in folders:
                _make(at, name, stat.S_IFDIR)
                at = stack.enter_context(opened(name, os.O_PATH | _REAL_FOLDER, at))
            if path in links:
                _clear(at, last, stat.S_IFLNK)
                with contextlib.suppress(FileExistsError):
                    os.symlink(links[path], last, dir_fd=at)
            else:
                _make(at, last, stat.S_IFDIR if layout.mounts[path].is_folder else stat.S_IFREG)


def _has_nothing_at(folder: str, names: tuple[str, ...]) -> bool:
    """Return whether a path is absent, with only real folders on the way to it."""
    for name in names:
        if not os.path.lexists(folder := os.path.join(folder, name)):
            return True
        if not stat.S_ISDIR(os.lstat(folder).st_mode):
            break
    return False


def _clear(at: int, name: str, wanted: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        if stat.S_IFMT(os.lstat(name, dir_fd=at).st_mode) != wanted:
            os.rename(name, f"{name}.moved-{time.time_ns()}", src_dir_fd=at, dst_dir_fd=at)


def _make(at: int, name: str, wanted: int) -> None:
    _clear(at, name, wanted)
    with contextlib.suppress(FileExistsError):
        if wanted == stat.S_IFDIR:
            os.mkdir(name, dir_fd=at)
        else:
            os.mknod(name, wanted | 0o600, dir_fd=at)
