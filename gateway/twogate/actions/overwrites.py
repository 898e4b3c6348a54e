"""What a call would overwrite or remove, as it is now, so that an approval can be bound to it."""

import os
import stat
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import islice
from pathlib import Path

from twogate.model import Action, Overwrites

_MOST_BYTES, _MOST_ENTRIES = 64 << 20, 100_000
# Programs fill these all the time, and can fill them again.
_GENERATED = frozenset(
    {"build", "_build", "dist", "target", "node_modules", ".venv", "venv", ".tox", "__pycache__"}
    | {".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".gradle", ".next", "htmlcov"}
)
_DISCARDING = frozenset({"--hard", "-f", "--force", "--discard-changes"})
_LOG = ".log"


def overwrites(actions: Sequence[Action], workspace: Path) -> Overwrites | None:
    """None if the call only adds, or writes nothing. What is absent has no entry."""
    writes = [action for action in actions if action.kind == "write" and not action.only_adds]
    commands = [action for action in actions if action.kind == "exec"]
    discarded = {path for command in commands for path in _discarded_by_git(command, workspace)}
    paths, is_command = sorted({one.facts["path"] for one in writes} | discarded), bool(commands)
    if not paths:
        return None
    files = _files([path for path in paths if not (is_command and path.endswith(_LOG))])
    folders = [path for path in paths if os.path.isdir(path)]
    kept = [path for path in folders if not _is_generated(Path(path), workspace)]
    return Overwrites(files, _folders(kept), by_file_tool=not (is_command or folders))


def left_by(actions: Sequence[Action]) -> Overwrites:
    """The files that a call wrote, once it has run."""
    paths = sorted({action.facts["path"] for action in actions if action.kind == "write"})
    return Overwrites(_files(paths))


def _discarded_by_git(command: Action, workspace: Path) -> list[str]:
    """Some git commands throw uncommitted work away, and have no `write` action."""
    facts = command.facts
    name, args = facts.get("subcommand") if facts["program"] == "git" else None, facts["args"]
    if name == "clean" or (name in ("reset", "checkout", "switch") and _DISCARDING & {*args}):
        return [str(workspace)]
    named = (os.path.join(facts["cwd"] or workspace, arg) for arg in args if name == "checkout")
    return [os.path.realpath(path) for path in named if os.path.lexists(path)]


def _is_generated(folder: Path, workspace: Path) -> bool:
    inside = folder.is_relative_to(workspace)
    return not _GENERATED.isdisjoint(
        folder.relative_to(workspace).parts if inside else [folder.name]
    )


def _files(paths: Sequence[str]) -> tuple[str, ...]:
    """By content, so that saving a file unchanged is no change. Large ones by size and time."""
    found, budget = [], _MOST_BYTES
    for path in paths:
        try:
            about = os.lstat(path)
        except OSError:
            continue
        if stat.S_ISREG(about.st_mode):
            # Files under /proc claim to be empty, and reading one can have effects.
            content = "empty" if not about.st_size else None
            if 0 < about.st_size <= budget:
                content, budget = _content(path, about), budget - about.st_size
            found.append(f"{path}\0{content or (_stamp(about), about.st_ctime_ns)}")
    return tuple(found)


def _content(path: str, about: os.stat_result) -> str | None:
    flags = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0)
    with suppress(OSError), open(os.open(path, flags), "rb") as file:
        if os.path.samestat(about, os.fstat(file.fileno())):
            return sha256(file.read(about.st_size + 1)).hexdigest()
    return None


def _folders(roots: Sequence[str]) -> str | None:
    """One digest of the names, sizes and times of the files below, nearest first."""
    digest, queue, left = sha256(), deque(roots), _MOST_ENTRIES
    while queue and left:
        entries = []
        with suppress(OSError), os.scandir(queue.popleft()) as listing:
            entries = sorted(islice(listing, left), key=lambda entry: entry.name)
        left -= len(entries)
        for entry in entries:
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    # Even `git status` rewrites the index, but only a commit moves a branch.
                    below = f"{entry.path}/refs" if entry.name == ".git" else entry.path
                    queue += [] if entry.name in _GENERATED else [below]
                elif not entry.name.endswith(_LOG):
                    stamp = _stamp(entry.stat(follow_symlinks=False))
                    digest.update(os.fsencode(f"{entry.path}\0{stamp}\0"))
    return digest.hexdigest() if roots else None


def _stamp(about: os.stat_result) -> tuple[int, int, int]:
    return about.st_ino, about.st_size, about.st_mtime_ns
