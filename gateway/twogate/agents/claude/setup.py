"""Setting Claude Code up: its settings, hooks, MCP servers and permission rules."""

import fnmatch
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from twogate.agents.claude import settings
from twogate.agents.registration import HOOK_TIMEOUT, MCP_SERVER_NAME
from twogate.agents.setup import (
    AgentSetup,
    AllowRule,
    Fault,
    Hook,
    Keys,
    McpSettings,
    Permissions,
    ServerDefinition,
    ServerTable,
    absolute,
    name_in_rules,
    switched_off_by,
)
from twogate.config.documents import SettingsFile, deciding
from twogate.config.tracked_files import checkout_of, main_checkout
from twogate.model import Decision, JsonObject

_REPORTS = (
    *("PostToolUse", "PostToolUseFailure", "UserPromptSubmit", "Stop"),
    *("SessionStart", "SessionEnd", "PreCompact", "PostCompact"),
)
_SKILL_SHELL = "disableSkillShellExecution"


class _Servers(McpSettings):
    can_switch_off = True

    def __init__(self, agent: AgentSetup) -> None:
        super().__init__(agent)
        self._private, self._project = _private_settings(self.plan.root)

    def tables(self) -> list[ServerTable]:
        return [
            ServerTable(self._private, ("mcpServers",), everywhere=True),
            ServerTable(self.plan.root / ".mcp.json", ("mcpServers",)),
            ServerTable(self._private, (*self._project, "mcpServers")),
        ]

    def is_switched_off(self, name: str) -> bool:
        files = self.agent.settings_in_force(self.plan.root)
        lists = [file.items("disabledMcpjsonServers") for file in files]
        for key in ("disabledMcpServers", "disabledMcpjsonServers"):
            lists.append(self.plan.settings(self._private).items(*self._project, key))
        return any(name in names for names in lists)

    def is_approved(self, server: ServerDefinition) -> bool:
        """Claude Code asks before it starts a server that came with the repository."""
        plan = self.plan
        if not plan.came_with_clone(server.table.path):
            return True
        places: list[tuple[Path, Keys]] = [(self._private, self._project)]
        own = self.agent.settings_files(plan.root)
        places += [(path, ()) for path in own if not plan.came_with_clone(path)]
        return any(
            plan.settings(path).get(*keys, "enableAllProjectMcpServers") is True
            or server.name in plan.settings(path).items(*keys, "enabledMcpjsonServers")
            for path, keys in places
        )

    def obstacle(self, definitions: Sequence[ServerDefinition]) -> str | None:
        # A tracked .mcp.json is no obstacle, since Twogate's server can go in the private file.
        if (only := settings.MANAGED / "managed-mcp.json").exists():
            return self.restricted_by(only)
        for file in self.agent.settings_in_force(self.plan.root):
            if file.get("allowedMcpServers") is not None or file.get("deniedMcpServers"):
                return self.restricted_by(file.path)
        return None

    def switch_off(self, server: ServerDefinition) -> None:
        if server.table.everywhere:
            private = self.plan.settings(self._private)
            private.add([*self._project, "disabledMcpServers"], server.name)
        else:
            self.local_settings().add(["disabledMcpjsonServers"], server.name)

    def prepare_for_gateway(self) -> ServerTable:
        local = self.local_settings()
        local.add(["permissions", "allow"], f"mcp__{MCP_SERVER_NAME}")
        _, in_project, private = self.tables()
        if self.plan.is_shared(in_project.path) or not in_project.path.exists():
            return private
        local.add(["enabledMcpjsonServers"], MCP_SERVER_NAME)
        return in_project


class _Permissions(Permissions):
    def files_for(self, decision: Decision) -> list[SettingsFile]:
        managed = self.agent.managed_settings()
        only_managed = deciding(managed, "allowManagedPermissionRulesOnly")[0] is True
        return (
            managed if only_managed and decision is Decision.ALLOW else super().files_for(decision)
        )

    def parsed(self, rule: str) -> AllowRule:
        found = super().parsed(rule)
        return replace(found, is_exact=found.section == "commands" and "*" not in rule)

    def allows_tool(self, rule: str, server: str, tool: str) -> bool:
        # A wildcard counts only after the server's name.
        whole = f"mcp__{name_in_rules(server)}"
        return rule == whole or (
            rule.startswith(f"{whole}__") and fnmatch.fnmatchcase(f"{whole}__{tool}", rule)
        )


