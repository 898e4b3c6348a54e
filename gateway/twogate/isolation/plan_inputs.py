"""Lets the code that plans a sandbox declare what it reads from the host.

`plan.cache` watches whatever was declared, to learn when the plan is out of date. Unless it is
recording a plan, these functions do nothing.
"""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Protocol


class Recorder(Protocol):
    """Receives the declarations. `PlanCache` implements it."""

    def note_name(self, folder: str, name: str | None) -> None:
        """Note one name in a real folder, or all of its names if `name` is None."""

    def note_path(self, path: str, *, listed: bool) -> None: ...

    def note_file(self, path: str) -> None: ...

    def has_file(self, path: str) -> bool: ...

    def note_condition(self, key: Hashable, holds: Callable[[], bool]) -> None: ...


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def note_path(path: str) -> str:
    """Declare a path before checking its existence, type or target. Returns the path."""
    if recording := recorder.get():
        recording.note_path(path, listed=False)
    return path


def note_listing(folder: str) -> str:
    """Declare a folder before listing it. Returns the folder."""
    if recording := recorder.get():
        recording.note_path(folder, listed=True)
    return folder


def note_file(path: str) -> str:
    """Declare a file before reading it or its status. Returns the path."""
    if recording := recorder.get():
        recording.note_file(path)
    return path


def has_file(path: str) -> bool:
    """Return whether `note_file` has declared this file, and so also its number of names."""
    return (recording := recorder.get()) is not None and recording.has_file(path)


def note_condition(key: Hashable, holds: Callable[[], bool]) -> None:
    """Declare what inotify cannot watch. Each call tests it again."""
    if recording := recorder.get():
        recording.note_condition(key, holds)
