"""Resolving paths when an agent may have planted the links."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from twogate.config.settings import Settings
from twogate.isolation import plan_inputs
from twogate.isolation.inside.view import within

_MOST_LINKS = 40


def follow(path: str) -> tuple[str, dict[str, str]]:
    """The real path, and each link on the way to it with what it says."""
    links: dict[str, str] = {}
    real, rest, followed = "", path.split("/")[::-1], 0
    recorder = plan_inputs.recorder.get()
    while rest:
        part = rest.pop()
        if part == "..":
            real = real.rpartition("/")[0]
        elif part not in ("", "."):
            step = f"{real}/{part}"
            if recorder:
                recorder.note_name(real or "/", part)
            if followed < _MOST_LINKS and os.path.islink(step):
                followed += 1
                target = links[step] = os.readlink(step)
                real = "" if target.startswith("/") else real
                rest += target.split("/")[::-1]
            else:
                real = step
    return real or "/", links


def within_any(path: str, folders: Iterable[str]) -> bool:
    return any(within(path, folder) for folder in folders)


class AgentGround:
    """The folders that some profile lets the agent write. Nothing there is believed."""

    def __init__(self, settings: Settings) -> None:
        granted = (path for profile in settings.profiles.values() for path in profile.write)
        self._roots = {str(settings.workspace), *map(os.path.realpath, granted)}

    def holds(self, path: str) -> bool:
        return within_any(path, self._roots) or (
            os.name == "nt" and any(Path(path).is_relative_to(root) for root in self._roots)
        )

    def lies_below(self, folder: str) -> bool:
        return any(within(root, folder) for root in self._roots)

    def planted_link(self, links: Iterable[str]) -> str | None:
        """The first of these links that the agent could have made."""
        return next((link for link in links if self.holds(os.path.dirname(link))), None)

    def touches(self, path: str) -> bool:
        real, links = (os.path.realpath(path), {}) if os.name == "nt" else follow(path)
        return self.holds(real) or self.planted_link(links) is not None

    def find_program(self, name: str) -> str | None:
        """Look on PATH for a program to run outside any sandbox."""
        for folder in filter(os.path.isabs, os.get_exec_path()):
            # Given a bare name, Windows would look in the current folder first.
            found = shutil.which(os.path.join(folder, name + (".exe" if os.name == "nt" else "")))
            # Only the system's own package manager is likely to have put one in /usr.
            if found and (not self.touches(found) or folder in ("/usr/bin", "/bin")):
                return found
        return None
