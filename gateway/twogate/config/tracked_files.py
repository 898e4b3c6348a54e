"""Git checkouts, worktrees and tracked files. A tracked file may be someone else's work."""

import os
import shutil
import subprocess
from pathlib import Path


def checkout_of(folder: Path) -> Path | None:
    """The top of the git checkout that holds `folder`, if any does."""
    real = Path(os.path.realpath(folder))
    return next((each for each in (real, *real.parents) if os.path.lexists(each / ".git")), None)


def is_tracked(file: Path) -> bool:
    """Whether git tracks the file. If git cannot say, a file in a checkout counts as tracked."""
    real = Path(os.path.realpath(file.parent), file.name)
    if (checkout := checkout_of(real.parent)) is None:
        return False
    name = real.relative_to(checkout).as_posix()
    return ask_git(checkout, "ls-files", "--", f":(icase,literal){name}") != ""


def ask_git(checkout: Path, *arguments: str) -> str | None:
    """Run git and return its output, or None if it fails. No program of the checkout is run."""
    folders = [
        folder
        for folder in (*os.defpath.split(os.pathsep), *os.get_exec_path())
        if os.path.isabs(folder) and not Path(os.path.realpath(folder)).is_relative_to(checkout)
    ]
    if (git := shutil.which("git", path=os.pathsep.join(folders))) is None:
        return None
    try:
        done = subprocess.run(
            [git, "-c", "core.fsmonitor=false", "-C", str(checkout), *arguments],
            env={name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def shared_repository(checkout: Path) -> Path | None:
    """The git directory that this checkout is a linked worktree of, if it is one.

    The worktree's `.git` file may be the agent's work, so the repository must name it in turn.
    """
    own = _path_in(checkout / ".git")
    if own is None or own.parent.name != "worktrees":
        return None
    return own.parents[1] if _path_in(own / "gitdir") == checkout / ".git" else None


def main_checkout(folder: Path) -> Path | None:
    """The main checkout of the linked worktree that holds `folder`. A bare repository has none."""
    checkout = checkout_of(folder)
    repository = checkout and shared_repository(checkout)
    return repository.parent if repository and repository.name == ".git" else None


def linked_worktree(folder: Path) -> tuple[Path, list[Path]] | None:
    """The nearest linked worktree over `folder`, even past a submodule, and its main checkout.

    If the repository is bare, any of its other worktrees may serve as that, so all are returned.
    """
    checkout = checkout_of(folder)
    while checkout and checkout != checkout.parent:
        if main := main_checkout(checkout):
            return checkout, [main]
        if repository := shared_repository(checkout):
            markers = filter(None, map(_path_in, sorted(repository.glob("worktrees/*/gitdir"))))
            others = (marker.parent for marker in markers if marker.parent != checkout)
            return checkout, [each for each in others if shared_repository(each) == repository]
        checkout = checkout_of(checkout.parent)
    return None


def counterpart(path: Path, folder: Path) -> Path:
    """Map a path of the main checkout into the worktree that holds `folder`. Keep any other."""
    worktree, mains = linked_worktree(folder) or (folder, [])
    # One checkout may lie inside another, so the deepest counts.
    holder = max(filter(path.is_relative_to, (worktree, *mains)), default=worktree)
    return path if holder == worktree else worktree / path.relative_to(holder)


def _path_in(file: Path) -> Path | None:
    try:
        text = os.fsdecode(file.read_bytes()) if file.is_file() else ""
        named = text.removeprefix("gitdir: ").rstrip("\r\n")
        return Path(os.path.realpath(file.parent / named)) if named else None
    except (OSError, ValueError):
        return None
