"""Keeps the tracer and a thread that stops often on one processor, for a moment at a time.

The two take turns, so on two processors each stop wakes an idle one, which in a virtual machine
costs several times the stop itself. The pair parts before a thread asks which processors it has,
or makes a child that would inherit the one, so only /proc shows it.
"""

import _thread
import contextlib
import os
import time

from . import processes

_STOPS_IN_A_ROW = 8
_LONGEST = 0.25
"""Seconds, after which the scheduler may find the thread a better place."""


class Pairing:
    """Pins the tracer and one traced thread to a processor after several stops in a row."""

    def __init__(self) -> None:
        self._lock = _thread.allocate_lock()
        self._tracer = _thread.get_native_id()
        self._last = self._streak = self._reviewed = 0
        self._since = 0.0
        self._usual: dict[int, set[int]] = {}
        """The processors that each of the pair had before."""

    def stopped(self, thread: int) -> None:
        if thread != self._last:
            self._last = thread
            self.part()
        self._streak += 1
        if self._streak == _STOPS_IN_A_ROW:
            self._pair(thread)

    def review(self) -> None:
        """Another thread calls this every few hundredths of a second."""
        if self._streak == self._reviewed or time.monotonic() > self._since + _LONGEST:
            self.part()
        self._reviewed = self._streak

    def part(self) -> None:
        """Give both threads back the processors that they had."""
        with self._lock:
            while self._usual:
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(*self._usual.popitem())
            self._streak = 0

    def _pair(self, thread: int) -> None:
        with self._lock, contextlib.suppress(OSError, ValueError, IndexError):
            self._since = time.monotonic()
            shared = {processes.processor(thread)}
            for each in (self._tracer, thread):
                self._usual.setdefault(each, os.sched_getaffinity(each))
                os.sched_setaffinity(each, shared)
