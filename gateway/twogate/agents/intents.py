"""Each agent's own tools, as actions, so that one policy gives one verdict in all of them."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote

from twogate.actions.argument_roles import MappedArguments
from twogate.actions.files import Paths
from twogate.actions.searches.search import distinct, removed
from twogate.actions.shell.command import command_actions
from twogate.agents import urls
from twogate.agents.claude import delegation
from twogate.agents.codex.patches import patch_actions, patch_in_command
from twogate.agents.definitions import files_below
from twogate.agents.events import Event
from twogate.agents.searches import glob_actions, opened_below
from twogate.config.settings import Settings
from twogate.entrances.hooks.scratch import stays_in_agent
from twogate.errors import InputError
from twogate.model import Action, Intent, Tool

Kind = Literal[
    "shell",
    "foreign_shell",
    "read",
    "write",
    "edit",
    "delete",
    "search",
    "patch",
    "fetch",
    "call",
    "inert",
]
"""A `call` has effects that are no file, host or command. An `inert` one has none outside."""


@dataclass(frozen=True)
class Use:
    kind: Kind
    keys: tuple[str, ...] = ()
    """The arguments that may hold its command, path or URL."""
    globs: tuple[str, ...] = ()
    further: Callable[[Event, Paths], Iterable[Action]] = lambda *_: ()
    """What else a `call` or an `inert` tool does, with these arguments."""
    keeps_prompt: bool = False
    """The agent knows more of its effects than a hook is told, so its own check stays."""


def _inert(*names: str) -> dict[str, Use]:
    return dict.fromkeys(names, Use("inert"))


def _discarding(event: Event, _: Paths) -> Iterator[Action]:
    if event.arguments.get("discard_changes") in (True, "true"):
        yield Action("opaque", {"why": "it deletes a worktree with its uncommitted work"})


_SUBAGENT = Use("call", further=delegation.subagent_actions)
_RESOURCE = Use("call", further=urls.resource_actions)
_SCHEDULE = Use("inert", further=delegation.schedule_actions)
_SHELL = Use("shell", ("command",))
_FILE = ("file_path", "path", "target_file", "absolute_path")
_FOLDER = ("path", "dir_path", "file_path", "target_directory")
_READ, _WRITE, _EDIT = Use("read", _FILE), Use("write", _FILE), Use("edit", _FILE)
_LIST = Use("search", _FOLDER)
_GLOB = Use("search", _FOLDER, ("pattern", "glob_pattern"))
_GREP = Use("search", _FOLDER, ("glob", "include", "include_pattern"))

USES: dict[str, dict[str, Use]] = {
    "claude": {
        "Bash": _SHELL,
        "Monitor": Use("shell", ("command",), further=urls.socket_actions),
        "PowerShell": Use("foreign_shell", ("command",)),
        "Read": _READ,
        "Write": _WRITE,
        "Edit": _EDIT,
        "MultiEdit": _EDIT,
        "Glob": _GLOB,
        "Grep": _GREP,
        "LS": _LIST,
        "WebFetch": Use("fetch", ("url",)),
        "NotebookEdit": Use("edit", ("notebook_path",)),
        "NotebookRead": Use("read", ("notebook_path",)),
        "LSP": Use("read", ("filePath",)),
        "Agent": _SUBAGENT,
        "Task": _SUBAGENT,
        "Skill": Use("call", further=delegation.skill_actions),
        "Workflow": Use("call", ("scriptPath",)),
        "SendMessage": Use("call", further=delegation.message_actions, keeps_prompt=True),
        "EnterWorktree": Use("call", ("path",), keeps_prompt=True),
        "ExitWorktree": Use("call", further=_discarding),
        "CronCreate": _SCHEDULE,
        "ScheduleWakeup": _SCHEDULE,
        "ReadMcpResourceTool": _RESOURCE,
        "ReadMcpResourceDirTool": _RESOURCE,
        "Artifact": Use("call", ("file_path",)),
        "Projects": Use("call", ("local_path",)),
        "SendUserFile": Use("call", ("files",)),
        **dict.fromkeys(("WebSearch", "PushNotification", "RemoteTrigger"), Use("call")),
        **_inert("CronList", "CronDelete", "ListMcpResourcesTool", "RefreshMcpTools"),
        **_inert("ReadNotifications", "ProposeGoal", "DeferredToolPlaceholder"),
        **_inert("ProposeSkills", "OfferChromeSetup", "ShowOnboardingRolePicker"),
        **_inert("TodoWrite", "TodoRead", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate"),
        **_inert("EnterPlanMode", "ExitPlanMode", "AskUserQuestion", "ToolSearch", "ListAgents"),
        **_inert("TaskOutput", "TaskStop", "BashOutput", "KillShell", "KillBash"),
        **_inert("ReportFindings", "StructuredOutput"),
    },
    "codex": {
        "Bash": _SHELL,
        "apply_patch": Use("patch", ("command",)),
        "view_image": _READ,
        "spawn_agent": Use("call"),
        "webrun": Use("call", further=urls.page_actions),
        "image_genimagegen": Use("call", ("referenced_image_paths",)),
        "read_mcp_resource": _RESOURCE,
        **_inert("request_user_input_async", "send_message_to_user_async", "sleep", "curr_time"),
        **_inert("create_goal", "update_goal"),
        **_inert("update_plan", "request_user_input", "tool_search", "list_agent_models"),
        **_inert("wait", "wait_agent", "list_agents", "close_agent", "interrupt_agent"),
        **_inert("send_input", "send_message", "followup_task", "resume_agent", "get_goal"),
        **_inert("list_mcp_resources", "list_mcp_resource_templates"),
    },
    "gemini": {
        "run_shell_command": _SHELL,
        "web_fetch": Use("fetch", ("prompt", "url")),
        "read_file": _READ,
        "write_file": _WRITE,
        "replace": _EDIT,
        "list_directory": _LIST,
        "glob": _GLOB,
        "grep_search": _GREP,
        "search_file_content": _GREP,
        "read_many_files": Use("search", _FOLDER, ("include", "paths")),
        **_inert("write_todos", "update_topic", "enter_plan_mode", "exit_plan_mode", "ask_user"),
        **_inert("list_background_processes", "read_background_output", "get_internal_docs"),
        "invoke_agent": _SUBAGENT,
        "read_mcp_resource": _RESOURCE,
        **dict.fromkeys(("google_web_search", "activate_skill"), Use("call")),
        **_inert("complete_task", "list_mcp_resources"),
        **_inert("tracker_create_task", "tracker_update_task", "tracker_get_task"),
        **_inert("tracker_list_tasks", "tracker_add_dependency", "tracker_visualize"),
    },
    "cursor": {
        "Shell": _SHELL,
        "Read": _READ,
        "Write": _WRITE,
        "Edit": _EDIT,
        "StrReplace": _EDIT,
        "Delete": Use("delete", _FILE),
        "Glob": _GLOB,
        "Grep": _GREP,
        "LS": _LIST,
        "WebFetch": Use("fetch", ("url",)),
        **_inert("TodoWrite", "AskQuestion", "CreatePlan", "SwitchMode"),
    },
}
_LISTS = ("include", "paths", "files", "referenced_image_paths")


def use_of(event: Event, tool: Tool) -> Use | None:
    use = USES[event.agent].get(tool.name) if tool.server is None else None
    command = event.arguments.get("command")
    if use and tool.name == "Monitor" and command is None:
        return Use("call", further=urls.socket_actions)
    if use and tool.name == "SendMessage" and delegation.is_own_subagent(event):
        return Use("inert")
    if use is _SHELL and event.agent == "codex" and patch_in_command(str(command)) is not None:
        return USES["codex"]["apply_patch"]
    return use


def shell_folder(event: Event) -> str:
    """Where the agent will start the command."""
    named = _texts(event, ("dir_path", "directory", "working_directory", "workdir"))
    return os.path.realpath(os.path.join(event.cwd, *named[:1]))


def intent_of(event: Event, tool: Tool, settings: Settings, paths: Paths) -> Intent:
    if server := settings.servers.get(tool.server or ""):
        mapped = MappedArguments(server, paths)
        bare = Tool(tool.name, {"name": tool.name, "inputSchema": {}}, tool.server)
        actions = distinct([Action("call"), *mapped.actions(bare, event.arguments)])
        return Intent(actions, frozenset(mapped.commands(bare)))
    use = use_of(event, tool)
    if use is None:
        return Intent((Action("call"),))
    texts, further = _texts(event, use.keys), distinct(use.further(event, paths))
    if use.kind == "inert" or (tool.name == "Monitor" and use.kind == "call"):
        return Intent(further or (Action("call"),), inert=use.kind == "inert" and not further)
    if use.kind == "call":
        reads = (paths.action("read", path) for text in texts for path in _spellings(event, text))
        return Intent(distinct([Action("call"), *reads, *further]))
    if not texts and use.kind != "search":
        raise InputError(f"{tool.name} needs the argument {use.keys[0]!r}, as text")
    if use.kind == "shell":
        actions = command_actions(texts[0], paths, shell_folder(event))
        return Intent((*actions, *further), frozenset(use.keys))
    if use.kind == "foreign_shell":
        opaque = Action("opaque", {"why": "only bash commands can be followed"})
        return Intent((opaque,), frozenset(use.keys))
    actions = distinct(_actions(event, use, texts, paths)) or (Action("call"),)
    return Intent(actions, inert=stays_in_agent(event, actions))


def _actions(event: Event, use: Use, texts: list[str], paths: Paths) -> Iterator[Action]:
    if use.kind == "patch":
        patch = patch_in_command(texts[0]) or texts[0]
        yield from patch_actions(patch, paths, event.text("workspace_cwd") or event.cwd)
        if event.payload.get("tool_target_is_remote"):
            yield Action("opaque", {"why": "the patch is for another machine"})
    elif use.kind == "fetch":
        yield from urls.connections(event, texts)
    else:
        for path in (each for text in texts or ["."] for each in _spellings(event, text)):
            if use.kind in ("read", "edit", "search"):
                read = paths.action("read", path)
                yield opened_below(event, read) if use.globs and use is not _GLOB else read
            if use.kind in ("write", "edit", "delete"):
                whole = use.kind == "delete" and os.path.isdir(path)
                write = paths.action("write", path, recursive=whole, removes=use.kind == "delete")
                yield removed(write)
            for glob in _texts(event, use.globs):
                yield from glob_actions(glob, path, paths, opens=use is not _GLOB)


def _spellings(event: Event, text: str) -> Iterable[str]:
    """Each file that the agent may take this for: they tidy a path before they open it."""
    texts = [text, text.strip()]
    if text.startswith("file://"):
        texts = [unquote(text.removeprefix("file://").removeprefix("localhost"))]
    elif event.agent == "gemini":
        texts += [unquote(text), text.removeprefix("@")]
    named = [os.path.join(event.cwd, os.path.expanduser(each)) for each in texts]
    is_edit = event.tool == "replace" and event.arguments.get("old_string") != ""
    if is_edit and not os.path.isabs(text) and not os.path.exists(named[0]):
        # Gemini then edits any file in the project whose path ends that way.
        endings = tuple("/" + each.replace("\\", "/") for each in texts)
        named += [file for file in files_below([event.root]) if file.endswith(endings)]
    return dict.fromkeys((*named, *map(os.path.normpath, named)))


def _texts(event: Event, keys: Iterable[str]) -> list[str]:
    texts: list[str] = []
    for key in keys:
        value = event.arguments.get(key)
        values = value if isinstance(value, list) and key in _LISTS else [value]
        if not all(isinstance(each, str | None) for each in values):
            raise InputError(f"the argument {key!r} of {event.tool} is not text")
        texts += filter(None, values)
    return texts
