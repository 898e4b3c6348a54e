"""Stops a thread for the tracer when a call that the light filter let pass has met the FUSE root.

The server only sends a signal. The thread takes it as the call returns, before it runs any code,
and its registers still hold the call. So the tracer judges it as it does a traced one.
"""

import contextlib
import signal
from collections.abc import Callable, Container

from . import kernel

_SI_TKILL, _OBSERVER = -6, 1


class Alarms:
    """`on_miss` and `may_open_mask` run in the server's thread, and the rest in the tracer's."""

    def __init__(self, tasks: Container[int], is_awaited: Callable[[int], bool]) -> None:
        self._tasks, self._is_awaited = tasks, is_awaited
        self.raised: set[int] = set()
        """The threads whose last call the tracer has yet to look at."""
        self.admitted: set[int] = set()
        """The threads that may open the mask, once."""

    def on_miss(self, thread: int) -> None:
        if not self._is_awaited(thread):
            self._raise(thread)

    def may_open_mask(self, thread: int) -> bool:
        try:
            self.admitted.remove(thread)
        except KeyError:
            self._raise(thread)
            return False
        return True

    def _raise(self, thread: int) -> None:
        if thread in self._tasks:
            self.raised.add(thread)
            # No thread can block this one, and the tracer keeps it from taking effect.
            with contextlib.suppress(OSError):
                kernel.syscall("tkill", thread, signal.SIGSTOP)

    def forget(self, thread: int) -> None:
        self.raised.discard(thread)
        self.admitted.discard(thread)


def is_alarm(thread: int) -> bool:
    """Return whether the SIGSTOP at which a thread has stopped is the observer's own."""
    try:
        return kernel.signal_origin(thread) == (_SI_TKILL, _OBSERVER)
    except OSError:
        return False
