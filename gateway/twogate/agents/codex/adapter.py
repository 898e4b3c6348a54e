"""The adapter for Codex, with its own tools and their patches."""

import contextlib
import json
import mmap
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from twogate.actions.files import Paths
from twogate.agents.adapter import AgentAdapter, ending_with, may_be_written
from twogate.agents.codex import settings
from twogate.agents.events import Event
from twogate.agents.settings_files import dig, first_setting, list_at, members
from twogate.agents.tools import (
    FILE_ARGUMENTS,
    AgentTool,
    connections,
    inert_tools,
    opaque,
    resource_tool,
    shell_tool,
)
from twogate.config.settings import Settings
from twogate.model import Action, AgentSandbox, JsonObject, Status, Tool

# With some models Codex runs a namespace into a tool's name, as in `clocksleep`.
_NAMESPACE = re.compile(r"^(collaboration|multi_agent_v1|clock|goals|message_user)")
_SANDBOXED = ("read-only", "workspace-write")
_SHELLS = ("bash", "sh", "zsh", "dash")
_SYSTEM_FOLDERS = ("", "/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin")
# What Codex trims from a line: Unicode's white space, which is not quite Python's.
_SPACE = "".join(char for char in map(chr, (*range(9, 14), *range(32, 0x3001))) if char.isspace())
_MARKER = re.compile(r"\*\*\* (Add File|Delete File|Update File|Move to): (.+)", re.S)
_BEGIN, _END = "*** Begin Patch", "*** End Patch"
_AS_COMMAND = re.compile(r"\s*apply_?patch <<(['\"])(\w+)\1\n(.*)\n\2\s*", re.S | re.A)


def _patch_in_command(command: str) -> str | None:
    """Return the patch of `apply_patch <<'EOF' …`, which Codex applies without a shell."""
    found = _AS_COMMAND.fullmatch(command)
    return found[3] if found and found[2] not in found[3].split("\n") else None


def _patch_actions(patch: str, paths: Paths, cwd: str) -> Iterator[Action]:
    """Codex accepts an indented marker, so every line that could be one counts as one."""
    lines = patch.strip(_SPACE).split("\n")
    if len(lines) > 3 and re.fullmatch(r"<<(['\"]?)EOF\1\r?", lines[0]):
        lines = lines[1:-1] if lines[-1].endswith("EOF") else lines
    is_valid = (lines[0].strip(_SPACE), lines[-1].strip(_SPACE)) == (_BEGIN, _END)
    verb, updated = "", []
    for line in lines[1:-1] if is_valid else lines:
        trimmed = line.strip(_SPACE)
        if found := _MARKER.fullmatch(trimmed):
            verb = found[1]
            # To Codex, `~` is a name like any other.
            names = [os.path.join(cwd, name) for name in (found[2], found[2].lstrip(_SPACE))]
            if verb == "Update File":
                updated = names
                yield from (paths.action("read", name) for name in names)
            elif verb == "Move to":
                yield from (paths.action("write", name, removes=True) for name in updated)
            removes = verb == "Delete File"
            yield from (paths.action("write", name, removes=removes) for name in names)
        elif trimmed and (not verb or (line.startswith("***") and trimmed != "*** End of File")):
            is_valid = False
    if not (is_valid and verb):
        yield opaque("the patch cannot be parsed")


def _patched_files(event: Event, paths: Paths) -> Iterator[Action]:
    command = event.arguments["command"]
    folder = event.text("workspace_cwd") or event.cwd
    yield from _patch_actions(_patch_in_command(command) or command, paths, folder)
    if event.payload.get("tool_target_is_remote"):
        yield opaque("the patch is for another machine")


def _opened_pages(event: Event, _: Paths) -> Iterator[Action]:
    """The web tool names a page by its URL, or by a plain id from an earlier result."""
    lists = (value for value in event.arguments.values() if isinstance(value, list))
    pages = (str(dig(entry, "ref_id") or "") for entries in lists for entry in entries)
    return connections(page for page in pages if not re.fullmatch(r"\w*", page))


_TOOLS = {
    "Bash": shell_tool("command | description"),
    "apply_patch": AgentTool(
        "custom", ("command",), "command |", more_actions=_patched_files, states_exit_code=True
    ),
    "view_image": AgentTool("read", FILE_ARGUMENTS),
    "spawn_agent": AgentTool("call"),
    "webrun": AgentTool("call", more_actions=_opened_pages),
    "image_genimagegen": AgentTool("call", ("referenced_image_paths",)),
    "read_mcp_resource": resource_tool(),
    "update_plan": AgentTool("inert"),
    **inert_tools("request_user_input_async", "send_message_to_user_async", "sleep", "curr_time"),
    **inert_tools("create_goal", "update_goal", "get_goal"),
    **inert_tools("request_user_input", "tool_search", "list_agent_models"),
    **inert_tools("wait", "wait_agent", "list_agents", "close_agent", "interrupt_agent"),
    **inert_tools("send_input", "send_message", "followup_task", "resume_agent"),
    **inert_tools("list_mcp_resources", "list_mcp_resource_templates"),
}


