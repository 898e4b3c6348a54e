"""Finds the Markdown files that define an agent's skills and subagents."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from twogate.agents.claude import rules
from twogate.agents.events import Event
from twogate.agents.settings_files import home
from twogate.entrances.hooks.agent_settings import additional_folders, plugin_folders
from twogate.errors import InputError

_LONGEST_WALK = 10.0
_HEADER = re.compile(r"\s*---\s*?\n(.*?)\n---", re.S)


@dataclass(frozen=True)
class Definition:
    path: Path
    text: str

    def field(self, key: str) -> str | None:
        """The text under a key of its header. Agents accept headers that a YAML parser refuses."""
        header = _HEADER.match(self.text)
        pattern = rf"(?:^[- ]*|[{{,] *)[\"']?{key}[\"']? *:(.*(?:\n[ -].*)*)"
        found = re.search(pattern, header[1], re.M) if header else None
        return found[1].strip() if found else None

    def is_named(self, name: str) -> bool:
        """A qualified name, such as `plugin:review`, counts by its last part."""
        by_place = self.path.parent.name if self.path.name == "SKILL.md" else self.path.stem
        stated = re.findall(r"[^\s\"',]+", self.field("name") or "")[:1]
        return name.rpartition(":")[2] in (each.rpartition(":")[2] for each in (by_place, *stated))


def skills_named(event: Event, name: str) -> list[Definition]:
    """Several may share a name, and any of them may be meant."""
    folders = [*_claude_folders(event), Path(event.root, name.rpartition(":")[0], ".claude")]
    files = files_below(folder / kind for folder in folders for kind in ("skills", "commands"))
    found = _named(name, files)
    if ":" in name or not found:  # a plugin may keep them anywhere in its folder
        found += _named(name, files_below(plugin_folders(event)))
    # Claude Code also loads those of a subfolder, once it has worked there.
    return found or _named(name, (f for f in files_below([event.root]) if "/.claude/" in f))


def subagents_named(event: Event, name: str) -> list[Definition]:
    if event.agent == "claude":
        folders = [each / "agents" for each in _claude_folders(event)]
        found = _named(name, files_below(folders))
        return [*found, *_named(name, files_below(plugin_folders(event) if ":" in name else ()))]
    user = Path(event.env.get("GEMINI_CLI_HOME") or home(event.env)) / ".gemini"
    folders = [Path(event.root, ".gemini/agents"), user / "agents"]
    # One of Gemini's files can list several agents.
    entry = re.compile(rf"\bname[\"']? *: *[\"']?{re.escape(name)}(?![\w-])")
    every = _read(files_below([*folders, *user.glob("extensions/*/agents")]))
    return [each for each in every if entry.search(each.text)]


def _claude_folders(event: Event) -> list[Path]:
    places = (Path(event.root), Path(event.cwd))
    above = [folder for place in places for folder in (place, *place.parents)]
    holders = dict.fromkeys((rules.MANAGED, *above, *additional_folders(event)))
    return [rules.user_folder(event.env), *(folder / ".claude" for folder in holders)]


def _named(name: str, files: Iterable[str]) -> list[Definition]:
    return [each for each in _read(files) if each.is_named(name)]


def _read(files: Iterable[str]) -> Iterator[Definition]:
    for file in dict.fromkeys(files):
        if file.lower().endswith(".md") and os.path.isfile(file) and os.access(file, os.R_OK):
            yield Definition(Path(file), Path(file).read_text("utf-8-sig", "replace"))


def files_below(folders: Iterable[Path | str]) -> Iterator[str]:
    """Links are followed, since skills are often installed as links."""
    deadline = time.monotonic() + _LONGEST_WALK
    for top in folders:
        for folder, below, names in os.walk(top, followlinks=True):
            if time.monotonic() > deadline:
                raise InputError(f"{top} could not be searched within {_LONGEST_WALK:.0f} seconds")
            below[:] = [name for name in below if _is_worth_entering(folder, name)]
            yield from (os.path.join(folder, name) for name in names)


def _is_worth_entering(folder: str, name: str) -> bool:
    path = os.path.join(folder, name)
    if os.path.islink(path):  # one that leads to a folder above it would never end
        target = os.path.realpath(path)
        return not any(os.path.realpath(above).startswith(target) for above in Path(path).parents)
    return name not in (".git", "node_modules")
