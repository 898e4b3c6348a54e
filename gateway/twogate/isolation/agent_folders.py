"""Tells which paths in a project hold an agent's settings, such as its hooks and permissions."""

import os
from pathlib import PurePath

from twogate import known_agents

_AGENTS = known_agents.all_facts()
AGENT_NAMES = frozenset(name for agent in _AGENTS for name in agent.protected_in_project)
WORKTREE_FOLDERS = tuple(agent.worktrees_folder for agent in _AGENTS if agent.worktrees_folder)
"""These lie among an agent's settings, but hold ordinary checkouts."""


def agent_folder(relative: str) -> str | None:
    """Return the agent's folder or file that a path in a project is, or lies in."""
    parts = PurePath(relative).parts
    for at, name in enumerate(parts):
        if name in AGENT_NAMES and "/".join(parts[at : at + 2]) not in WORKTREE_FOLDERS:
            return os.path.join(*parts[: at + 1])
    return None


def is_worktree_marker(relative: str) -> bool:
    """Return whether a path is, or lies in, the `.git` of one of an agent's own worktrees."""
    parts = PurePath(relative).parts
    starts = (at for at, name in enumerate(parts[3:]) if name == ".git")
    return any("/".join(parts[at : at + 2]) in WORKTREE_FOLDERS for at in starts)
