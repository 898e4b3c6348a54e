"""Adds mounts to a running sandbox, so that it stays as restricted as a new one would be.

When the host replaces a file, as editors and git do, the kernel takes any mount off it.
"""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from twogate.errors import GatewayError
from twogate.isolation.inside import view
from twogate.isolation.inside.channel import Message
from twogate.isolation.inside.masks import MASK
from twogate.isolation.inside.processes import mount_points
from twogate.isolation.plan.layout import EMPTY_FOLDER, NO_FILE, SPARE_ROOT, Layout, local_copy
from twogate.isolation.sandbox.growth import Growth
from twogate.isolation.sandbox.masks import Lift, needless_masks

_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.realpath(view.__file__)))
_PROGRAM = (
    f"import sys; sys.path.append({_PACKAGE_PARENT!r}); from inside.add_mounts import main; main()"
)
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_MOUNT_LIMIT = "/proc/sys/fs/mount-max"

Step = tuple[str | None, str, bool]
"""A mount's source (or None), its target, and whether to make it read-only.

With nothing to mount and nothing to make read-only, the mount that is there is taken off.
"""


def check_mount_limit(layout: Layout) -> None:
    """Refuse a layout with more mounts than the kernel allows, before time is spent on them."""
    if layout.deferred:
        with contextlib.suppress(OSError):
            if len(layout.mounts) > (most := int(Path(_MOUNT_LIMIT).read_text())):
                raise GatewayError(
                    f"hiding the secrets and protecting the repositories takes "
                    f"{len(layout.mounts):,} mounts, and the kernel allows {most:,}; raise the "
                    "sysctl fs.mount-max, or hide whole folders with `secrets`"
                )


def first_steps(layout: Layout) -> Iterator[Step]:
    """Yield the mounts that bubblewrap leaves undone. No command runs before they are in place."""
    if os.geteuid() == 0:
        # Root owns the host's device files, and could change their modes through a writable mount.
        for path in (*(f"/dev/{name}" for name in _DEVICES), NO_FILE):
            yield None, path, True
    if not layout.deferred:
        return
    # To bind a path, the kernel goes through every mount that stands on the path's own. In a
    # copy of the tree, those stay few.
    yield "/", SPARE_ROOT, False
    for path in sorted(layout.deferred):
        mount = layout.mounts[path]
        if mount.kind in view.SHOWN:
            yield SPARE_ROOT + path, path, mount.kind == view.PROTECTED
        else:
            cover = MASK if mount.kind == view.SECRET else NO_FILE
            yield EMPTY_FOLDER if mount.is_folder else cover, path, True
    yield None, SPARE_ROOT, False


def _missing_from_host(present: set[str], layout: Layout) -> Iterator[tuple[str, str]]:
    """Yield the source and target of each missing mount that the sandbox has no other view of."""
    for path in sorted(layout.kinds.keys() - present):
        mount = layout.mounts[path]
        is_there = os.path.exists(path) and not os.path.islink(path)
        if not is_there or os.path.isdir(path) != mount.is_folder:
            continue
        if mount.shadow:
            yield mount.shadow, path
        elif mount.kind == view.WRITE and layout.kinds.get(os.path.dirname(path)) == view.SHADOW:
            yield path, path


def _missing_steps(present: set[str], layout: Layout) -> Iterator[Step]:
    """Yield the missing mounts, deepest first, so that a process inside a folder meets them too."""
    kinds = dict.fromkeys(layout.guarded, view.PROTECTED) | {
        path: layout.kinds[path]
        for path in layout.of_kind(view.PINNED, view.PROTECTED, view.SECRET, view.SHADOW)
    }
    for path in sorted(kinds.keys() - present, reverse=True):
        if not os.path.exists(path) or os.path.islink(path):
            continue
        if kinds[path] == view.SECRET:
            yield EMPTY_FOLDER if os.path.isdir(path) else MASK, path, True
        elif path in layout.mounts and layout.mounts[path].copy:
            yield local_copy(path), path, True
        else:
            yield path, path, kinds[path] != view.PINNED


async def add_missing(pid: int, layout: Layout, again: Collection[str] = ()) -> None:
    """Add the mounts that the sandbox of process `pid` lacks, and take off needless masks.

    The paths in `again` get theirs even if another mount stands there.
    """
    present = mount_points(pid).difference(again)
    lifts = list(needless_masks(pid, layout, present))
    from_host = list(_missing_from_host(present, layout))
    present.update(target for _, target in from_host)
    await restrict(pid, list(_missing_steps(present, layout)), from_host, lifts)


async def restrict(
    pid: int,
    steps: Sequence[Step],
    from_host: Sequence[tuple[str, str]] = (),
    lifts: Sequence[Lift] = (),
    *,
    low_ports: bool = False,
    gains: Growth | None = None,
    fuse: Message | None = None,
) -> None:
    """Apply the steps to the sandbox of process `pid`. `low_ports` lets it listen below 1024.

    `from_host` pairs paths of the host's with their targets. Those are mounted first. `fuse` is
    the plan for `inside.fuse_mounts`, which comes before all else.
    """
    if not (steps or from_host or lifts or low_ports or gains or fuse):
        return
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", "-S", "-X", "utf8", "-c", _PROGRAM),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
        pass_fds=[fuse["to_observer"]] if fuse else [],
        env={},
    )
    request = {"pid": pid, "mounts": steps, "from_host": from_host, "low_ports": low_ports}
    request |= {"lifts": lifts, "fuse": fuse, **vars(gains or Growth())}
    _, stderr = await process.communicate(json.dumps(request).encode())
    if process.returncode:
        cause = stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise GatewayError(f"the sandbox's files could not be protected ({cause})")
