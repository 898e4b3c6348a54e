"""What every reader of a config or a policy asks."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from twogate.config.accepted.copy import Copy
from twogate.config.accepted.marks import Reach
from twogate.config.accepted.store import Store, store_in
from twogate.config.files import TREE, Files
from twogate.config.folders import state_dir
from twogate.errors import ConfigError


def name_of(config: Path, store: Store) -> str:
    """The config in its real folder. One that has a copy keeps its name if that folder moves."""
    if store.has(named := os.path.abspath(config)):
        return named
    return os.path.join(os.path.realpath(config.parent), config.name)


@contextmanager
def current_copy(config: Path) -> Iterator[tuple[Store, Copy] | None]:
    """Hold the store's lock, with the config's copy. None if no sandbox could ever write it."""
    if not (store := store_in(state_dir())).is_in_use():
        yield None
        return
    with store.locked():
        name = name_of(config, store)
        # A sandbox that is already there knows only the configs that have a copy.
        if not store.has(name) and store.marks and os.path.isfile(name):
            first = Copy.of_tree(name)
            if any(mark.reach.overlaps(first.places) for mark in store.marks):
                store.save(first)
        yield (store, store.compared(name)) if store.has(name) else None


def in_force(config: Path | None) -> Files:
    """Return the files that decide: the accepted ones, with the user's own edits up to now."""
    if config is None:
        return TREE
    with current_copy(config) as found:
        if found is None:
            return TREE
        store, copy = found
        folder = os.path.dirname(copy.config)
        entry = copy.waiting.get(copy.config) or copy.accepted.get(copy.config)
        if not (entry and entry.links) or os.path.realpath(folder) == folder:
            return copy.files(config)
        # The config's relative paths would start wherever that link leads.
        if copy.config in copy.waiting:
            raise ConfigError(
                "its folder was replaced by a link while an agent could write there. Put the "
                "folder back, or run: twogate trust",
                config,
            )
        store.forget(copy.config)
    return in_force(config)


def waiting(config: Path, *, looks: bool = True) -> list[Path]:
    """Return the files whose change waits. Unless it `looks`, it may miss a running process's."""
    store = store_in(state_dir())
    known = None if looks else store.remembered(os.path.abspath(config))
    if (known and not known.waiting) or not store.is_in_use():
        return []
    with store.locked(with_marks=False):
        if not store.has(name := name_of(config, store)) or not (looks or store.load(name).waiting):
            return []
    with current_copy(config) as found:
        paths = sorted(found[1].waiting) if found else []
    folders = set(map(os.path.dirname, paths))
    return [Path(path) for path in paths if path not in folders]


def is_being_written(config: Path) -> bool:
    """Whether an edit of the config would wait, since an agent's process could have made it."""
    with current_copy(config) as found:
        return found is not None and found[0].is_exposed([found[1].config])


def kept_places(state: Path, folders: Collection[str]) -> set[str]:
    """Return where the files lie of each config that has a copy, and a file in these folders."""
    if not (store := store_in(state)).is_in_use():
        return set()
    with store.locked(with_marks=False):
        return {at for each in store.places_within(Reach((*folders,))).values() for at in each}


def generation() -> bytes:
    """Return a value that changes whenever an accepted copy does."""
    return store_in(state_dir()).generation()
