"""What an agent's own set-up means for a call: its sandbox, folders, plugins and hooks."""

import contextlib
import json
import mmap
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from twogate.agents.claude import rules
from twogate.agents.events import Event
from twogate.agents.launch_flags import flag_values
from twogate.agents.registration import is_twogate_hook
from twogate.agents.settings_files import dig, home, json_settings, loaded
from twogate.errors import ConfigError

_FULL_ACCESS = "danger-full-access"
_SHELLS = ("bash", "sh", "zsh", "dash")
_SYSTEM_FOLDERS = ("", "/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin")


def read(path: Path) -> Any:
    """Nothing, for a file that does not load: the agent cannot have used it either."""
    with contextlib.suppress(ConfigError):
        return loaded(path, tomllib.loads if path.suffix == ".toml" else json_settings)
    return {}


def settings_of(event: Event) -> list[Any]:
    """The agent's settings files, the one that prevails first."""
    env, project = event.env, Path(event.root)
    if event.agent == "claude":
        return [_read_source(source) for source, _ in rules.sources(project, env, event.argv)]
    if event.agent == "codex":
        user = Path(env.get("CODEX_HOME") or home(env) / ".codex")
        files = [project / ".codex/config.toml", user / "config.toml"]
    elif event.agent == "gemini":
        user = Path(env.get("GEMINI_CLI_HOME") or home(env)) / ".gemini"
        files = [Path("/etc/gemini-cli"), project / ".gemini", user]
        files = [folder / "settings.json" for folder in files]
    else:
        files = [project / ".cursor/cli.json", home(env) / ".cursor/cli-config.json"]
    return [read(file) for file in files]


def _read_source(source: Path | str) -> Any:
    if isinstance(source, Path):
        return read(source)
    with contextlib.suppress(ValueError, RecursionError):
        return json_settings(source)
    return {}


def _setting(event: Event, *keys: str) -> Any:
    values = (dig(settings, *keys) for settings in settings_of(event))
    return next((value for value in values if value is not None), None)


def additional_folders(event: Event) -> Iterator[Path]:
    """Those that the user has opened to Claude Code, beside the project."""
    lists = [dig(each, "permissions", "additionalDirectories") for each in settings_of(event)]
    for named in (*lists, list(flag_values(event.argv, "--add-dir", many=True))):
        for name in named if isinstance(named, list) else ():
            if isinstance(name, str) and name and "\0" not in name:
                in_home = name.partition("/")[0] == "~"
                yield home(event.env) / name[2:] if in_home else Path(event.root, name)


def plugin_folders(event: Event) -> Iterator[Path]:
    """Those of Claude Code's plugins that are not switched off."""
    yield from (Path(event.root, name) for name in flag_values(event.argv, "--plugin-dir"))
    listing = read(rules.user_folder(event.env) / "plugins/installed_plugins.json")
    plugins, every = dig(listing, "plugins"), settings_of(event)
    for name, installs in plugins.items() if isinstance(plugins, dict) else ():
        choices = (dig(settings, "enabledPlugins", name) for settings in every)
        if next((choice for choice in choices if choice is not None), True):
            for install in installs if isinstance(installs, list) else [installs]:
                if isinstance(folder := dig(install, "installPath"), str):
                    yield Path(folder)


def runs_skill_commands(event: Event) -> bool:
    return _setting(event, "disableSkillShellExecution") is not True


def has_own_sandbox(event: Event) -> bool:
    """Whether the agent will confine this command itself, which would cut the wrapper off."""
    if event.agent == "claude":
        return _setting(event, "sandbox", "enabled") is True
    if event.agent == "codex":
        turn = next(transcript(event, '"turn_context"', "turn_context"), None)
        mode = dig(turn, "sandbox_policy", "type") or _setting(event, "sandbox_mode")
        return bool(mode != _FULL_ACCESS)
    if event.agent == "gemini":
        if event.env.get("SANDBOX") or _setting(event, "security", "toolSandboxing"):
            return True
        if chosen := event.env.get("GEMINI_SANDBOX"):
            return chosen.lower() not in ("0", "false")
        chosen = _setting(event, "tools", "sandbox")
        return bool(chosen.get("enabled") if isinstance(chosen, dict) else chosen)
    return event.payload.get("sandbox") is True or _setting(event, "sandbox", "mode") == "enabled"


def unknown_shell(event: Event) -> str | None:
    """A program that Codex's model chose as the shell. It would run before any wrapper does."""
    if event.agent != "codex" or not event.call_id:
        return None
    for item in transcript(event, json.dumps(event.call_id), "response_item"):
        if dig(item, "type") == "function_call" and item.get("call_id") == event.call_id:
            with contextlib.suppress(ValueError, TypeError):
                shell = dig(json.loads(item.get("arguments")), "shell") or "bash"
                folder, name = os.path.split(shell)
                return None if name in _SHELLS and folder in _SYSTEM_FOLDERS else str(shell)
    return None


def transcript(event: Event, needle: str, kind: str) -> Iterator[Any]:
    """Codex's records of this kind that hold `needle`, newest first."""
    path = event.text("transcript_path")
    if not os.path.isfile(path):
        return
    with (
        contextlib.suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text,
    ):
        start = len(text)
        while (at := text.rfind(needle.encode(), 0, start)) >= 0:
            start = text.rfind(b"\n", 0, at) + 1
            text.seek(start)
            with contextlib.suppress(ValueError):
                if dig(record := json.loads(text.readline()), "type") == kind:
                    yield record.get("payload")


def cursor_calls(event: Event, name: str) -> bool:
    """Whether Cursor's own settings call Twogate on this event."""
    for folder in (Path(event.root), home(event.env)):
        entries = dig(read(folder / ".cursor/hooks.json"), "hooks", name)
        for entry in entries if isinstance(entries, list) else ():
            if is_twogate_hook(str(dig(entry, "command"))):
                return True
    return False
