"""The settings that an agent obeys when it starts in a folder, and whether it trusts the folder."""

import os
import sys
from pathlib import Path
from typing import Any

from twogate.agents.codex import hook_hashes
from twogate.agents.settings_files import listed, project_folders
from twogate.config.documents import SettingsFile
from twogate.config.edit_plan import EditPlan
from twogate.config.tracked_files import checkout_of, main_checkout
from twogate.setup.agents import CLAUDE, CODEX, GEMINI, Agent, claude_registry, settings_files

_ON_MAC = sys.platform == "darwin"
SYSTEM = {
    "claude": Path("/Library/Application Support/ClaudeCode" if _ON_MAC else "/etc/claude-code"),
    "codex": Path("/etc/codex"),
    "gemini": Path("/Library/Application Support/GeminiCli" if _ON_MAC else "/etc/gemini-cli"),
}


def managed(plan: EditPlan, agent: Agent) -> list[SettingsFile]:
    """An administrator's settings. A later file overrides an earlier."""
    paths = []
    if agent is CLAUDE:
        drop_ins = SYSTEM["claude"] / "managed-settings.d"
        paths = [SYSTEM["claude"] / "managed-settings.json"]
        paths += listed(drop_ins, ".json") if os.access(drop_ins, os.R_OK) else []
        paths += [agent.home / "remote-settings.json"]
    elif agent is CODEX:
        paths = [SYSTEM["codex"] / name for name in ("managed_config.toml", "requirements.toml")]
    elif agent is GEMINI:
        paths = [_gemini_system_file()]
    return _readable(plan, paths)


def in_force(plan: EditPlan, agent: Agent, start: Path | None = None) -> list[SettingsFile]:
    """All the settings of an agent that starts there. A later file overrides an earlier."""
    start = start or plan.root
    user, *project = settings_files(agent, start)
    defaults = []
    if agent is CLAUDE:
        project.append(agent.hooks_file(claude_top(start)))
    elif agent is CODEX:
        defaults = [SYSTEM["codex"] / "config.toml"]
        project = [agent.folder(each) / "config.toml" for each in project_folders(start, None)]
    elif agent is GEMINI:
        named = os.environ.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
        defaults = [Path(named or _gemini_system_file().with_name("system-defaults.json"))]
    own = map(plan.settings, dict.fromkeys((user, *project)))
    return [*_readable(plan, defaults), *own, *managed(plan, agent)]


def deciding(files: list[SettingsFile], *keys: str) -> tuple[Any, Path | None]:
    """A setting's value, and the file that gives it."""
    values = ((file.get(*keys), file.path) for file in reversed(files))
    return next((each for each in values if each[0] is not None), (None, None))


def claude_top(start: Path) -> Path:
    """Claude Code has one settings.local.json for a repository and all its worktrees."""
    return main_checkout(start) or checkout_of(start) or start


def is_trusted(plan: EditPlan, agent: Agent, folder: Path) -> bool | None:
    """None if the agent has yet to ask, or keeps the answer where Twogate cannot read it."""
    if agent is CLAUDE:
        registry, project = claude_registry(folder)
        return plan.settings(registry).get(*project, "hasTrustDialogAccepted") or None
    if agent is CODEX:
        return hook_hashes.trusts_project(plan)
    return _gemini_trusts(plan, folder) if agent is GEMINI else None


def _gemini_trusts(plan: EditPlan, folder: Path) -> bool | None:
    if os.environ.get("GEMINI_RESTRICTED_MODE") == "true":
        return False
    if (said := os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")) in ("true", "false"):
        return said == "true"
    files = [plan.settings(GEMINI.home_hooks_file), *managed(plan, GEMINI)]
    if deciding(files, "security", "folderTrust", "enabled")[0] is False:
        return True
    named = os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
    known = plan.settings(Path(named) if named else GEMINI.home / "trustedFolders.json").data
    levels = [
        level
        for name, level in sorted(known.items(), key=lambda entry: len(entry[0]))
        if folder.is_relative_to(Path(name).parent if level == "TRUST_PARENT" else name)
    ]
    return levels[-1] != "DO_NOT_TRUST" if levels else None


def _gemini_system_file() -> Path:
    named = os.environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH")
    return Path(named) if named else SYSTEM["gemini"] / "settings.json"


def _readable(plan: EditPlan, paths: list[Path]) -> list[SettingsFile]:
    return [plan.settings(path) for path in paths if os.access(path, os.R_OK)]
