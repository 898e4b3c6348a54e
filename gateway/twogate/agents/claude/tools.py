"""Claude Code's own tools."""

import re
from collections.abc import Iterator
from dataclasses import replace

from twogate.actions.files import Paths
from twogate.actions.searches.filters import Ripgrep
from twogate.agents.claude import delegation
from twogate.agents.events import Event
from twogate.agents.tools import (
    FILE_ARGUMENTS,
    GLOB,
    LIST,
    AgentTool,
    connections,
    fetch_tool,
    grep_tool,
    inert_tools,
    opaque,
    resource_tool,
    shell_tool,
    split_globs,
)
from twogate.model import Action


def _grep(event: Event) -> Ripgrep:
    globs = (*split_globs(event.text("tool_input", "glob")), "!.git")
    return Ripgrep(globs=globs, hidden=True, skips_secrets=True, can_leave_out=True)


def _web_socket(event: Event, _: Paths) -> Iterator[Action]:
    if event.arguments.get("ws") is not None:
        url = re.sub(r"^\s*ws", "http", event.text("tool_input", "ws", "url"), flags=re.I)
        yield from connections([url])


def _discarded_work(event: Event, _: Paths) -> Iterator[Action]:
    if event.is_set("discard_changes"):
        yield opaque("it deletes a worktree with its uncommitted work")


SOCKET_MONITOR = AgentTool("custom", more_actions=_web_socket)
"""`Monitor`, when it is given no command."""
_SUBAGENT = AgentTool("call", more_actions=delegation.subagent_actions)
_SCHEDULE = AgentTool("inert", more_actions=delegation.schedule_actions)

TOOLS = {
    "Bash": shell_tool("command | description timeout run_in_background dangerouslyDisableSandbox"),
    "Monitor": replace(shell_tool(), more_actions=_web_socket, in_background=True),
    "PowerShell": replace(shell_tool(), kind="foreign_shell"),
    "Read": AgentTool(
        "read", FILE_ARGUMENTS, "file_path | offset limit pages allow_large", like="read_file"
    ),
    "Write": AgentTool("write", FILE_ARGUMENTS, "file_path content |"),
    "Edit": AgentTool("edit", FILE_ARGUMENTS, "file_path old_string new_string | replace_all"),
    "MultiEdit": AgentTool("edit", FILE_ARGUMENTS, "file_path edits |"),
    "Glob": GLOB,
    "Grep": grep_tool(_grep),
    "LS": LIST,
    "WebFetch": fetch_tool(("url",), "url | prompt offset"),
    "WebSearch": AgentTool(
        "call", signature="query | allowed_domains blocked_domains", like="web_search"
    ),
    "NotebookEdit": AgentTool(
        "edit", ("notebook_path",), "notebook_path new_source | cell_id cell_type edit_mode"
    ),
    "NotebookRead": AgentTool("read", ("notebook_path",)),
    "LSP": AgentTool("read", ("filePath",)),
    "Agent": _SUBAGENT,
    "Task": _SUBAGENT,
    "Skill": AgentTool("call", signature="skill | args", more_actions=delegation.skill_actions),
    "Workflow": AgentTool("call", ("scriptPath",)),
    "SendMessage": AgentTool("call", more_actions=delegation.message_actions, keeps_prompt=True),
    "EnterWorktree": AgentTool("call", ("path",), keeps_prompt=True),
    "ExitWorktree": AgentTool("call", more_actions=_discarded_work),
    "CronCreate": _SCHEDULE,
    "ScheduleWakeup": _SCHEDULE,
    "ReadMcpResourceTool": resource_tool(),
    "ReadMcpResourceDirTool": replace(resource_tool(), like=None),
    "Artifact": AgentTool("call", ("file_path",)),
    "Projects": AgentTool("call", ("local_path",)),
    "SendUserFile": AgentTool("call", ("files",)),
    "PushNotification": AgentTool("call"),
    "RemoteTrigger": AgentTool("call"),
    "TodoWrite": AgentTool("inert"),
    "ExitPlanMode": AgentTool("inert"),
    **inert_tools("CronList", "CronDelete", "ListMcpResourcesTool", "RefreshMcpTools"),
    **inert_tools("ReadNotifications", "ProposeGoal", "DeferredToolPlaceholder"),
    **inert_tools("ProposeSkills", "OfferChromeSetup", "ShowOnboardingRolePicker"),
    **inert_tools("TodoRead", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate"),
    **inert_tools("EnterPlanMode", "AskUserQuestion", "ToolSearch", "ListAgents"),
    **inert_tools("TaskOutput", "TaskStop", "BashOutput", "KillShell", "KillBash"),
    **inert_tools("ReportFindings", "StructuredOutput"),
}
