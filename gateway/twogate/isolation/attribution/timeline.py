"""The order of a call's events, which tells how near a refusal came to the failure."""

import time
from collections import deque

from twogate.isolation.inside.channel import Message
from twogate.isolation.inside.view import within

_FAR = 20.0
"""Seconds. A call that went on for longer than this got along without what was refused."""
_MOST_SOUGHT = 200


class Timeline:
    """When each process was last refused something, and how it ended."""

    def __init__(self) -> None:
        self.codes: dict[int, int] = {}
        self._refused_at: dict[int | None, float] = {}
        self._sought: deque[tuple[int, str]] = deque(maxlen=_MOST_SOUGHT)
        self._sought_in_root: set[tuple[int, str]] = set()

    def record(self, event: Message) -> None:
        if event["error"] and event["operation"] in ("look", "glance", "mkdir"):
            self._sought.append((event["pid"], event["target"]))
        if event["target"].count("/") == 1 and len(self._sought_in_root) < _MOST_SOUGHT:
            self._sought_in_root.add((event["pid"], event["target"][1:]))

    def record_refusal(self, pid: int | None) -> None:
        self._refused_at[pid] = time.monotonic()

    def record_exit(self, pid: int, code: int) -> None:
        self.codes[pid] = code

    def is_near(self, pid: int | None) -> bool:
        """Return whether a process did not succeed, and met a refusal only a moment ago."""
        is_recent = time.monotonic() - self._refused_at.get(pid, 0) < _FAR
        return is_recent and self.codes.get(pid or 0) != 0

    def walked_up_for(self, pid: int | None, name: str) -> bool:
        """Return whether a process looked for a name in each folder above, as far as the root."""
        return (pid, name) in self._sought_in_root

    def sought_below(self, pid: int | None, folder: str) -> str | None:
        """Return the deepest path in a folder that a process has lately failed to find."""
        paths = (path for by, path in self._sought if by == pid and within(path, folder))
        return max((path for path in paths if path != folder), key=len, default=None)
