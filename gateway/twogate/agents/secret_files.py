"""Finds the secret files that an agent would read by itself: as instructions, or in a search."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from twogate.actions.files import Paths
from twogate.agents.adapter import adapter_of
from twogate.agents.events import Event
from twogate.isolation.secrets import Secrets

_CODE = re.compile(r"^```.*?^```|`[^`\n]+`", re.S | re.M)
_IMPORT = re.compile(r"(?<![\w@])@((?:\\ |[^\s#\\*\]])+)")
_PATH_ARGUMENTS = ("file_path", "notebook_path", "path", "dir_path")
_LONGEST_WALK = 20.0


def imported_secret(event: Event, paths: Paths) -> str | None:
    """Return why the agent must not go on, if it is about to load a secret file.

    It loads the project's files with a prompt, and a subfolder's when a tool first works there.
    """
    root = event.project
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


def secret_endings(folder: str, secrets: Secrets) -> list[str]:
    """Return how the paths of a folder's secret files end. Raises TimeoutError if it is too large.

    They come from the files that are there, since no glob says "but not .env.example".
    """
    real, endings = os.path.realpath(folder), []
    named = list(_named_below(real, secrets))
    exempt = {
        relative
        for relative in named
        if secrets.is_exempt(os.path.realpath(path := f"{real}/{relative}"), path)
    }
    shared = {relative.rpartition("/")[2] for relative in exempt}
    for relative in (each for each in named if each not in exempt):
        name = relative.rpartition("/")[2]
        endings.append(name if secrets.covers(f"/{name}") and name not in shared else relative)
    return endings


def _named_below(real: str, secrets: Secrets) -> Iterator[str]:
    deadline = time.monotonic() + _LONGEST_WALK
    starts = tuple(start for start, _ in secrets.places)
    waiting = [(real, "")]
    while waiting:
        if time.monotonic() > deadline:
            raise TimeoutError
        here, prefix = waiting.pop()
        with contextlib.suppress(OSError, ValueError), os.scandir(here) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                covers = secrets.covers_folder if is_folder else secrets.covers
                may_be = secrets.could_be_named(entry.name) or entry.path.startswith(starts)
                if may_be and covers(entry.path):
                    yield prefix + entry.name
                elif is_folder:
                    waiting.append((entry.path, f"{prefix}{entry.name}/"))


def globs_for(endings: Iterable[str]) -> list[str]:
    """Return globs for the paths that end in these ways."""
    # The agents split a filter at spaces and commas, and differ in their escapes.
    plain = (re.sub(r"[\x00-\x20,*?\[\]{}()!\\]", "?", ending) for ending in endings)
    return sorted({"**/" + re.sub(r"[\s\ufeff\ud800-\udfff]+", "*", ending) for ending in plain})
