"""How the code that plans a layout tells what it is about to look at. See `premises`.

Unless a plan is being recorded, these do nothing.
"""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Protocol


class Recorder(Protocol):
    def name(self, folder: str, name: str | None) -> None:
        """A name in a real folder, or with None all of its names."""

    def path(self, path: str, *, listed: bool) -> None: ...

    def fact(self, key: Hashable, holds: Callable[[], bool]) -> None: ...


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def at(path: str) -> str:
    """Call this before asking whether a path exists, what it is, or where it leads."""
    if recording := recorder.get():
        recording.path(path, listed=False)
    return path


def into(folder: str) -> str:
    """Call this before listing a folder."""
    if recording := recorder.get():
        recording.path(folder, listed=True)
    return folder


def rely_on(key: Hashable, holds: Callable[[], bool]) -> None:
    """For what inotify may not tell, such as a file's content. It is asked before every call."""
    if recording := recorder.get():
        recording.fact(key, holds)
