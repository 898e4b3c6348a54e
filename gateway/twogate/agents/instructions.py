"""Instruction files, which an agent reads with no tool call, and with all that they import."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from twogate.actions.files import Paths
from twogate.agents.definitions import files_below
from twogate.agents.events import Event

_NAMES = {
    "claude": ("CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md", "AGENTS.md"),
    "codex": ("AGENTS.md", "AGENTS.override.md"),
    "gemini": ("GEMINI.md",),
}
_CODE = re.compile(r"^```.*?^```|`[^`\n]+`", re.S | re.M)
_IMPORT = re.compile(r"(?<![\w@])@((?:\\ |[^\s#\\*\]])+)")
PATH_ARGUMENTS = ("file_path", "notebook_path", "path", "dir_path")


def imported_secret(event: Event, paths: Paths) -> str | None:
    """Why the agent must not go on, if a file that it is about to load would bring a secret.

    It loads the project's files with a prompt, and a subfolder's when a tool first works there.
    """
    root = Path(event.root)
    if event.stage == "request":
        return _first_secret(event, paths, (root, *root.parents))
    named = (event.text("tool_input", key) for key in PATH_ARGUMENTS)
    places = [Path(os.path.normpath(os.path.join(event.cwd, each))) for each in named if each]
    above = (folder for place in places for folder in (place, *place.parents))
    return _first_secret(event, paths, (folder for folder in above if root in folder.parents))


def _instructions_in(event: Event, folder: Path) -> Iterator[str]:
    yield from (str(folder / name) for name in _NAMES.get(event.agent, ()))
    if event.agent == "claude":
        rules = files_below([folder / ".claude/rules"])
        yield from (file for file in rules if file.endswith(".md"))


def _first_secret(event: Event, paths: Paths, folders: Iterable[Path]) -> str | None:
    seen = set()
    waiting = [(file, file) for folder in folders for file in _instructions_in(event, folder)]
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
        if event.agent != "codex" and os.access(file, os.R_OK):  # Codex has no imports
            for name in _IMPORT.findall(_CODE.sub(" ", Path(file).read_text("utf-8", "replace"))):
                path = os.path.expanduser(name.replace("\\ ", " "))
                starts = {os.path.dirname(file), os.path.dirname(real)}
                spellings = {path, path.rstrip(".,;:!?)")}
                waiting += [(file, os.path.join(at, each)) for at in starts for each in spellings]
    return None
