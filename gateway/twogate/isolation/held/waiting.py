"""The held changes as a person reviews them, from any process."""

import contextlib
import os
from pathlib import Path

import msgspec

from twogate.errors import UsageError
from twogate.isolation.held.change import file_change
from twogate.isolation.held.shadow import Difference, Shadow


def shadows_folder(state_dir: Path) -> Path:
    """Return the folder that keeps the shadows, in one folder for each workspace."""
    return Path(os.path.realpath(state_dir)) / "shadows"


class Waiting(msgspec.Struct, frozen=True):
    """One file that a command has changed, and that only sandboxes see that way."""

    shadow: Shadow
    difference: Difference

    @property
    def path(self) -> str:
        return self.shadow.path + self.difference.entry

    @property
    def diff(self) -> str:
        return file_change(self.path, self.difference.old, self.difference.new).diff

    def accept(self) -> None:
        """Make the change on the host, if it is still the one that `diff` showed."""
        applied, _ = self.shadow.apply(lambda found: found == self.difference, lambda _: False)
        if self.path not in applied:
            raise UsageError(f"{self.path} has changed again, or another change is in its way")

    def discard(self) -> None:
        self.shadow.discard(self.difference.entry)


def waiting_changes(state_dir: Path, folder: Path) -> list[Waiting]:
    """Return the held changes to files below a folder."""
    waiting: list[Waiting] = []
    for record in sorted(shadows_folder(state_dir).glob("*/*/record.json")):
        shadow = Shadow.stored_in(record.parent)
        if Path(shadow.path).is_relative_to(os.path.realpath(folder)):
            # The model has been told of a copy that cannot be read. Nothing in it takes force.
            with contextlib.suppress(OSError):
                _, held = shadow.apply(lambda _: False, lambda _: False)
                waiting += (Waiting(shadow, each) for each in held)
    return waiting
