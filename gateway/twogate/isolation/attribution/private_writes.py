"""Reports writes to a sandbox's private folders, which the user will not find on the host."""

import errno
import os
from collections.abc import Callable, Collection, Iterable

from twogate.isolation.inside import view
from twogate.isolation.inside.channel import Message
from twogate.isolation.plan.layout import Layout

_MOST_RECORDED, _MOST_LISTED = 2000, 3
_COPIERS = ("cp", "mv", "install", "ln", "rsync", "tar", "tee", "unzip")


def _listed(paths: list[str]) -> str:
    more = len(paths) - _MOST_LISTED
    return ", ".join(paths[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


class PrivateWrites:
    """Collects the private paths that a command wrote on purpose, ignoring scratch files."""

    def __init__(self, layout: Layout, named: Callable[[], Collection[str]]) -> None:
        self._layout, self._named = layout, named
        self._written: dict[str, None] = {}
        self._moved: dict[str, None] = {}
        self._leaving: set[int] = set()

    def record_failure(self, event: Message) -> None:
        """Detect a move into a private folder, which begins as a rename that fails with EXDEV."""
        if event["error"] != errno.EXDEV:
            return
        kind, pid = self._layout.kind_at(event["target"]), event["pid"]
        if event["operation"] == "remove" and kind in view.WRITABLE:
            self._leaving.add(pid)
        elif pid in self._leaving:
            self._leaving.remove(pid)
            if kind == view.PRIVATE and len(self._moved) < _MOST_RECORDED:
                self._moved[event["target"]] = None

    def record(self, event: Message) -> None:
        """Record a successful write, if the command named the path or copied to it."""
        path, argv = event["target"], event["argv"]
        if path in self._named():
            self.add(path)
        elif len(self._written) < _MOST_RECORDED and os.path.dirname(path) not in self._written:
            is_copy = bool(argv) and os.path.basename(argv[0]) in _COPIERS
            if is_copy or self._was_sent_to(os.path.dirname(path)):
                self.add(path)

    def add(self, path: str) -> None:
        self._written[path] = None

    def _was_sent_to(self, folder: str) -> bool:
        return folder in self._named() and self._layout.kind_at(folder) == view.PRIVATE

    def _remaining(self, paths: Iterable[str]) -> list[str]:
        places = ((path, self._layout.private_place(path)) for path in paths)
        return [path for path, at in places if at and os.path.lexists(os.path.join(at[0], *at[1]))]

    def notes(self) -> list[str]:
        """Return the notes for the reply, about the paths that still exist."""
        moved = self._remaining(self._moved)
        written = self._remaining(self._written | self._moved)
        # A file that the command named says more than the folders that were made for it.
        folders = {os.path.dirname(path) for path in written if path in self._named()}
        listed = [
            path
            for path in written
            if path not in folders and (path in self._named() or not self._is_inside(path))
        ]
        notes = []
        if listed:
            notes.append(
                "Written in the sandbox's private space, where the user will not find it: "
                f"{_listed(listed)}."
            )
        if moved:
            notes.append(
                f"{_listed(moved)} came from the user's files, and will be lost unless moved back."
            )
        return notes

    def _is_inside(self, path: str) -> bool:
        return view.covering(self._written, os.path.dirname(path)) is not None
