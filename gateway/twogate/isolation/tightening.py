"""Keeps a running sandbox as tight as a new one would be.

When the host replaces a file, as editors and git do, the kernel takes any mount off it.
"""

import asyncio
import json
import os
import sys
from collections.abc import Iterator, Sequence

from twogate.errors import GatewayError
from twogate.isolation.inside import view
from twogate.isolation.inside.processes import mount_points
from twogate.isolation.layout import EMPTY_FOLDER, NO_FILE, Layout

HERE = os.path.dirname(os.path.realpath(__file__))
_PROGRAM = f"import sys; sys.path.append({HERE!r}); from inside.tighten import main; main()"
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")

Step = tuple[str | None, str, bool]
"""What to mount, if anything; where; and whether to make it read-only."""


def device_steps(layout: Layout) -> list[Step]:
    """Root owns the host's device files, and could change their modes through a writable mount."""
    if os.geteuid() != 0:
        return []
    masks = (path for path in layout.of_kind(view.SECRET) if not layout.mounts[path].is_folder)
    return [
        (None, path, True) for path in (*(f"/dev/{name}" for name in _DEVICES), NO_FILE, *masks)
    ]


def missing_steps(pid: int, layout: Layout) -> Iterator[Step]:
    """Deepest first, so that a process already inside a folder meets the new mounts too."""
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


async def tighten(pid: int, steps: Sequence[Step], *, low_ports: bool = False) -> None:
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
    _, complaint = await process.communicate(json.dumps(request).encode())
    if process.returncode:
        cause = complaint.decode(errors="replace").strip().rpartition("\n")[2]
        raise GatewayError(f"the sandbox's files could not be protected ({cause})")
