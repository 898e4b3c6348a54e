"""Mounts a layer's overlays in a namespace of their own, and starts bubblewrap with them.

Like `add_mounts`, these two programs are started outside. Older bubblewraps have no `--overlay`,
and with it each sandbox would mount the same upper folder again, which the kernel leaves undefined.
"""

import os
import sys

from . import kernel

_NEW_MOUNTS = 0x20000
_NO_SUID, _NO_DEVICES, _RECURSIVE, _SLAVE = 2, 4, 1 << 14, 1 << 19
_CLONE, _AT_RECURSIVE, _FROM_DESCRIPTOR, _CLOSE_ON_EXEC = 1, 0x8000, 4, 1
# With any of these features on, the user could not change the lower folder between mounts.
# `volatile` spares an fsync for each file copied up, and a sync of the whole disk at the end.
_OPTIONS = "userxattr,index=off,metacopy=off,xino=off,volatile"


def _own_mounts() -> int:
    """Move to a copy of the present mounts, which passes nothing back. Return its descriptor."""
    kernel.syscall("unshare", _NEW_MOUNTS)
    kernel.checked(kernel.libc.mount(None, b"/", None, _RECURSIVE | _SLAVE, None))
    return os.open("/proc/self/ns/mnt", os.O_RDONLY)


def _new_user_namespace(bwrap: str) -> int:
    """Have bubblewrap make one, since AppArmor may let no other program do so."""
    import subprocess

    argv = (bwrap, "--unshare-user", "--bind", "/", "/", "/bin/sh", "-c", "echo $$; read line")
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout is not None
        if not (pid := holder.stdout.readline()):
            sys.exit(1)  # bubblewrap has said why
        return os.open(f"/proc/{int(pid)}/ns/user", os.O_RDONLY)


def _mount_overlay(lower: str, inode: int, folder: str) -> None:
    # A volatile mount leaves this to stop the next. `overlays` deals with a crash.
    left = f"{folder}/work/work"
    if os.path.isdir(left):
        os.rename(left, f"{folder}/../../discarded-{os.urandom(8).hex()}")
    # Descriptors need no escaping, and show that no link was swapped in.
    opened = [os.open(path, os.O_PATH) for path in (lower, f"{folder}/upper", f"{folder}/work")]
    names = [f"/proc/self/fd/{descriptor}" for descriptor in opened]
    if os.readlink(names[0]) != lower or os.fstat(opened[0]).st_ino != inode:
        raise OSError(0, "it has moved")
    options = "lowerdir={},upperdir={},workdir={},".format(*names) + _OPTIONS
    target, flags = os.fsencode(f"{folder}/merged"), _NO_SUID | _NO_DEVICES
    kernel.checked(kernel.libc.mount(b"overlay", target, b"overlay", flags, options.encode()))


def mount() -> None:
    """Mount what is not yet mounted. Send back the namespaces, and a handle for each overlay."""
    import json
    import socket

    request = json.load(sys.stdin)
    user, mounts = request["namespaces"] or (_new_user_namespace(request["bwrap"]), None)
    kernel.syscall("setns", user, 0)
    if mounts is None:
        mounts = _own_mounts()
    else:
        kernel.syscall("setns", mounts, 0)
    descriptors, failures = [user, mounts], {}
    for lower, inode, folder in request["overlays"]:
        merged = os.fsencode(f"{folder}/merged")
        try:
            if not os.path.ismount(merged):
                _mount_overlay(lower, inode, folder)
            descriptors.append(kernel.syscall("fspick", kernel.AT_FDCWD, merged, _CLOSE_ON_EXEC))
        except OSError as error:
            failures[lower] = error.strerror
    socket.send_fds(socket.socket(fileno=request["reply"]), [b"."], descriptors)
    json.dump(failures, sys.stdout)


def launch() -> None:
    """Run a program with the host's mounts as they are now, and the layer's among them."""
    user, layer = (os.open(path, os.O_RDONLY) for path in sys.argv[1:3])
    folders = os.fsencode(sys.argv[3])
    kernel.syscall("setns", user, 0)
    own = _own_mounts()
    kernel.syscall("setns", layer, 0)
    flags = _CLONE | _AT_RECURSIVE | os.O_CLOEXEC
    tree = kernel.syscall("open_tree", kernel.AT_FDCWD, folders, flags)
    kernel.syscall("setns", own, 0)
    kernel.syscall("move_mount", tree, b"", kernel.AT_FDCWD, folders, _FROM_DESCRIPTOR)
    os.execve(sys.argv[4], sys.argv[4:], {})
