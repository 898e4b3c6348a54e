"""The interface between Twogate and a coding agent.

An agent is one folder beside this file. docs/adding-an-agent.md says what goes in it.
"""

import functools
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from twogate import known_agents
from twogate.actions.files import Paths
from twogate.agents.commands import Command, OwnVerdict
from twogate.agents.events import Event
from twogate.agents.tools import AgentTool
from twogate.config.folders import config_dir, holds_home, state_dir
from twogate.config.settings import Limits, Settings
from twogate.model import AgentSandbox, JsonObject, Status, Tool

BACKGROUND_FLAGS = ("run_in_background", "is_background")
"""The arguments with which a call asks for its command to run in the background."""
UNNAMED_SERVER = "unknown"
"""The server of a call that an agent reports without one."""
EXIT_CODE = re.compile(r"^Exit [Cc]ode:? (-?\d{1,9})$", re.M)
"""How agents state a command's exit status in its result."""
_FIXED_FOLDER = re.compile(r"(/[^/*?\[{(]+)+(?=/|\Z)")
"""The start of an absolute glob, up to its first wildcard."""


class SessionFolders(NamedTuple):
    read: Sequence[str] = ()
    write: Sequence[str] = ()
    """Commands get the host's own of these two."""
    temporary: Sequence[str] = ()
    """Commands get an empty one of the session's in the place of each, as with /tmp."""


