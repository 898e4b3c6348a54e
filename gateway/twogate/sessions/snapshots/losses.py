"""What calls wrote where no snapshot reaches."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from twogate.sessions.snapshots import trees
from twogate.sessions.snapshots.store import Span, Store
from twogate.sessions.snapshots.trees import WHY_LEFT_OUT, Entry, Read

Written = Mapping[str, Sequence[str]]
"""The absolute paths of each call's write actions, by the call's id."""


def losses(
    store: Store, workspace: str, spans: Sequence[Span], written: Written, now: dict[str, Entry]
) -> dict[str, dict[str, str]]:
    """By call, the paths that an undo cannot restore, each with the reason."""
    by_call = {id_: dict(_unheld(workspace, paths, now)) for id_, paths in written.items()}
    for span in spans:
        by_call.setdefault(span.id, {}).update(_gone(store.read, span.before, span.after))
    return by_call


def names_gone(workspace: str, lost: Iterable[str]) -> set[str]:
    """With no observer, a new file of the same name is the only sign of where one of them went."""
    gone = (path for path in lost if not os.path.lexists(os.path.join(workspace, path)))
    return {os.path.basename(path) for path in gone}


def _unheld(
    workspace: str, paths: Iterable[str], now: dict[str, Entry]
) -> Iterator[tuple[str, str]]:
    for path in map(Path, paths):
        if not path.is_relative_to(workspace):
            if not path.is_char_device() and not path.is_relative_to("/dev"):
                yield str(path), "it is outside the workspace"
            continue
        parts = path.relative_to(workspace).parts
        for depth in range(1, len(parts) + 1):
            entry = now.get("/".join(parts[:depth]))
            # The snapshots themselves show a change to any other file that is left out.
            if entry and not entry.is_kept and (entry.kind == "ignored" or not entry.ref):
                if entry.kind != "special":
                    yield "/".join(parts), WHY_LEFT_OUT[entry.kind]
            elif entry and entry.kind == "folder" and not entry.ref:
                yield "/".join(parts), "its folder cannot be read, or is too large"


def _gone(read: Read, before: str, after: str | None, at: str = "") -> Iterator[tuple[str, str]]:
    """Names that were left out, and that a call removed."""
    if before == after or "" in (before, after):
        return
    new = trees.listing(read, after) if after else {}
    for name, entry in trees.listing(read, before).items():
        path, later = trees.join(at, name), new.get(name)
        if entry.kind == "folder":
            inner = later.ref if later and later.kind == "folder" else None
            yield from _gone(read, entry.ref, inner, path)
        elif not entry.is_kept and not later:
            yield path, WHY_LEFT_OUT[entry.kind]
