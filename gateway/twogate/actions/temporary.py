"""Actions on a session's own temporary files, which the host keeps under other paths."""

import os
from collections.abc import Iterable, Iterator

from twogate.actions.files import Paths
from twogate.actions.searches.search import FolderRead
from twogate.isolation.paths import real_home, within_any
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


def in_sandbox(action: Action, space: TemporarySpace | None) -> Action:
    """Mark the action of a built-in file tool. That runs in the sandbox, and follows no link."""
    if space is None or space.kept_at(action.facts["path"]) is None:
        return action
    return Action(action.kind, {**action.facts, "temporary": True})


def in_shell(action: Action) -> Action:
    """Mark a secret's name in /tmp that the host lacks. In a sandbox, it is the session's."""
    facts, path = action.facts, action.facts["path"]
    if not facts["secret"] or facts["in_workspace"] or not path.startswith("/tmp/"):
        return action
    if os.path.lexists(path) or within_any(path, [real_home()]):
        return action
    return Action(action.kind, {**facts, "temporary": True})
