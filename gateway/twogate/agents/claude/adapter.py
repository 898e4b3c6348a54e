"""The adapter for Claude Code."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from twogate.agents.adapter import Adapter, ending_with, is_inside
from twogate.agents.claude import delegation, prompts, rules, settings
from twogate.agents.claude.tools import SOCKET_MONITOR, TOOLS
from twogate.agents.definitions import files_below
from twogate.agents.events import Event
from twogate.agents.settings_files import dig, first_setting, members, process_argv, read_or_empty
from twogate.agents.tools import AgentTool
from twogate.formats import lenient_json
from twogate.model import JsonObject, Status, Tool

_ANSWERS = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "rg"), "no match"),
    **dict.fromkeys(("test", "["), "the condition is false"),
    "diff": "the files differ",
    "find": "some paths could not be searched",
}


class _Claude(Adapter):
    tools = TOOLS
    keeps_folder = True
    allow_skips_rules = True
    instruction_names = ("CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md", "AGENTS.md")

    rule_verdicts = staticmethod(rules.verdicts)
    can_prompt = staticmethod(prompts.can_prompt)

    def command_line(self, env: Mapping[str, str], hook_pid: int) -> Sequence[str]:
        with contextlib.suppress(OSError, ValueError):
            return process_argv(int(env.get("CLAUDE_PID", "")))
        return ()

    def own_tool(self, event: Event, tool: Tool) -> AgentTool | None:
        own = super().own_tool(event, tool)
        if own and tool.name == "Monitor" and event.arguments.get("command") is None:
            return SOCKET_MONITOR
        if own and tool.name == "SendMessage" and delegation.is_own_subagent(event):
            return AgentTool("inert")
        return own

    def is_scratch_file(self, event: Event, path: PurePath, *, writes: bool) -> bool:
        user, session = settings.user_folder(event.env), event.caller.session_id
        if writes:
            return path.suffix == ".md" and is_inside(path, [user / "plans"])
        if path.match("claude*/*/*/tasks/*.output") and path.parts[-3] == session:
            return True
        folders = [user / "plans", user / "skills", *settings.additional_folders(event)]
        if transcript := event.text("transcript_path"):
            folders += [Path(transcript).parent / name for name in (session, "memory")]
        return is_inside(path, folders)

    def mcp_servers(self, event: Event) -> Iterable[tuple[str, Any]]:
        user = read_or_empty(settings.private_file(event.env))
        project = read_or_empty(Path(event.root, ".mcp.json"))
        return members([user, dig(user, "projects", event.root), project], "mcpServers")

    def server_entries(self, event: Event, server: str) -> list[Any]:
        is_from_command_line = event.text("mcp_server", "source") == "dynamic"
        return [] if is_from_command_line else super().server_entries(event, server)

    def has_own_sandbox(self, event: Event) -> bool:
        return first_setting(settings.in_force(event), "sandbox", "enabled") is True

    def meaning_of_status(self, command: str, status: int) -> str | None:
        """Claude Code knows some programs by name, and would now see only the wrapper's."""
        return meaning_of_status_one(command) if status == 1 else None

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
        """A failure comes as another event, unless Claude Code has a reading of the status."""
        response = lenient_json.loads(text.encode())
        if dig(response, "backgroundTaskId"):
            return ending_with(None)
        doubts = (dig(response, key) for key in ("interrupted", "returnCodeInterpretation"))
        return Status.OK, 0 if isinstance(response, dict) and not any(doubts) else None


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


ADAPTER = _Claude()
