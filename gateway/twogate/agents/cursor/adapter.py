"""The adapter for Cursor, with its own tools."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from twogate.actions.repository import checkout_root
from twogate.actions.searches.filters import GIT, RIPGREP, Ignores, Ripgrep
from twogate.agents.adapter import UNNAMED_SERVER, AgentAdapter, ending_with
from twogate.agents.cursor import Facts, settings
from twogate.agents.events import Event
from twogate.agents.registration import is_twogate_hook
from twogate.agents.settings_files import dig, first_setting, list_at, members
from twogate.agents.tools import (
    FILE_ARGUMENTS,
    GLOB,
    LIST,
    AgentTool,
    fetch_tool,
    grep_tool,
    inert_tools,
    shell_tool,
)
from twogate.config.settings import Limits, Settings
from twogate.feedback.masks import masks_in_file
from twogate.formats import lenient_json, strict_json
from twogate.model import JsonObject, Status, Tool

# Its narrower events, as the tool and the argument that they stand for.
_NARROW_EVENTS = {
    "beforeShellExecution": ("Shell", "command"),
    "beforeReadFile": ("Read", "file_path"),
}


def _grep(event: Event) -> Ripgrep:
    """Its hooks cannot be relied on to change a search or its result, so no file is left out."""
    return Ripgrep(
        globs=(*filter(None, [event.text("tool_input", "glob")]), "!.git"),
        types=tuple(filter(None, [event.text("tool_input", "type")])),
        hidden=True,
        ignore_files=(*Facts.ignore_files, *RIPGREP),
        remedy="give a `path` or a `glob` that leaves it out, such as '*.py'",
    )


_TOOLS = {
    "Shell": shell_tool("command | working_directory"),
    "Read": AgentTool("read", FILE_ARGUMENTS, like="read_file"),
    "Write": AgentTool("write", FILE_ARGUMENTS),
    "Edit": AgentTool("edit", FILE_ARGUMENTS),
    "StrReplace": AgentTool("edit", FILE_ARGUMENTS),
    "Delete": AgentTool("delete", FILE_ARGUMENTS),
    "Glob": GLOB,
    "Grep": grep_tool(_grep),
    "LS": LIST,
    "WebFetch": fetch_tool(("url",)),
    "Task": AgentTool("call"),
    **inert_tools("TodoWrite", "AskQuestion", "CreatePlan", "SwitchMode"),
}


class Adapter(AgentAdapter):
    """Its prompt is never used: some of its modes skip it, and a hook is not told the mode."""

    session_fields = ("conversation_id", "session_id")
    tools = _TOOLS
    keeps_folder = True
    sandbox_can_be_replaced = False

    rule_verdicts = staticmethod(settings.verdicts)

    def usual_call(self, event: Event, limits: Limits) -> JsonObject:
        payload = event.payload
        if event.name in _NARROW_EVENTS:
            tool, key = _NARROW_EVENTS[event.name]
            return {"tool_name": tool, "tool_input": {key: payload.get(key)}}
        if isinstance(text := payload.get("tool_input"), str):
            arguments = strict_json.parse(text or "{}", limits.request, limits.depth)
            return payload | {"tool_input": arguments}
        return payload

    def is_reported_again(self, event: Event) -> bool:
        """Only `beforeMCPExecution` names the server."""
        is_early = event.name != "beforeMCPExecution"
        return is_early and _is_mcp(event) and _calls_twogate(event, "beforeMCPExecution")

    def is_follow_up(self, event: Event) -> bool:
        return event.name == "beforeShellExecution"

    def has_own_hooks(self, event: Event) -> bool:
        return _calls_twogate(event, "preToolUse")

    def was_interrupted(self, event: Event) -> bool:
        return event.text("status") in ("aborted", "error")

    def called_tool(self, event: Event, settings: Settings) -> Tool:
        name = event.tool.removeprefix("MCP:")
        if event.name == "beforeMCPExecution":
            return Tool(name, {"name": name}, event.text("mcp_server_name") or UNNAMED_SERVER)
        if _is_mcp(event):
            return Tool(name, {"name": name}, UNNAMED_SERVER)
        return super().called_tool(event, settings)

    def mcp_servers(self, event: Event) -> Iterable[tuple[str, Any]]:
        return members(settings.in_project_and_home(event, "mcp.json"), "mcpServers")

    def server_entries(self, event: Event, server: str) -> list[Any]:
        if url := event.payload.get("url"):
            return [{"url": url}]
        return super().server_entries(event, server)

    def has_own_sandbox(self, event: Event) -> bool:
        if event.payload.get("sandbox") is True:
            return True
        return bool(first_setting(settings.in_force(event), "sandbox", "mode") == "enabled")

    def unmaskable_read(self, event: Event, settings: Settings) -> str | None:
        """Cursor lets no hook change what its own tool returns."""
        own, handler = self.tools.get(event.tool), settings.replacing_handler(event.tool)
        if handler and own and own.kind in ("read", "search", "fetch"):
            return (
                f"Handler '{handler.name}' must check this tool's result, and cannot replace it. "
                "Use a shell command such as `cat`, `grep` or `curl`."
            )
        if event.tool != "Read":
            return None
        path = next(filter(None, (event.text("tool_input", key) for key in FILE_ARGUMENTS)), "")
        path = os.path.realpath(os.path.join(event.cwd, os.path.expanduser(path)))
        # Its edits read through this tool too, so a denial would leave a test fixture uneditable.
        is_shared = _is_shared(path, str(settings.workspace))
        if not (masks := masks_in_file(path, settings.mask.results, only_given=is_shared)):
            return None
        return (
            f"This file holds a secret or personal data, {min(masks)}, which cannot be masked "
            "in this tool's result. Read it with a shell command such as `cat`, whose output is "
            "masked."
        )

    def command_ending(self, event: Event, text: str) -> tuple[Status, int | None]:
        return ending_with(dig(lenient_json.loads(text.encode()), "exitCode"))

    def replaceable_result(self, event: Event) -> Any:
        if event.name != "postToolUse" or not _is_mcp(event):
            return None
        if isinstance(output := event.payload.get("tool_output"), str):
            return lenient_json.loads(output.encode(errors="replace")) or output
        return output


def _is_mcp(event: Event) -> bool:
    return event.tool.startswith("MCP:")


def _calls_twogate(event: Event, name: str) -> bool:
    """Whether Cursor's own settings call Twogate on the event of this name."""
    files = settings.in_project_and_home(event, "hooks.json")
    hooks = (hook for file in files for hook in list_at(file, "hooks", name))
    return any(is_twogate_hook(str(dig(hook, "command"))) for hook in hooks)


def _is_shared(path: str, workspace: str) -> bool:
    """A file of the project that git does not ignore is meant for others to read."""
    if not (file := Path(path)).is_relative_to(workspace):
        return False
    relative = file.relative_to(workspace)
    ignores = Ignores((GIT,), checkout_root(workspace) or workspace)
    return ".git" not in relative.parts and not any(
        ignores.is_ignored(os.path.join(workspace, each), is_folder=each != relative)
        for each in (relative, *relative.parents[:-1])
    )
