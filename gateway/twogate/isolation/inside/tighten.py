"""Adds restrictions to a sandbox that is already running.

Unlike its neighbours, this program is started outside. It joins the sandbox's namespaces as
their owner, so that nothing inside ever needs a capability.
"""

import contextlib
import errno
import fcntl
import json
import os
import sys

from . import kernel

_NS_GET_USERNS = 0xB701
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE = 1, 32, 4096, 16384
_KEPT_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC


def _open(path: str) -> int:
    """One name at a time, following no link: the sandbox's command may be racing us."""
    at = os.open("/", os.O_PATH)
    for name in filter(None, path.split("/")):
        at, above = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=at), at
        os.close(above)
    return at


def _mount(source: str, target: str, flags: int) -> None:
    origin, place = _open(source), _open(target)
    if flags & _REMOUNT:
        flags |= os.fstatvfs(place).f_flag & _KEPT_FLAGS
    # The current folder is this process's table of descriptors.
    kernel.checked(kernel.libc.mount(b"%d" % origin, b"%d" % place, None, flags, None))
    os.close(origin)
    os.close(place)


def main() -> None:
    request = json.load(sys.stdin)
    mounts, network = (
        os.open(f"/proc/{request['pid']}/ns/{n}", os.O_RDONLY) for n in ("mnt", "net")
    )
    descriptors = os.open("/proc/self/fd", os.O_PATH)
    try:
        kernel.syscall("setns", fcntl.ioctl(mounts, _NS_GET_USERNS), 0)
    except OSError as error:
        # Root may have made the sandbox in the user namespace that it is in already.
        if error.errno != errno.EINVAL:
            raise
    if request["low_ports"]:
        kernel.syscall("setns", network, 0)
        with (
            contextlib.suppress(OSError),
            open("/proc/sys/net/ipv4/ip_unprivileged_port_start", "w") as first,
        ):
            first.write("0")
    kernel.syscall("setns", mounts, 0)
    os.fchdir(descriptors)
    for source, target, read_only in request["mounts"]:
        # What has gone again needs no cover.
        with contextlib.suppress(FileNotFoundError):
            if source:
                _mount(source, target, _BIND | _RECURSIVE)
            if read_only:
                _mount(target, target, _REMOUNT | _BIND | _READ_ONLY)
