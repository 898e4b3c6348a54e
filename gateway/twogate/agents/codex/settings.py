"""Where Codex keeps its settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from twogate.agents.events import Event
from twogate.agents.settings_files import home, read_or_empty

MANAGED = Path("/etc/codex")


def user_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or home(env) / ".codex")


def in_force(event: Event) -> list[Any]:
    """Return the parsed settings, the ones that prevail first."""
    folders = (Path(event.root, ".codex"), user_folder(event.env))
    return [read_or_empty(folder / "config.toml") for folder in folders]
