"""Judges whether a file with a secret's name is open, by its bytes and where they came from."""

import contextlib
import functools
import hashlib
import os
import re
import stat
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple, Protocol

from twogate.config.settings import Settings
from twogate.isolation import git, plan_inputs
from twogate.isolation.exemptions.commits import LARGEST, Commits, Version, head_files, version_of
from twogate.isolation.exemptions.ledger import Fact, Ledger
from twogate.isolation.inside.file_status import status_of
from twogate.isolation.inside.view import within
from twogate.isolation.paths import WritableFolders

# A file must lie in a package's own folder. Of `vendor`, only the layouts of Go, Composer and
# Bundler count, since projects keep their own files there too.
_IN_PACKAGE = re.compile(
    r"/(?:node_modules|bower_components|(?:site|dist)-packages|\.yarn/unplugged|\.pnpm-store|Pods"
    r"|\.terraform/modules|vendor/bundle)/[^/]+/"
)
_IN_VENDOR = re.compile(r"/vendor(?=/[^/]+/)")
_VENDOR_LISTS = ("modules.txt", "composer/installed.json", "autoload.php")
# A second write within one tick of the kernel's clock would leave a file's version as it was.
_TICK = 20_000_000


class Suspect(Protocol):
    """A sandbox, whose doings since they were last settled must earn no file an exemption."""

    @property
    def may_have_committed(self) -> bool: ...

    @property
    def may_have_smuggled(self) -> bool:
        """Whether it may have moved something in among the dependencies."""


class Content(NamedTuple):
    """What is remembered of one version of a file."""

    version: Version
    digest: str
    object_names: list[bytes]
    """What git would call it."""
    is_certificate: bool

    @property
    def key(self) -> str:
        """Stands for these bytes in this very file, wherever it is moved."""
        return f"{self.version[0]}-{self.digest}"

    def key_at(self, path: str) -> str:
        """Stands for these bytes at this path, even if git or undo has made the file anew."""
        return f"{_digest(os.fsencode(path))[:32]}-{self.digest}"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def read_whole(path: str) -> tuple[Version, bytes] | None:
    """Return a small regular file's version and bytes, unless it changed while it was read."""
    with contextlib.suppress(OSError):
        version = version_of(path)
        if version and version[1] <= LARGEST and stat.S_ISREG(os.stat(path).st_mode):
            data = git.start_of(path, version[1] + 1)
            if data is not None and len(data) == version[1] and version_of(path) == version:
                return version, data
    return None


def _content_of(version: Version, data: bytes) -> Content:
    is_certificate = b"-----BEGIN CERTIFICATE" in data and b"PRIVATE KEY" not in data
    return Content(version, _digest(data), git.object_names(data), is_certificate)


