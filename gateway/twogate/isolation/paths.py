"""Resolves paths in which the agent may have planted symbolic links."""

import contextlib
import copy
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from twogate.config.openings import openings_of
from twogate.config.settings import Settings
from twogate.isolation import plan_inputs
from twogate.isolation.checkouts import checkout_shown
from twogate.isolation.inside.view import within

_MOST_LINKS = 40


def follow(path: str, place: Callable[[str], str] = str) -> tuple[str, dict[str, str]]:
    """Return the real path, and the target of each link on the way to it.

    `place` says where the host keeps a path, if that is elsewhere.
    """
    links: dict[str, str] = {}
    real, rest, followed = "", path.split("/")[::-1], 0
    recorder = plan_inputs.recorder.get()
    while rest:
        part = rest.pop()
        if part == "..":
            real = real.rpartition("/")[0]
        elif part not in ("", "."):
            step = f"{real}/{part}"
            if recorder:
                recorder.note_name(real or "/", part)
            if followed < _MOST_LINKS and os.path.islink(place(step)):
                followed += 1
                target = links[step] = os.readlink(place(step))
                real = "" if target.startswith("/") else real
                rest += target.split("/")[::-1]
            else:
                real = step
    return real or "/", links


def within_any(path: str, folders: Iterable[str]) -> bool:
    """Return whether a path is, or lies below, one of the folders."""
    return any(within(path, folder) for folder in folders)


def real_home() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def is_wide(folder: str, workspace: str) -> bool:
    """Return whether a folder holds many unrelated things, as /opt or a project's parent does."""
    return folder.count("/") < 2 or within(workspace, folder) or within(real_home(), folder)


@contextlib.contextmanager
def opened(path: str | Path, flags: int, at: int | None = None) -> Iterator[int]:
    """Hold a descriptor for the block. A relative path starts from the open folder `at`."""
    descriptor = os.open(path, flags, dir_fd=at)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def parent_of(path: str, *, make_below: str | None = None) -> Iterator[tuple[int, str]]:
    """Yield a real path's open folder and its name, following no link: a command may be racing us.

    Missing folders are made below `make_below`, which is "" for all of them.
    """
    *folders, last = path.split("/")[1:]
    with contextlib.ExitStack() as stack:
        at, reached = stack.enter_context(opened("/", os.O_PATH)), ""
        for name in folders:
            if make_below is not None and f"{reached}/".startswith(f"{make_below}/"):
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=at)
            reached += f"/{name}"
            at = stack.enter_context(opened(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, at))
        yield at, last


class WritableFolders:
    """The folders that a profile or `twogate open` lets the agent write. None is trusted."""

    def __init__(self, settings: Settings) -> None:
        granted = (path for profile in settings.profiles.values() for path in profile.write)
        self._granted, self._openings = set(map(os.path.realpath, granted)), openings_of(settings)
        self.checkout = checkout_shown(settings, self._roots)
        """The workspace, or the top of the repository that it is a subfolder of."""
        self._granted.add(self.checkout)

    @property
    def _roots(self) -> tuple[str, ...]:
        return (*self._granted, *self._openings.written)

    def with_more(self, paths: Iterable[str]) -> "WritableFolders":
        """Return these folders and those."""
        more = copy.copy(self)
        more._granted = self._granted | set(map(os.path.realpath, paths))  # noqa: SLF001 - same class
        return more

    def holds(self, path: str) -> bool:
        """Return whether a real path lies in one of these folders."""
        return within_any(path, self._roots) or (
            os.name == "nt" and any(Path(path).is_relative_to(root) for root in self._roots)
        )

    def lies_below(self, folder: str) -> bool:
        """Return whether one of these folders is, or lies below, the given one."""
        return any(within(root, folder) for root in self._roots)

    def planted_link(self, links: Iterable[str]) -> str | None:
        """Return the first of these links that the agent could have made."""
        return next((link for link in links if self.holds(os.path.dirname(link))), None)

    def touches(self, path: str) -> bool:
        """Return whether the agent can write this path, or redirect a link on the way to it."""
        real, links = (os.path.realpath(path), {}) if os.name == "nt" else follow(path)
        return self.holds(real) or self.planted_link(links) is not None

    def find_program(self, name: str) -> str | None:
        """Find a program on PATH that the agent cannot have replaced, to run outside a sandbox."""
        for folder in filter(os.path.isabs, os.get_exec_path()):
            # Given a bare name, Windows would look in the current folder first.
            found = shutil.which(os.path.join(folder, name + (".exe" if os.name == "nt" else "")))
            # Only the system's own package manager is likely to have put one in /usr.
            if found and (not self.touches(found) or folder in ("/usr/bin", "/bin")):
                return found
        return None
