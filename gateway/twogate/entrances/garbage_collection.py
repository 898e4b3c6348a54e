"""Tunes Python's garbage collector and thread switching, in a process that is Twogate's own."""

import atexit
import gc
import sys

# A full collection stops every thread, for long while a large call's values are alive.
_THRESHOLDS = (10_000, 10, 100)


def tune_for_starting() -> None:
    """Spare the start and the exit their searches for garbage among the loaded modules."""
    gc.set_threshold(*_THRESHOLDS)
    atexit.register(gc.freeze)


def tune_for_serving() -> None:
    """Exempt all that the start has loaded from collection, and collect less often."""
    gc.collect(1)
    gc.freeze()
    gc.set_threshold(*_THRESHOLDS)
    # Python code in each collection lets threads change over while `json` reads many arrays.
    gc.callbacks.append(lambda phase, facts: None)
    # Beside a busy thread, the event loop waits this long after each of its system calls.
    sys.setswitchinterval(0.0005)