class AgentAdapter:
    """Answers what Twogate must know of one agent. It decides and records nothing.

    Only `tools` is required. The defaults describe an agent that sends the usual payloads, and has
    no rules, sandbox or prompt of its own.
    """

    # Its payloads

    session_fields: tuple[str, ...] = ("session_id",)
    """The payload's fields that may name the session. The first one that is set counts."""

    def usual_call(self, event: Event, limits: Limits) -> JsonObject:
        """Return an object that has the call's `tool_name`, `tool_input` and `tool_use_id`."""
        return event.payload

    def command_line(self, env: Mapping[str, str], hook_pid: int) -> Sequence[str]:
        """Return how the agent was started, if its flags can add to its settings."""
        return ()

    def is_reported_again(self, event: Event) -> bool:
        """Whether a later event will tell more of this call, so that this one can be passed."""
        return False

    def is_follow_up(self, event: Event) -> bool:
        """Whether this event usually repeats an earlier one. Its answer cannot rewrite the call."""
        return False

    def is_same_call(self, first: Event, second: Event) -> bool:
        """Whether two events with one call id announce one call. A hook may be registered twice."""
        return (first.tool, first.arguments) == (second.tool, second.arguments)

    def has_own_hooks(self, event: Event) -> bool:
        """Whether its own settings call Twogate, so that another agent's hook need not act."""
        return False

    def was_interrupted(self, event: Event) -> bool:
        """Whether its turn ends without its having chosen to stop."""
        return False

    # Its tools

    tools: Mapping[str, AgentTool]
    """Its own tools, by name. One that is not listed is judged as a plain `call`."""
    has_everyday_names = False
    """Its tools have names such as `read`, which in another agent's rule would be a mistake. Lint
    accepts them only if it is set up, or a rule names it."""

    def called_tool(self, event: Event, settings: Settings) -> Tool:
        """Return the tool that the event is about. An MCP server's goes by its bare name."""
        name, server = event.tool, None
        if name.startswith("mcp__"):
            server, name = self._split_mcp_name(event, settings)
        return Tool(name, {"name": name}, server)

    def own_tool(self, event: Event, tool: Tool) -> AgentTool | None:
        """Return what this tool does with the event's arguments, if it is one of `tools`."""
        return self.tools.get(tool.name) if tool.server is None else None

    def path_spellings(self, event: Event, text: str) -> Iterable[str]:
        """Return the other paths that its file tools may take this text for."""
        return ()

    def guessed_files(self, event: Event, text: str, spellings: Sequence[str]) -> Iterable[str]:
        """Return the files that its tool would use instead, if the path does not exist."""
        return ()

    takes_other_paths = False
    """Its file tools use a path that a hook puts in, wherever that leads."""

    def with_paths(self, event: Event, own: AgentTool, convert: Callable[[str], str]) -> JsonObject:
        """Return the call's arguments, with each path that it names converted."""

        def converted(value: Any, *, is_glob: bool) -> Any:
            if isinstance(value, list):
                return [converted(each, is_glob=is_glob) for each in value]
            if not isinstance(value, str) or not value:
                return value
            if not is_glob:
                return convert(value)
            found = _FIXED_FOLDER.match(value)
            return convert(found[0]) + value[found.end() :] if found else value

        keys = () if own.runs_commands or own.kind == "custom" else (*own.keys, *own.globs)
        named = (key for key in keys if key in event.arguments)
        changed = {key: converted(event.arguments[key], is_glob=key in own.globs) for key in named}
        return event.arguments | changed

    def is_scratch_file(self, event: Event, path: PurePath, *, writes: bool) -> bool:
        """Whether it keeps this file outside the project for itself, and uses it unasked."""
        return False

    def session_folders(self, event: Event) -> SessionFolders:
        """Return its own folders for the session that commands need."""
        return SessionFolders()

    def is_own_record(self, event: Event, path: PurePath) -> bool:
        """Whether it keeps something of its own under this name, in a temporary folder."""
        return False

    # Its MCP servers

    def mcp_servers(self, event: Event) -> Iterable[tuple[str, Any]]:
        """Return the name and the entry of each server in its settings."""
        return ()

    def server_entries(self, event: Event, server: str) -> list[Any]:
        """Return the entries that may define the server of this call."""
        return [entry for name, entry in self.mcp_servers(event) if name == server]

    def stated_server(self, event: Event) -> str:
        """Return the name of the call's server, if the payload gives it apart from the tool's."""
        return event.text("mcp_server", "name")

    def _split_mcp_name(self, event: Event, settings: Settings) -> tuple[str, str]:
        """Either half may hold `__`, so the longest name that is known to be a server's wins."""
        rest, stated = event.tool.removeprefix("mcp__"), self.stated_server(event)
        known = [stated] if stated else [*settings.servers, *dict(self.mcp_servers(event))]
        for server in sorted(known, key=len, reverse=True):
            if _as_identifier(rest).startswith(f"{_as_identifier(server)}__"):
                return server, rest[len(server) + 2 :]
        server, _, name = rest.partition("__")
        return stated or server, name or rest

    # Its shell

    keeps_folder = False
    """A command starts in the folder that the last one ended in."""
    commands_outlast_calls = False
    """Any command may go on in the background after its call has returned."""
    prompts_for_wrapper = False
    """It asks its user about the wrapper, unless the hook answers that prompt."""
    sandbox_can_be_replaced = True
    """`twogate init --replace-sandbox` can switch its own sandbox off."""

    def has_own_sandbox(self, event: Event) -> bool:
        """Whether it will confine this command itself, which would cut the wrapper off."""
        return False

    def known_sandbox(self, event: Event, paths: Paths) -> AgentSandbox | None:
        """Return its own sandbox, if this command is certain to run there."""
        return None

    def runs_in_background(self, event: Event) -> bool:
        """Whether the call asks for its command to go on in the background."""
        tool = self.tools.get(event.tool)
        asked = any(map(event.is_set, BACKGROUND_FLAGS))
        return asked or (tool is not None and tool.in_background)

    def meaning_of_status(self, command: str, status: int) -> str | None:
        """Return what it would have read into this exit status, had it seen the real command."""
        return None

    # Its own rules and prompt

    allow_skips_rules = False
    """A hook's `allow` skips its own rules, even for a command that is not rewritten."""

    def rule_verdicts(self, command: Command, event: Event) -> Iterable[OwnVerdict]:
        """Return what its deny and ask rules say of a command. May raise ConfigError."""
        return ()

    def unknown_shell(self, event: Event) -> str | None:
        """Return a program that its model chose as the shell, which would run before a wrapper."""
        return None

    def can_prompt(self, event: Event) -> bool:
        """Whether a hook's `ask` is certain to reach a person."""
        return False

    def needs_own_prompt(self, event: Event) -> bool:
        """Whether its prompt for this call guards something that Twogate does not."""
        return False

    # Secrets that it would read outside any sandbox

    instruction_names: tuple[str, ...] = ()
    """The files of a folder that it loads as instructions, with no tool call."""
    follows_imports = True
    """It also loads the files that those name as `@path`."""

    def instruction_files(self, folder: Path) -> Iterable[str]:
        """Return the instruction files that it would load from this folder."""
        return (str(folder / name) for name in self.instruction_names)

    def unmaskable_read(self, event: Event, settings: Settings) -> str | None:
        """Return why this call would show its model something that no hook can mask."""
        return None

    def filterable_folder(self, event: Event) -> str | None:
        """Return the folder that the call searches, if `leaving_out` can change the search."""
        return None

    def leaving_out(self, arguments: JsonObject, globs: Sequence[str]) -> JsonObject:
        """Return a search's arguments, changed so that it passes over these files.

        Override it if `filterable_folder` returns a folder, or if the `search` of one of `tools`
        sets `can_leave_out`. It is called for no other agent.
        """
        raise NotImplementedError("an agent with a filterable search must override `leaving_out`")

    def result_without_secrets(self, event: Event, paths: Paths) -> str | None:
        """Return what its model may read of a search's result, if that is not all of it."""
        return None

    # Its tools' results

    def response(self, event: Event) -> Any:
        """Return the tool's result, as its model would read it."""
        keys = ("tool_response", "tool_output", "error", "error_message")
        return next((event.payload[key] for key in keys if event.payload.get(key) is not None), "")

    def has_failed(self, event: Event) -> bool:
        """Whether the tool's result is marked as a failure."""
        if not isinstance(response := AgentAdapter.response(self, event), dict):
            return False
        unsuccessful = response.get("success") is False and not event.tool.startswith("mcp__")
        return bool(response.get("isError") or response.get("interrupted") or unsuccessful)

    def command_ending(self, event: Event, text: str) -> tuple[Status, int | None]:
        """Return how a command that it ran itself ended, and its exit status if that is known."""
        return ending_with(None)

    def replaceable_result(self, event: Event) -> Any:
        """Return the tool's result if the hook's answer can replace it, and otherwise None."""
        return event.payload.get("tool_response") if event.name == "PostToolUse" else None


