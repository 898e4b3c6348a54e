"""The adapter for Gemini CLI, with its own tools."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

from twogate.actions.files import Paths
from twogate.actions.searches.filters import GIT, ByName, Ripgrep
from twogate.agents.adapter import EXIT_CODE, AgentAdapter, SessionFolders, ending_with, is_inside
from twogate.agents.definitions import files_below, read_definitions, remote_actions, subagent_name
from twogate.agents.events import Event
from twogate.agents.gemini import settings
from twogate.agents.gemini.dialect import GREP_TOOLS
from twogate.agents.settings_files import (
    dig,
    first_setting,
    list_at,
    members,
    parent_pid,
    process_argv,
)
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
from twogate.config.settings import Settings
from twogate.model import Action, AgentSandbox, JsonObject, Status, Tool

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]{0,30}://\S+")
_ENDING = re.compile(r"\*\.[\w{},]+\Z")
_MOST_ANCESTORS = 8
_OWN_RECORDS = re.compile(
    r"chats|logs(\.json)?|memory|plans|tasks|tracker|checkpoint.*|shell_history|tool-outputs|otel"
)
_KILLED = re.compile(r"^(Signal: |Command was .*cancelled)", re.M)
_GOES_ON = re.compile(r"^Command (moved to|is running in)", re.M)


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


_TOOLS = {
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


class Adapter(AgentAdapter):
    """Its prompt is never used, since a headless Gemini hangs on a hook's `ask`."""

    tools = _TOOLS
    instruction_names = ("GEMINI.md",)

    rule_verdicts = staticmethod(settings.verdicts)

    def command_line(self, env: Mapping[str, str], hook_pid: int) -> Sequence[str]:
        pid = hook_pid
        with contextlib.suppress(OSError, ValueError):
            for _ in range(_MOST_ANCESTORS if pid else 0):
                argv = process_argv(pid := parent_pid(pid))
                script = next((word for word in argv[1:] if not word.startswith("-")), "")
                if any(Path(word).stem == "gemini" for word in (argv[0], script)):
                    return argv
        return ()

    def called_tool(self, event: Event, settings: Settings) -> Tool:
        if server := event.text("mcp_context", "server_name"):
            name = event.text("mcp_context", "tool_name") or event.tool
            return Tool(name, {"name": name}, server)
        return super().called_tool(event, settings)

    def path_spellings(self, event: Event, text: str) -> Iterable[str]:
        return unquote(text), text.removeprefix("@")

    def guessed_files(self, event: Event, text: str, spellings: Sequence[str]) -> Iterable[str]:
        """If the path to edit does not exist, Gemini takes any file whose path ends that way."""
        is_edit = event.tool == "replace" and event.arguments.get("old_string") != ""
        if not is_edit or os.path.isabs(text):
            return ()
        endings = tuple("/" + each.replace("\\", "/") for each in spellings)
        return (file for file in files_below([event.root]) if file.endswith(endings))

    def is_scratch_file(self, event: Event, path: PurePath, *, writes: bool) -> bool:
        folders = [Path(plans)] if (plans := event.env.get("GEMINI_PLANS_DIR")) else []
        if writes:
            return path.suffix == ".md" and is_inside(path, folders)
        if transcript := event.text("transcript_path"):
            folders.append(Path(transcript).parent.parent / "tool-outputs")
        return is_inside(path, folders)

    def session_folders(self, event: Event) -> SessionFolders:
        """It tells its model to keep temporary files beside its chats, which commands never see."""
        chats = Path(event.text("transcript_path")).parent
        is_usual = chats.is_absolute() and chats.match("tmp/*/chats")
        return SessionFolders(temporary=[str(chats.parent)] if is_usual else ())

    def is_own_record(self, event: Event, path: PurePath) -> bool:
        for folder in map(os.path.realpath, self.session_folders(event).temporary):
            for name in path.relative_to(folder).parts[:1] if path.is_relative_to(folder) else ():
                return name == event.caller.session_id or bool(_OWN_RECORDS.fullmatch(name))
        return False

    def mcp_servers(self, event: Event) -> Iterable[tuple[str, Any]]:
        return members(settings.in_force(event), "mcpServers")

    def server_entries(self, event: Event, server: str) -> list[Any]:
        stated = event.payload.get("mcp_context")
        if dig(stated, "command") is not None or dig(stated, "url"):
            return [stated]
        return super().server_entries(event, server)

    def has_own_sandbox(self, event: Event) -> bool:
        files = settings.in_force(event)
        if event.env.get("SANDBOX") or first_setting(files, "security", "toolSandboxing"):
            return True
        if chosen := event.env.get("GEMINI_SANDBOX"):
            return chosen.lower() not in ("0", "false")
        sandbox = first_setting(files, "tools", "sandbox")
        return bool(sandbox.get("enabled") if isinstance(sandbox, dict) else sandbox)

    def known_sandbox(self, event: Event, paths: Paths) -> AgentSandbox | None:
        """It sets this variable inside its container, which has the network."""
        return AgentSandbox(event.agent, is_closed=False) if event.env.get("SANDBOX") else None

    def filterable_folder(self, event: Event) -> str | None:
        return event.cwd if event.tool == "read_many_files" else None

    def leaving_out(self, arguments: JsonObject, globs: Sequence[str]) -> JsonObject:
        excluded = list_at(arguments, "exclude")
        return arguments | {"exclude": [*excluded, *globs, *(f"{glob}/**" for glob in globs)]}

    def result_without_secrets(self, event: Event, paths: Paths) -> str | None:
        """Its grep takes one glob, whose syntax depends on the program that it searches with."""
        if event.tool not in GREP_TOOLS:
            return None
        folder = os.path.join(event.cwd, event.text("tool_input", "dir_path"))
        # With several workspace folders, a file's label is not its path from any of them.
        matches = dig(event.payload, "tool_response", "returnDisplay", "matches")
        places = {(dig(each, "filePath"), dig(each, "absolutePath")) for each in matches or ()}

        def is_secret(label: str) -> bool:
            files = [str(path) for known, path in places if known == label]
            return any(paths.action("read", f, folder).facts["secret"] for f in files or [label])

        text = event.text("tool_response", "llmContent")
        if event.arguments.get("names_only"):
            parts = [(line, f"{line}\n") for line in text.split("\n")[1:] if line]
        else:
            sections = re.split(r"^File: ", text, flags=re.M)[1:]
            parts = [(section.partition("\n")[0], f"File: {section}") for section in sections]
        shown = [part for label, part in parts if not is_secret(label)]
        if len(shown) == len(parts):
            return None
        cut = " The search stopped at its limit." if "(results limited to" in text else ""
        return (
            "Twogate: The search ran, and matches in secret files are left out. Do not try another "
            f"way to read those.{cut} "
            + (f"The other matches:\n{''.join(shown)}" if shown else "There is no other match.")
        )

    def response(self, event: Event) -> Any:
        response = super().response(event)
        return response.get("llmContent", response) if isinstance(response, dict) else response

    def has_failed(self, event: Event) -> bool:
        return super().has_failed(event) or bool(dig(event.payload, "tool_response", "error"))

    def command_ending(self, event: Event, text: str) -> tuple[Status, int | None]:
        """Gemini states the exit status after the output, unless that is 0."""
        code = int([0, *EXIT_CODE.findall(text)][-1])
        if not code and _KILLED.search(text):
            return Status.TOOL_ERROR, None
        return ending_with(None if not code and _GOES_ON.search(text) else code)

    def replaceable_result(self, event: Event) -> Any:
        return self.response(event) if event.name == "AfterTool" else None
