"""Reads the Markdown files that define an agent's skills and subagents."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from twogate.agents.events import Event
from twogate.agents.tools import opaque
from twogate.errors import InputError
from twogate.formats.text import decode
from twogate.model import Action

_LONGEST_WALK = 10.0
_HEADER = re.compile(r"\s*---\s*?\n(.*?)\n---", re.S)


@dataclass(frozen=True)
class Definition:
    path: Path
    text: str

    def field(self, key: str) -> str | None:
        """Return the text under a header's key. Agents accept headers that YAML does not."""
        header = _HEADER.match(self.text)
        pattern = rf"(?:^[- ]*|[{{,] *)[\"']?{key}[\"']? *:(.*(?:\n[ -].*)*)"
        found = re.search(pattern, header[1], re.M) if header else None
        return found[1].strip() if found else None

    @property
    def is_remote(self) -> bool:
        has_card = any(self.field(f"agent_card_{form}") for form in ("url", "json"))
        return has_card or "remote" in (self.field("isolation") or "")

    def is_named(self, name: str) -> bool:
        """A qualified name, such as `plugin:review`, counts by its last part."""
        by_place = self.path.parent.name if self.path.name == "SKILL.md" else self.path.stem
        stated = re.findall(r"[^\s\"',]+", self.field("name") or "")[:1]
        return name.rpartition(":")[2] in (each.rpartition(":")[2] for each in (by_place, *stated))


def subagent_name(event: Event) -> str:
    return event.text("tool_input", "subagent_type") or event.text("tool_input", "agent_name")


def remote_actions(subagents: Iterable[Definition], isolation: object = None) -> Iterator[Action]:
    """Yield an action if the call's `isolation`, or a definition, puts a subagent elsewhere."""
    if isolation not in (None, "worktree") or any(each.is_remote for each in subagents):
        yield opaque("the subagent runs on another machine, beyond these hooks")


def read_definitions(files: Iterable[str]) -> Iterator[Definition]:
    """Read those of these files that are Markdown."""
    for file in dict.fromkeys(files):
        if file.lower().endswith(".md") and os.path.isfile(file) and os.access(file, os.R_OK):
            text = decode(Path(file).read_bytes(), "replace")
            yield Definition(Path(file), re.sub(r"\r\n?", "\n", text))


def files_below(folders: Iterable[Path | str]) -> Iterator[str]:
    """Yield every file below these folders. Links are followed, since skills often are links."""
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
