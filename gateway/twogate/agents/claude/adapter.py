"""The adapter for Claude Code, with its own tools."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePath
from typing import Any

from twogate.actions.files import Paths
from twogate.actions.searches.filters import Ripgrep
from twogate.agents.adapter import (
    AgentAdapter,
    SessionFolders,
    ending_with,
    is_inside,
    may_be_written,
)
from twogate.agents.claude import delegation, settings
from twogate.agents.definitions import files_below
from twogate.agents.events import Event
from twogate.agents.settings_files import (
    dig,
    first_setting,
    flag_values,
    list_at,
    members,
    process_argv,
    read_or_empty,
)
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
from twogate.formats import lenient_json
from twogate.model import Action, AgentSandbox, JsonObject, Status, Tool

_OPEN_NOTHING = {
    "enabled",
    "failIfUnavailable",
    "autoAllowBashIfSandboxed",
    "allowUnsandboxedCommands",
}
_PROMPTING_MODES = ("", "default", "manual", "acceptEdits", "plan", "auto")
_ATTENDED = ("", "cli", "claude-vscode", "claude-desktop")
"""Ways to start Claude Code in which it shows its prompts itself. An SDK's host need not."""
_ANSWERS = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "rg"), "no match"),
    **dict.fromkeys(("test", "["), "the condition is false"),
    "diff": "the files differ",
    "find": "some paths could not be searched",
}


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


_SOCKET_MONITOR = AgentTool("custom", more_actions=_web_socket)
"""`Monitor`, when it is given no command."""
_SUBAGENT = AgentTool("call", more_actions=delegation.subagent_actions)
_SCHEDULE = AgentTool("inert", more_actions=delegation.schedule_actions)

