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


def main_checkout(folder: Path) -> Path | None:
    """The main checkout of the linked worktree that holds `folder`, if it is in one.

    The worktree's `.git` file may be the agent's work, so the repository must name it in turn.
    """
    if (checkout := checkout_of(folder)) is None:
        return None
    own = _path_in(checkout / ".git")
    if own is None or own.parts[-3:-1] != (".git", "worktrees"):
        return None
    return own.parents[2] if _path_in(own / "gitdir") == checkout / ".git" else None


def linked_worktree(folder: Path) -> tuple[Path, Path] | None:
    """The nearest linked worktree over `folder`, even past a submodule, and its main checkout."""
    checkout = checkout_of(folder)
    while checkout and checkout != checkout.parent:
        if main := main_checkout(checkout):
            return checkout, main
        checkout = checkout_of(checkout.parent)
    return None


def counterpart(path: Path, folder: Path) -> Path:
    """Map a path of the main checkout into the worktree that holds `folder`. Keep any other."""
    if found := linked_worktree(folder):
        worktree, main = found
        if path.is_relative_to(main) and not path.is_relative_to(worktree):
            return worktree / path.relative_to(main)
    return path


def _path_in(file: Path) -> Path | None:
    try:
        text = os.fsdecode(file.read_bytes()) if file.is_file() else ""
        named = text.removeprefix("gitdir: ").rstrip("\r\n")
        return Path(os.path.realpath(file.parent / named)) if named else None
    except (OSError, ValueError):
        return None
