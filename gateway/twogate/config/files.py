"""A reading of the files that govern an agent: a config, its overrides, grants and policies.

A sandbox may have left anything under their names, so a reading never blocks and is bounded.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from twogate.errors import ConfigError
from twogate.formats.text import read_text, text_of

CONFIG_NAMES = ("twogate.yaml", "twogate.local.yaml", "twogate.allow.yaml")

_SUFFIXES = (".rego", ".json", ".yaml", ".yml")
_MOST_BYTES, _MOST_NAMES, _MOST_LINKS = 128 << 20, 100_000, 40
_READ = os.O_RDONLY | sum(
    getattr(os, f"O_{name}", 0) for name in ("NOFOLLOW", "NONBLOCK", "BINARY")
)

Links = tuple[tuple[str, str], ...]
"""The place and the target of each symbolic link on the way to a file."""


@dataclass(frozen=True)
class Entry:
    """What stands under one name."""

    kind: Literal["file", "folder", "absent", "dangling", "other", "unread"]
    real: str
    links: Links = ()
    names: int = 1
    """How many hard links the file has."""
    digest: str = ""
    why: str = ""
    """Why it has no content."""
    data: bytes = field(default=b"", compare=False, repr=False)

    @classmethod
    def of(cls, data: bytes, real: str, links: Links = (), names: int = 1) -> "Entry":
        return cls("file", real, links, names, hashlib.sha256(data).hexdigest(), data=data)

    @property
    def places(self) -> tuple[str, ...]:
        """Whoever can write one of these can change it."""
        return (self.real, *(place for place, _ in self.links))

    def text(self, path: Path) -> str:
        """The content as `read_text` gives it. An error names `path`."""
        if self.kind != "file":
            raise ConfigError(f"cannot be read: {self.why or os.strerror(errno.EISDIR)}", path)
        return text_of(self.data, path)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def moved(path: str, folder: str, to: str) -> str:
    """The name that a path has if that folder is called `to`."""
    if folder == to or not is_within(path, folder):
        return path
    return os.path.normpath(os.path.join(to, os.path.relpath(path, folder)))


def resolve(path: str) -> tuple[str, Links]:
    """Return the real path of an absolute one, and the links on the way to it."""
    if os.name == "nt":
        return os.path.realpath(path), ()
    links: list[tuple[str, str]] = []
    real, rest = "", path.split("/")[::-1]
    while rest:
        if (part := rest.pop()) == "..":
            real = real.rpartition("/")[0]
        elif part not in ("", "."):
            step = f"{real}/{part}"
            try:
                target = os.readlink(step) if len(links) < _MOST_LINKS else ""
            except OSError:
                target = ""
            if target:
                links.append((step, target))
                rest += target.split("/")[::-1]
            real = step if not target else "" if target.startswith("/") else real
    return real or "/", tuple(links)


class Reading:
    """Collects entries from the tree. `follows` says whether to go through a link."""

    def __init__(self, follows: Callable[[str, Entry], bool] = lambda path, link: True) -> None:
        self.entries: dict[str, Entry] = {}
        self._follows, self._bytes_left = follows, _MOST_BYTES

    def add_file(self, path: str) -> None:
        if entry := self._look(path, *resolve(path), wanted=True):
            self.entries[path] = entry

    def add_policies(self, root: str) -> None:
        """Add the root, and below it each Rego or data file, link and unreadable folder."""
        if not (top := self._look(root, *resolve(root), wanted=_is_policy(root))):
            return
        self.entries.setdefault(root, top)
        waiting, names_left = [(root, top, frozenset[str]())], _MOST_NAMES
        while waiting:
            path, folder, above = waiting.pop()
            if folder.kind != "folder" or folder.real in above:
                continue
            try:
                with os.scandir(folder.real) as listing:
                    children = [each for each, _ in zip(listing, range(names_left), strict=False)]
            except OSError as error:
                self.entries[path] = _unread(folder, error.strerror)
                continue
            if not (names_left := names_left - len(children)):
                self.entries = {p: e for p, e in self.entries.items() if not is_within(p, root)}
                self.entries[root] = _unread(top, f"it holds over {_MOST_NAMES:,} names")
                return
            for child in children:
                name = os.path.join(path, child.name)
                if (entry := self._child(name, child, folder)) and entry.kind == "folder":
                    waiting.append((name, entry, above | {folder.real}))

    def _child(self, path: str, child: os.DirEntry[str], folder: Entry) -> Entry | None:
        # Editors' lock files, and the second copy of everything in a Kubernetes volume.
        if child.name.startswith((".", "~$")):
            return None
        entry = None
        if child.is_symlink():
            real, links = resolve(child.path)
            entry = self._look(path, real, folder.links + links, wanted=_is_policy(path))
        elif child.is_dir(follow_symlinks=False):
            return Entry("folder", child.path, folder.links)
        elif _is_policy(path):
            entry = self._content(child.path, folder.links, wanted=True)
        if entry:
            self.entries[path] = entry
        return entry

    def _look(self, path: str, real: str, links: Links, *, wanted: bool) -> Entry | None:
        link = Entry("unread", real, links, why="it is a link that nobody has accepted")
        if links and not self._follows(path, link):
            return link
        if (entry := self._content(real, links, wanted=wanted)) or real == path:
            return entry
        kind: Literal["dangling", "absent"] = "dangling" if os.path.islink(path) else "absent"
        return Entry(kind, real, links, why=os.strerror(errno.ENOENT))

    def _content(self, real: str, links: Links, *, wanted: bool) -> Entry | None:
        other = Entry("other", real, links, why="it is not an ordinary file")
        try:
            if stat.S_ISDIR(mode := os.stat(real).st_mode):
                return Entry("folder", real, links)
            if not (wanted and stat.S_ISREG(mode)):
                return other
            with open(os.open(real, _READ), "rb") as file:
                if not stat.S_ISREG((found := os.fstat(file.fileno())).st_mode):
                    return other
                if found.st_size > self._bytes_left:
                    return _unread(other, f"with it, the files pass {_MOST_BYTES >> 20} MiB")
                data = file.read(found.st_size)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            return _unread(other, error.strerror)
        self._bytes_left -= len(data)
        return Entry.of(data, real, links, found.st_nlink)


def _unread(entry: Entry, why: str | None) -> Entry:
    return Entry("unread", entry.real, entry.links, why=why or "")


def _is_policy(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in _SUFFIXES


class Files(msgspec.Struct, frozen=True):
    """One version of a config's files. Any file that it does not cover is read from the tree."""

    entries: Mapping[str, Entry] = msgspec.field(default_factory=dict)
    covered: Collection[str] = ()
    """The files and policy folders that `entries` stands for."""
    folder: tuple[str, str] = ("", "")
    """The config's folder as it was named, and its real path."""

    def key(self, path: Path) -> str:
        """The name under which `entries` would hold this path."""
        (named, real), name = self.folder, os.path.abspath(path)
        return moved(name, named, real)

    def entry(self, path: Path) -> Entry | None:
        if (key := self.key(path)) in self.covered:
            return self.entries.get(key)
        (reading := Reading()).add_file(key)
        return reading.entries.get(key)

    def exists(self, path: Path) -> bool:
        """As `os.path.lexists`."""
        if self.key(path) not in self.covered:
            return os.path.lexists(path)
        return (entry := self.entry(path)) is not None and entry.kind != "absent"

    def leads_somewhere(self, path: Path) -> bool:
        """As `os.path.exists`."""
        if self.key(path) not in self.covered:
            return os.path.exists(path)
        return (entry := self.entry(path)) is not None and entry.kind not in ("absent", "dangling")

    def real(self, path: Path) -> str:
        """As `os.path.realpath`."""
        if (key := self.key(path)) not in self.covered:
            return os.path.realpath(path)
        return entry.real if (entry := self.entry(path)) else key

    def data(self, path: Path) -> bytes | None:
        """The bytes of an ordinary file, or None."""
        return entry.data if (entry := self.entry(path)) and entry.kind == "file" else None

    def read_text(self, path: Path) -> str:
        if self.key(path) not in self.covered:
            return read_text(path)
        return (self.entry(path) or Entry("absent", "", why=os.strerror(errno.ENOENT))).text(path)

    def policy_files(self, root: Path) -> list[tuple[Path, tuple[str, ...], Entry]]:
        """Return each Rego and data file at or below `root`, with the folders that lead to it."""
        entries = self.entries
        if (key := self.key(root)) not in self.covered:
            (reading := Reading()).add_policies(key)
            entries = reading.entries
        top = entries.get(key) or Entry("absent", key, why=os.strerror(errno.ENOENT))
        if top.kind == "file":
            return [(root, (), top)]
        if top.kind != "folder":
            raise ConfigError(f"policies cannot be read from here: {top.why}", root)
        start = os.path.join(key, "")
        below = {
            tuple(name[len(start) :].split(os.sep)): entry
            for name, entry in entries.items()
            if name.startswith(start)
        }
        found = []
        for parts, entry in sorted(below.items()):
            if any(part.startswith((".", "~$")) for part in parts):
                continue
            path = root.joinpath(*parts)
            if entry.kind == "dangling":
                raise ConfigError("this link leads nowhere, so policies may be missing", path)
            if entry.kind == "unread" and not _is_policy(parts[-1]):
                raise ConfigError(f"policies cannot be read from here: {entry.why}", path)
            if entry.kind == "other" and _is_policy(parts[-1]):
                raise ConfigError("this is not an ordinary file", path)
            if entry.kind in ("file", "unread") and _is_policy(parts[-1]):
                found.append((path, parts[:-1], entry))
        return found


TREE = Files()
"""The files as they stand."""
