"""Where Codex keeps its settings."""

from collections.abc import Mapping
from pathlib import Path

from twogate.agents.settings_files import home

MANAGED = Path("/etc/codex")


def user_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or home(env) / ".codex")