class Setup(AgentSetup):
    hooks_file_name = "settings.local.json"
    hooks_encoding = "utf-8-sig"
    home_hooks = "beside_project"
    start_folder = "${CLAUDE_PROJECT_DIR:-.}"
    off_switches = ((("disableAllHooks",), True),)
    sandbox_switch = (("sandbox", "enabled"), False)
    everyday_tools = (
        "WebSearch",
        "PushNotification",
        "ReadMcpResourceTool",
        "ReadMcpResourceDirTool",
    )
    readable_notes = (r"/\.claude/projects/[^/]+/(memory|[^/]+/tool-results)(/|$)",)
    writable_notes = (r"/\.claude/(plans|projects/[^/]+/memory)/[^/]+\.md$",)
    servers_class = _Servers
    permissions_class = _Permissions

    @property
    def home(self) -> Path:
        return absolute(settings.user_folder(os.environ))

    def settings_files(self, project: Path) -> list[Path]:
        shared = self.folder(project) / "settings.json"
        return [self.home / "settings.json", shared, shared.with_name(self.hooks_file_name)]

    def managed_settings(self) -> list[SettingsFile]:
        return self.plan.readable_settings(*settings.managed_files(self.home, skip_unreadable=True))

    def settings_in_force(self, start: Path) -> list[SettingsFile]:
        paths = dict.fromkeys((*self.settings_files(start), self._repository_settings(start)))
        return [*map(self.plan.settings, paths), *self.managed_settings()]

    def _repository_settings(self, start: Path) -> Path:
        """Claude Code has one settings.local.json for a repository and all its worktrees."""
        top = main_checkout(start) or checkout_of(start) or start
        return self.folder(top) / self.hooks_file_name

    def trusts(self, folder: Path) -> bool | None:
        path, project = _private_settings(folder)
        return self.plan.settings(path).get(*project, "hasTrustDialogAccepted") or None

    @property
    def home_hooks_file(self) -> Path:
        return self.home / "settings.json"

    def hook_entries(self, command: str) -> dict[str, JsonObject]:
        handler = {"type": "command", "command": command, "timeout": HOOK_TIMEOUT}
        entries = {"PreToolUse": {"hooks": [{**handler, "onFailure": "block"}]}}
        return entries | {event: {"hooks": [{**handler}]} for event in _REPORTS}

    def reads_project_hooks(self, start: Path) -> bool:
        return start == self.plan.root or self._repository_settings(start) == self.hooks_file

    def needs_home_hooks(self, start: Path) -> bool:
        """It finds the hooks at the top of a repository, except from a repository inside that."""
        root = self.plan.root
        if not (root / ".git").is_dir() or (root / ".gitmodules").exists():
            return True
        starts = (start, *root.glob("*/.git"), *root.glob("*/*/.git"))
        return not all(map(self.reads_project_hooks, starts))

    def after_writing_hooks(self, path: Path, hooks: Sequence[Hook]) -> None:
        # This file overrides the project's shared settings, and the agent cannot write it.
        local = self.plan.settings(self.hooks_file)
        if local.get(_SKILL_SHELL) is not True:
            local.put([_SKILL_SHELL], True)
            self.plan.note(
                f"`{_SKILL_SHELL}` is set, since a !`command` in a skill or a custom command "
                "would run with no hook and no sandbox. Claude can still run it with its Bash tool."
            )

    def switch_faults(self, hooks: Sequence[Hook], start: Path) -> Iterator[Fault]:
        yield from super().switch_faults(hooks, start)
        for key in ("allowManagedHooksOnly", "strictPluginOnlyCustomization"):
            value, path = deciding(self.managed_settings(), key)
            if value is True or (isinstance(value, list) and "hooks" in value):
                yield switched_off_by(f"`{key}` in {path}")
        for name in ("CLAUDE_CODE_SAFE_MODE", "CLAUDE_CODE_SIMPLE"):
            value, path = deciding(self.settings_in_force(start), "env", name)
            if str(value or os.environ.get(name)).lower() in ("1", "true", "yes", "on"):
                yield switched_off_by(f"{name} in {path or 'the environment'}")

    def unhooked_commands(self, start: Path) -> Iterator[Fault]:
        value, path = deciding(self.settings_in_force(start), _SKILL_SHELL)
        if value is True:
            return
        detail = "a !`command` in a skill or a custom command runs with no hook and no sandbox"
        if self.plan.settings(self.hooks_file).get(_SKILL_SHELL) is True:
            remedy = f"Set `{_SKILL_SHELL}` to true in {path or self._repository_settings(start)}."
            yield Fault("unhooked_commands", detail, remedy, certain=bool(path))
        else:
            remedy = self.init_advice(start)
            yield Fault("unhooked_commands", detail, remedy)


def _private_settings(project: Path) -> tuple[Path, Keys]:
    """The file of the user's own servers and answers, and the keys of this project's part."""
    path = absolute(settings.private_file(os.environ))
    return path, ("projects", str(checkout_of(project) or project))
