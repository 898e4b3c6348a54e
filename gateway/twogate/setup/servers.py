"""The MCP servers in an agent's settings, and each as Twogate's config would have it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twogate.agents.registration import MCP_SERVER_NAME
from twogate.agents.settings_files import dig
from twogate.config.documents import SettingsFile
from twogate.config.edit_plan import EditPlan
from twogate.model import JsonObject
from twogate.setup import layers
from twogate.setup.agents import (
    CLAUDE,
    CODEX,
    CURSOR,
    GEMINI,
    Agent,
    claude_registry,
    settings_files,
)
from twogate.setup.receipts import Receipt
from twogate.setup.secrets import may_hold_secret

_RENAMED = {"enabled_tools": "tools", "disabled_tools": "excludeTools"}
# Timeouts and permissions, which the profile and the policy take over.
_DROPPED = (
    *("timeout", "startup_timeout_sec", "startup_timeout_ms", "tool_timeout_sec", "required"),
    *("trust", "default_tools_approval_mode", "env_vars", "enabled", "description"),
    *("autoApprove", "alwaysAllow", "supports_parallel_tool_calls"),
)
# An agent's file may come with a clone, and must not choose its own sandbox.
_OURS_TO_CHOOSE = ("profile", "prefix", "arguments", "strict_arguments")
VARIABLE = re.compile(r"(?<!\$)\$\{(?:env:)?(\w+)(:-[^}]*)?\}")


@dataclass(frozen=True)
class Found:
    name: str
    entry: JsonObject
    file: SettingsFile
    keys: tuple[str, ...]
    """Those of the table of servers."""
    everywhere: bool = False
    """Other projects use it too."""


def project_file(agent: Agent, root: Path) -> tuple[Path, tuple[str, ...]]:
    return {
        "claude": (root / ".mcp.json", ("mcpServers",)),
        "codex": (agent.folder(root) / "config.toml", ("mcp_servers",)),
        "gemini": (agent.folder(root) / "settings.json", ("mcpServers",)),
        "cursor": (agent.folder(root) / "mcp.json", ("mcpServers",)),
    }[agent.name]


def find_servers(plan: EditPlan, agent: Agent) -> list[list[Found]]:
    """For each server that is on: its definitions, the one that counts last."""
    by_name: dict[str, list[Found]] = {}
    for path, keys, everywhere in _sources(plan, agent):
        file = plan.settings(path)
        for name, entry in file.table(*keys).items():
            if isinstance(entry, dict):
                if agent is CODEX and name in by_name:  # which lays one definition over another
                    entry = _merged(by_name[name][-1].entry, entry)
                by_name.setdefault(name, []).append(Found(name, entry, file, keys, everywhere))
    return [found for found in by_name.values() if _is_on(plan, agent, found[-1])]


def _merged(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: _merged(below.get(key), value) for key, value in above.items()}


def as_it_was(plan: EditPlan, agent: Agent, name: str) -> Found:
    """The definition of a server that has moved, from the receipt or from where it was kept."""
    entry: JsonObject = {}
    for path, keys, _ in _sources(plan, agent):
        steps = Receipt(plan.config, agent.name).files.get(str(path), {}).get("steps", ())
        earlier = (step.get("old") for step in steps if step.get("keys") == [*keys, name])
        entry = _merged(entry, next(earlier, None) or plan.settings(path).table(*keys, name))
    return Found(name, entry, plan.settings(path), keys)


def is_restricted(plan: EditPlan, agent: Agent) -> Path | None:
    """The file in which an administrator chooses the servers. It could not see a moved one."""
    if agent is CLAUDE and (only := layers.SYSTEM["claude"] / "managed-mcp.json").exists():
        return only
    for file in layers.in_force(plan, agent) if agent is CLAUDE else layers.managed(plan, agent):
        if file.get("allowedMcpServers") is not None or file.get("deniedMcpServers"):
            return file.path
        if agent is CODEX and file.get("mcp_servers") is not None:
            return file.path
    return None


def is_guarded(plan: EditPlan, agent: Agent, name: str) -> Path | None:
    """The file of a hook that goes by the server's name, which a moved tool would not have."""
    plain = re.compile(rf"mcp_.*{re.sub(r'[^A-Za-z0-9]', '.', name)}")
    hook_files = map(plan.settings, (agent.home_hooks_file, agent.hooks_file(plan.root)))
    for file in (*layers.in_force(plan, agent), *hook_files):
        groups = (group for event in file.table("hooks") for group in file.items("hooks", event))
        if any(plain.search(str(dig(group, "matcher"))) for group in groups):
            return file.path
    return None


