"""For a process that will serve many calls."""

import gc
import sys


def settle() -> None:
    """Spare the collector all that the start has loaded, and the objects of calls in flight."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000)
    # Beside a busy thread, the event loop waits this long after each of its system calls.
    sys.setswitchinterval(0.0005)
