"""Where Gemini CLI keeps its settings."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from twogate.agents.events import Event
from twogate.agents.settings_files import home, read_or_empty

MANAGED = Path(
    "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"
)


def user_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("GEMINI_CLI_HOME") or home(env)) / ".gemini"


def system_file(env: Mapping[str, str]) -> Path:
    """Return the administrator's settings, which override all others."""
    return Path(env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or MANAGED / "settings.json")


def defaults_file(env: Mapping[str, str]) -> Path:
    """Return the administrator's defaults, which all other settings override."""
    named = env.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
    return Path(named or system_file(env).parent / "system-defaults.json")


def files(project: Path, env: Mapping[str, str]) -> list[Path]:
    """Return the files of settings, the ones that prevail first."""
    own = (folder / "settings.json" for folder in (project / ".gemini", user_folder(env)))
    return [system_file(env), *own, defaults_file(env)]


def in_force(event: Event) -> list[Any]:
    return [read_or_empty(file) for file in files(Path(event.root), event.env)]