@functools.cache
def adapter_of(agent: str) -> AgentAdapter:
    adapter: AgentAdapter = known_agents.load(agent, "adapter").Adapter()
    return adapter


@functools.cache
def all_tools() -> Sequence[tuple[str, AgentTool]]:
    """Return every agent's own tools, with their names. Several agents may share a name."""
    return [tool for agent in known_agents.names() for tool in adapter_of(agent).tools.items()]


def tools_like(name: str) -> list[str]:
    """Return this name, and the names that Twogate and the agents have for the same tool."""
    usual = next((tool.like for each, tool in all_tools() if each == name and tool.like), name)
    return [usual, *(each for each, tool in all_tools() if tool.like == usual)]


def ending_with(code: Any) -> tuple[Status, int | None]:
    """Return the `command_ending` for an exit status. Without a number, the end is not known."""
    return (Status.OK, code) if type(code) is int else (Status.UNRESOLVED, None)


def is_inside(path: PurePath, folders: Iterable[Path]) -> bool:
    """Whether this real path lies in one of these folders."""
    return any(path.is_relative_to(os.path.realpath(folder)) for folder in folders)


def may_be_written(folder: str) -> bool:
    """Whether a sandbox that writes this folder still keeps the home folder and Twogate's."""
    if sys.platform == "win32":  # where no accepted copy stands between it and the config
        return False
    own = (Path(os.path.realpath(each)) for each in (state_dir(), config_dir()))
    return not holds_home(folder) and not any(is_inside(each, [Path(folder)]) for each in own)


def _as_identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name)
