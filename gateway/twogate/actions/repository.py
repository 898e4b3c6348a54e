"""Reads a git repository's files without running git. An unusual repository gives None."""

import os
import re
import struct
from contextlib import suppress
from pathlib import Path

from twogate_audit.event_loop import before_slow_step

_LARGEST = 8 << 20
_ENTRY_HEAD = 62
_HAS_MORE_FLAGS = 0x4000
_RELOCATING_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_GLOB_PATHSPECS",
)
_UNUSUAL = re.compile(rb"worktree|include|objectformat|sparse|bare\s*=\s*true", re.I)


def _content(path: str) -> bytes | None:
    with suppress(OSError):
        # Opening a named pipe would wait for ever.
        if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST:
            return Path(path).read_bytes()
    return None


def checkout_root(folder: str) -> str | None:
    """Return the top folder of the checkout that holds this folder, if there is one."""
    while not os.path.lexists(os.path.join(folder, ".git")):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder


def plain_repository_root(cwd: str) -> str | None:
    """Return what `git rev-parse --show-toplevel` would print, or None if that is not certain."""
    folder = os.path.realpath(cwd)
    while not os.path.lexists(git := os.path.join(folder, ".git")):
        # A folder with a HEAD may be a repository of its own.
        if folder == "/" or os.path.lexists(os.path.join(folder, "HEAD")):
            return None
        folder = os.path.dirname(folder)
    config, head = (_content(os.path.join(git, name)) for name in ("config", "HEAD"))
    usual = (
        config is not None
        and not _UNUSUAL.search(config)
        and re.match(rb"ref: refs/|[0-9a-f]{40}", head or b"")
        and all(os.access(os.path.join(git, n, ""), os.X_OK) for n in ("objects", "refs"))
        and not os.path.lexists(os.path.join(git, "commondir"))
        and not any(name in os.environ for name in _RELOCATING_VARIABLES)
    )
    return folder if usual else None


def indexed_files(path: str) -> list[str] | None:
    """Return the names in an index of version 2 or 3, as gitformat-index(5) lays it out."""
    before_slow_step()
    index = _content(path) or b""
    if index[:8] not in (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3"):
        return None
    names, at = [], 12
    try:
        for _ in range(struct.unpack_from(">I", index, 8)[0]):
            (flags,) = struct.unpack_from(">H", index, at + _ENTRY_HEAD - 2)
            start = at + _ENTRY_HEAD + (2 if flags & _HAS_MORE_FLAGS else 0)
            end = index.index(b"\0", start)
            if end - start != flags & 0xFFF:
                return None
            names.append(os.fsdecode(index[start:end]))
            at += (end - at + 8) // 8 * 8
        # An extension in lower case changes what the entries mean, as a split index does.
        while at < len(index) - 20:
            name, size = struct.unpack_from(">4sI", index, at)
            if not name[:1].isupper():
                return None
            at += 8 + size
    except (struct.error, ValueError):
        return None
    return names
