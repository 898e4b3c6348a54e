"""A snapshot is a tree of folders, each named by the digest of its listing, as in git."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from twogate.model import JsonObject

Read = Callable[[str], bytes]

WHY_LEFT_OUT = {
    "secret": "it is secret",
    "large": "it is too large",
    "excess": "the workspace is too large",
    "unreadable": "it cannot be read",
    "special": "it is not a file, folder or link",
    "ignored": "it is ignored",
}


class Entry(NamedTuple):
    """One name in a folder's listing."""

    kind: str
    """`file`, `link`, `folder`, or a key of `WHY_LEFT_OUT`."""
    mode: int = 0
    ref: str = ""
    """A digest, or a link's target. For what is left out, its size and time of change.

    Empty for a folder whose contents are not known. For `.git`, the repository's state.
    """

    @property
    def is_stored(self) -> bool:
        """Whether the snapshot holds its content, so that an undo could restore it."""
        return self.kind not in WHY_LEFT_OUT


class Change(msgspec.Struct, frozen=True):
    """A change to one name. A folder has no `ref` here, since its contents are changes too."""

    path: str
    before: Entry | None
    after: Entry | None

    @property
    def word(self) -> str:
        return "added" if not self.before else "modified" if self.after else "deleted"

    @property
    def left_out(self) -> str | None:
        """Why the content of either side is not stored, as a key of `WHY_LEFT_OUT`, or None."""
        sides = (side for side in (self.before, self.after) if side and not side.is_stored)
        return next((side.kind for side in sides), None)

    def to_json(self) -> JsonObject:
        """Return the change as an outcome's payload lists it."""
        last = self.after or self.before
        shown = {"path": self.path, "change": self.word}
        return shown | (
            {"left_out": self.left_out} if self.left_out else {"kind": last and last.kind}
        )


def encode(entries: Mapping[str, Entry]) -> bytes:
    """Return a folder's listing as it is stored."""
    return json.dumps(entries, sort_keys=True, separators=(",", ":")).encode()


def listing(read: Read, digest: str) -> dict[str, Entry]:
    return {name: Entry(*entry) for name, entry in json.loads(read(digest)).items()}


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def within(path: str, folder: str) -> bool:
    """Return whether a path is, or lies below, a folder. The workspace is the empty path."""
    return not folder or f"{path}/".startswith(f"{folder}/")


def folders_of(path: str) -> Iterator[str]:
    """Yield the folders above a path, innermost first and the workspace last."""
    while path:
        path = path.rpartition("/")[0]
        yield path


def finder(read: Read) -> Callable[[str, str], Entry | None]:
    """Return a function that finds a path's entry in a snapshot, and caches the listings."""
    entries = functools.cache(functools.partial(listing, read))

    def find(root: str, path: str) -> Entry | None:
        entry: Entry | None = Entry("folder", 0, root)
        for name in path.split("/"):
            is_listed = entry and entry.kind == "folder" and entry.ref
            entry = entries(entry.ref).get(name) if entry and is_listed else None
        return entry

    return find


def contents(read: Read, root: str) -> set[str]:
    """Return the digest of each file in a snapshot, and the target of each link."""
    return {entry.ref for _, entry in walk(read, root) if entry.kind in ("file", "link")}


def without_contents(entry: Entry | None) -> Entry | None:
    """Return the entry, without the digest of its listing if it is a folder."""
    return entry._replace(ref="") if entry and entry.kind == "folder" else entry


def compare(read: Read, before: str | None, after: str | None, at: str = "") -> Iterator[Change]:
    """Yield the changes between two trees. None is an absent folder, and "" an unknown one."""
    if before == after or "" in (before, after):
        return
    old, new = (listing(read, digest) if digest else {} for digest in (before, after))
    for name in sorted({name for name, _ in old.items() ^ new.items()}):
        sides, path = (old.get(name), new.get(name)), join(at, name)
        kinds = {side.kind for side in sides if side}
        # Each process draws its own line through a workspace that is too large.
        if kinds == {"excess", "file"}:
            continue
        if "ignored" in kinds:
            sides = (_unless_ignored(sides[0]), _unless_ignored(sides[1]))
        if without_contents(sides[0]) != without_contents(sides[1]):
            first = old.get(name) if sides[1] else sides[0]
            yield Change(path, without_contents(first), without_contents(sides[1]))
        inner = [side.ref if side and side.kind == "folder" else None for side in sides]
        yield from compare(read, inner[0], inner[1], path)


def _unless_ignored(entry: Entry | None) -> Entry | None:
    return None if entry and entry.kind == "ignored" else entry


def without_implied_folders(changes: Iterable[Change]) -> list[Change]:
    """Drop the folders that were merely added or deleted along with their files."""
    every = list(changes)
    parents = {change.path.rpartition("/")[0] for change in every}
    return [c for c in every if c.word == "modified" or c.path not in parents]


def walk(read: Read, root: str, at: str = "") -> Iterator[tuple[str, Entry]]:
    """Yield every path in a snapshot, with its entry."""
    for name, entry in listing(read, root).items():
        yield join(at, name), entry
        if entry.kind == "folder" and entry.ref:
            yield from walk(read, entry.ref, join(at, name))
