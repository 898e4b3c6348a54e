"""Finds the worktree that an agent has moved into.

A payload's `cwd` does not say whether the agent moved there or only its shell did. After a `cd`
the session must keep its workspace, and with that its processes, its /tmp and the way back. So the
gateway notes those visits in a file for the session, which the hook reads.
"""

import contextlib
import hashlib
import os
from pathlib import Path

from twogate.config.tracked_files import linked_worktree, shared_repository
from twogate.formats import lenient_json


def entered_worktree(root: str, payload: bytes, folder: str, hooks_folder: str) -> str | None:
    """Return the worktree in `folder` that the agent has entered since it started in `root`."""
    read = lenient_json.loads(payload)
    cwd = read.get("cwd") if isinstance(read, dict) else None
    if not isinstance(cwd, str) or not (worktree := _agents_worktree(root, cwd, folder)):
        return None
    visits = Visits(hooks_folder, root, read.get("session_id"))
    return None if worktree in visits else worktree


def _agents_worktree(root: str, cwd: str, folder: str) -> str | None:
    if not (found := linked_worktree(Path(root, cwd))):
        return None
    worktree, mains = found
    # With no main checkout, the folder may as well lie in a bare repository, or beside it.
    repository = shared_repository(worktree) or worktree
    tops = (*mains, repository, repository.parent)
    is_agents = any(worktree.is_relative_to(top / folder) for top in tops)
    return str(worktree) if is_agents and not Path(root).is_relative_to(worktree) else None


class Visits:
    """The agent's worktrees in which a command of one session has left its shell."""

    def __init__(self, hooks_folder: str, root: str, session: object) -> None:
        name = hashlib.sha256(ascii((root, session)).encode()).hexdigest()[:32]
        self._root, self._file = root, Path(hooks_folder, f"{name}.visits")

    def __contains__(self, worktree: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return os.fsencode(worktree) in self._file.read_bytes().split(b"\0")
        return False

    def note(self, cwd: str, folder: str) -> None:
        worktree = _agents_worktree(self._root, os.path.realpath(cwd), folder)
        if worktree and worktree not in self:
            with self._file.open("ab") as file:
                file.write(os.fsencode(worktree) + b"\0")

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)
