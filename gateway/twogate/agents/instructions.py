"""Finds secrets among the instruction files and their imports, which an agent loads by itself."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from twogate.actions.files import Paths
from twogate.agents.adapter import adapter_of
from twogate.agents.events import Event

_CODE = re.compile(r"^```.*?^```|`[^`\n]+`", re.S | re.M)
_IMPORT = re.compile(r"(?<![\w@])@((?:\\ |[^\s#\\*\]])+)")
_PATH_ARGUMENTS = ("file_path", "notebook_path", "path", "dir_path")


def imported_secret(event: Event, paths: Paths) -> str | None:
    """Return why the agent must not go on, if it is about to load a secret file.

    It loads the project's files with a prompt, and a subfolder's when a tool first works there.
    """
    root = Path(event.root)
    if event.stage == "request":
        return _first_secret(event, paths, (root, *root.parents))
    named = (event.text("tool_input", key) for key in _PATH_ARGUMENTS)
    places = [Path(os.path.normpath(os.path.join(event.cwd, each))) for each in named if each]
    above = (folder for place in places for folder in (place, *place.parents))
    return _first_secret(event, paths, (folder for folder in above if root in folder.parents))


def _first_secret(event: Event, paths: Paths, folders: Iterable[Path]) -> str | None:
    adapter, seen = adapter_of(event.agent), set()
    waiting = [(file, file) for folder in folders for file in adapter.instruction_files(folder)]
    while waiting:
        importer, file = waiting.pop()
        if not os.path.isfile(file) or (real := os.path.realpath(file)) in seen:
            continue
        seen.add(real)
        if paths.action("read", file).facts["secret"]:
            return (
                f"{importer} would have the agent load {real}, which may hold secrets. "
                "Remove that import or link from it."
            )
        if adapter.follows_imports and os.access(file, os.R_OK):
            for name in _IMPORT.findall(_CODE.sub(" ", Path(file).read_text("utf-8", "replace"))):
                path = os.path.expanduser(name.replace("\\ ", " "))
                starts = {os.path.dirname(file), os.path.dirname(real)}
                spellings = {path, path.rstrip(".,;:!?)")}
                waiting += [(file, os.path.join(at, each)) for at in starts for each in spellings]
    return None