class Exemptions:
    """The exemptions of one workspace. Paths are real, and `is_named` tells a secret's name."""

    def __init__(self, settings: Settings, is_named: Callable[[str], bool]) -> None:
        # Finding the checkout may take a run of git, and most calls meet no such file.
        self._writable = functools.cache(lambda: WritableFolders(settings))
        self._ledger = Ledger(state := str(settings.state_dir))
        self._commits = Commits(state, self._writable, is_named)
        self._contents: dict[str, Content] = {}
        self.suspects: weakref.WeakSet[Suspect] = weakref.WeakSet()
        self.opened: dict[str, tuple[int, int]] = {}
        """The files that were open when they were last judged, with inode and change time."""
        self.open_at: dict[int, int] = {}
        """The change time at which each inode was last found open."""

    def is_open(self, path: str, named: str | None, *, is_singled_out: bool) -> bool:
        """Return whether a file is exempt now.

        `named` is the link that led to it, if any. One that the user has singled out by its path
        is not exempt as a dependency's.
        """
        path = os.path.normpath(path)
        content = self._content(path)
        if content is None or not self._judge(path, content, named or path, is_singled_out):
            self.opened.pop(path, None)
            return False
        self._note_open(path, content.version)
        return True

    def note_written(self, path: str, version: Version, data: bytes) -> None:
        """Exempt these bytes of a file, which the agent wrote while it could read no secret."""
        content = _content_of(version, data)
        self._ledger.add(Fact.WRITTEN, content.key)
        self._ledger.add(Fact.WRITTEN, content.key_at(path))
        self._note_open(path, version)

    def _note_open(self, path: str, version: Version) -> None:
        inode, *_, changed = version
        self.opened[path], self.open_at[inode] = (inode, changed), changed

    def is_among_dependencies(self, path: str) -> bool:
        """Return whether a path lies in a package that is installed in the checkout."""
        if not (_IN_PACKAGE.search(path) or _IN_VENDOR.search(path)):
            return False
        if not within(path, top := self._writable().checkout):
            return False
        start = len(top)
        return bool(_IN_PACKAGE.search(path, start)) or any(
            os.path.isfile(f"{path[: found.end()]}/{name}")
            for found in _IN_VENDOR.finditer(path, start)
            for name in _VENDOR_LISTS
        )

    def _content(self, path: str) -> Content | None:
        version = version_of(plan_inputs.note_file(path))
        if (known := self._contents.get(path)) and known.version == version:
            return known
        if (found := read_whole(path)) is None:
            self._contents.pop(path, None)
            return None
        content = _content_of(*found)
        if time.time_ns() - max(content.version[2:]) > _TICK:
            self._contents[path] = content
        return content

    def _judge(self, path: str, content: Content, named: str, is_singled_out: bool) -> bool:
        ledger, key = self._ledger, content.key
        if content.is_certificate and path.endswith(".pem"):
            return True
        was_hidden = ledger.has(Fact.HIDDEN, key)
        if not (was_hidden or is_singled_out) and self._is_installed(path, content, named):
            return True
        if ledger.has(Fact.WRITTEN, key):
            return True
        is_rewritten = ledger.has(Fact.WRITTEN, content.key_at(path))
        if not is_rewritten and not self._is_committed(path, content):
            if not was_hidden:
                ledger.add(Fact.HIDDEN, key)
            return False
        if was_hidden:
            # Or else the agent could commit a guess at a secret, and learn that it was right.
            if any(each.may_have_committed for each in tuple(self.suspects)):
                ledger.add(Fact.CONTESTED, key)
                return False
            if ledger.has(Fact.CONTESTED, key):
                return False
            ledger.remove(Fact.HIDDEN, key)
        return True

    def _is_installed(self, path: str, content: Content, named: str) -> bool:
        ledger = self._ledger
        is_known = ledger.has(Fact.INSTALLED, content.key)
        if not all(map(self.is_among_dependencies, {path, named})):
            # It may have been moved from there. If it has another name, this one may be the first.
            found = status_of(path)
            return is_known and found is not None and found.links == 1
        # An editor keeps the file's folder, and an installer makes a new one.
        folder, name = os.path.split(path)
        place = _digest(os.fsencode(f"{folder}/{version_of(folder)[:1]}/{name}"))
        is_known |= ledger.has(Fact.INSTALLED, content.key_at(path))
        if not is_known and (
            ledger.has(Fact.OCCUPIED, place)
            or any(each.may_have_smuggled for each in tuple(self.suspects))
        ):
            return False
        # An installer may have yet to fill an empty file.
        if not content.version[1] and time.time_ns() - content.version[3] < 10 * _TICK:
            return True
        return (
            ledger.add(Fact.OCCUPIED, place)
            and ledger.add(Fact.INSTALLED, content.key)
            and ledger.add(Fact.INSTALLED, content.key_at(path))
        )

    def _is_committed(self, path: str, content: Content) -> bool:
        checkout = os.path.dirname(path)
        while not os.access(plan_inputs.note_path(f"{checkout}/.git"), os.F_OK):
            if checkout == (checkout := os.path.dirname(checkout)):
                return False
        if (directory := git.own_directory(checkout)) is None:
            return False
        index = f"{directory}/index"
        if plan_inputs.recorder.get() and not plan_inputs.has_file(index):
            plan_inputs.note_file(f"{directory}/HEAD")  # before it is read for the branch's name
            for file in (index, *head_files(directory)):
                plan_inputs.note_file(file)
        # The index proves nothing, but it spares starting git for a file that is not tracked.
        return git.lists_object(index, content.object_names) and self._commits.holds(
            checkout, directory, content.object_names
        )
