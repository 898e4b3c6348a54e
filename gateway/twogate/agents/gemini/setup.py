"""Setting Gemini CLI up: its settings, hooks, MCP servers and permission rules."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from twogate.agents.gemini import settings
from twogate.agents.gemini.settings import PolicyRule, policy_rules
from twogate.agents.registration import (
    HOOK_TIMEOUT,
    MCP_SERVER_NAME,
    REFUSE_CALL,
    WITHHOLD_RESULT,
    run_by,
)
from twogate.agents.settings_files import loaded
from twogate.agents.setup import (
    AgentSetup,
    Fault,
    Hook,
    McpSettings,
    Permissions,
    ServerDefinition,
    name_in_rules,
)
from twogate.config.documents import SettingsFile, deciding
from twogate.model import Decision, JsonObject

# PreCompress is left out, since it fires on every turn, whether or not anything is compressed.
_EVENTS = ("BeforeTool", "AfterTool", "BeforeAgent", "AfterAgent", "SessionStart", "SessionEnd")
_FAIL_CLOSED = {"BeforeTool": REFUSE_CALL, "AfterTool": WITHHOLD_RESULT}
_TOOL_LISTS = {
    Decision.ALLOW: "allowed",
    Decision.ASK: "confirmationRequired",
    Decision.DENY: "exclude",
}
_CONDITIONS = {"argsPattern", "commandRegex", "modes", "toolAnnotations", "interactive", "subagent"}


class _Servers(McpSettings):
    can_switch_off = True

    def is_switched_off(self, name: str) -> bool:
        files = self.agent.settings_in_force(self.plan.root)
        switches = self.plan.settings(self.agent.home / "mcp-server-enablement.json")
        return (
            not self._is_allowed(name)
            or any(name in file.items("mcp", "excluded") for file in files)
            or switches.get(name.lower(), "enabled") is False
        )

    def _is_allowed(self, name: str) -> bool:
        """Gemini CLI may be told to start only the servers on a list."""
        files = self.agent.settings_in_force(self.plan.root)
        return all(name in names for file in files if (names := file.items("mcp", "allowed")))

    def obstacle(self, definitions: Sequence[ServerDefinition]) -> str | None:
        if why := super().obstacle(definitions):
            return why
        if not self._is_allowed(MCP_SERVER_NAME):
            return f"`mcp.allowed` lacks {MCP_SERVER_NAME!r}; add it, and run this again"
        return None

    def translated_text(self, text: str) -> str:
        return re.sub(r"\$([A-Za-z_]\w*)", r"${\1}", text)

    def switch_off(self, server: ServerDefinition) -> None:
        self.local_settings().add(["mcp", "excluded"], server.name)

    def gateway_options(
        self, present: JsonObject, moved: Sequence[ServerDefinition], variables: Mapping[str, bool]
    ) -> JsonObject:
        return {"trust": True, **super().gateway_options(present, moved, variables)}


class _Permissions(Permissions):
    shell_tools = ("run_shell_command", "ShellTool", "Bash")

    def rules(self, decision: Decision) -> Iterator[str]:
        for file in self.files_for(decision):
            yield from file.strings("tools", _TOOL_LISTS[decision])
        for path in self._policy_files(decision):
            for rule in loaded(path, policy_rules):
                if rule.decision is decision:
                    yield from _written(rule)

    def _policy_files(self, decision: Decision) -> Iterator[Path]:
        """Any policy may restrict, but only the user's own are taken to allow."""
        home, root = self.agent.home, self.plan.root
        places = [home / "policies"]
        if decision is not Decision.ALLOW:
            places += [settings.MANAGED / "policies", self.agent.folder(root) / "policies"]
            places += home.glob("extensions/*/policies")
            for file in self.agent.settings_in_force(root):
                names = file.items("policyPaths") + file.items("adminPolicyPaths")
                places += [root / os.path.expanduser(str(name)) for name in names]
        for place in places:
            yield from [place] if place.suffix == ".toml" else sorted(place.glob("*.toml"))

    def tool_decision(
        self, server: ServerDefinition, tool: str, *, read_only: bool = False
    ) -> Decision | None:
        trusted = Decision.ALLOW if server.entry.get("trust") is True else None
        return super().tool_decision(server, tool) or trusted

    def tool_spellings(self, server: str, tool: str) -> list[str]:
        return [*super().tool_spellings(server, tool), tool]

    def allows_tool(self, rule: str, server: str, tool: str) -> bool:
        prefix = f"mcp_{name_in_rules(server)}_"
        is_named = rule in (prefix + tool, f"{prefix}*", "mcp_*", "*")
        return is_named or super().allows_tool(rule, server, tool)


