"""Adds mounts to a running sandbox, so that it stays as restricted as a new one would be.

When the host replaces a file, as editors and git do, the kernel takes any mount off it.
"""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from twogate.errors import GatewayError
from twogate.isolation.inside import view
from twogate.isolation.inside.processes import mount_points
from twogate.isolation.plan.layout import EMPTY_FOLDER, NO_FILE, SPARE_ROOT, Layout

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
        hidden = set(layout.of_kind(view.SECRET)) - layout.deferred
        masks = (path for path in hidden if not layout.mounts[path].is_folder)
        for path in (*(f"/dev/{name}" for name in _DEVICES), NO_FILE, *masks):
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
            yield EMPTY_FOLDER if mount.is_folder else NO_FILE, path, True
    yield None, SPARE_ROOT, False


def missing_steps(pid: int, layout: Layout) -> Iterator[Step]:
    """Yield the missing mounts, deepest first, so that a process inside a folder meets them too."""
    kinds = dict.fromkeys(layout.guarded, view.PROTECTED) | {
        path: layout.kinds[path]
        for path in layout.of_kind(view.PINNED, view.PROTECTED, view.SECRET)
    }
    for path in sorted(kinds.keys() - mount_points(pid), reverse=True):
        if not os.path.exists(path) or os.path.islink(path):
            continue
        if kinds[path] == view.SECRET:
            yield EMPTY_FOLDER if os.path.isdir(path) else NO_FILE, path, True
        else:
            yield path, path, kinds[path] == view.PROTECTED


async def restrict(pid: int, steps: Sequence[Step], *, low_ports: bool = False) -> None:
    """Apply the steps to the sandbox of process `pid`. `low_ports` lets it listen below 1024."""
    if not steps and not low_ports:
        return
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", "-S", "-X", "utf8", "-c", _PROGRAM),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
        env={},
    )
    request = {"pid": pid, "mounts": steps, "low_ports": low_ports}
    _, stderr = await process.communicate(json.dumps(request).encode())
    if process.returncode:
        cause = stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise GatewayError(f"the sandbox's files could not be protected ({cause})")
