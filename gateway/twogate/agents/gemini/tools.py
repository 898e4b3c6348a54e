"""Gemini CLI's own tools."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from twogate.actions.files import Paths
from twogate.actions.searches.filters import GIT, ByName, Ripgrep
from twogate.agents.definitions import files_below, read_definitions, remote_actions, subagent_name
from twogate.agents.events import Event
from twogate.agents.gemini import settings
from twogate.agents.gemini.dialect import GREP_TOOLS
from twogate.agents.tools import (
    FILE_ARGUMENTS,
    FOLDER_ARGUMENTS,
    GLOB,
    LIST,
    AgentTool,
    connections,
    fetch_tool,
    grep_tool,
    inert_tools,
    resource_tool,
    shell_tool,
)
from twogate.model import Action

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]{0,30}://\S+")
_ENDING = re.compile(r"\*\.[\w{},]+\Z")


def _connections_in(texts: Iterable[str]) -> Iterator[Action]:
    """Gemini picks the URLs out of a text."""
    return connections(url.rstrip(".,;:!?)'\">") for text in texts for url in _URL.findall(text))


def _grep(event: Event) -> Ripgrep:
    # It uses ripgrep, git grep or grep, which agree only on a pattern for a name's ending.
    glob = event.text("tool_input", "include_pattern") or event.text("tool_input", "include")
    return Ripgrep(
        globs=(*_ENDING.findall(glob), "!.git"),
        hidden=True,
        ignore_files=() if event.arguments.get("no_ignore") else (GIT,),
        skips_secrets=True,
        remedy="give a `dir_path` or an `include_pattern` that leaves it out, such as '*.py'",
    )


def _many_files(event: Event) -> ByName:
    is_wide = event.arguments.get("useDefaultExcludes") is False
    skipped = () if is_wide else (".git", "node_modules")
    return ByName(skipped_folders=skipped, skips_secrets=True, can_leave_out=True)


def _subagent(event: Event, _: Paths) -> Iterator[Action]:
    name, user = subagent_name(event), settings.user_folder(event.env)
    folders = [Path(event.root, ".gemini/agents"), user / "agents"]
    files = files_below([*folders, *user.glob("extensions/*/agents")] if name else ())
    # One file can list several agents.
    entry = re.compile(rf"\bname[\"']? *: *[\"']?{re.escape(name)}(?![\w-])")
    found = [each for each in read_definitions(files) if entry.search(each.text)]
    return remote_actions(found, event.arguments.get("isolation"))


TOOLS = {
    "run_shell_command": shell_tool("command | description dir_path is_background delay_ms"),
    "read_file": AgentTool(
        "read", FILE_ARGUMENTS, "file_path | start_line end_line", like="read_file"
    ),
    "write_file": AgentTool("write", FILE_ARGUMENTS, "file_path content |"),
    "replace": AgentTool(
        "edit", FILE_ARGUMENTS, "file_path old_string new_string | instruction allow_multiple"
    ),
    "list_directory": LIST,
    "glob": GLOB,
    **dict.fromkeys(GREP_TOOLS, grep_tool(_grep)),
    "read_many_files": AgentTool(
        "search", FOLDER_ARGUMENTS, globs=("include", "paths"), search=_many_files, like="read_file"
    ),
    "web_fetch": fetch_tool(("prompt", "url"), "| prompt url", _connections_in),
    "google_web_search": AgentTool("call", signature="query |", like="web_search"),
    "activate_skill": AgentTool("call", signature="name |"),
    "invoke_agent": AgentTool("call", more_actions=_subagent),
    "read_mcp_resource": resource_tool(_connections_in),
    "save_memory": AgentTool("call"),
    "write_todos": AgentTool("inert"),
    **inert_tools("update_topic", "enter_plan_mode", "exit_plan_mode", "ask_user"),
    **inert_tools("list_background_processes", "read_background_output", "get_internal_docs"),
    **inert_tools("complete_task", "list_mcp_resources"),
    **inert_tools("tracker_create_task", "tracker_update_task", "tracker_get_task"),
    **inert_tools("tracker_list_tasks", "tracker_add_dependency", "tracker_visualize"),
}
