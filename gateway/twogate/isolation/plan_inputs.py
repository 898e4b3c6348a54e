"""How the code that plans a layout tells what it is about to look at. See `cache`.

Unless a plan is being recorded, these do nothing.
"""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Protocol


class Recorder(Protocol):
    def note_name(self, folder: str, name: str | None) -> None:
        """A name in a real folder, or with None all of its names."""

    def note_path(self, path: str, *, listed: bool) -> None: ...

    def note_condition(self, key: Hashable, holds: Callable[[], bool]) -> None: ...


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def note_path(path: str) -> str:
    """Call this before asking whether a path exists, what it is, or where it leads."""
    if recording := recorder.get():
        recording.note_path(path, listed=False)
    return path


def note_listing(folder: str) -> str:
    """Call this before listing a folder."""
    if recording := recorder.get():
        recording.note_path(folder, listed=True)
    return folder


def note_condition(key: Hashable, holds: Callable[[], bool]) -> None:
    """For what inotify may not tell, such as a file's content. It is asked before every call."""
    if recording := recorder.get():
        recording.note_condition(key, holds)
