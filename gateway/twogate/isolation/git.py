"""Reads a git repository's files, without running git."""

import functools
import hashlib
import mmap
import os
import re
from collections.abc import Iterator

from twogate.isolation import plan_inputs
from twogate.isolation.checkouts import is_too_wide
from twogate.isolation.inside.view import within
from twogate.isolation.paths import WritableFolders

# Hooks are programs, and the others can name programs or another config.
_RUNS_OUTSIDE = ("config", "config.worktree", "commondir", "hooks")
READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_LARGEST_READ = 1 << 20
# In every version of the index, a file's mode is followed by its owner, group, size and hash.
_INDEX_ENTRY = re.compile(rb"\0\0\x81[\xa4\xed](?=.{12}(.{20}))", re.S)


def start_of(path: str, most: int) -> bytes | None:
    """Read the start of a file without blocking, since a FIFO may have taken its place."""
    try:
        file = os.open(path, READ_FLAGS)
        try:
            return os.read(file, most)
        finally:
            os.close(file)
    except OSError:
        return None


def read_text(path: str) -> str:
    """Return a small file's text, or "" if it cannot be read, and declare it as a plan's input."""
    data = start_of(plan_inputs.note_path(path), _LARGEST_READ)
    if data is not None:
        most = min(len(data) + 1, _LARGEST_READ)
        plan_inputs.note_condition(("text", path), lambda: start_of(path, most) == data)
    return os.fsdecode(data or b"")


def _named_in(file: str, pattern: str, start: str) -> str | None:
    found = re.search(pattern, read_text(file), re.I | re.M)
    if found is None or "\0" in found[1]:
        return None
    named = os.path.join(start, os.path.expanduser(found[1].strip().strip('"')))
    return os.path.realpath(plan_inputs.note_path(named))


def own_directory(checkout: str) -> str | None:
    """Return a checkout's git directory, following a `.git` file if there is one."""
    marker = plan_inputs.note_path(os.path.join(checkout, ".git"))
    return marker if os.path.isdir(marker) else _named_in(marker, r"^gitdir: (.+)$", checkout)


def common_directory(directory: str) -> str:
    """Return the git directory that a worktree's own shares with the other worktrees."""
    parent = os.path.dirname(directory)
    return os.path.dirname(parent) if os.path.basename(parent) == "worktrees" else directory


def _recorded_marker(record: str) -> str | None:
    named = read_text(f"{record}/gitdir").rstrip("\r\n")
    marker = os.path.normpath(os.path.join(record, named))
    return marker if "\0" not in marker and os.path.basename(marker) == ".git" else None


def marker_of(record: str) -> str | None:
    """Return the `.git` of the worktree that a record is for, if it is there and points back."""
    marker = _recorded_marker(record)
    return marker if marker and own_directory(os.path.dirname(marker)) == record else None


def linked_worktrees(checkout: str) -> list[str]:
    """Return the folders that a checkout's repository has on record as linked worktrees."""
    directory = own_directory(checkout)
    records = subfolders(f"{common_directory(directory)}/worktrees") if directory else []
    return [os.path.dirname(marker) for marker in map(_recorded_marker, records) if marker]


def outside_directory(checkout: str, writable: WritableFolders) -> str | None:
    """Return the git directory of a linked worktree or submodule, if it points back here.

    The `.git` file alone is not trusted, since the agent may have written it.
    """
    directory = own_directory(checkout)
    if directory is None or writable.holds(directory):
        return None
    if _named_in(f"{directory}/gitdir", r"^(.+)$", directory) == os.path.join(checkout, ".git"):
        directory = common_directory(directory)
    elif _named_in(f"{directory}/config", r"^\s*worktree\s*=(.+)$", directory) != checkout:
        return None
    # Among the files of a checkout, an agent that worked there could have forged both ends.
    around = checkout_around(directory)
    is_forged = around and not is_too_wide(around[0]) and not within(directory, around[1])
    return None if is_forged or is_too_wide(directory) else directory


def subfolders(folder: str) -> list[str]:
    """Return the real folders in a folder, and declare its listing as a plan's input."""
    try:
        with os.scandir(plan_inputs.note_listing(folder)) as entries:
            return [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def _submodule_directories(folder: str) -> Iterator[str]:
    waiting = subfolders(folder)
    while waiting:
        path = waiting.pop()
        if os.path.lexists(plan_inputs.note_path(f"{path}/config")):
            yield path
            waiting += subfolders(f"{path}/modules")
        else:
            waiting += subfolders(path)


def submodule_directories(checkout: str) -> list[str]:
    """Return the git directories of a checkout's submodules, each before those that it holds."""
    directory = own_directory(checkout)
    return [*_submodule_directories(f"{common_directory(directory)}/modules")] if directory else []


def runs_outside(checkout: str) -> list[str]:
    """Return the parts of a repository that the user's own git would run or obey."""
    directory, marker = own_directory(checkout), os.path.join(checkout, ".git")
    paths = [] if directory in (None, marker) else [marker]
    if directory is None or not os.path.isdir(directory):
        return paths
    common = common_directory(directory)
    for repository in (common, *_submodule_directories(f"{common}/modules")):
        paths += [os.path.join(repository, name) for name in _RUNS_OUTSIDE]
    for worktree in subfolders(f"{common}/worktrees"):
        # git writes this file last, so without it a command is still making the worktree.
        if os.path.lexists(plan_inputs.note_path(f"{worktree}/commondir")):
            paths += [f"{worktree}/{name}" for name in ("commondir", "config.worktree")]
            # Without this one it is no worktree's record, until git says where that has moved to.
            paths += filter(os.path.lexists, [plan_inputs.note_path(f"{worktree}/gitdir")])
    return paths


def checkout_around(folder: str) -> tuple[str, str] | None:
    """Return the checkout that is or holds this folder, and its git directory."""
    while not (directory := own_directory(folder)):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder, directory


def index_of(folder: str) -> str | None:
    """Return the index file of the checkout that is or holds this folder."""
    found = checkout_around(folder)
    return os.path.join(found[1], "index") if found else None


@functools.lru_cache(maxsize=4)
def _held_hashes(index: str, *version: int) -> set[bytes]:
    """Return the first 20 bytes of each hash in an index. `version` only keys the cache."""
    with (
        open(os.open(index, READ_FLAGS), "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as entries,
    ):
        return set(_INDEX_ENTRY.findall(entries))


def holds_content(index: str, content: bytes) -> bool:
    """Return whether git's index names these exact bytes."""
    return lists_object(index, object_names(content))


def lists_object(index: str, names: list[bytes]) -> bool:
    """Return whether an index has one of these objects, under any path."""
    try:
        found = os.stat(index)
        hashes = _held_hashes(index, found.st_ino, found.st_size, found.st_ctime_ns)
    except (OSError, ValueError):
        return False
    return any(name[:20] in hashes for name in names)


def object_names(content: bytes) -> list[bytes]:
    """Return the hashes under which git could store a file, with either line ending."""
    texts = {content, content.replace(b"\r\n", b"\n")}
    blobs = [b"blob %d\0%b" % (len(text), text) for text in texts]
    return [hashlib.new(kind, blob).digest() for blob in blobs for kind in ("sha1", "sha256")]
