"""Finds the project that a folder belongs to, and the workspace of an agent that starts there."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from twogate.config.folders import holds_home, scratch_workspace, user_config
from twogate.config.settings import Profile, Settings
from twogate.config.tracked_files import checkout_of, counterpart, linked_worktree


def folders_over(start: Path) -> Iterator[Path]:
    """Yield the folders whose config could govern an agent that starts there, nearest first."""
    above = [start, *start.parents]
    if found := linked_worktree(start):
        worktree, mains = found
        inside = [folder for folder in above if folder.is_relative_to(worktree)]
        yield from inside
        yield from (main / folder.relative_to(worktree) for main in mains for folder in inside)
        above = list(worktree.parents)
    yield from above


def configs_over(start: Path) -> list[Path]:
    """Return the places for a project's config over this folder, nearest first."""
    own = user_config()
    folders = (each for each in folders_over(start) if each == start or not holds_home(each))
    return [folder / own.name for folder in folders if folder != own.parent.resolve()]


def top_of(start: Path) -> Path:
    """Return the top of the folder's checkout. A repository of the whole home is no project."""
    checkout = checkout_of(start)
    return checkout if checkout and not holds_home(checkout) else start


def in_worktree(settings: Settings, start: Path) -> Settings:
    """Move the workspace into the worktree. The main checkout's config and policies still hold."""
    if (workspace := counterpart(settings.workspace, start)) == settings.workspace:
        return settings
    # A link that came with the branch must not make a workspace of another folder.
    if not workspace.is_dir() or workspace.resolve() != workspace or holds_home(workspace):
        return settings

    def moved(paths: tuple[Path, ...]) -> tuple[Path, ...]:
        return tuple(counterpart(path, start) for path in paths)

    profiles = {
        name: replace(each, read=moved(each.read), write=moved(each.write))
        for name, each in settings.profiles.items()
    }
    return replace(settings, workspace=workspace, profiles=profiles)


def with_paths_in(workspace: Path, profile: Profile) -> Profile:
    """Make the relative paths that the user's own config gave a profile start in the project."""
    own = user_config().parent

    def moved(paths: tuple[Path, ...]) -> tuple[Path, ...]:
        return tuple(workspace / p.relative_to(own) if p.is_relative_to(own) else p for p in paths)

    read, write, sockets = map(moved, (profile.read, profile.write, profile.sockets))
    return replace(profile, read=read, write=write, sockets=sockets)


def outside_home(settings: Settings) -> Settings:
    """Put a scratch folder in the place of a workspace that holds the whole home folder."""
    if not holds_home(settings.workspace):
        return settings
    scratch = scratch_workspace()
    try:
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:  # a service's account may have no home that it can write
        scratch = Path(os.path.realpath(tempfile.mkdtemp(prefix="twogate-workspace-")))
    notice = (
        f"{settings.workspace} is never a workspace, since it holds all of the user's files. "
        f"Commands see none of them, and work in {scratch}. To work on a project, start in its "
        "folder."
    )
    return replace(settings, workspace=scratch, notices=(*settings.notices, notice))
