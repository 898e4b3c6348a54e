"""From a valid call to its actions."""

from twogate.actions.files import Paths
from twogate.actions.hosts import connect_action, parse_url
from twogate.errors import InputError
from twogate.model import Action, JsonObject, Tool


def actions_of(tool: Tool, arguments: JsonObject, paths: Paths) -> tuple[Action, ...]:
    match tool.name if tool.server is None else None:
        case "read_file" | "search_codebase":
            return (paths.action("read", arguments.get("path", ".")),)
        case "write_file":
            if arguments["path"].endswith(("/", "/.")):
                raise InputError("path: expected a file's name, but it ends like a folder's")
            return (paths.action("write", arguments["path"]),)
        case "edit_file":
            return paths.action("read", arguments["path"]), paths.action("write", arguments["path"])
        case "fetch_url":
            return (connect_action(parse_url(arguments["url"])),)
        case "run_shell_command":
            if "\0" in arguments["command"]:
                raise InputError("a command cannot hold a NUL character")
            return (Action("opaque", {"why": "a shell command can do anything"}),)
    return (Action("call"),)
