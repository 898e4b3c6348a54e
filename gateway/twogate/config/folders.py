"""Where state lives and who is running. Cheap to import, as hooks start a process per call."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from twogate.model import Principal

_as_path = functools.lru_cache(maxsize=8)(Path)  # every call asks for the state folder


def state_dir() -> Path:
    """The folder for the log, keys and approvals. It may not exist yet."""
    if named := os.environ.get("TWOGATE_STATE_DIR"):
        return _as_path(os.path.expanduser(named)).absolute()
    import platformdirs

    return _as_path(platformdirs.user_state_dir("twogate", appauthor=False)).absolute()


def config_dir() -> Path:
    """The folder for the user's own config, policies and grants. It may not exist."""
    if named := os.environ.get("TWOGATE_CONFIG_DIR"):
        return Path(os.path.expanduser(named)).absolute()
    import platformdirs

    return platformdirs.user_config_path("twogate", appauthor=False).absolute()


def user_config() -> Path:
    """The user's own config, which governs every project. It may not exist."""
    return config_dir() / "twogate.yaml"


def launcher_path() -> Path:
    """The script through which hooks start Twogate."""
    return state_dir() / "bin" / "twogate"


def written_folders_list() -> Path:
    """The file that lists the folders which an agent could write, for the launcher to avoid."""
    return state_dir() / "bin" / "written-folders"


def note_written(folders: Iterable[Path]) -> None:
    """Add to that list, if there is a launcher."""
    lines = {os.fsencode(os.path.realpath(folder)).rstrip(b"/") + b"\n" for folder in folders}
    # A state folder that cannot be written stops every call, with an error that says so.
    with contextlib.suppress(OSError):
        path = written_folders_list()
        if new := lines.difference(path.read_bytes().splitlines(keepends=True)):
            with path.open("ab") as file:
                file.write(b"".join(sorted(new)))


def scratch_workspace() -> Path:
    """The workspace of an agent that was started where none may be. It may not exist yet."""
    import platformdirs

    return platformdirs.user_cache_path("twogate", appauthor=False).resolve() / "workspace"


def holds_home(folder: Path | str) -> bool:
    """Whether this is the home folder or one above it, which is never a workspace."""
    return Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(os.path.realpath(folder))


def local_principal() -> Principal:
    """The user that the OS says this is. $USER is not asked, since anyone can set it."""
    if sys.platform == "win32":
        return Principal(os.getlogin())
    import grp
    import pwd

    gids = dict.fromkeys([os.getgid(), *os.getgroups()])
    groups = tuple(_name(grp.getgrgid, gid) for gid in gids)
    return Principal(_name(pwd.getpwuid, os.getuid()), groups)


def local_authentication() -> str:
    """How Twogate knows who `local_principal` is, for the log."""
    return "os-user" if sys.platform == "win32" else f"os-uid:{os.getuid()}"


def _name(look_up: Callable[[int], Sequence[Any]], number: int) -> str:
    try:
        return str(look_up(number)[0])
    except KeyError:  # containers often run as an id that has no name
        return str(number)
