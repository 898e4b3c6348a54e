"""Puts the observer's FUSE file system in place of a new sandbox's stand-ins and masks.

`add_mounts` does this, from outside, before any command has run.
"""

import os
import socket
from collections.abc import Sequence

from . import kernel, view
from .channel import Message
from .fuse import EMPTY_NAME, MASK_NAME
from .places import attach, opened
from .processes import mount_points

_READ_ONLY_NO_SUID_OR_DEVICES = 1 | 2 | 4
_CLONE = 1
_DETACH, _NO_FOLLOW = 2, 8


def replace_stand_ins(request: Message, mounts: int) -> None:
    """Do that in a child, since the server learns process ids as their mounter sees them."""
    processes = os.open(f"/proc/{request['pid']}/ns/pid", os.O_RDONLY)
    points = mount_points(request["pid"])
    # The kernel wants it opened in the user namespace of the mount.
    device = os.open("/dev/fuse", os.O_RDWR)
    kernel.syscall("setns", processes, 0)
    if (child := os.fork()) == 0:
        try:
            kernel.syscall("setns", mounts, 0)
            _replace(request["fuse"], device, points)
        except OSError as error:
            os.write(2, f"FUSE: {error}\n".encode())
            os._exit(1)
        os._exit(0)
    os.close(device)
    if os.waitpid(child, 0)[1]:
        raise SystemExit(1)


def _replace(plan: Message, device: int, points: set[str]) -> None:
    spare, ids = os.fsencode(plan["spare"]), (os.getuid(), os.getgid())
    options = b"fd=%d,rootmode=40000,user_id=%d,group_id=%d,default_permissions" % (device, *ids)
    flags = _READ_ONLY_NO_SUID_OR_DEVICES
    kernel.checked(kernel.libc.mount(b"twogate", spare, b"fuse", flags, options))
    socket.send_fds(socket.socket(fileno=plan["to_observer"]), [b"."], [device])
    # If the observer dies, its copy must be the last, or we would wait for it for ever.
    os.close(device)

    def clone(name: str) -> int:
        return kernel.syscall("open_tree", kernel.AT_FDCWD, spare + b"/" + name.encode(), _CLONE)

    for path in plan["masks"]:
        folder, name = os.path.split(path)
        with opened(folder) as at:
            os.fchdir(at)
            _unmount(os.fsencode(name))
        attach(clone(MASK_NAME), path)
    attach(clone(EMPTY_NAME), plan["empty"])
    stand_ins: Sequence[str] = plan["stand_ins"]
    root = None
    for number, path in sorted(enumerate(stand_ins), key=lambda each: each[1], reverse=True):
        tree = clone(str(number))
        if path == "/":
            root = tree
        else:
            _cover(path, tree, points)
    _unmount(spare)
    if root is not None:
        _cover("/", root, points)
        os.fchdir(root)
        kernel.syscall("pivot_root", b".", b".")
        _unmount(b".")


def _cover(stand_in: str, tree: int, points: set[str]) -> None:
    """Mount a tree over a stand-in, and move to it the mounts that stood on that."""
    standing = {}
    for path in points - {stand_in}:
        if view.covering(points, os.path.dirname(path)) == stand_in:
            with opened(path) as mount:
                standing[os.path.relpath(path, stand_in)] = os.dup(mount)
    attach(tree, stand_in)
    for below, mount in standing.items():
        attach(mount, below, tree)
        os.close(mount)


def _unmount(path: bytes) -> None:
    kernel.checked(kernel.libc.umount2(path, _DETACH | _NO_FOLLOW))
