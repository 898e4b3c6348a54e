"""For a process that will serve many calls."""

import gc
import sys


def settle() -> None:
    """Spare the collector all that the start has loaded, and the objects of calls in flight."""
    gc.collect()
    gc.freeze()
    # A full collection stops every thread, for long while a large call's values are alive.
    gc.set_threshold(10_000, 10, 100)
    # Python code in each collection lets threads change over while `json` reads many arrays.
    gc.callbacks.append(lambda phase, facts: None)
    # Beside a busy thread, the event loop waits this long after each of its system calls.
    sys.setswitchinterval(0.0005)
