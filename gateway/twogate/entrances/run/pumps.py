"""Moves bytes between descriptors.

The user's descriptors are shared with other programs, so they cannot be made non-blocking. Each
pump therefore has a thread, which a stalled reader may hold up without holding up signals.
"""

import contextlib
import fcntl
import os
import select
import sys
import termios
import threading
from collections.abc import Callable, Iterator

CHUNK = 1 << 16
# More than a pipe holds. Under `none`, a process that got away could go on writing for ever.
_MOST_LEFT_OVER = 1 << 24
_WITHOUT_WAITING = 2
_POLL_SECONDS = 0.001


class Pumps:
    """The threads that move one command's bytes, and a pipe that tells them when it has ended."""

    def __init__(self) -> None:
        self._over, self._announce = os.pipe()
        self._threads: list[threading.Thread] = []
        self.is_over = False

    def start(self, work: Callable[..., None], *args: object) -> None:
        self._threads.append(threading.Thread(target=work, args=args, daemon=True))
        self._threads[-1].start()

    def finish(self) -> None:
        """Tell the threads that the command has ended. They go on sending output while `busy`."""
        self.is_over = True
        os.write(self._announce, b"!")

    @property
    def busy(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def pause(self, seconds: float | None) -> None:
        """Sleep for this long, or until the command has ended."""
        select.select([self._over], [], [], seconds)

    def readable(self, source: int, timeout: float | None = None) -> bool:
        """Wait for something to read. Return False at the timeout, or once the command ends."""
        ready = select.select([source, self._over], [], [], timeout)[0]
        return ready == [source]

    def writable(self, target: int) -> bool:
        """Wait for room to write. Return False once the command has ended."""
        return not select.select([self._over], [target], [])[0]

    def output(self, source: int) -> Iterator[bytes]:
        """Yield all that the command writes to `source`, a non-blocking descriptor of ours."""
        left_over = _MOST_LEFT_OVER
        while left_over > 0:
            running = self.readable(source)
            try:
                data = os.read(source, CHUNK)
            except BlockingIOError:
                if running:
                    continue
                return
            except OSError:  # how a terminal says that it has ended
                return
            if not data:
                return
            left_over -= 0 if running else len(data)
            yield data

    def feed(self, target: int, data: bytes) -> int:
        """Write to a non-blocking descriptor of ours. Return how many bytes did not fit."""
        while data and self.writable(target):
            with contextlib.suppress(BlockingIOError):
                data = data[os.write(target, data) :]
        return len(data)

    def relay_pipe(self, source: int, target: int) -> None:
        """Copy a pipe, and take from it only what the command has read. Only Linux can.

        The rest is for whoever reads next, as in `… | while read name; do twogate run …; done`.
        """
        from twogate.isolation.inside.kernel import checked, libc

        # A pipe of the least size has room only when it is empty, and for room one can wait.
        fcntl.fcntl(target, fcntl.F_SETPIPE_SZ, 1)
        while self.readable(source):
            with contextlib.suppress(BlockingIOError):
                # This copies bytes and leaves them in the source.
                if not (copied := checked(libc.tee(source, target, CHUNK, _WITHOUT_WAITING))):
                    return
                while self.writable(target) and _unread(target):
                    self.pause(_POLL_SECONDS)  # the command has made its pipe larger
                os.read(source, max(0, copied - _unread(target)))


def _unread(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
