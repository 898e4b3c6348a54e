"""What `init` did, kept in the private state folder so that `--remove` can take it back."""

import base64
import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from twogate.config.documents import Document
from twogate.config.edit_plan import content, missing_folders, write_all
from twogate.config.folders import state_dir
from twogate.errors import UsageError
from twogate.model import JsonObject

_VERSION = 1
PROJECT = "project"
"""The receipt for the files of a plain `twogate init`."""
FOR_AGENTS = "agents"
"""The receipt for what was written to Twogate's own files for the sake of any agent."""


def receipt_path(config: Path, owner: str) -> Path:
    """Return where `init` records its work. The agent cannot write there."""
    project = hashlib.sha256(os.fsencode(config)).hexdigest()[:32]
    return state_dir() / "setup" / f"{project}-{owner}.json"


class Receipt:
    """The files that `init` changed for one owner: an agent's name, PROJECT or FOR_AGENTS."""

    def __init__(self, config: Path, owner: str) -> None:
        self.path = receipt_path(config, owner)
        try:
            stored = json.loads(content(self.path) or "{}") or {"version": _VERSION, "files": {}}
            if stored["version"] != _VERSION:
                raise UsageError(f"{self.path} was written by a later release; upgrade Twogate")
            self.files: dict[str, JsonObject] = stored["files"]
        except (ValueError, KeyError, TypeError):
            raise UsageError(f"{self.path} is damaged; remove it and try again") from None

    def record(self, documents: Iterable[Document]) -> None:
        """Add the changes that are about to be written."""
        for document in documents:
            original = document.original
            first = {
                "original": None if original is None else base64.b64encode(original).decode(),
                "folders": [str(folder) for folder in missing_folders(document.path)],
                "written": _digest(original),
                "steps": [],
            }
            entry = self.files.setdefault(str(document.path), first)
            # An edit between two runs would be lost by going back to the first one's bytes.
            if entry["written"] != _digest(original):
                entry["edited"] = True
            entry["written"] = _digest(document.encoded)
            entry["steps"] += document.steps

    def encoded(self) -> bytes:
        return json.dumps({"version": _VERSION, "files": self.files}, default=str).encode()

    def is_untouched(self, name: str, now: bytes | None) -> bool:
        """Whether the file, whose bytes are `now`, has been changed by `init` alone."""
        entry = self.files[name]
        return not entry.get("edited") and entry["written"] == _digest(now)

    def original(self, name: str) -> bytes | None:
        """The file's bytes before `init` first changed it, or None if `init` made it."""
        encoded = self.files[name]["original"]
        return None if encoded is None else base64.b64decode(encoded)


def follow_move(former: Path, config: Path, agent: str) -> None:
    """Give a project that was moved a copy of the receipts from its former place."""

    def moved(name: str) -> str:
        is_inside = Path(name).is_relative_to(former.parent)
        return str(config.parent / Path(name).relative_to(former.parent)) if is_inside else name

    for owner in (agent, FOR_AGENTS, PROJECT):
        old, new = Receipt(former, owner), Receipt(config, owner)
        if old.files and not new.files:
            for name, entry in old.files.items():
                new.files[moved(name)] = entry | {"folders": list(map(moved, entry["folders"]))}
            write_all({new.path: new.encoded()}, private={new.path})


def _digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()
