"""Finds which command in a sandbox a connection to its proxy comes from."""

import contextlib
import os
import re
from pathlib import Path

_MARK = re.compile(rb"^Max file locks +(\d+)", re.M)


def command_behind(observer: int, port: int) -> int | None:
    """Return the number of the command that has this local port open. See `inside.ancestry`."""
    inside = Path(f"/proc/{observer}/root/proc")
    connected = rb"^ *\d+: \w+:%04X \S+ (?!0A)\w\w(?: +\S+){5} +(\d+)" % port
    sockets = set()
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError):
            found = re.findall(connected, Path(f"/proc/{observer}/net/{table}").read_bytes(), re.M)
            sockets |= {f"socket:[{int(inode)}]" for inode in found}
    for descriptor in inside.glob("[0-9]*/fd/*") if sockets else ():
        with contextlib.suppress(OSError):
            if os.readlink(descriptor) in sockets:
                mark = _MARK.search((descriptor.parents[1] / "limits").read_bytes())
                return int(mark[1]) if mark else None
    return None