def gateways(plan: EditPlan, agent: Agent) -> Iterator[Found]:
    """Twogate's own server in this project, where it is written as `init` writes it."""
    for path, keys, everywhere in _sources(plan, agent):
        file = plan.settings(path)
        args = file.items(*keys, MCP_SERVER_NAME, "args")
        ours = args[-5:-1] == ["-m", "twogate", "mcp", "--config"]
        if ours and not everywhere and not plan.is_shared(path):
            yield Found(MCP_SERVER_NAME, file.table(*keys, MCP_SERVER_NAME), file, keys)


def is_listed(plan: EditPlan, agent: Agent, name: str) -> bool:
    """Gemini CLI may be told to start only the servers on a list."""
    lists = (file.items("mcp", "allowed") for file in layers.in_force(plan, agent))
    return all(name in allowed for allowed in lists if allowed)


def is_approved(plan: EditPlan, agent: Agent, found: Found) -> bool:
    """Claude Code asks before it starts a server that came with the repository."""
    if agent is not CLAUDE or not came_along(plan, found.file.path):
        return True
    registry, project = claude_registry(plan.root)
    own = [path for path in settings_files(agent, plan.root) if not came_along(plan, path)]
    return any(
        file.get(*keys, "enableAllProjectMcpServers") is True
        or found.name in file.items(*keys, "enabledMcpjsonServers")
        for file, keys in [
            (plan.settings(registry), project),
            *((plan.settings(p), ()) for p in own),
        ]
    )


def came_along(plan: EditPlan, path: Path) -> bool:
    return path.is_relative_to(plan.root) and plan.is_shared(path)


def _sources(plan: EditPlan, agent: Agent) -> Iterator[tuple[Path, tuple[str, ...], bool]]:
    path, keys = project_file(agent, plan.root)
    registry, project = claude_registry(plan.root)
    yield registry if agent is CLAUDE else agent.home / path.name, keys, True
    yield path, keys, False
    if agent is CLAUDE:
        yield registry, (*project, *keys), False


def _is_on(plan: EditPlan, agent: Agent, found: Found) -> bool:
    entry = found.entry
    args = entry.get("args") if isinstance(entry.get("args"), list) else []
    words = [Path(str(word)).name for word in (entry.get("command"), *(args or ()))]
    if found.name == MCP_SERVER_NAME or ("twogate" in words and "mcp" in words):
        return False
    if not is_listed(plan, agent, found.name):
        return False
    off: list[Any] = []
    for file in layers.in_force(plan, agent):
        off += file.items("disabledMcpjsonServers") + file.items("mcp", "excluded")
    if agent is CLAUDE:
        registry, project = claude_registry(plan.root)
        for key in ("disabledMcpServers", "disabledMcpjsonServers"):
            off += plan.settings(registry).items(*project, key)
    if agent is GEMINI:
        switches = plan.settings(agent.home / "mcp-server-enablement.json")
        off += [found.name] * (switches.get(found.name.lower(), "enabled") is False)
    return found.name not in off and entry.get("enabled") is not False and not entry.get("disabled")


def translated(agent: Agent, entry: JsonObject) -> JsonObject:
    """Variables stay references. An unknown key stays too, for the config's reader to refuse."""
    dropped = (*_DROPPED, *_OURS_TO_CHOOSE, *(["tools"] if agent is CODEX else []))
    kept = {
        _RENAMED.get(key, key): _in_our_syntax(agent, value)
        for key, value in entry.items()
        if key not in dropped and value not in (None, {}) and (key, value) != ("type", "stdio")
    }
    if isinstance(names := entry.get("env_vars"), list) and isinstance(kept.get("env", {}), dict):
        kept["env"] = {str(name): f"${{{name}:-}}" for name in names} | kept.get("env", {})
    return kept


def _in_our_syntax(agent: Agent, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _in_our_syntax(agent, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_in_our_syntax(agent, item) for item in value]
    if not isinstance(value, str):
        return value
    if agent is CODEX:  # which expands nothing
        return value.replace("${", "$${")
    if agent is GEMINI:
        return re.sub(r"\$([A-Za-z_]\w*)", r"${\1}", value)
    if agent is CURSOR:
        return value.replace("${workspaceFolder}", ".").replace("${userHome}", "${HOME}")
    return value


def is_fit_to_commit(entry: JsonObject) -> bool:
    """Nobody can tell a token from a setting by its look, so any literal variable is private."""
    values = [str(value) for value in entry.get("env", {}).values()]
    references = all(re.fullmatch(r"\$\{(env:)?\w+(:-)?\}", value) for value in values)
    words = [str(word) for word in (entry["command"], *entry.get("args", ()))]
    return references and not may_hold_secret(words)
