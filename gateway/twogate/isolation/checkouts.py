"""Decides whether a project in a subfolder of a repository gets that whole checkout.

git needs all of it: with less, it would report the rest as deleted, and stop halfway in a merge.
"""

import os
from collections.abc import Collection
from pathlib import Path

from twogate.config.settings import Settings
from twogate.config.tracked_files import ask_git, checkout_of


def is_too_wide(folder: str) -> bool:
    """Return whether a folder is or holds home, as a repository of dotfiles does, or is shared."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    return home.is_relative_to(folder) or folder in ("/tmp", "/var/tmp", "/dev/shm")


def checkout_shown(settings: Settings, granted: Collection[str]) -> str:
    """Return the top of the checkout that the workspace is part of, or else the workspace.

    `granted` are the folders that some profile can write, where a `.git` may be the agent's work.
    """
    workspace, top = settings.workspace, checkout_of(settings.workspace)
    if top is None or top == workspace or is_too_wide(str(top)):
        return str(workspace)
    # A config that names a folder below its own as the workspace means no more than that folder.
    home = Path(os.path.realpath(settings.file.parent)) if settings.file else workspace
    is_narrowed = home in workspace.parents and home.is_relative_to(top)
    is_part = (
        not is_narrowed
        and not any(top.is_relative_to(folder) for folder in granted)
        # git refuses a repository that is broken, or that another user has planted.
        and ask_git(top, "-C", str(workspace), "rev-parse", "--show-toplevel") == str(top)
        and ask_git(top, "check-ignore", "--", f"./{workspace.relative_to(top)}") is None
    )
    return str(top if is_part else workspace)
