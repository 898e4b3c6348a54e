"""Keeps git in a sandbox from taking the user's other worktrees for gone."""

import os

from twogate.isolation import git
from twogate.isolation.inside import view
from twogate.isolation.paths import follow
from twogate.isolation.plan.layout import OWN_FILES, Layout

_NOWHERE = f"{OWN_FILES}/worktree-outside-the-sandbox"


def keep_unseen_worktrees(layout: Layout, checkouts: list[str]) -> None:
    """Put a dangling link at the `.git` of each worktree that the layout does not show.

    `git worktree prune` and `git gc` then keep its record. With the real `.git`, git would work
    there, and take all its files for deleted.
    """
    directories = filter(None, map(git.own_directory, checkouts))
    for common in dict.fromkeys(map(git.common_directory, directories)):
        for record in git.subfolders(f"{common}/worktrees"):
            if layout.kind_at(record) in view.SHOWN and (marker := git.marker_of(record)):
                _stand_in(layout, record, marker)


def hide_worktrees_within(layout: Layout, common: str, checkout: str) -> None:
    """Hide the other worktrees that lie in a bare repository's own folder."""
    for record in git.subfolders(f"{common}/worktrees"):
        folder = os.path.dirname(os.path.realpath(git.marker_of(record) or "/"))
        is_apart = not view.within(checkout, folder) and not view.within(folder, checkout)
        if is_apart and view.within(folder, common) and folder not in (common, *layout.mounts):
            layout.cover(folder, view.ABSENT)


def _stand_in(layout: Layout, record: str, marker: str) -> None:
    real, links = follow(marker)
    if (kind := layout.kind_at(real)) in (view.ABSENT, view.PRIVATE):
        layout.links.update(links | {real: _NOWHERE})
    elif kind in view.SHOWN:
        layout.links.update(links)
    else:
        layout.protect([record])
