"""A shadow: the writable copy that a sandbox sees in place of a folder or file of the host's.

Its record has each file's digest from when both sides last agreed. That tells whose a difference
is. The host's changes are copied in, and win over the sandbox's, which wait to be applied.
"""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from twogate.isolation.held import tree
from twogate.isolation.held.tree import Content, Tree, digest_of
from twogate.isolation.paths import opened, parent_of
from twogate_audit.atomic import atomic_write

_VERSION = 1
_EMPTY_SETTINGS = Content("file", b"{}\n")


@dataclass
class _Record:
    path: str = ""
    agreed: dict[str, str] = field(default_factory=dict)
    apart: dict[str, bool] = field(default_factory=dict)
    """The entries that are only mount points in the copy, and whether each is a folder."""
    ways_back: dict[str, str] = field(default_factory=dict)
    """For an entry, a digest that a person has accepted as well as the present one."""
    version: int = _VERSION


class Difference(NamedTuple):
    """One entry that a sandbox has changed: what the host has, and what the copy has."""

    entry: str
    old: Content | None
    new: Content | None
    is_way_back: bool = False


class Shadow:
    """The shadow of one real path. `folder` is where the state folder keeps it."""

    def __init__(self, folder: Path, path: str) -> None:
        self.folder, self.path = folder, path
        self._host, self.copy = Tree(path), Tree(str(folder / "copy"))
        self._removed = str(folder / "removed")

    @classmethod
    def stored_in(cls, folder: Path) -> "Shadow":
        return cls(folder, _load(folder).path)

    @contextlib.contextmanager
    def _record(self) -> Iterator[_Record]:
        """Lock the shadow against other gateways, and save its record if the block changes it."""
        import fcntl  # which only Unix has

        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with opened(self.folder, os.O_RDONLY) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            record = _load(self.folder)
            before = json.dumps(vars(record))
            record.path = self.path
            try:
                yield record
            finally:
                if json.dumps(vars(record)) != before:
                    with atomic_write(self.folder / "record.json", sync=False) as file:
                        file.write(json.dumps(asdict(record)).encode())

    def refresh(self, is_apart: Callable[[str, bool], bool]) -> list[str]:
        """Copy the host's changes in. Return the paths that `is_apart` kept out of the copy."""
        apart: dict[str, bool] = {}
        empty: set[str] = set()

        def note(entry: str, is_folder: bool) -> bool:
            if entry and is_apart(self.path + entry, is_folder):
                apart[entry] = is_folder
            elif entry and is_folder:
                empty.add(entry)
            empty.discard(entry.rpartition("/")[0])
            return entry in apart

        with self._record() as record:
            host = self._host.digests(note)
            self._make_top(record)
            for entry in record.apart.keys() - apart.keys():
                tree.remove(self.copy.top + entry)
            # In this order, so that a folder can take the place of a file.
            for entry in (*(record.agreed.keys() - host.keys()), *host):
                if host.get(entry) != record.agreed.get(entry):
                    self._copy_in(record, entry)
                    record.ways_back.pop(entry, None)
            for entry, is_folder in apart.items():
                self._make_mount_point(entry, is_folder)
            for entry in empty:
                self.copy.add_folder(entry)
            record.apart = apart
        return [self.path + entry for entry in apart]

    def _make_top(self, record: _Record) -> None:
        top, is_folder = self.copy.top, os.path.isdir(self.path)
        if not os.path.lexists(top) or os.path.isdir(top) != is_folder:
            tree.remove(top)
            record.agreed.clear()
            if is_folder:
                os.mkdir(top)

    def _copy_in(self, record: _Record, entry: str) -> None:
        content = self._host.read(entry)
        if content or entry:
            self.copy.clear_way(entry)
            self.copy.write(entry, content)
        _agree(record, entry, content)

    def _make_mount_point(self, entry: str, is_folder: bool) -> None:
        path = self.copy.top + entry
        is_there = os.path.isdir(path) if is_folder else os.path.isfile(path)
        if not is_there or os.path.realpath(path) != path:
            self.copy.clear_way(entry)
            with parent_of(path, make_below=self.copy.top) as (at, name):
                if is_folder:
                    os.mkdir(name, dir_fd=at)
                else:
                    os.mknod(name, dir_fd=at)

    def _differences(self, record: _Record) -> Iterator[Difference]:
        if not os.path.lexists(self.copy.top) or not os.path.lexists(self.path):
            return
        copied = self.copy.digests(lambda entry, _: entry in record.apart)
        for entry in (*sorted(record.agreed.keys() - copied.keys()), *sorted(copied)):
            if copied.get(entry) != record.agreed.get(entry):
                old, new = self._host.read(entry), self.copy.read(entry)
                if old == new:
                    _agree(record, entry, new)
                elif digest_of(old) == record.agreed.get(entry, ""):
                    yield Difference(entry, old, new, record.ways_back.get(entry) == digest_of(new))

    def apply(
        self, accepts: Callable[[Difference], bool], keeps_way_back: Callable[[str], bool]
    ) -> tuple[list[str], list[Difference]]:
        """Make the accepted changes on the host. Return their paths, and the other changes."""
        applied, held = [], []
        with self._record() as record:
            for difference in self._differences(record):
                entry, old, new, is_way_back = difference
                if not (is_way_back or accepts(difference)):
                    held.append(difference)
                    continue
                try:
                    self._host.write(entry, new)
                except (NotADirectoryError, IsADirectoryError):  # a held file is in its way
                    held.append(difference)
                    continue
                _agree(record, entry, new)
                record.ways_back.pop(entry, None)
                if is_way_back or keeps_way_back(self.path + entry):
                    record.ways_back[entry] = digest_of(old)
                applied.append(self.path + entry)
        return applied, held

    def is_way_back(self, entry: str, old: Content | None, new: Content | None) -> bool:
        """Return whether this undoes an accepted change, which the user has not touched since."""
        record = _load(self.folder)
        is_untouched = record.agreed.get(entry, "") == digest_of(old)
        return is_untouched and record.ways_back.get(entry) == digest_of(new)

    def discard(self, entry: str) -> None:
        """Give the copy the host's content for one entry."""
        with self._record() as record:
            self._copy_in(record, entry)

    def take_over(self, stand_in: Callable[[str], Content | None]) -> None:
        """Treat all that the host has here as a sandbox's change, since one has just made it.

        `stand_in` gives the content that the host is to have meanwhile. Call `refresh` first.
        """
        with self._record() as record:
            for entry in list(record.agreed):
                content = stand_in(entry) if entry else self._last_file(stand_in(entry))
                if digest_of(content) != record.agreed[entry]:
                    self._host.write(entry, None)  # it may be a hard link
                    if content:
                        self._host.write(entry, content)
                    _agree(record, entry, content)

    def _last_file(self, otherwise: Content | None = None) -> Content:
        return tree.read(self._removed) or otherwise or _EMPTY_SETTINGS

    def make(self, *, is_folder: bool) -> None:
        """Make the path on the host, with nothing new in it, and an empty copy to mount there."""
        with self._record() as record:
            if os.path.lexists(self.path):
                raise FileExistsError(self.path)
            tree.remove(self.copy.top)
            record.agreed.clear()
            if is_folder:
                tree.make_folder(self.path)
            else:
                # git changes a file by removing it first, so the host gets that content back.
                self._host.write("", content := self._last_file())
                self.copy.write("", Content("file", b""))
                _agree(record, "", content)

    def remove_file(self) -> None:
        """Remove a single file from the host, and keep its content for `make`."""
        with self._record() as record:
            if content := self._host.read(""):
                tree.overwrite(self._removed, content)
            self._host.write("", None)
            tree.remove(self.copy.top)
            record.agreed.clear()


def _agree(record: _Record, entry: str, content: Content | None) -> None:
    if content:
        record.agreed[entry] = digest_of(content)
    else:
        record.agreed.pop(entry, None)


def _load(folder: Path) -> _Record:
    """Without a record of this version, the copy starts anew from the host's files."""
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
        record = _Record(**json.loads((folder / "record.json").read_bytes()))
        if record.version == _VERSION:
            return record
    return _Record()
