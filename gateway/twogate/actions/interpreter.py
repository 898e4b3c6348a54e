"""Turns a call with valid arguments into its actions."""

from collections.abc import Callable
from typing import Literal, get_args

from twogate.actions.argument_roles import MappedArguments, SureActions
from twogate.actions.files import Paths
from twogate.actions.hosts import connect_action, parse_url
from twogate.actions.searches.filters import BUILTIN_SEARCH
from twogate.actions.searches.search import distinct, with_search
from twogate.actions.shell.command import command_actions
from twogate.actions.temporary import in_sandbox
from twogate.config.settings import Settings
from twogate.errors import InputError
from twogate.isolation.temporary import TemporarySpace
from twogate.mcp.methods import READ_RESOURCE
from twogate.model import Action, ActionKind, Intent, JsonObject, Tool
from twogate_audit.event_loop import before_slow_step

Space = Callable[[], TemporarySpace | None]
_SURE_ACTIONS: dict[str, SureActions] = {
    "read_file": (("read",),),
    "search_codebase": (("read",),),
    "write_file": (("write",),),
    "edit_file": (("read",), ("write",)),
    "fetch_url": (("connect",),),
    "run_shell_command": (tuple(kind for kind in get_args(ActionKind) if kind != "call"),),
}


class Interpreter:
    """Knows the actions of the built-in tools, and of each server's mapped arguments."""

    def __init__(self, settings: Settings, paths: Paths) -> None:
        self._paths = paths
        self._servers = {
            name: MappedArguments(server, paths) for name, server in settings.servers.items()
        }

    def intent(self, tool: Tool, arguments: JsonObject, space: Space = lambda: None) -> Intent:
        """Return all that the call would do. Raises InputError for an unusable argument.

        `space` returns the temporary folders of the sandbox that the built-in tools run in.
        """
        if tool.server is not None:
            mapped = self._servers[tool.server]
            if tool.name == READ_RESOURCE:
                before_slow_step()
                return Intent(distinct([Action("call"), *mapped.resource(arguments["uri"])]))
            if mapped.roles(tool):
                before_slow_step()
            return mapped.intent(tool, arguments)
        if tool.name == "run_shell_command":
            actions = command_actions(arguments["command"], self._paths, self._paths.workspace)
            return Intent(actions, frozenset({"command"}))
        return Intent(self._builtin(tool.name, arguments, space))

    def sure_actions(self, tool: Tool) -> SureActions:
        """Return what `intent` gives whatever the arguments are."""
        if tool.server is None:
            return _SURE_ACTIONS.get(tool.name, ())
        return self._servers[tool.server].sure_actions(tool)

    def _builtin(self, name: str, arguments: JsonObject, space: Space) -> tuple[Action, ...]:
        if name == "fetch_url":
            return (connect_action(parse_url(arguments["url"])),)

        def action(kind: Literal["read", "write"], path: str) -> Action:
            found = self._paths.action(kind, path)
            return found if found.facts["in_workspace"] else in_sandbox(found, space())

        path = arguments.get("path", ".")
        if name == "write_file":
            if path.endswith(("/", "/.")):
                raise InputError("path: expected a file's name, but it ends like a folder's")
            return (action("write", path),)
        if name == "edit_file":
            return action("read", path), action("write", path)
        if name == "search_codebase":
            return (with_search(action("read", path), BUILTIN_SEARCH),)
        return (action("read", path),)
