"""Reads a repository's state from its files. Running git would run what the agent wrote."""

import glob
import hashlib
import json
import os
import re
from functools import cached_property
from typing import NamedTuple

from twogate.actions.repository import indexed_files
from twogate.isolation.git import READ_FLAGS, checkout_around, object_names

NAME = ".git"
_ENTRY = re.compile(rb"^([0-9a-f]{40,64}) ([0-9a-f]{40,64}) [^\t\n]*\t?(.*)$", re.M)
_LONGEST, _FANOUT_END = 64 << 20, 8 + 256 * 4


def _read(path: str, start: int = 0, most: int = _LONGEST) -> bytes:
    """Return part of a file, or nothing if it is missing or is not a regular file."""
    try:
        with open(os.open(path, READ_FLAGS), "rb") as file:
            file.seek(start)
            return file.read(max(0, min(os.fstat(file.fileno()).st_size, most))) or b""
    except OSError:
        return b""


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns


class GitState(NamedTuple):
    """What a snapshot records of a repository, to show later what git did during a call."""

    position: str
    """It changes when HEAD moves other than by a commit, and when a merge begins or ends."""
    was_reset: bool
    """Whether the last such move was a reset."""
    commits: int
    stashes: list[str]
    logged: int
    """When git last added to HEAD's log, in nanoseconds."""


class Repository:
    """The git directory of one checkout."""

    def __init__(self, checkout: str, directory: str) -> None:
        self._checkout, self._directory = checkout, directory
        parent, is_linked = os.path.dirname(directory), os.path.exists(f"{directory}/commondir")
        self._common = os.path.dirname(parent) if is_linked else directory
        self._log, self._stash = f"{directory}/logs/HEAD", f"{self._common}/logs/refs/stash"
        self._files = [self._log, self._stash, f"{directory}/MERGE_HEAD"]
        if not os.path.exists(self._log):
            self._files += f"{directory}/HEAD", f"{directory}/reftable/tables.list"
        self._stamps: object = None
        self._state = ""

    @classmethod
    def around(cls, folder: str) -> "Repository | None":
        """Return the repository whose checkout holds this folder, if any."""
        found = checkout_around(folder)
        return cls(*found) if found else None

    def has_changed(self) -> bool:
        """Return whether HEAD or the stash may have changed since `state` was last called."""
        return self._stamps != [_stamp(file) for file in self._files]

    def state(self) -> str:
        """Return the `GitState` as JSON."""
        if self.has_changed():
            self._stamps = [_stamp(file) for file in self._files]
            entries = _ENTRY.findall(_read(self._log))
            commits = sum(why.startswith(b"commit") for *_, why in entries)
            moves = [e for e in entries if e[0] != e[1] and not e[2].startswith(b"commit")]
            others = map(_read, self._files[2:3] if entries else self._files[2:])
            position = hashlib.sha256(repr((len(moves), moves[-1:], *others)).encode())
            was_reset = bool(moves) and moves[-1][2].startswith(b"reset")
            stashes = [new[:16].decode() for _, new, _ in _ENTRY.findall(_read(self._stash))]
            _, logged = _stamp(self._log) or (0, 0)
            state = GitState(position.hexdigest()[:16], was_reset, commits, stashes, logged)
            self._state = json.dumps(state)
        return self._state

    def tracked(self, folder: str) -> list[str]:
        """Return the files that the index lists below a folder, relative to that folder."""
        inside = os.path.join(folder, "")[len(os.path.join(self._checkout, "")) :]
        inside, files = inside.replace(os.sep, "/"), indexed_files(f"{self._directory}/index")
        return [path[len(inside) :] for path in files or () if path.startswith(inside)]

    def has_object(self, content: bytes) -> bool:
        """Return whether git or Git LFS stores this content."""
        digest = hashlib.sha256(content).hexdigest()
        if os.path.exists(f"{self._common}/lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}"):
            return True
        return any(
            os.path.exists(f"{self._common}/objects/{name.hex()[:2]}/{name.hex()[2:]}")
            or any(_is_packed(pack, name) for pack in self._packs)
            for name in object_names(content)
        )

    def was_added(self, content: bytes, since: int, until: int) -> bool:
        """Return whether git stored this content between these times, as `git add` does."""
        names = (name.hex() for name in object_names(content))
        stamps = (_stamp(f"{self._common}/objects/{name[:2]}/{name[2:]}") for name in names)
        return any(stamp and since < stamp[1] < until for stamp in stamps)

    def has_staged(self, path: str, content: bytes | None = None) -> bool:
        """Return whether the index lists this path, with this content if any is given."""
        name = os.fsencode(os.path.relpath(path, self._checkout).replace(os.sep, "/"))
        # An entry ends with the object's name, two bytes of flags that count the path, and that.
        ending = len(name).to_bytes(2) + name + b"\0"
        objects = [b""] if content is None else object_names(content)
        return any(each + ending in self._index for each in objects)

    @cached_property
    def _index(self) -> bytes:
        return _read(f"{self._directory}/index")

    @cached_property
    def _packs(self) -> list[str]:
        return glob.glob(f"{glob.escape(self._common)}/objects/pack/*.idx")


def _is_packed(pack: str, name: bytes) -> bool:
    """Search a pack's index, which counts objects by first byte and then lists them in order."""
    counts = _read(pack, 4 + name[0] * 4, 8)
    first, last = int.from_bytes(counts[:4]) if name[0] else 0, int.from_bytes(counts[4:])
    return name in _read(pack, _FANOUT_END + first * len(name), (last - first) * len(name))
