"""Actions on a session's own temporary files, which the host keeps under other paths."""

import os
from collections.abc import Iterable, Iterator
from typing import Literal

from twogate.actions.files import Paths
from twogate.actions.searches.search import FolderRead
from twogate.isolation.temporary import TemporarySpace
from twogate.model import Action


def as_seen(actions: Iterable[Action], space: TemporarySpace, paths: Paths) -> Iterator[Action]:
    """Give each action on a kept file the path that the session knows, and mark it `temporary`."""
    for action in actions:
        is_on_file = action.kind in ("read", "write")
        if not is_on_file or (seen := space.seen_as(action.facts["path"])) is None:
            yield action
            continue
        facts = {**action.facts, "temporary": True}
        if isinstance(action, FolderRead):  # its files can be listed only where they are
            yield FolderRead(action.kind, facts, searches=action.searches)
        secret = facts["secret"] or paths.secrets.covers(seen)
        yield Action(action.kind, facts | {"path": seen, "secret": secret})


def action_in_sandbox(
    kind: Literal["read", "write"], on_host: Action, path: str, space: TemporarySpace, paths: Paths
) -> Action:
    """Return the action of a tool that runs in the sandbox, given what it would be outside."""
    real = space.resolve(os.path.join(paths.workspace, os.path.expanduser(path)))
    kept = space.kept_at(real)
    if kept is None and real == on_host.facts["path"]:
        return on_host
    return next(as_seen([paths.action(kind, kept or real)], space, paths))
