"""Relays a pipe, and takes from it only what the command has read. Only Linux can.

The rest belongs to whoever reads next, as in `… | while read name; do twogate run …; done`.
"""

import contextlib
import fcntl
import os
import sys
import termios

from twogate.entrances.run.pumps import CHUNK, Pumps
from twogate.isolation.inside.kernel import checked, libc

_WITHOUT_WAITING = 2
_POLL_SECONDS = 0.001


def _unread(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def relay_pipe(source: int, target: int, pumps: Pumps) -> None:
    """Copy `source` to `target`, and consume only the bytes that the command reads."""
    # A pipe of the least size has room only when it is empty, and for room one can wait.
    fcntl.fcntl(target, fcntl.F_SETPIPE_SZ, 1)
    while pumps.readable(source):
        with contextlib.suppress(BlockingIOError):
            # This copies bytes and leaves them in the source.
            if not (copied := checked(libc.tee(source, target, CHUNK, _WITHOUT_WAITING))):
                return
            while pumps.writable(target) and _unread(target):
                pumps.pause(_POLL_SECONDS)  # the command has made its pipe larger
            os.read(source, max(0, copied - _unread(target)))
