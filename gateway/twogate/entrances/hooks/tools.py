"""Each agent's own tools, as actions, so that one policy gives one verdict in all of them."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote

from twogate.actions.calls import distinct
from twogate.actions.files import Paths
from twogate.actions.hosts import connect_action, parse_url
from twogate.actions.mapped import MappedArguments
from twogate.actions.shell import command_actions
from twogate.config.settings import Settings
from twogate.entrances.hooks.events import Event
from twogate.entrances.hooks.patches import patch_actions, patch_in_command
from twogate.entrances.hooks.scratch import stays_in_agent
from twogate.entrances.hooks.searches import glob_actions
from twogate.errors import InputError
from twogate.model import Action, Intent, Tool

Kind = Literal[
    "shell", "foreign_shell", "read", "write", "edit", "delete", "search", "patch", "fetch", "inert"
]


@dataclass(frozen=True)
class Use:
    kind: Kind
    keys: tuple[str, ...] = ()
    """The arguments that may hold its command, path or URL."""
    globs: tuple[str, ...] = ()


def _inert(*names: str) -> dict[str, Use]:
    return dict.fromkeys(names, Use("inert"))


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
        "Monitor": _SHELL,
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
        **_inert("CronList", "ListMcpResourcesTool"),
        **_inert("TodoWrite", "TodoRead", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate"),
        **_inert("EnterPlanMode", "ExitPlanMode", "AskUserQuestion", "ToolSearch", "ListAgents"),
        **_inert("TaskOutput", "TaskStop", "BashOutput", "KillShell", "KillBash"),
        **_inert("ReportFindings", "StructuredOutput", "ScheduleWakeup"),
    },
    "codex": {
        "Bash": _SHELL,
        "apply_patch": Use("patch", ("command",)),
        "view_image": _READ,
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
        **_inert("complete_task"),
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
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]{0,30}://\S+")


def use_of(event: Event, tool: Tool) -> Use | None:
    use = USES[event.agent].get(tool.name) if tool.server is None else None
    command = event.arguments.get("command")
    if tool.name == "Monitor" and command is None:  # it can also watch a socket
        return None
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
    if use is None or use.kind == "inert":
        return Intent((Action("call"),), inert=use is not None)
    texts = _texts(event, use.keys)
    if not texts and use.kind != "search":
        raise InputError(f"{tool.name} needs the argument {use.keys[0]!r}, as text")
    if use.kind == "shell":
        return Intent(command_actions(texts[0], paths, shell_folder(event)), frozenset(use.keys))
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
        yield from _connections(event, texts)
    else:
        for path in (each for text in texts or ["."] for each in _spellings(event, text)):
            if use.kind in ("read", "edit", "search"):
                yield paths.action("read", path)
            if use.kind in ("write", "edit", "delete"):
                whole = use.kind == "delete" and os.path.isdir(path)
                yield paths.action("write", path, recursive=whole, removes=use.kind == "delete")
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
    return dict.fromkeys((*named, *map(os.path.normpath, named)))


def _connections(event: Event, texts: list[str]) -> Iterator[Action]:
    if event.agent == "gemini":
        texts = [url.rstrip(".,;:!?)'\">") for text in texts for url in _URL.findall(text)]
    for url in texts:
        try:
            # The agents parse a URL as browsers do, for which a backslash ends the host.
            yield connect_action(parse_url(url.strip().replace("\\", "/")))
        except InputError:
            yield Action("opaque", {"why": "an address is not an http or https URL"})


def _texts(event: Event, keys: Iterable[str]) -> list[str]:
    texts: list[str] = []
    for key in keys:
        value = event.arguments.get(key)
        values = value if isinstance(value, list) and key in ("include", "paths") else [value]
        if not all(isinstance(each, str | None) for each in values):
            raise InputError(f"the argument {key!r} of {event.tool} is not text")
        texts += filter(None, values)
    return texts
