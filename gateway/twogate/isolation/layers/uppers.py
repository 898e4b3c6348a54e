"""Works on an overlay's upper folder from outside. The agent wrote it, so no link is followed."""

import contextlib
import glob
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from twogate.isolation.paths import opened

_FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
_SAMPLE = 500


def _below(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield all that lies in a folder, by its relative path, level by level."""
    waiting = [""]
    for folder in waiting:
        with contextlib.suppress(OSError), os.scandir(f"{top}/{folder}") as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    yield folder + entry.name, entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(f"{folder}{entry.name}/")


def adopt_foreign_folders(lower: str, upper: Path) -> None:
    """Make, in a new upper folder, the folders that the kernel would refuse to copy up.

    Those are the ones with an owner or group that the layer's namespace does not map. Nothing
    could be written below them. A cache that has none near its top is not searched further.
    """
    own = os.getuid(), os.getgid()
    if all((found.st_uid, found.st_gid) == own for _, found in islice(_below(lower), _SAMPLE)):
        return
    for name, found in _below(lower):
        if stat.S_ISDIR(found.st_mode) and (found.st_uid, found.st_gid) != own:
            with contextlib.suppress(OSError):
                (upper / name).mkdir(parents=True)
                shutil.copystat(f"{lower}/{name}", upper / name)
                (upper / name).chmod(stat.S_IMODE(found.st_mode) & 0o777 | stat.S_IRWXU)


def shadows(lower: str, upper: Path) -> Iterator[tuple[str, bool]]:
    """Yield each file that hides one of the user's, and whether the two differ in size."""
    waiting = [""]
    for folder in waiting:
        with contextlib.suppress(OSError), os.scandir(upper / folder) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    hidden = os.lstat(f"{lower}/{(name := folder + entry.name)}")
                    if not entry.is_dir(follow_symlinks=False):
                        yield name, entry.stat(follow_symlinks=False).st_size != hidden.st_size
                    elif stat.S_ISDIR(hidden.st_mode):
                        waiting.append(f"{name}/")


def matching(upper: Path, patterns: Iterable[str]) -> list[str]:
    return [name for pattern in patterns for name in glob.glob(pattern, root_dir=upper)]


def drop_outdated(lower: str, upper: Path, names: Iterable[str]) -> None:
    """Remove those of the layer's files that the user has changed since, so that theirs show."""
    for name in names:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if os.lstat(f"{lower}/{name}").st_ctime_ns > os.lstat(f"{upper}/{name}").st_ctime_ns:
                *folders, last = name.split("/")
                at = stack.enter_context(opened(upper, _FOLDER))
                for folder in folders:
                    at = stack.enter_context(opened(folder, _FOLDER, at))
                os.unlink(last, dir_fd=at)
