"""Adds mounts to a sandbox that is already running.

Unlike its neighbours, this program is started outside. It joins the sandbox's namespaces as
their owner, so that nothing inside ever needs a capability.
"""

import contextlib
import ctypes
import errno
import fcntl
import json
import os
import struct
import sys

from . import kernel
from .places import FILE, FOLDER, NOTHING, attach, opened

_NS_GET_USERNS = 0xB701
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE = 1, 32, 4096, 16384
_DETACH, _NO_FOLLOW = 2, 8
_CLONE_NEWNS = 0x20000
_CLONE_TREE = 1 | 0x1000 | 0x8000  # a copy, of a descriptor, with the mounts below it
_WHOLE_TREE, _ONLY_READ, _NO_SUID_OR_DEVICES = 0x1000 | 0x8000, 1, 2 | 4
_KEPT_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC


def _mount(origin: int, place: int, flags: int) -> None:
    # The current folder is this process's table of descriptors.
    result = kernel.libc.mount(b"%d" % origin, b"%d" % place, None, flags, None)
    if result and ctypes.get_errno() == errno.ENOSPC:
        sys.exit("that takes more mounts than the sysctl fs.mount-max allows")
    kernel.checked(result)


def _bind(source: str, target: str) -> None:
    with opened(source) as origin, opened(target) as place:
        try:
            _mount(origin, place, _BIND | _RECURSIVE)
        except FileNotFoundError:
            # The mask's file has been removed from the state folder, and cannot be mounted again.
            if not os.fstat(origin).st_nlink and os.fstat(place).st_nlink:
                sys.exit(f"nothing is left to cover {target} with")
            raise


def _make_read_only(target: str) -> None:
    with opened(target) as place:
        kept = os.fstatvfs(place).f_flag & _KEPT_FLAGS
        _mount(place, place, _REMOUNT | _BIND | _READ_ONLY | kept)


def _lift(path: str, device: int, inode: int) -> None:
    """Take a mask off, unless a command has put another folder in the place of its own."""
    folder, name = os.path.split(path)
    with contextlib.suppress(OSError), opened(folder) as at:
        if (os.fstat(at).st_dev, os.fstat(at).st_ino) == (device, inode):
            kernel.libc.umount2(os.fsencode(f"{at}/{name}"), _DETACH | _NO_FOLLOW)


def _take_from_host(sources: list[list[str]]) -> list[tuple[int, str]]:
    """Return a loose mount of each source, with its target. Only one's own mounts can be copied."""
    if sources:
        kernel.syscall("unshare", _CLONE_NEWNS)
    trees = []
    for source, target in sources:
        with contextlib.suppress(FileNotFoundError), opened(source) as origin:
            trees.append((kernel.syscall("open_tree", origin, b"", _CLONE_TREE), target))
    return trees


def _take_shown(shown: list[tuple[str, str, bool]]) -> list[tuple[int, str]]:
    """As `_take_from_host`. One that is read-only is so before any process can see it."""
    trees = _take_from_host([[source, target] for source, target, _ in shown])
    read_only = {target for _, target, is_read_only in shown if is_read_only}
    for tree, target in trees:
        flags = struct.pack("4Q", _NO_SUID_OR_DEVICES | _ONLY_READ * (target in read_only), 0, 0, 0)
        kernel.syscall("mount_setattr", tree, b"", _WHOLE_TREE, flags, len(flags))
    return trees


def _make_places(places: list[list[str]], mounts: int, descriptors: int) -> None:
    """Make names in the empty stand-ins, which are writable only in a copy of the namespace."""
    for root, path, what in places:
        kernel.syscall("unshare", _CLONE_NEWNS)
        os.fchdir(descriptors)
        with opened(root) as top:
            _mount(top, top, _REMOUNT | _BIND | os.fstatvfs(top).f_flag & _KEPT_FLAGS)
        os.makedirs(path if what == FOLDER else os.path.dirname(path), exist_ok=True)
        if os.path.islink(path):
            os.unlink(path)
        if what == FILE and not os.path.exists(path):
            os.mknod(path)
        elif what not in (FOLDER, FILE, NOTHING):
            os.symlink(what, path)
        kernel.syscall("setns", mounts, 0)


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
    if request["fuse"]:
        from .fuse_mounts import replace_stand_ins  # here, since later requests would only wait

        replace_stand_ins(request, mounts)
    trees = _take_shown(request["shown"]) + _take_from_host(request["from_host"])
    kernel.syscall("setns", mounts, 0)
    _make_places(request["places"], mounts, descriptors)
    os.fchdir(descriptors)
    for tree, target in trees:
        with contextlib.suppress(FileNotFoundError):
            attach(tree, target)
    for lift in request["lifts"]:
        _lift(*lift)
    for source, target, read_only in request["mounts"]:
        # What has gone again needs no cover.
        with contextlib.suppress(FileNotFoundError):
            if source:
                _bind(source, target)
            if read_only:
                _make_read_only(target)
        if not source and not read_only:
            kernel.checked(kernel.libc.umount2(os.fsencode(target), _DETACH))
