"""What `twogate open` has opened in a project. It lies in the state folder, which no agent sees."""

import contextlib
import hashlib
import math
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from twogate.config.files import CONFIG_NAMES
from twogate.config.folders import holds_home
from twogate.config.projects import top_of
from twogate.config.settings import Settings
from twogate.config.tracked_files import counterpart, linked_worktree, shared_repository
from twogate.errors import ConfigError
from twogate.model import NO_ACCESS, Access
from twogate_audit.atomic import atomic_write

PATH_KEYS = ("read", "write", "sockets")
_VERSION = 1


@dataclass(frozen=True)
class Opening:
    """One thing that is open, under its key in `Access`."""

    key: str
    thing: str
    command: tuple[str, ...] = ()
    """The first words of the one command that it is for. Empty if it is for the whole project."""
    until: float | None = None
    """When it closes, in seconds since 1970."""
    sealed: bool = False
    """The command is none of the project's code, so it must find none: see `Profile.sealed`."""

    @property
    def identity(self) -> tuple[str, str, tuple[str, ...]]:
        """Opening this again only changes when it closes."""
        return self.key, self.thing, self.command

    @property
    def real(self) -> tuple[str, str]:
        """Its key and its thing, with the links in a path resolved."""
        return self.key, os.path.realpath(self.thing) if self.key in PATH_KEYS else self.thing


class _Stored(msgspec.Struct, frozen=True):
    version: int
    project: str
    openings: tuple[Opening, ...]


def access_of(openings: Iterable[Opening]) -> Access:
    return Access.of((each.key, each.thing) for each in openings)


class Openings:
    """One project's openings, as they were at the last `refresh`. Get it from `openings_of`."""

    def __init__(self, state_dir: Path, folder: Path) -> None:
        self.folder, self.project = folder, _in_main_checkout(folder)
        """The project's folder here, and the name that it has in all of its worktrees."""
        name = hashlib.sha256(os.fsencode(self.project)).hexdigest()
        self.file = state_dir / "opened" / f"{name}.json"
        self.current: tuple[Opening, ...] = ()
        self.written: tuple[str, ...] = ()
        """The real paths that some command may write."""
        self._stamp: object = None
        self._next_end = math.inf

    def refresh(self) -> tuple[Opening, ...]:
        """Return what is open now. That costs one `stat`, unless it has changed."""
        try:
            found = os.stat(self.file)
            stamp: object = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        except OSError:
            stamp = None
        if stamp != self._stamp or time.time() >= self._next_end:
            current = self._read() if stamp else ()
            self._next_end = min((each.until or math.inf for each in current), default=math.inf)
            self.written = tuple(each.real[1] for each in current if each.key == "write")
            self.current, self._stamp = current, stamp
        return self.current

    def _read(self) -> tuple[Opening, ...]:
        try:
            fields = msgspec.json.decode(self.file.read_bytes(), type=dict)
            if fields.get("version") != _VERSION:
                raise ValueError("it is not of a version that this Twogate knows")
            stored = msgspec.convert(fields, _Stored).openings
            if unknown := {each.key for each in stored} - vars(NO_ACCESS).keys():
                raise ValueError(f"nothing is opened under {min(unknown)!r}")
        except FileNotFoundError:
            return ()
        except (OSError, ValueError, msgspec.MsgspecError) as error:
            cause = f"what is opened cannot be read ({error}); to close it all, remove this file"
            raise ConfigError(cause, self.file) from error
        live = (each for each in stored if (each.until or math.inf) > time.time())
        return tuple(_with_paths(each, self._absolute) for each in live)

    def change(self, add: Iterable[Opening] = (), remove: Iterable[Opening] = ()) -> None:
        """Open and close these. What has expired is dropped too."""
        added = {each.identity: each for each in add}
        gone = {*added, *(each.identity for each in remove)}
        try:
            with self._locked():
                kept = [*(each for each in self._read() if each.identity not in gone)]
                kept += added.values()
                portable = tuple(_with_paths(each, self._relative) for each in kept)
                with atomic_write(self.file) as draft:
                    shown = os.fsencode(self.project).decode(errors="replace")
                    draft.write(msgspec.json.encode(_Stored(_VERSION, shown, portable)))
        except OSError as error:
            raise ConfigError(f"it cannot be written: {error.strerror}", self.file) from error

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        for folder in self.file.parents[1], self.file.parent:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.file.with_name("lock").open("a") as lock:
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _relative(self, path: str) -> str:
        """A path in the project stands for the same one in each worktree."""
        is_inside = Path(path).is_relative_to(self.folder)
        return f"./{Path(path).relative_to(self.folder)}" if is_inside else path

    def _absolute(self, path: str) -> str:
        return str(self.folder / path) if path.startswith("./") else path


def _with_paths(opening: Opening, change: Callable[[str], str]) -> Opening:
    thing = change(opening.thing) if opening.key in PATH_KEYS else opening.thing
    command = (*map(change, opening.command[:1]), *opening.command[1:])
    return replace(opening, thing=thing, command=command)


_IN_USE = weakref.WeakValueDictionary[tuple[Path, Path], Openings]()


def openings_of(settings: Settings) -> Openings:
    """Return the project's openings. All parts of a process share them, so one refresh serves."""
    place = settings.state_dir, _project_folder(settings)
    openings = _IN_USE.get(place) or _IN_USE.setdefault(place, Openings(*place))
    openings.refresh()
    return openings


def _project_folder(settings: Settings) -> Path:
    """The workspace may be whichever subfolder the agent starts in, so it names no project."""
    workspace, file = settings.workspace, settings.file
    if file and file.name == CONFIG_NAMES[0]:
        folder = counterpart(Path(os.path.realpath(file.parent)), workspace)
        if workspace.is_relative_to(folder) and not holds_home(folder):
            return folder
    return top_of(workspace)


def _in_main_checkout(folder: Path) -> Path:
    worktree, _ = linked_worktree(folder) or (None, ())
    if worktree is None or (repository := shared_repository(worktree)) is None:
        return folder
    main = repository.parent if repository.name == ".git" else repository
    return main / folder.relative_to(worktree)
