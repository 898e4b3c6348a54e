"""How an adapter describes its agent's own tools, and the descriptions that agents share."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote

from twogate.actions.files import Paths
from twogate.actions.hosts import connect_action, parse_url
from twogate.actions.searches.search import Search
from twogate.agents.events import Event
from twogate.errors import InputError
from twogate.mcp.methods import READ_RESOURCE
from twogate.model import Action

Kind = Literal[
    "shell",  # runs the bash command in its argument `command`
    "foreign_shell",  # runs a command in another language
    "read",
    "write",
    "edit",
    "delete",
    "search",  # lists or searches a folder
    "custom",  # has only the actions that `more_actions` gives
    "call",  # has effects that are no file, host or command
    "inert",  # has no effect outside the agent
]

FILE_ARGUMENTS = ("file_path", "path", "target_file", "absolute_path")
FOLDER_ARGUMENTS = ("path", "dir_path", "file_path", "target_directory")
FILTER_ARGUMENTS = ("glob", "include", "include_pattern")
Connections = Callable[[Iterable[str]], Iterable[Action]]


@dataclass(frozen=True)
class AgentTool:
    """What a tool does with its arguments. `intents.py` turns this into a call's actions."""

    kind: Kind
    keys: tuple[str, ...] = ()
    """The arguments that may hold its command, path or URL."""
    signature: str | None = None
    """Its required arguments, a bar, and its optional ones. None if they are not known."""
    globs: tuple[str, ...] = ()
    """The arguments that may hold a search's globs."""
    search: Callable[[Event], Search] | None = None
    """Which files a search opens. None for one that only lists names."""
    more_actions: Callable[[Event, Paths], Iterable[Action]] = lambda *_: ()
    """What it does beyond what its kind says."""
    like: str | None = None
    """The usual name for such a tool, such as `fetch_url`. A label for one covers the other."""
    keeps_prompt: bool = False
    """The agent knows more of its effects than a hook is told, so its own check stays."""
    in_background: bool = False
    """Its command always goes on after the call has returned."""
    states_exit_code: bool = False
    """Its result begins with an exit status, although it is no shell."""
    is_linted: bool = True
    """`policy lint` accepts its name in a rule."""

    @property
    def only_lists(self) -> bool:
        return self.kind == "search" and self.search is None

    @property
    def runs_commands(self) -> bool:
        return self.kind in ("shell", "foreign_shell")


LIST = AgentTool("search", FOLDER_ARGUMENTS)
GLOB = AgentTool("search", FOLDER_ARGUMENTS, globs=("pattern", "glob_pattern"))


def shell_tool(signature: str | None = None) -> AgentTool:
    return AgentTool("shell", ("command",), signature, like="run_shell_command")


def grep_tool(search: Callable[[Event], Search]) -> AgentTool:
    return AgentTool(
        "search", FOLDER_ARGUMENTS, globs=FILTER_ARGUMENTS, search=search, like="search_codebase"
    )


def inert_tools(*names: str) -> dict[str, AgentTool]:
    """Lint is not told of these, since it would then accept everyday names such as `wait`."""
    return dict.fromkeys(names, AgentTool("inert", is_linted=False))


def split_globs(glob: str) -> Iterator[str]:
    """Split a filter at spaces, and at commas outside braces, as some agents do."""
    for word in glob.split():
        yield from [word] if "{" in word else filter(None, word.split(","))


def opaque(why: str) -> Action:
    """Return the action for an effect that Twogate cannot follow."""
    return Action("opaque", {"why": why})


def connections(urls: Iterable[str]) -> Iterator[Action]:
    for url in urls:
        try:
            # The agents parse a URL as browsers do, for which a backslash ends the host.
            yield connect_action(parse_url(url.strip().replace("\\", "/")))
        except InputError:
            yield opaque("an address is not an http or https URL")


def fetch_tool(
    keys: tuple[str, ...], signature: str | None = None, connect: Connections = connections
) -> AgentTool:
    """Describe a tool that fetches the URLs in these arguments."""

    def actions(event: Event, _: Paths) -> Iterable[Action]:
        return connect(event.argument_texts(keys))

    return AgentTool("custom", keys, signature, more_actions=actions, like="fetch_url")


def resource_tool(connect: Connections = connections) -> AgentTool:
    """Describe a tool that reads an MCP resource. A server's name may come before the URI."""

    def actions(event: Event, paths: Paths) -> Iterator[Action]:
        uri = event.text("tool_input", "uri").strip()
        if found := re.search(r"(?:^|:)file:(?://[^/]*)?(/[^?#]*)", uri, re.I):
            yield paths.action("read", unquote(found[1]))
        elif found := re.search(r"(?:^|:)(https?://.*)", uri, re.I):
            yield from connect([found[1]])

    return AgentTool("call", more_actions=actions, like=READ_RESOURCE)