_TOOLS = {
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


class Adapter(AgentAdapter):
    tools = _TOOLS
    keeps_folder = True
    takes_other_paths = True
    allow_skips_rules = True
    instruction_names = ("CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md", "AGENTS.md")

    rule_verdicts = staticmethod(settings.verdicts)

    def command_line(self, env: Mapping[str, str], hook_pid: int) -> Sequence[str]:
        with contextlib.suppress(OSError, ValueError):
            return process_argv(int(env.get("CLAUDE_PID", "")))
        return ()

    def own_tool(self, event: Event, tool: Tool) -> AgentTool | None:
        own = super().own_tool(event, tool)
        if own and tool.name == "Monitor" and event.arguments.get("command") is None:
            return _SOCKET_MONITOR
        if own and tool.name == "SendMessage" and delegation.is_own_subagent(event):
            return AgentTool("inert")
        return own

    def is_scratch_file(self, event: Event, path: PurePath, *, writes: bool) -> bool:
        user, session = settings.user_folder(event.env), event.caller.session_id
        if is_inside(path, map(Path, self.session_folders(event).write)):
            return True
        if writes:
            return path.suffix == ".md" and is_inside(path, [user / "plans"])
        if path.match("claude*/*/*/tasks/*.output") and path.parts[-3] == session:
            return True
        folders = [user / "plans", user / "skills", *settings.additional_folders(event)]
        if transcript := event.text("transcript_path"):
            folders += [Path(transcript).parent / name for name in (session, "memory")]
        return is_inside(path, folders)

    def session_folders(self, event: Event) -> SessionFolders:
        """It reads a task's output with no hook, so a command must not put a link there."""
        folders = list(_temporary_folders(event))
        return SessionFolders(
            [f"{each}/tasks" for each in folders], [f"{each}/scratchpad" for each in folders]
        )

    def mcp_servers(self, event: Event) -> Iterable[tuple[str, Any]]:
        user = read_or_empty(settings.private_file(event.env))
        project = read_or_empty(Path(event.root, ".mcp.json"))
        return members([user, dig(user, "projects", event.root), project], "mcpServers")

    def server_entries(self, event: Event, server: str) -> list[Any]:
        is_from_command_line = event.text("mcp_server", "source") == "dynamic"
        return [] if is_from_command_line else super().server_entries(event, server)

    def has_own_sandbox(self, event: Event) -> bool:
        return first_setting(settings.in_force(event), "sandbox", "enabled") is True

    def known_sandbox(self, event: Event, paths: Paths) -> AgentSandbox | None:
        """Unless told otherwise, it goes on without a sandbox that cannot start."""
        files = settings.in_force(event)
        given = {key for key, value in members(files, "sandbox") if value}
        is_certain = first_setting(files, "sandbox", "failIfUnavailable") is True
        may_leave = "excludedCommands" in given or event.arguments.get("dangerouslyDisableSandbox")
        if event.tool != "Bash" or may_leave or not is_certain:
            return None
        # Its rules for WebFetch and Edit open its sandbox too.
        rules = (str(rule) for file in files for rule in list_at(file, "permissions", "allow"))
        is_opened = any(rule.startswith(("WebFetch(", "Edit(/", "Edit(~")) for rule in rules)
        added = (list_at(file, "permissions", "additionalDirectories") for file in files)
        roots = (event.root, *flag_values(event.argv, "--add-dir"), *chain(*added))
        keeps_files = all(may_be_written(os.path.expanduser(str(root))) for root in roots)
        return AgentSandbox(event.agent, given <= _OPEN_NOTHING and keeps_files and not is_opened)

    def meaning_of_status(self, command: str, status: int) -> str | None:
        """Claude Code knows some programs by name, and would now see only the wrapper's."""
        return meaning_of_status_one(command) if status == 1 else None

    def can_prompt(self, event: Event) -> bool:
        if event.text("permission_mode") not in _PROMPTING_MODES:
            return False
        entrypoint = event.env.get("CLAUDE_CODE_ENTRYPOINT", "")
        # `claude -p` denies whatever it would prompt for, unless the user names a tool that asks.
        has_tool = any(flag_values(event.argv, "--permission-prompt-tool"))
        is_relayed = entrypoint == "sdk-cli" and has_tool
        return (is_relayed or entrypoint in _ATTENDED) and not _hook_may_answer(event)

    def needs_own_prompt(self, event: Event) -> bool:
        leaves_sandbox = bool(event.arguments.get("dangerouslyDisableSandbox"))
        return leaves_sandbox and self.has_own_sandbox(event)

    def instruction_files(self, folder: Path) -> Iterator[str]:
        yield from super().instruction_files(folder)
        yield from (f for f in files_below([folder / ".claude/rules"]) if f.endswith(".md"))

    def filterable_folder(self, event: Event) -> str | None:
        if event.tool != "Grep":
            return None
        return os.path.join(event.cwd, os.path.expanduser(event.text("tool_input", "path").strip()))

    def leaving_out(self, arguments: JsonObject, globs: Sequence[str]) -> JsonObject:
        # For ripgrep, the last glob that matches decides.
        words = [str(arguments.get("glob") or ""), *(f"!{glob}" for glob in globs)]
        return arguments | {"glob": " ".join(words).strip()}

    def command_ending(self, event: Event, text: str) -> tuple[Status, int | None]:
        """This event means status 0, unless Claude Code took another status for a success."""
        response = lenient_json.loads(text.encode())
        if dig(response, "backgroundTaskId"):
            return ending_with(None)
        doubts = (dig(response, key) for key in ("interrupted", "returnCodeInterpretation"))
        return Status.OK, 0 if isinstance(response, dict) and not any(doubts) else None


def _temporary_folders(event: Event) -> Iterator[str]:
    """Yield the session's folder in /tmp, or wherever Claude Code was told to keep it."""
    session, transcript = event.caller.session_id, event.text("transcript_path")
    if sys.platform != "linux" or not re.fullmatch(r"[\w-]+", session):
        return
    bases = (event.env.get("CLAUDE_CODE_TMPDIR"), event.env.get("TMPDIR"), "/tmp")
    projects = {re.sub(r"[^A-Za-z0-9]", "-", event.root), Path(transcript).parent.name} - {""}
    for base in dict.fromkeys(os.path.realpath(each) for each in bases if each):
        for project in sorted(projects):
            folder = f"{base}/claude-{os.getuid()}/{project}/{session}"
            with contextlib.suppress(OSError):
                # Anyone can make a folder or a link in /tmp.
                places = (folder, f"{folder}/tasks", f"{folder}/scratchpad")
                is_own = os.stat(folder).st_uid == os.getuid()
                if is_own and all(os.path.realpath(each) == each for each in places):
                    yield folder


def _hook_may_answer(event: Event) -> bool:
    """Another hook can say yes in the user's place, and Twogate would never learn of it."""
    subagent = event.text("agent_type")
    for definition in delegation.subagents_named(event, subagent) if subagent else ():
        if "PermissionRequest" in (definition.field("hooks") or ""):
            return True
    holders = settings.in_force(event)
    for folder in settings.plugin_folders(event):
        own = dig(read_or_empty(folder / ".claude-plugin/plugin.json"), "hooks")
        for each in (*(own if isinstance(own, list) else [own]), "hooks/hooks.json"):
            is_file = isinstance(each, str)
            holders += [read_or_empty(folder / each)] if is_file else [each, {"hooks": each}]
    groups = (group for each in holders for group in list_at(each, "hooks", "PermissionRequest"))
    matching = (group for group in groups if _may_match(dig(group, "matcher"), event.tool))
    # Claude Code does not wait for an asynchronous one, such as a notification.
    hooks = (hook for group in matching for hook in list_at(group, "hooks"))
    return any(dig(hook, "async") is not True for hook in hooks)


def _may_match(matcher: Any, tool: str) -> bool:
    """Only a plain list of other tools' names is sure to leave this one out."""
    if not isinstance(matcher, str) or not re.fullmatch(r"[\w|]+", matcher):
        return True
    return tool in matcher.split("|")


def meaning_of_status_one(command: str) -> str | None:
    """Return what 1 means, if the last program gives it as an answer and no other could have."""
    words = shlex.shlex(command.strip().replace("\n", " ; "), posix=True, punctuation_chars=True)
    words.whitespace_split, words.commenters = True, ""
    programs = [""]
    try:
        for word in words:
            if word == ";":
                programs = [""]
            elif word in ("|", "||", "|&"):
                programs[-1] = ""
            elif word == "&&":
                programs.append("")
            else:
                programs[-1] = programs[-1] or os.path.basename(word)
    except ValueError:
        return None
    if re.search(r"\b(pipefail|errexit|exit|set -\w*e)", command):
        return None
    return _ANSWERS.get(programs[-1]) if set(programs[:-1]) <= {"cd"} else None
