"""The agents' own tools, which a policy meets through hooks."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from twogate.config.settings import BUILTIN_TOOLS, Settings
from twogate.errors import ConfigError
from twogate.formats.text import read_text
from twogate.model import JsonObject, Tool
from twogate.tools.upstream.relay import SCHEMAS

SHELLS = ("run_shell_command", "Bash", "Monitor", "PowerShell", "Shell")

# Each tool's required arguments, then its optional ones. None where they are not known.
TOOLS: dict[str, dict[str, str | None]] = {
    "claude": {
        "Bash": "command | description timeout run_in_background dangerouslyDisableSandbox",
        "Read": "file_path | offset limit pages allow_large",
        "Write": "file_path content |",
        "Edit": "file_path old_string new_string | replace_all",
        "MultiEdit": "file_path edits |",
        "NotebookEdit": "notebook_path new_source | cell_id cell_type edit_mode",
        "WebFetch": "url | prompt offset",
        "WebSearch": "query | allowed_domains blocked_domains",
        "Skill": "skill | args",
        **dict.fromkeys(("Monitor", "PowerShell", "Glob", "Grep", "LS", "NotebookRead")),
        **dict.fromkeys(("Agent", "Task", "Workflow", "TodoWrite", "ExitPlanMode", "LSP")),
        **dict.fromkeys(("SendMessage", "EnterWorktree", "ExitWorktree", "PushNotification")),
        **dict.fromkeys(("CronCreate", "ScheduleWakeup", "RemoteTrigger", "SendUserFile")),
        **dict.fromkeys(("ReadMcpResourceTool", "ReadMcpResourceDirTool", "Artifact", "Projects")),
    },
    "codex": {
        "Bash": "command | description",
        "apply_patch": "command |",
        **dict.fromkeys(("view_image", "update_plan", "spawn_agent", "read_mcp_resource")),
        **dict.fromkeys(("webrun", "image_genimagegen")),
    },
    "gemini": {
        "run_shell_command": "command | description dir_path is_background delay_ms",
        "read_file": "file_path | start_line end_line",
        "write_file": "file_path content |",
        "replace": "file_path old_string new_string | instruction allow_multiple",
        "web_fetch": "| prompt url",
        "google_web_search": "query |",
        "activate_skill": "name |",
        **dict.fromkeys(("glob", "grep_search", "search_file_content", "list_directory")),
        **dict.fromkeys(("read_many_files", "invoke_agent", "write_todos", "save_memory")),
        "read_mcp_resource": None,
    },
    "cursor": {
        "Shell": "command | working_directory",
        **dict.fromkeys(("Read", "Write", "Edit", "StrReplace", "Delete", "Glob", "Grep", "LS")),
        **dict.fromkeys(("Task", "WebFetch")),
    },
}
_HOOK_FILES = {
    "claude": (".claude/settings.local.json", ".claude/settings.json"),
    "codex": (".codex/hooks.json",),
    "gemini": (".gemini/settings.json",),
    "cursor": (".cursor/hooks.json",),
}


def with_agents_tools(
    tools: Sequence[Tool], settings: Settings, sources: Sequence[str]
) -> list[Tool]:
    """Adds the tools that a rule names. An agent that is hooked up brings all with known arguments.

    Gemini shares names with Twogate's own tools, and has those only if it is hooked up.
    """
    spelt = {word for source in sources for word in re.findall(r'["`](\w+)["`]', source)}
    merged = {tool.name: tool for tool in tools}
    for agent, own in TOOLS.items():
        is_hooked = _is_hooked(agent, settings)
        for name, arguments in own.items():
            is_shared = name in BUILTIN_TOOLS or any(tool.name == name for tool in tools)
            is_other = arguments is None and name in merged and not is_hooked
            if (is_hooked and arguments) or (name in spelt and not (is_shared or is_other)):
                merged[name] = _with_schema(merged.get(name), name, _schema(arguments))
    for name, schema in SCHEMAS.items():
        if settings.servers and any(name in source for source in sources):
            merged[name] = _with_schema(None, name, schema)
    return list(merged.values())


def _with_schema(known: Tool | None, name: str, schema: JsonObject) -> Tool:
    if known is None:
        return Tool(name, {"name": name, "inputSchema": schema})
    either = {"anyOf": [known.definition["inputSchema"], schema]}
    return replace(known, definition=known.definition | {"inputSchema": either})


def _schema(arguments: str | None) -> JsonObject:
    if arguments is None:
        return {"type": "object", "additionalProperties": True}
    required, optional = (part.split() for part in arguments.split("|"))
    anything = {"additionalProperties": True}
    properties = dict.fromkeys((*required, *optional), anything)
    return {"type": "object", "properties": properties, "required": required}


def _is_hooked(agent: str, settings: Settings) -> bool:
    for file in (
        at / name for at in (settings.workspace, Path.home()) for name in _HOOK_FILES[agent]
    ):
        try:
            if re.search(rf"twogate\S* hook {agent}\b", read_text(file)):
                return True
        except ConfigError:
            continue
    return False
