"""Finds the worktree that an agent has moved into."""

from pathlib import Path

from twogate.config.tracked_files import linked_worktree
from twogate.formats import lenient_json


def entered_worktree(root: str, payload: bytes, folder: str) -> str | None:
    """Return the worktree in `folder` that the agent has entered since it started in `root`."""
    read = lenient_json.loads(payload)
    cwd = read.get("cwd") if isinstance(read, dict) else None
    if not isinstance(cwd, str) or not (found := linked_worktree(Path(root, cwd))):
        return None
    worktree, main = found
    is_agents = worktree.is_relative_to(main / folder)
    return str(worktree) if is_agents and not Path(root).is_relative_to(worktree) else None
