"""Finds where git would make a checkout that its sandbox cannot write.

git finds that out late: `git worktree add` has made its branch by then.
"""

from collections.abc import Iterable

from twogate.isolation.inside import view
from twogate.isolation.plan.layout import Layout
from twogate.model import Action


def unwritable_checkout(actions: Iterable[Action], layout: Layout) -> str | None:
    """Return the first folder of a new checkout that the layout does not let a command write."""
    folders: Iterable[str] = (each.facts["path"] for each in actions if each.facts.get("checkout"))
    can_write = (*view.WRITABLE, view.PRIVATE, view.SHADOW)
    return next((folder for folder in folders if layout.kind_at(folder) not in can_write), None)
