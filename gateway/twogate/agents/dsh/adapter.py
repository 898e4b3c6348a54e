"""The adapter for DeepSeek Harness, with its own tools."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from twogate.actions.files import Paths
from twogate.actions.searches.filters import Ripgrep
from twogate.agents.adapter import AgentAdapter, ending_with
from twogate.agents.events import Event
from twogate.agents.tools import AgentTool, fetch_tool, grep_tool, inert_tools, opaque, shell_tool
from twogate.model import Action, Status, Tool

_EXIT_CODE = re.compile(r"^\[exit code: (-?\d{1,9})\]$", re.M)
_CUT_SHORT = re.compile(r"^\[(timed out after|killed by signal)", re.M)
_FAILURE = "Error: "
"""How the result of a tool that failed begins. A hook is given no other sign of that."""


def _unknown_folder(event: Event, _: Paths) -> Iterator[Action]:
    """A command's relative paths can be followed only from the folder that it starts in."""
    named = os.path.normpath(os.path.join(event.cwd, event.text("tool_input", "workdir")))
    # Another tool of this name keeps one shell for the session, and takes no description.
    if not event.text("tool_input", "description") or os.path.realpath(named) != event.shell_folder:
        yield opaque("the folder that the command starts in is not known")


def _grep(event: Event) -> Ripgrep:
    """A hook cannot change the search, so no file is left out."""
    return Ripgrep(
        globs=tuple(filter(None, [event.text("tool_input", "include")])),
        remedy="give a `path` or an `include` that leaves it out, such as '*.py'",
    )


def _unfollowed(why: str) -> AgentTool:
    return AgentTool("custom", more_actions=lambda *_: [opaque(why)], is_linted=False)


_FILE, _PATH = ("file_path",), ("path",)
_SHELL = shell_tool("command | description timeoutMs workdir run_in_background")
_EDITOR = AgentTool("edit", _PATH)
_EDITOR_KINDS = {"view": AgentTool("read", _PATH), "create": AgentTool("write", _PATH)}
_PROGRAM = _unfollowed("it runs a program inside the agent")

_TOOLS = {
    "bash": replace(_SHELL, more_actions=_unknown_folder),
    "pwsh": replace(shell_tool(), kind="foreign_shell"),
    "read": AgentTool("read", _FILE, like="read_file"),
    "read_image": AgentTool("read", _FILE),
    "lsp": AgentTool("read", _FILE),
    "write": AgentTool("write", _FILE),
    "edit": AgentTool("edit", _FILE),
    "str_replace_editor": _EDITOR,
    "glob": AgentTool("search", _PATH, globs=("pattern",)),
    "grep": replace(grep_tool(_grep), keys=_PATH, globs=("include",)),
    "web_fetch": fetch_tool(("url",)),
    "web_search": AgentTool("call", like="web_search"),
    "terminal_send": _unfollowed("it types into a terminal"),
    **dict.fromkeys(("run_code", "workflow", "cordis_define", "cordis_run"), _PROGRAM),
    **dict.fromkeys(("subagent", "subagent_fork", "ralph", "skill"), AgentTool("call")),
    **inert_tools("todo_write", "exit_plan_mode", "ask_user_question", "list_agents", "report"),
    **inert_tools("job_list", "job_output", "job_kill", "get_goal", "create_goal", "update_goal"),
}


class Adapter(AgentAdapter):
    """Its prompt is never used: a hook is not told whether a person is there."""

    tools = _TOOLS
    has_everyday_names = True
    sandbox_can_be_replaced = False
    instruction_names = ("AGENTS.md", "CLAUDE.md", "AGENTS.local.md", "CLAUDE.local.md")
    follows_imports = False

    def own_tool(self, event: Event, tool: Tool) -> AgentTool | None:
        own = super().own_tool(event, tool)
        return (
            _EDITOR_KINDS.get(event.text("tool_input", "command"), own) if own is _EDITOR else own
        )

    def path_spellings(self, event: Event, text: str) -> Iterable[str]:
        """To its tools, `~` is a name like any other."""
        return [f"./{text}"] if text.startswith("~") else []

    def has_own_sandbox(self, event: Event) -> bool:
        """Whatever its settings say, it would ignore the wrapper and run the command itself."""
        return True

    def has_failed(self, event: Event) -> bool:
        text = event.text("tool_response")
        if (own := self.tools.get(event.tool)) and own.runs_commands:
            return bool(_CUT_SHORT.search(text))
        return text.startswith(_FAILURE)

    def command_ending(self, event: Event, text: str) -> tuple[Status, int | None]:
        """It states only a status other than 0. A command that succeeds may print `Error: ` too."""
        if codes := [code for code in map(int, _EXIT_CODE.findall(text)) if code]:
            return ending_with(codes[-1])
        return ending_with(None if text.startswith(_FAILURE) or self.has_failed(event) else 0)
