"""Where each agent keeps its settings."""

import os
from dataclasses import dataclass
from pathlib import Path

from twogate.config.tracked_files import checkout_of
from twogate.errors import UsageError
from twogate.formats.text import nearest


@dataclass(frozen=True)
class Agent:
    name: str
    title: str
    hooks_name: str
    """The file for a project's hooks, in the agent's folder."""
    home_variable: str | None = None

    @property
    def home(self) -> Path:
        named = os.environ.get(self.home_variable or "")
        if named and self.name != "gemini":
            return Path(os.path.abspath(os.path.expanduser(named)))
        return Path(named or Path.home(), f".{self.name}")

    def folder(self, root: Path) -> Path:
        return root / f".{self.name}"

    def hooks_file(self, root: Path) -> Path:
        return self.folder(root) / self.hooks_name

    @property
    def home_hooks_file(self) -> Path:
        return self.home / self.hooks_name.replace(".local", "")


CLAUDE = Agent("claude", "Claude Code", "settings.local.json", "CLAUDE_CONFIG_DIR")
CODEX = Agent("codex", "Codex", "hooks.json", "CODEX_HOME")
GEMINI = Agent("gemini", "Gemini CLI", "settings.json", "GEMINI_CLI_HOME")
CURSOR = Agent("cursor", "Cursor", "hooks.json")
AGENTS = {agent.name: agent for agent in (CLAUDE, CODEX, GEMINI, CURSOR)}


def agent_named(name: str) -> Agent:
    if name.lower() in AGENTS:
        return AGENTS[name.lower()]
    close = nearest(name, AGENTS)
    advice = f"did you mean {close!r}?" if close else f"choose from {', '.join(AGENTS)}"
    raise UsageError(f"unknown agent {name!r}; {advice}")


def settings_files(agent: Agent, root: Path) -> list[Path]:
    """Those that hold the agent's rules and switches. A later one overrides an earlier."""
    home, project = agent.home, agent.folder(root)
    return {
        "claude": [home / "settings.json", project / "settings.json", agent.hooks_file(root)],
        "codex": [home / "config.toml", project / "config.toml"],
        "gemini": [home / "settings.json", project / "settings.json"],
        "cursor": [home / "cli-config.json", project / "cli.json"],
    }[agent.name]


def claude_registry(root: Path) -> tuple[Path, tuple[str, str]]:
    """The file of Claude Code's private servers, and the keys of this project's part."""
    folder = CLAUDE.home if os.environ.get("CLAUDE_CONFIG_DIR") else Path.home()
    return folder / ".claude.json", ("projects", str(checkout_of(root) or root))