class Adapter(AgentAdapter):
    """A hook cannot raise its prompt, since it runs the tool after an `ask`."""

    tools = _TOOLS
    commands_outlast_calls = True
    takes_other_paths = True
    prompts_for_wrapper = True
    instruction_names = ("AGENTS.md", "AGENTS.override.md")
    follows_imports = False

    rule_verdicts = staticmethod(settings.verdicts)

    def is_same_call(self, first: Event, second: Event) -> bool:
        """Codex reports a patch in a command twice: as the command, and as the patch."""
        if (first.tool, second.tool) != ("Bash", "apply_patch"):
            return super().is_same_call(first, second)
        patch = _patch_in_command(str(first.arguments.get("command")))
        return patch is not None and patch.strip() == str(second.arguments.get("command")).strip()

    def called_tool(self, event: Event, settings: Settings) -> Tool:
        if (name := _NAMESPACE.sub("", event.tool)) in self.tools:
            return Tool(name, {"name": name})
        return super().called_tool(event, settings)

    def own_tool(self, event: Event, tool: Tool) -> AgentTool | None:
        own, command = super().own_tool(event, tool), str(event.arguments.get("command"))
        if own and own.kind == "shell" and _patch_in_command(command) is not None:
            return self.tools["apply_patch"]
        return own

    def with_paths(self, event: Event, own: AgentTool, convert: Callable[[str], str]) -> JsonObject:
        command = event.arguments.get("command")
        if own is not self.tools["apply_patch"] or not isinstance(command, str):
            return super().with_paths(event, own, convert)
        folder = event.text("workspace_cwd") or event.cwd

        def converted(line: str) -> str:
            # An indented marker may be a line of the file, which must stay as it is.
            if not (found := _MARKER.fullmatch(line)) or found[2] != found[2].strip(_SPACE):
                return line
            named = os.path.join(folder, found[2])
            return line if (path := convert(named)) == named else f"*** {found[1]}: {path}"

        return event.arguments | {"command": "\n".join(map(converted, command.split("\n")))}

    def mcp_servers(self, event: Event) -> Iterable[tuple[str, Any]]:
        return members(settings.in_force(event), "mcp_servers")

    def has_own_sandbox(self, event: Event) -> bool:
        return bool(_sandbox_policy(event, _turn(event))["type"] != "danger-full-access")

    def known_sandbox(self, event: Event, paths: Paths) -> AgentSandbox | None:
        turn = _turn(event)
        # Flags leave no trace but the transcript. `codex exec` and `--yolo` both report this mode.
        if turn is None and event.text("permission_mode") == "bypassPermissions":
            return None
        policy = _sandbox_policy(event, turn)
        asks_to_leave = event.arguments.get("sandbox_permissions") not in (None, "use_default")
        if policy["type"] not in _SANDBOXED or asks_to_leave or event.stage == "prompt":
            return None
        if settings.exempts(event.arguments["command"], event, paths):
            return None
        roots = (dig(turn, "cwd") or event.root, *list_at(policy, "writable_roots"))
        keeps_files = policy["type"] == "read-only" or all(may_be_written(str(r)) for r in roots)
        return AgentSandbox(event.agent, keeps_files and not policy.get("network_access"))

    def can_prompt(self, event: Event) -> bool:
        """Only its own question, whether a command may leave its sandbox, reaches a person."""
        reviewer = dig(_turn(event), "approvals_reviewer")
        reviewer = reviewer or first_setting(settings.in_force(event), "approvals_reviewer")
        return event.stage == "prompt" and reviewer in (None, "user")

    def unknown_shell(self, event: Event) -> str | None:
        """A hook is not told the call's `shell`, but the transcript has it."""
        for item in _transcript(event, "response_item", event.call_id) if event.call_id else ():
            if dig(item, "type") == "function_call" and item.get("call_id") == event.call_id:
                with contextlib.suppress(ValueError, TypeError):
                    shell = dig(json.loads(item.get("arguments")), "shell") or "bash"
                    folder, name = os.path.split(shell)
                    return None if name in _SHELLS and folder in _SYSTEM_FOLDERS else str(shell)
        return None

    def command_ending(self, event: Event, text: str) -> tuple[Status, int | None]:
        """A hook is told only the output. The transcript, if one is kept, has the exit status."""
        turn = event.payload.get("turn_id")
        for record in _transcript(event, "event_msg", event.call_id):
            if (dig(record, "item", "id"), dig(record, "turn_id")) == (event.call_id, turn):
                return ending_with(dig(record, "item", "exit_code"))
        return ending_with(None)


def _turn(event: Event) -> Any:
    """Return what the transcript says of the settings of the newest turn."""
    return next(_transcript(event, "turn_context", "turn_context"), None)


def _sandbox_policy(event: Event, turn: Any) -> dict[str, Any]:
    if dig(turn, "sandbox_policy", "type"):
        return dict(turn["sandbox_policy"])
    files = settings.in_force(event)
    keys = ("network_access", "writable_roots")
    policy = {key: first_setting(files, "sandbox_workspace_write", key) for key in keys}
    return policy | {"type": first_setting(files, "sandbox_mode") or "workspace-write"}


def _transcript(event: Event, kind: str, holding: str) -> Iterator[Any]:
    """Yield the transcript's records of this kind that hold this string, newest first."""
    path, needle = event.text("transcript_path"), json.dumps(holding).encode()
    if not os.path.isfile(path):
        return
    with (
        contextlib.suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text,
    ):
        start = len(text)
        while (at := text.rfind(needle, 0, start)) >= 0:
            start = text.rfind(b"\n", 0, at) + 1
            text.seek(start)
            with contextlib.suppress(ValueError):
                if dig(record := json.loads(text.readline()), "type") == kind:
                    yield record.get("payload")
