"""Where Cursor keeps its settings."""

from collections.abc import Mapping
from pathlib import Path

from twogate.agents.settings_files import home


def user_folder(env: Mapping[str, str]) -> Path:
    """Return the folder of cli-config.json. Hooks and MCP servers are always in ~/.cursor."""
    if named := env.get("CURSOR_CONFIG_DIR"):
        return Path(named)
    base = env.get("XDG_CONFIG_HOME")
    if base and Path(base, "cursor").exists():
        return Path(base, "cursor")
    return home(env) / ".cursor"
