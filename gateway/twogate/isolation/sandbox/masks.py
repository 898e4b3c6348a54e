"""The file that stands in for each hidden one, and taking it off a file that has become open."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from twogate.isolation.inside import masks
from twogate.isolation.inside.processes import all_mount_points
from twogate.isolation.paths import opened
from twogate.isolation.plan.layout import Layout

Lift = tuple[str, int, int]
"""A mask to take off: its path, and the device and inode that its folder must have."""


def mask_file(state: str, *, observed: bool) -> str:
    """Return the host's file to mount over hidden ones.

    The observer chooses who may open it. With no observer the kernel must refuse them all, which
    binds root too, since a sandbox has no capabilities.
    """
    path = os.path.join(state, "mask" if observed else "mask-closed")
    if not os.path.isfile(path):
        with tempfile.NamedTemporaryFile(dir=state) as file, contextlib.suppress(FileExistsError):
            os.write(file.fileno(), masks.CONTENT)
            os.fchmod(file.fileno(), 0o400 if observed else 0)
            os.link(file.name, path)
    return path


def needless_masks(pid: int, layout: Layout, present: set[str]) -> Iterator[Lift]:
    """Yield the masks that the sandbox of process `pid` has on files that are open by now."""
    if paths := (layout.open_files.keys() & present) - layout.mounts.keys() - layout.guarded:
        points = all_mount_points(pid)
        # A second one lies under another mount. It would stay, and pass for a mask that is on.
        for path in (path for path in paths if points.count(path) == 1):
            folder, name = os.path.split(path)
            # A command may be swapping folders, so the verdict is tied to the folder's inode.
            with contextlib.suppress(OSError), opened(folder, os.O_PATH) as at:
                found, above = os.lstat(name, dir_fd=at), os.fstat(at)
                if (found.st_ino, found.st_ctime_ns) == layout.open_files[path]:
                    yield path, above.st_dev, above.st_ino
