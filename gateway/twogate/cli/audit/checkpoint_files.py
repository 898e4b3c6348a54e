"""Reading checkpoints that were saved outside the state folder."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from twogate.errors import UsageError
from twogate.formats.text import read_text

_NEXT_NOTE = re.compile(r"\n+(?=\S+\n[0-9]+\n[A-Za-z0-9+/]{43}=\n)")
_GARBLED_DASH = re.compile(r"^[^\x00-\x7f]{3} ", re.MULTILINE)


def read_checkpoints(paths: Iterable[Path]) -> dict[str, str]:
    """Return the notes in the files, and in each `*.checkpoint` under a folder, by source."""
    notes: dict[str, str] = {}
    for path in paths:
        files = sorted(_checkpoints_under(path)) if os.path.isdir(path) else [path]
        if not files:  # a mount that is missing must not pass for a witness
            raise UsageError(f"{path} holds no *.checkpoint file")
        for file in files:
            first, *more = _NEXT_NOTE.split(_as_signed(read_text(file)))
            notes[str(file)] = first
            notes |= {f"note {place} in {file}": note for place, note in enumerate(more, 2)}
    return notes


def _checkpoints_under(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:  # it may hold the one that exposes a rewrite
        if Path(error.filename).name != "lost+found":
            raise UsageError(f"{error.filename} cannot be read: {error.strerror}")

    for parent, _, names in os.walk(folder, onerror=refuse):
        for name in names:
            # macOS puts a `._` file of attributes beside each file on a share.
            if name.lower().endswith(".checkpoint") and not name.startswith("._"):
                yield Path(parent, name)


def _as_signed(text: str) -> str:
    """Undo a paste's margins, and what `>` in Windows PowerShell makes of a signature's dash."""
    lines = "\n".join(line.strip().removeprefix("\ufeff") for line in text.split("\n"))
    return _GARBLED_DASH.sub("— ", lines).strip()
