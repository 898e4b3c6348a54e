"""Setting Codex up: its settings, hooks, MCP servers and permission rules."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from twogate.agents.codex import settings
from twogate.agents.codex.settings import prefix_rules
from twogate.agents.registration import HOOK_TIMEOUT
from twogate.agents.settings_files import dig, listed, project_folders
from twogate.agents.setup import (
    AgentSetup,
    Fault,
    Hook,
    McpSettings,
    Permissions,
    ServerDefinition,
    absolute,
    hooks_in,
)
from twogate.config.documents import SettingsFile
from twogate.config.tracked_files import checkout_of, main_checkout
from twogate.errors import ConfigError
from twogate.formats.text import read_text
from twogate.model import Decision, JsonObject

_EVENTS = (
    *("PreToolUse", "PermissionRequest", "PostToolUse", "UserPromptSubmit", "Stop"),
    *("SessionStart", "SessionEnd", "PreCompact", "PostCompact"),
)
_HOOK_OPTIONS: dict[str, JsonObject] = {
    "PreToolUse": {"onFailure": "block"},
    "SessionEnd": {"timeout": 3},  # the most that Codex accepts
}


class _HookTrust:
    """What the user's config says of the hooks in one file. It knows each by its position.

    Codex runs a hook only if that config holds its hash, and skips it silently if not.
    """

    def __init__(self, user_config: SettingsFile, hooks_file: Path) -> None:
        self._config, self._file = user_config, hooks_file
        home = user_config.path.parent
        # Codex follows the links in CODEX_HOME, and not those in its default.
        if hooks_file.parent == home and home != Path.home() / ".codex":
            self._file = home.resolve() / hooks_file.name

    def is_trusted(self, hook: Hook) -> bool:
        """Whether the config holds the hash of the hook as it now is."""
        return bool(self._config.get(*self._keys_of(hook), "trusted_hash") == _hash(hook))

    def is_disabled(self, hook: Hook) -> bool:
        return self._config.get(*self._keys_of(hook), "enabled") is False

    def add(self, hook: Hook) -> None:
        self._config.put(self._keys_of(hook), {"trusted_hash": _hash(hook)})

    def follow_removal(self, before: SettingsFile, after: SettingsFile) -> None:
        """Drop the entries of the hooks that are gone, and move those of the hooks behind them."""
        # Another project's removal may have moved these from where their receipt has them.
        left = [hook.handler for hook in hooks_in(after)]
        for hook in hooks_in(before):
            if hook.handler not in left:
                self._config.delete(self._keys_of(hook))
        for event in after.table("hooks"):
            old = before.items("hooks", event)
            for now, group in enumerate(after.items("hooks", event)):
                if group not in old or (was := old.index(group)) == now:
                    continue
                for at in range(len(after.items("hooks", event, now, "hooks"))):
                    if state := self._config.get(*(keys := self._keys(event, was, at))):
                        self._config.delete(keys)
                        self._config.put(self._keys(event, now, at), state)
        self._config.prune("hooks", "state")

    def _keys_of(self, hook: Hook) -> tuple[str, str, str]:
        return self._keys(hook.event, int(hook.keys[2]), int(hook.keys[-1]))

    def _keys(self, event: str, group: int, handler: int) -> tuple[str, str, str]:
        return "hooks", "state", f"{self._file}:{_snake_case(event)}:{group}:{handler}"


def _hash(hook: Hook) -> str:
    handlers = [{"async": False, "timeout": 600, **hook.handler}]
    identity = {**hook.group, "event_name": _snake_case(hook.event), "hooks": handlers}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def _snake_case(event: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", event).lower()


class _Servers(McpSettings):
    key = "mcp_servers"
    merges_definitions = True
    can_switch_off = True

    def obstacle(self, definitions: Sequence[ServerDefinition]) -> str | None:
        if why := super().obstacle(definitions):
            return why
        if not self.agent.trusts(self.plan.root):
            return "Codex does not trust this project; once it does, run this again"
        for file in self.agent.managed_settings():
            if file.get(self.key) is not None:
                return self.restricted_by(file.path)
        return None

    def translated(self, entry: JsonObject) -> JsonObject:
        # Here `tools` holds the approval mode of each tool.
        return super().translated({key: value for key, value in entry.items() if key != "tools"})

    def translated_text(self, text: str) -> str:
        return text.replace("${", "$${")  # Codex expands nothing

    def switch_off(self, server: ServerDefinition) -> None:
        self.local_settings().put([*server.table.keys, server.name], {"enabled": False})

    def gateway_options(
        self, present: JsonObject, moved: Sequence[ServerDefinition], variables: Mapping[str, bool]
    ) -> JsonObject:
        options: JsonObject = {
            "env_vars": sorted({*present.get("env_vars", ()), *variables}),
            "default_tools_approval_mode": "approve",
            "startup_timeout_sec": 90,
            "tool_timeout_sec": 660,
        }
        # Codex waits for no other server before its first turn.
        if any(server.entry.get("required") is True for server in moved):
            options["required"] = True
        return options


class _Permissions(Permissions):
    def rules(self, decision: Decision) -> Iterator[str]:
        for path in listed(self.agent.home / "rules", ".rules"):
            try:
                rules = prefix_rules(read_text(path))
            except SyntaxError:
                raise ConfigError("these rules cannot be parsed", path) from None
            except ValueError as error:
                self.plan.note(f"No rule of {path} is imported: {error}.")
                continue
            for rule in rules:
                if rule.decision is decision and all(len(any_of) == 1 for any_of in rule.choices):
                    yield f"Bash({shlex.join(word for (word,) in rule.choices)})"

    def tool_decision(
        self, server: ServerDefinition, tool: str, *, read_only: bool = False
    ) -> Decision | None:
        mode = dig(server.entry, "tools", tool, "approval_mode")
        match mode or server.entry.get("default_tools_approval_mode"):
            case "approve":
                return Decision.ALLOW
            case "prompt":
                return Decision.ASK
            case "writes":
                return Decision.ALLOW if read_only else Decision.ASK
        return None


class Setup(AgentSetup):
    hooks_file_name = "hooks.json"
    home_hooks = "even_alone"
    off_switches = (
        (("features", "hooks"), False),
        (("features", "codex_hooks"), False),
        (("allow_managed_hooks_only",), True),
    )
    sandbox_switch = (("sandbox_mode",), "danger-full-access")
    sandbox_is_default = True
    everyday_tools = ("webrun", "image_genimagegen", "read_mcp_resource")
    servers_class = _Servers
    permissions_class = _Permissions

    @property
    def home(self) -> Path:
        return absolute(settings.user_folder(os.environ))

    @property
    def _user_config(self) -> SettingsFile:
        return self.plan.settings(self.home / "config.toml")

    def settings_files(self, project: Path) -> list[Path]:
        return [folder / "config.toml" for folder in (self.home, self.folder(project))]

    def managed_settings(self) -> list[SettingsFile]:
        names = ("managed_config.toml", "requirements.toml")
        return self.plan.readable_settings(*(settings.MANAGED / name for name in names))

    def settings_in_force(self, start: Path) -> list[SettingsFile]:
        folders = dict.fromkeys((self.home, *map(self.folder, project_folders(start, None))))
        return [
            *self.plan.readable_settings(settings.MANAGED / "config.toml"),
            *(self.plan.settings(folder / "config.toml") for folder in folders),
            *self.managed_settings(),
        ]

    def trusts(self, folder: Path) -> bool:
        """Codex reads nothing in the .codex of a project that it does not trust."""
        for each in (folder, checkout_of(folder)):
            if level := self._user_config.get("projects", str(each), "trust_level"):
                return bool(level == "trusted")
        return False

    def hook_entries(self, command: str) -> dict[str, JsonObject]:
        handler = {"type": "command", "command": command, "timeout": HOOK_TIMEOUT}
        return {event: {"hooks": [handler | _HOOK_OPTIONS.get(event, {})]} for event in _EVENTS}

    def why_no_project_hooks(self) -> str | None:
        if main_checkout(self.plan.root):
            return "Codex reads no hooks from a linked worktree"
        if not self.trusts(self.plan.root):
            return "Codex does not trust this project, and trusting it would loosen Codex's sandbox"
        return None

    def reads_project_hooks(self, start: Path) -> bool:
        root, top = self.plan.root, checkout_of(start) or start
        return not main_checkout(start) and start.is_relative_to(root) and root.is_relative_to(top)

    def after_writing_hooks(self, path: Path, hooks: Sequence[Hook]) -> None:
        config = self._user_config
        trust = _HookTrust(config, path)
        for hook in hooks:
            if not trust.is_trusted(hook):
                trust.add(hook)
                self.plan.note(
                    f"Codex skips hooks that it does not trust, so {config.path} trusts these."
                )

    def after_removing_hooks(self, path: Path) -> list[Path]:
        trust = _HookTrust(self._user_config, path)
        trust.follow_removal(before=SettingsFile(path), after=self.plan.settings(path))
        return [self._user_config.path]

    def file_faults(self, path: Path, hooks: Sequence[Hook], start: Path) -> Iterator[Fault]:
        yield from super().file_faults(path, hooks, start)
        again, trust = self.init_advice(start), _HookTrust(self._user_config, path)
        if path != self.home_hooks_file and not self.trusts(self.plan.root):
            detail = "Codex does not trust this project, so skips its hooks"
            yield Fault("hooks_untrusted", detail, again)
        if untrusted := [hook.event for hook in hooks if not trust.is_trusted(hook)]:
            detail = f"Codex does not trust, and silently skips: {', '.join(untrusted)}"
            yield Fault("hooks_untrusted", detail, f"{again}, or trust them under /hooks in Codex.")
        if off := [hook.event for hook in hooks if trust.is_disabled(hook)]:
            detail = f"switched off in {self._user_config.path}: {', '.join(off)}"
            yield Fault("hooks_off", detail, "Switch them on under /hooks in Codex.")

    def switch_sandbox_off(self) -> None:
        root = self.plan.root
        if not self.trusts(root):
            project = str(checkout_of(root) or root)
            self._user_config.put(["projects", project, "trust_level"], "trusted")
        super().switch_sandbox_off()
