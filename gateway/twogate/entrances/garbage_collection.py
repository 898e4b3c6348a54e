"""Tunes Python's garbage collector and thread switching for a process that serves many calls."""

import gc
import sys


def tune_for_serving() -> None:
    """Exempt all that the start has loaded from collection, and collect less often."""
    gc.collect()
    gc.freeze()
    # A full collection stops every thread, for long while a large call's values are alive.
    gc.set_threshold(10_000, 10, 100)
    # Python code in each collection lets threads change over while `json` reads many arrays.
    gc.callbacks.append(lambda phase, facts: None)
    # Beside a busy thread, the event loop waits this long after each of its system calls.
    sys.setswitchinterval(0.0005)
