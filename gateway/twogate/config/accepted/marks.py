"""The files that say which folders a sandbox can write, and whether a process lives in it.

A mark is on disk before its sandbox starts, and its gateway holds a lock on it. So one without a
lock was left by a gateway that died. Its first two bytes change in place, and are not synced.
"""

import json
import os
import select
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import msgspec

from twogate.config.files import is_within

_VERSION = 1
_BUSY_AT, _SPARES_AT = 0, 1
_TO_END = 1.0


@dataclass(frozen=True)
class Reach:
    """What a sandbox can write."""

    folders: tuple[str, ...]
    spared: tuple[str, ...] = ()
    """Paths in those folders that are mounted read-only."""
    roots: tuple[str, ...] = ()
    """The policy folders that its gateway decides by."""

    def holds(self, path: str) -> bool:
        return any(is_within(path, folder) for folder in self.folders) and not any(
            is_within(path, each) for each in self.spared
        )

    def overlaps(self, paths: Iterable[str]) -> bool:
        """Whether its folders hold one of these paths, or lie below one."""
        return any(is_within(a, b) or is_within(b, a) for a in paths for b in self.folders)


class Mark(msgspec.Struct, frozen=True):
    """A mark as any process finds it."""

    file: str
    reach: Reach
    is_busy: bool
    is_orphan: bool


@cache
def _boot() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    return ""


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make(folder: Path, reach: Reach, pid: int | None) -> tuple[str, int]:
    """Make an idle mark for the sandbox whose process 1 is `pid`. Return it, open and locked."""
    import fcntl

    file = str(folder / os.urandom(12).hex())
    facts = {"version": _VERSION, "boot": _boot(), "pid": pid, **asdict(reach)}
    descriptor = os.open(file, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(b"01" + json.dumps(facts).encode())
        os.fsync(descriptor)
        sync_folder(folder)
    except BaseException:
        os.close(descriptor)
        raise
    return file, descriptor


def set_busy(descriptor: int, busy: bool) -> None:
    os.pwrite(descriptor, b"%d" % busy, _BUSY_AT)


def stop_sparing(mark: Mark) -> None:
    """Count all of its folders as writable from now on."""
    with open(mark.file, "r+b") as file:
        os.pwrite(file.fileno(), b"0", _SPARES_AT)


def found_in(folder: Path) -> Iterator[Mark]:
    """Yield the marks. The sandbox of one that is an orphan has ended."""
    import fcntl

    for name in os.listdir(folder):
        with open(path := f"{folder}/{name}", "rb", buffering=0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                is_orphan = True
            except BlockingIOError:
                is_orphan = False
            yield _read(path, file.readall(), is_orphan)


def _read(path: str, content: bytes, is_orphan: bool) -> Mark:
    try:
        facts = json.loads(content[2:])
    except ValueError:  # it was never finished, so nothing ran under it
        return Mark(path, Reach(()), is_busy=False, is_orphan=is_orphan)
    if facts["version"] != _VERSION:
        return Mark(path, Reach(("/",)), is_busy=True, is_orphan=is_orphan)
    # After a crash of the machine, the last change of the first bytes may be lost.
    is_this_boot = facts["boot"] == _boot()
    is_busy = content[_BUSY_AT] == ord("1") or not is_this_boot
    spared = facts["spared"] if content[_SPARES_AT] == ord("1") else ()
    if is_orphan and is_busy and is_this_boot and facts["pid"]:
        has_ended(facts["pid"])
    reach = Reach(tuple(facts["folders"]), tuple(spared), tuple(facts["roots"]))
    return Mark(path, reach, is_busy, is_orphan)


def has_ended(pid: int) -> bool:
    """Wait a moment for a sandbox that is being ended, and return whether it has."""
    with suppress(OSError):
        process = os.pidfd_open(pid)
        (ending := select.poll()).register(process, select.POLLIN)
        events = ending.poll(_TO_END * 1000)
        os.close(process)
        return bool(events)
    return True
