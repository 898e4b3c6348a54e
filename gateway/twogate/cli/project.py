"""The project that a command is run in, since all of a user's projects share one log."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from twogate.config.load import FILE_NAME, current_folder, named_config, read_settings
from twogate.config.trust import is_trusted
from twogate.errors import UsageError


def config_of(named: Path | None) -> Path | None:
    """The config that was named, else the project's own if it is trusted."""
    if file := named_config(named):
        return file
    top = _top(current_folder())
    file = top and top / FILE_NAME
    return file if file and file.is_file() and is_trusted(file) else None


def project_of(config: Path | None, workspaces: Collection[str]) -> Callable[[str], bool]:
    """Return a test of whether a workspace is this project's. `workspaces` are those logged."""
    here = current_folder()
    if file := config_of(config):
        with suppress(UsageError):  # a broken config keeps nobody from the log
            here = read_settings(file, starts_servers=False).workspace
    if top := _top(here):
        return cache(lambda path: Path(path).is_relative_to(top) and _top(Path(path)) == top)
    nearest = next((each for each in _upwards(here) if str(each) in workspaces), here)
    return lambda path: Path(path) == nearest


def _top(folder: Path) -> Path | None:
    """The nearest folder with a config or a repository."""
    marks = (each / name for each in _upwards(folder) for name in (FILE_NAME, ".git"))
    return next((mark.parent for mark in marks if os.path.lexists(mark)), None)


def _upwards(folder: Path) -> list[Path]:
    """The folder and those above it, stopping below the home folder, which holds many projects."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    return [folder, *(each for each in folder.parents if not home.is_relative_to(each))]
