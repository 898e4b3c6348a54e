"""Actions on a session's own temporary files, which the host keeps under other paths."""

from collections.abc import Iterable, Iterator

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


def in_sandbox(action: Action, space: TemporarySpace | None) -> Action:
    """Mark the action of a built-in file tool. That runs in the sandbox, and follows no link."""
    if space is None or space.kept_at(action.facts["path"]) is None:
        return action
    return Action(action.kind, {**action.facts, "temporary": True})
