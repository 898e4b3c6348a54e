"""Where Claude Code keeps its settings, and what they say of its folders and plugins."""

import sys
from collections.abc import Mapping
from pathlib import Path

from twogate.agents.settings_files import home

MANAGED = Path(
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)


def user_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or home(env) / ".claude")
