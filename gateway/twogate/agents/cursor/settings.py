"""Where Cursor keeps its settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from twogate.agents.events import Event
from twogate.agents.settings_files import home, read_or_empty


def user_folder(env: Mapping[str, str]) -> Path:
    """Return the folder of cli-config.json. Hooks and MCP servers are always in ~/.cursor."""
    if named := env.get("CURSOR_CONFIG_DIR"):
        return Path(named)
    base = env.get("XDG_CONFIG_HOME")
    if base and Path(base, "cursor").exists():
        return Path(base, "cursor")
    return home(env) / ".cursor"


def in_force(event: Event) -> list[Any]:
    """Return the parsed settings, the ones that prevail first."""
    files = (Path(event.root, ".cursor/cli.json"), user_folder(event.env) / "cli-config.json")
    return [read_or_empty(file) for file in files]


def in_project_and_home(event: Event, name: str) -> list[Any]:
    """Return the parsed files of this name in the project's .cursor and in the user's."""
    return [read_or_empty(Path(at, ".cursor", name)) for at in (event.root, home(event.env))]
