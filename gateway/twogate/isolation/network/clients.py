"""Finds which command in a sandbox a connection to its proxy comes from."""

import contextlib
import os
import re
from pathlib import Path

from twogate.isolation import listeners
from twogate.isolation.inside.masks import MASK
from twogate.isolation.inside.processes import mount_points
from twogate.isolation.plan.layout import OWN_FILES

_MARK = re.compile(rb"^Max file locks +(\d+)", re.M)


def process_behind(observer: int, ends: listeners.Ends) -> Path | None:
    """Return the folder in /proc of the sandbox's process that made a connection, if one did."""
    sockets = {f"socket:[{inode}]" for inode in listeners.connected(observer, ends)}
    inside = Path(f"/proc/{observer}/root/proc")
    for descriptor in inside.glob("[0-9]*/fd/*") if sockets else ():
        with contextlib.suppress(OSError):
            if os.readlink(descriptor) in sockets:
                return descriptor.parents[1]
    return None


def command_behind(observer: int, ends: listeners.Ends) -> int | None:
    """Return the number of the command that made a connection. See `inside.ancestry`."""
    with contextlib.suppress(OSError):
        if process := process_behind(observer, ends):
            mark = _MARK.search((process / "limits").read_bytes())
            return int(mark[1]) if mark else None
    return None


def _is_in_a_sandbox(process: Path) -> bool:
    try:
        os.stat(f"{process}/root{OWN_FILES}")
    except PermissionError:
        # A FUSE root lets in only the user and group that mounted it.
        with contextlib.suppress(OSError):
            return MASK in mount_points(process.name)
    except OSError:
        pass
    else:
        return True
    return False


def is_a_sandboxs(port: int) -> bool:
    """Return whether a process in some sandbox listens on this port of the host's loopback."""
    sockets = {f"socket:[{inode}]" for _, at, inode in listeners.on_loopback() if at == port}
    inside = filter(_is_in_a_sandbox, Path("/proc").glob("[0-9]*"))
    for descriptor in (one for process in inside for one in process.glob("fd/*")):
        with contextlib.suppress(OSError):
            if os.readlink(descriptor) in sockets:
                return True
    return False
