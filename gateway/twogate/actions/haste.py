"""Most commands are read in less time than a thread takes to wake, so that is tried first."""

from twogate.haste import at_once_or_in_thread
from twogate_audit.haste import before_slow_step

__all__ = ["at_once_or_in_thread", "before_slow_step"]