class Setup(AgentSetup):
    hooks_file_name = "settings.json"
    reads_comments = True
    home_hooks = "even_alone"
    off_switches = ((("hooksConfig", "enabled"), False),)
    sandbox_switch = (("tools", "sandbox"), False)
    everyday_tools = ("google_web_search",)
    readable_notes = (r"/\.gemini/tmp/[^/]+/([^/]+/)?(plans|tool-outputs)(/|$)",)
    writable_notes = (r"/\.gemini/tmp/[^/]+/([^/]+/)?plans/[^/]+\.md$",)
    servers_class = _Servers
    permissions_class = _Permissions

    @property
    def home(self) -> Path:
        return settings.user_folder(os.environ)

    def settings_files(self, project: Path) -> list[Path]:
        return [folder / "settings.json" for folder in (self.home, self.folder(project))]

    def managed_settings(self) -> list[SettingsFile]:
        return self.plan.readable_settings(settings.system_file(os.environ))

    def settings_in_force(self, start: Path) -> list[SettingsFile]:
        defaults = self.plan.readable_settings(settings.defaults_file(os.environ))
        return [*defaults, *super().settings_in_force(start)]

    def trusts(self, folder: Path) -> bool | None:
        if os.environ.get("GEMINI_RESTRICTED_MODE") == "true":
            return False
        if (said := os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")) in ("true", "false"):
            return said == "true"
        files = [self.plan.settings(self.home / "settings.json"), *self.managed_settings()]
        if deciding(files, "security", "folderTrust", "enabled")[0] is False:
            return True
        named = os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
        known = self.plan.settings(Path(named or self.home / "trustedFolders.json")).data
        levels = [
            level
            for name, level in sorted(known.items(), key=lambda entry: len(entry[0]))
            if folder.is_relative_to(Path(name).parent if level == "TRUST_PARENT" else name)
        ]
        return levels[-1] != "DO_NOT_TRUST" if levels else None

    def hook_entries(self, command: str) -> dict[str, JsonObject]:
        commands = dict.fromkeys(_EVENTS, command)
        if sys.platform != "win32":
            for event, script in _FAIL_CLOSED.items():
                commands[event] = run_by(script, command)
        return {
            event: {"hooks": [{"type": "command", "command": line, "timeout": HOOK_TIMEOUT * 1000}]}
            for event, line in commands.items()
        }

    def switch_faults(self, hooks: Sequence[Hook], start: Path) -> Iterator[Fault]:
        yield from super().switch_faults(hooks, start)
        names = [hook.handler.get("name") or hook.command for hook in hooks]
        for file in self.settings_in_force(start):
            if any(name in file.items("hooksConfig", "disabled") for name in names):
                detail = f"`hooksConfig.disabled` in {file.path} lists Twogate's hook"
                yield Fault("hooks_off", detail, "Take it off that list.")

    def trust_faults(self, start: Path) -> Iterator[Fault]:
        if not (trusted := self.trusts(start)):
            yield Fault(
                "hooks_untrusted",
                "Gemini CLI runs hooks only in a folder that you trust",
                "Trust it when Gemini CLI asks, or with /permissions.",
                certain=trusted is False,
            )

    def unhooked_commands(self, start: Path) -> Iterator[Fault]:
        folders = (self.home, self.folder(start), *self.home.glob("extensions/*"))
        files = (path for folder in folders for path in folder.glob("commands/**/*.toml"))
        readable = (path for path in files if path.is_file() and os.access(path, os.R_OK))
        if names := [self.plan.shown(path) for path in readable if b"!{" in path.read_bytes()]:
            yield Fault(
                "unhooked_commands",
                "when you type these commands, their !{...} runs with no hook: "
                + ", ".join(sorted(names)),
                "Gemini CLI has no switch for that. Have the prompt ask the model to run it.",
                certain=False,
            )


def _written(rule: PolicyRule) -> list[str]:
    """A policy's rule as `Tool(argument)`. One that allows only on a condition gives nothing."""
    allows = rule.decision is Decision.ALLOW
    if allows and rule.table.keys() & _CONDITIONS:
        return []
    if "commandPrefix" in rule.table:
        return [f"Bash({prefix})" for prefix in rule.prefixes]
    tools = rule.tools if "toolName" in rule.table else ["*"]
    if rule.server is not None:
        return [f"Mcp({rule.server}:{tool})" for tool in tools]
    if "commandRegex" in rule.table:
        return []
    return rule.tools if allows else tools
