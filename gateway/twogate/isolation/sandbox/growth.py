"""Works out whether a running sandbox can be given a new layout, and what it must gain for that.

Masks, shadows and protections are `restrictions`' job. This is about what is shown.
"""

import contextlib
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from twogate.isolation.inside import view
from twogate.isolation.inside.places import FILE, FOLDER, NOTHING
from twogate.isolation.plan.layout import Layout, Mount

_COVERS = (view.PINNED, view.PROTECTED, view.SECRET, view.SOCKET, view.SHADOW)


@dataclass
class Growth:
    """What `inside.add_mounts` adds. Its field names are those of that program's request."""

    places: list[tuple[str, str, str]] = field(default_factory=list)
    """Names to make in an empty stand-in: its root, the path, and a link's target or the type."""
    shown: list[tuple[str, str, bool]] = field(default_factory=list)
    """The host's paths to mount, each with its target and whether it is read-only."""

    def __bool__(self) -> bool:
        return bool(self.places or self.shown)


def growth(old: Layout, new: Layout, mounted: set[str]) -> Growth | None:
    """Return what a sandbox must gain, or None if that cannot be done safely while it runs."""
    gains = Growth()
    for path in sorted(old.mounts.keys() | new.mounts.keys()):
        before = old.mounts.get(path) if path in mounted else None
        after = new.mounts.get(path)
        if before == after:
            continue
        if after is None:
            # A leftover cover only restricts, and what could be read may have been read.
            if before and before.kind in (view.WRITE, view.PRIVATE) and _is_own(old, path):
                return None
        elif after.kind in _COVERS and not after.copy:
            if before and not _still_covers(before, after):
                return None
        elif after.kind == view.WRITE and not _is_own(new, path):
            continue
        elif not _is_plain(before, after) or _has_mounts_below(new, path):
            # What it holds would lie open until the mounts below it were in place.
            return None
        else:
            source = os.path.realpath(after.copy or after.source or path)
            gains.shown.append((source, path, after.kind == view.READ or bool(after.copy)))
            if not before:
                _add_place(gains, old, path, FOLDER if after.is_folder else FILE)
    for path in sorted({path for path, _ in old.links.items() ^ new.links.items()}):
        _add_place(gains, new, path, new.links.get(path, NOTHING))
    return gains


def is_bypassed(observer: int, covers: Collection[str]) -> bool:
    """Return whether a process gets past one of these mounts, by a path from its current folder.

    It does if that folder has been mounted over since it went there, as by a pin.
    """
    root = f"/proc/{observer}/root"
    for cwd in Path(root, "proc").glob("[0-9]*/cwd") if covers else ():
        for path in covers:
            with contextlib.suppress(OSError):
                way = f"{cwd}/{os.path.relpath(path, os.readlink(cwd))}"
                is_other = not os.path.samefile(way, root + path)
                if is_other or os.statvfs(way).f_flag != os.statvfs(root + path).f_flag:
                    return True
    return False


def _is_own(layout: Layout, path: str) -> bool:
    """Return whether a mount is no part of a shadow, which `restrictions` would look after."""
    return layout.kinds.get(os.path.dirname(path)) != view.SHADOW and os.path.lexists(path)


def _is_plain(before: Mount | None, after: Mount) -> bool:
    """Return whether one more mount on top does it. A process keeps the one that it stands in."""
    is_narrowed = before is not None and before.kind != view.READ and before.kind != after.kind
    is_bound = after.kind in (view.READ, view.WRITE, view.PRIVATE) and not after.overlay
    return bool(after.copy) or (is_bound and not is_narrowed)


def _still_covers(before: Mount, after: Mount) -> bool:
    if before.kind == after.kind:
        return (before.shadow, before.copy) == (after.shadow, after.copy)
    return after.kind == view.PINNED and before.kind != view.SHADOW


def _has_mounts_below(layout: Layout, folder: str) -> bool:
    below = (path for path in (*layout.mounts, *layout.guarded) if path != folder)
    return any(view.within(path, folder) for path in below)


def _add_place(gains: Growth, layout: Layout, path: str, what: str) -> None:
    if layout.kind_at(path) == view.ABSENT:
        gains.places.append((view.covering(layout.mounts, path) or "/", path, what))
