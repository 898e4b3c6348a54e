"""Finds the project that a folder belongs to: the one above it, or that of its main checkout."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from twogate.config.folders import state_dir
from twogate.config.tracked_files import linked_worktree
from twogate.formats import lenient_json


def receipt_path(config: Path, owner: str) -> Path:
    """Return where `init` records its work. The agent cannot write there."""
    project = hashlib.sha256(os.fsencode(config)).hexdigest()[:32]
    return state_dir() / "setup" / f"{project}-{owner}.json"


def folders_over(start: Path) -> Iterator[Path]:
    """Yield the folders whose config could govern an agent that starts there, nearest first."""
    above = [start, *start.parents]
    if found := linked_worktree(start):
        worktree, main = found
        inside = [folder for folder in above if folder.is_relative_to(worktree)]
        yield from inside
        yield from (main / folder.relative_to(worktree) for folder in inside)
        above = list(worktree.parents)
    yield from above


def governs(config: str, agent: str, start: str) -> bool:
    """Whether this config is the nearest one that is set up for an agent that starts there."""
    for folder in folders_over(Path(start)):
        if (nearest := folder / os.path.basename(config)) == Path(config):
            return True
        if nearest.exists() and receipt_path(nearest, agent).exists():
            return False
    # A worktree that was moved by hand cannot be matched to its repository, so all of it counts.
    return linked_worktree(Path(start)) is None


def entered_worktree(root: str, payload: bytes, folder: str) -> str | None:
    """Return the worktree in `folder` that the agent has entered since it started in `root`."""
    read = lenient_json.loads(payload)
    cwd = read.get("cwd") if isinstance(read, dict) else None
    if not isinstance(cwd, str) or not (found := linked_worktree(Path(root, cwd))):
        return None
    worktree, main = found
    is_agents = worktree.is_relative_to(main / folder)
    return str(worktree) if is_agents and not Path(root).is_relative_to(worktree) else None
