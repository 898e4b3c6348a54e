"""What a person does to an accepted copy: review what waits, or edit through a command."""

import os
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from twogate.config.accepted.copy import Copy
from twogate.config.accepted.merge import carried_over
from twogate.config.accepted.reading import current_copy, name_of
from twogate.config.accepted.store import DamagedError, store_in
from twogate.config.edit import folder_of, save_at
from twogate.config.files import TREE, Entry, Files, Links, is_within
from twogate.config.folders import state_dir
from twogate.errors import UsageError


class Review(msgspec.Struct, frozen=True):
    """The accepted files beside one reading of the tree. That reading is what `accept` takes."""

    config: Path
    accepted: Copy
    tree: Copy

    @classmethod
    def of(cls, config: Path, *, follows_links: bool = True) -> "Review | None":
        """Return None if nothing waits. Only what is read through an agent's links can count."""
        try:
            with current_copy(config) as found:
                if found is None or not found[1].waiting:
                    return None
                copy = found[1]
        except DamagedError:
            copy = Copy(name_of(config, store_in(state_dir())))
        if follows_links:
            return cls(config, copy, Copy.of_tree(copy.config, copy.roots))
        return cls(config, copy, Copy(copy.config, copy.roots, copy.read_tree(lambda at: True)))

    @property
    def files(self) -> Files:
        """The files as they would be in force."""
        return self.tree.files(self.config)

    @property
    def differences(self) -> list[tuple[str, Entry | None, Entry | None]]:
        """Each path that differs, with its accepted entry and the tree's."""
        old, new = self.accepted.accepted, self.tree.accepted
        both = ((path, old.get(path), new.get(path)) for path in sorted(old.keys() | new))
        return [(path, was, now) for path, was, now in both if was != now]

    def accept(self) -> None:
        """Put the reading in force. What the tree has gained since then goes on waiting."""
        with (store := store_in(state_dir())).locked():
            copy = self.tree.duplicate()
            copy.compare(lambda places: True)
            store.save(copy)

    def discard(self) -> None:
        """Put the accepted files back in the tree, in place of those that were reviewed."""
        if not self.accepted.accepted and not self.accepted.waiting:
            raise UsageError("there is no accepted copy to go back to")
        reviewed = {path for path, _, _ in self.differences}
        with current_copy(self.config) as found:
            if found is None:
                return
            store, copy = found
            # What lies in a folder goes before the folder, and comes back after it.
            for path in sorted(reviewed & copy.waiting.keys(), reverse=True):
                if seen := copy.waiting[path]:
                    _take_away(copy, path, seen)
            for path in sorted(reviewed & copy.accepted.keys()):
                _put_back(copy.accepted[path])
            copy.compare(lambda places: True)
            store.save(copy)


def _take_away(copy: Copy, path: str, seen: Entry) -> None:
    known = {link for entry in copy.accepted.values() for link in entry.links}
    place = next((link[0] for link in seen.links if link not in known), seen.real)
    kept = copy.accepted.get(path)
    if kept and (kept.kind, kept.real) == ("file", place) and seen.kind == "file":
        return  # it is replaced in one step, and keeps its mode
    with _naming(path), suppress(FileNotFoundError), folder_of(place) as (folder, name):
        if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            os.unlink(name, dir_fd=folder)
        elif kept and kept.kind == "folder" and seen.kind == "unread" and kept.real == place:
            raise UsageError(f"{path} cannot be read ({seen.why}); mend that first")
        else:
            try:
                os.rmdir(name, dir_fd=folder)
            except OSError:  # it holds files that nobody was shown
                aside = f".{name}.discarded-{time.time_ns()}"
                os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)


def _put_back(entry: Entry) -> None:
    with _naming(entry.real):
        for place, target in entry.links:
            if not os.path.lexists(place):
                with folder_of(place, make=True) as (folder, name):
                    os.symlink(target, name, dir_fd=folder)
        if entry.kind == "folder":
            with suppress(FileExistsError), folder_of(entry.real, make=True) as (folder, name):
                os.mkdir(name, dir_fd=folder)
        elif entry.kind == "file" and (now := TREE.entry(Path(entry.real))) != Entry.of(
            entry.data, entry.real, names=entry.names
        ):
            # The overrides may hold tokens.
            save_at(entry.real, entry.data, private=not now and entry.real.endswith(".local.yaml"))


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"{path} cannot be put back: {error.strerror}") from error


@contextmanager
def editing(
    config: Path, edits: Mapping[Path, tuple[bytes | None, bytes | None]], *, all_in_tree: bool
) -> Iterator[dict[Path, str | None]]:
    """Put the user's edits in force, each as (before, after), when the block has written them.

    Yields the real path at which to write each file that has an accepted copy. Where an agent has
    left a link or the like, that is None, or with `all_in_tree` an error.
    """
    with current_copy(config) as found:
        if found is None:
            yield {}
            return
        store, copy = found
        keys = {path: copy.files(config).key(path) for path in edits}
        keys = {path: key for path, key in keys.items() if copy.covers(key)}
        places = {
            path: None if _has_detour(copy, key) else _accepted_way(copy, key)[0]
            for path, key in keys.items()
        }
        contents = {path: _with_edit(copy, key, *edits[path]) for path, key in keys.items()}
        if all_in_tree and (stuck := [path for path, place in places.items() if not place]):
            raise _in_the_way(stuck[0])
        yield places
        for path, key in keys.items():
            data = contents[path]
            copy.take(key, None if data is None else Entry.of(data, *_accepted_way(copy, key)))
            for root in copy.roots if data is not None else ():
                if root != key and is_within(key, root):
                    copy.take(root, copy.accepted.get(root) or Entry("folder", root))
        if copy.config in keys.values():
            copy.forget_gone()
        copy.compare(lambda at: store.is_exposed(at) or not {*keys.values()}.isdisjoint(at))
        store.save(copy)


def _has_detour(copy: Copy, key: str) -> bool:
    paths = map(str, (key, *Path(key).parents))
    return any(copy.is_detour(path, copy.waiting.get(path)) for path in paths)


def _accepted_way(copy: Copy, key: str) -> tuple[str, Links]:
    """Where a file lies if only the accepted links lead to it, and those links."""
    for path in map(str, (key, *Path(key).parents)):
        if kept := copy.accepted.get(path):
            return kept.real + key[len(path) :], kept.links
    return key, ()


def _with_edit(copy: Copy, key: str, before: bytes | None, after: bytes | None) -> bytes | None:
    kept = None if key in copy.gone else copy.accepted.get(key)
    accepted = kept.data if kept and kept.kind == "file" else None
    if before == accepted or after is None:
        return after
    merged = before and accepted and carried_over(Path(key), before, after, accepted)
    if not merged:
        raise _in_the_way(Path(key))
    return merged


def _in_the_way(path: Path) -> UsageError:
    return UsageError(
        f"a change to {path} waits, and is in the way, so nothing was written. "
        "Accept it with `twogate trust`, or drop it with `twogate trust --discard`"
    )
