"""Tells which command a process descends from, whatever has become of its parent."""

import resource

MARK = 10
"""RLIMIT_LOCKS, which Linux ignores, holds the command's number. The filter lets none set it."""


def mark(command: int) -> None:
    """Mark this process, and all that will descend from it, as one command's."""
    resource.setrlimit(MARK, (command, resource.getrlimit(MARK)[1]))


def command_of(thread: int) -> int:
    """Return the number of the command that a thread descends from, or 0."""
    try:
        return max(0, resource.prlimit(thread, MARK)[0])
    except OSError:
        return 0
