"""Finds the worktree that an agent has moved into."""

from pathlib import Path

from twogate.config.tracked_files import linked_worktree, shared_repository
from twogate.formats import lenient_json


def entered_worktree(root: str, payload: bytes, folder: str) -> str | None:
    """Return the worktree in `folder` that the agent has entered since it started in `root`."""
    read = lenient_json.loads(payload)
    cwd = read.get("cwd") if isinstance(read, dict) else None
    if not isinstance(cwd, str) or not (found := linked_worktree(Path(root, cwd))):
        return None
    worktree, mains = found
    # With no main checkout, the folder may as well lie in a bare repository, or beside it.
    repository = shared_repository(worktree) or worktree
    tops = (*mains, repository, repository.parent)
    is_agents = any(worktree.is_relative_to(top / folder) for top in tops)
    return str(worktree) if is_agents and not Path(root).is_relative_to(worktree) else None
