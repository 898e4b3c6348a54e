"""Keeps secret files out of a search of a folder, which the agent runs outside any sandbox."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from typing import Any

from twogate.actions.files import Paths
from twogate.actions.searches.search import FolderRead
from twogate.agents.events import Event
from twogate.agents.settings_files import dig
from twogate.config.settings import Settings
from twogate.isolation.secrets import Secrets
from twogate.model import JsonObject, Verdict

GEMINI_SEARCHES = ("grep_search", "search_file_content")
_LONGEST_WALK = 20.0


def is_screened(settings: Settings) -> bool:
    return not settings.observing and "read-secret" not in settings.policy.disable


def names_a_secret(verdict: Verdict | None) -> bool:
    """Then the policy has seen that the call reads secrets, and its word stands."""
    return verdict is not None and any(each.action.facts.get("secret") for each in verdict.rulings)


def without_secrets(event: Event, secrets: Secrets) -> JsonObject | None:
    """The search's arguments, if they must change. Raises TimeoutError for too large a folder."""
    if (event.agent, event.tool) == ("claude", "Grep"):
        named = os.path.expanduser(event.text("tool_input", "path").strip())
        folder = os.path.join(event.cwd, named)
    elif (event.agent, event.tool) == ("gemini", "read_many_files"):
        folder = event.cwd
    else:
        return None
    # From the files that are there, since no glob says "but not .env.example".
    tails = []
    for relative in _secrets_below(folder, secrets):
        name = relative.rpartition("/")[2]
        tails.append(name if secrets.covers(f"/{name}") else relative)
    return _without(event.agent, event.arguments, tails)


def permitted_arguments(
    event: Event, screened: JsonObject | None, verdict: Verdict | None
) -> JsonObject | None:
    """The arguments that leave out the secrets, and the files that a rule keeps from a search."""
    arguments = None if names_a_secret(verdict) else screened
    actions = (ruling.action for ruling in verdict.rulings) if verdict else ()
    tails = [
        os.path.relpath(file, action.facts["path"])
        for action in actions
        if isinstance(action, FolderRead)
        for file in action.left_out
    ]
    return _without(event.agent, arguments or event.arguments, tails) or arguments


def _without(agent: str, arguments: JsonObject, tails: list[str]) -> JsonObject | None:
    """Leaves out each file whose path ends in one of these ways."""
    # The agents split a filter at spaces and commas, and differ in their escapes.
    plain = (re.sub(r"[\x00-\x20,*?\[\]{}()!\\]", "?", tail) for tail in tails)
    globs = sorted({"**/" + re.sub(r"[\s\ufeff\ud800-\udfff]+", "*", tail) for tail in plain})
    if not globs:
        return None
    if agent == "claude":
        # For ripgrep, the last glob that matches decides.
        words = [str(arguments.get("glob") or ""), *(f"!{glob}" for glob in globs)]
        return arguments | {"glob": " ".join(words).strip()}
    kept = given if isinstance(given := arguments.get("exclude"), list) else []
    return arguments | {"exclude": [*kept, *globs, *(f"{glob}/**" for glob in globs)]}


def _secrets_below(folder: str, secrets: Secrets) -> Iterator[str]:
    deadline = time.monotonic() + _LONGEST_WALK
    real = os.path.realpath(folder)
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


def screened_result(event: Event, paths: Paths) -> str | None:
    """What Gemini's model may read of a search's result, if that is not all of it.

    The tool takes one glob, whose syntax depends on the program that it finds to search with.
    """
    if event.agent != "gemini" or event.tool not in GEMINI_SEARCHES:
        return None
    folder = os.path.join(event.cwd, event.text("tool_input", "dir_path"))
    # With several workspace folders, a file's label is not its path from any of them.
    matches: Any = dig(event.payload, "tool_response", "returnDisplay", "matches")
    places = {(dig(each, "filePath"), dig(each, "absolutePath")) for each in matches or ()}

    def is_secret(label: str) -> bool:
        files = [str(path) for known, path in places if known == label]
        return any(paths.action("read", f, folder).facts["secret"] for f in files or [label])

    text = event.text("tool_response", "llmContent")
    if event.arguments.get("names_only"):
        parts = [(line, f"{line}\n") for line in text.split("\n")[1:] if line]
    else:
        sections = re.split(r"^File: ", text, flags=re.M)[1:]
        parts = [(section.partition("\n")[0], f"File: {section}") for section in sections]
    kept = [part for label, part in parts if not is_secret(label)]
    if len(kept) == len(parts):
        return None
    cut = " The search stopped at its limit." if "(results limited to" in text else ""
    return (
        "Twogate: The search ran, and matches in secret files are left out. Do not try another "
        f"way to read those.{cut} "
        + (f"The other matches:\n{''.join(kept)}" if kept else "There is no other match.")
    )
