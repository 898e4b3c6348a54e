"""Decides which files with a secret's name stay visible.

Certificates are no secret, and hiding what git holds would only break git.
"""

import functools
import os
import stat
from collections.abc import Container

from twogate.isolation import git, plan_inputs
from twogate.isolation.inside import view

_LARGEST_READ = 4 << 20

_Version = tuple[int, ...]


def _version(path: str | None) -> _Version:
    """Return what changes when a file does, or () unless it is a regular file."""
    try:
        found = os.stat(path or "")
    except OSError:
        return ()
    return (found.st_ino, found.st_size, found.st_ctime_ns) if stat.S_ISREG(found.st_mode) else ()


def _rely_on_version(path: str, version: _Version) -> None:
    plan_inputs.note_condition(("version", path), lambda: _version(path) == version)


def _index_in(checkout: str) -> tuple[str | None, _Version]:
    index = git.index_of(os.path.join(checkout, ".git"))
    return index, _version(index)


class PublicFiles:
    """Remembers each verdict for as long as the file and git's index are unchanged."""

    def __init__(self, workspace: str, checkouts: Container[str]) -> None:
        self._workspace, self._checkouts = workspace, checkouts
        self._verdicts: dict[str, tuple[object, bool]] = {}
        self.begin()

    def begin(self) -> None:
        """Start a plan, in which each of git's indexes is looked up once."""
        self._earlier, self._verdicts = self._verdicts, {}
        self._index_in = functools.cache(_index_in)

    def holds(self, path: str) -> bool:
        """Return whether the file is a certificate, or has content that git already holds."""
        if not (version := _version(plan_inputs.note_path(path))):
            return False
        index, index_version = None, _Version()
        if view.within(path, self._workspace):
            checkout = view.covering(self._checkouts, path) or self._workspace
            index, index_version = self._index_in(checkout)
        seen, is_public = self._earlier.get(path, (None, False))
        if seen != (version, index_version):
            is_public = self._read_as_public(path, version[1], index)
        self._verdicts[path] = (version, index_version), is_public
        # Only a verdict of "public" is unsafe when out of date.
        if is_public:
            _rely_on_version(path, version)
            if index:
                _rely_on_version(index, index_version)
        return is_public

    def _read_as_public(self, path: str, size: int, index: str | None) -> bool:
        if size >= _LARGEST_READ:
            return False
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                content = file.read(size + 1) or b""
        except OSError:
            return False
        if len(content) != size:
            return False
        is_certificate = b"-----BEGIN CERTIFICATE" in content and b"PRIVATE KEY" not in content
        if path.endswith(".pem") and is_certificate:
            return True
        return index is not None and git.holds_content(index, content)
