"""Remembers each folder that any sandbox of this user's could write.

What the agent left there is still its work after the access has ended, and in another project.
"""

import os
from collections.abc import Iterable
from pathlib import Path

_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND
_FILE = "writable-v1"
"""Real paths, each between two NULs, so that a write that was cut short spoils no other."""


def folders(state: str | Path) -> set[str]:
    try:
        return set(os.fsdecode(Path(state, _FILE).read_bytes()).split("\0")) - {""}
    except FileNotFoundError:
        return set()


def remember(state: str | Path, writable: Iterable[str]) -> None:
    if new := set(writable) - folders(state):
        with open(os.open(Path(state, _FILE), _APPEND, 0o600), "ab") as file:
            file.write(os.fsencode("".join(f"\0{path}\0" for path in new)))
