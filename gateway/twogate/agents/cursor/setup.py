"""Setting Cursor up: its settings, hooks, MCP servers and permission rules."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from twogate.agents.cursor import settings
from twogate.agents.registration import HOOK_TIMEOUT
from twogate.agents.setup import (
    AgentSetup,
    Fault,
    McpSettings,
    Permissions,
    ServerDefinition,
    ServerTable,
)
from twogate.model import JsonObject

_GUARDS = ("preToolUse", "beforeShellExecution", "beforeMCPExecution")
_REPORTS = ("postToolUse", "postToolUseFailure", "stop", "sessionStart", "sessionEnd", "preCompact")


class _Servers(McpSettings):
    def tables(self) -> list[ServerTable]:
        return [
            ServerTable(self.agent.home / "mcp.json", ("mcpServers",), everywhere=True),
            ServerTable(self.agent.folder(self.plan.root) / "mcp.json", ("mcpServers",)),
        ]

    def gateway_options(
        self, present: JsonObject, moved: Sequence[ServerDefinition], variables: Mapping[str, bool]
    ) -> JsonObject:
        return {"env": {name: f"${{env:{name}}}" for name in variables}}


class _Permissions(Permissions):
    shell_tools = ("Shell",)


class Setup(AgentSetup):
    hooks_file_name = "hooks.json"
    hooks_file_defaults: ClassVar[JsonObject] = {"version": 1}
    syntax_is_known = False
    servers_class = _Servers
    permissions_class = _Permissions

    def settings_files(self, project: Path) -> list[Path]:
        user = settings.user_folder(os.environ)
        return [user / "cli-config.json", self.folder(project) / "cli.json"]

    def hook_entries(self, command: str) -> dict[str, JsonObject]:
        handler = {"command": command, "timeout": HOOK_TIMEOUT}
        entries = {event: {**handler, "failClosed": True} for event in _GUARDS}
        return entries | {event: {**handler} for event in _REPORTS}

    def out_of_reach_fault(self, start: Path) -> Fault:
        return replace(
            super().out_of_reach_fault(start),
            remedy=f"Open {self.plan.root} in Cursor, or run here: twogate init cursor",
            # Cursor's terminal may be in a subfolder of the folder that is open.
            certain=not start.is_relative_to(self.plan.root),
        )
