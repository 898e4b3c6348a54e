"""The arguments of an MCP tool that are paths, URLs or commands."""

import os
import shlex
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal
from urllib.parse import unquote, urlsplit

from twogate.actions.files import Paths
from twogate.actions.hosts import connect_action, parse_url
from twogate.actions.shell import command_actions
from twogate.config.settings import Server
from twogate.errors import GatewayError, InputError
from twogate.model import Action, JsonObject, Tool
from twogate.text import nearest

Roles = Mapping[str, Sequence[str]]

_READERS = (
    *("read_file", "read_text_file", "read_media_file", "get_file_info", "search_files"),
    *("list_directory", "list_directory_with_sizes", "directory_tree"),
)
_FILESYSTEM: Mapping[str, Roles] = {
    **{name: {"path": ("read",)} for name in _READERS},
    "read_multiple_files": {"paths": ("read",)},
    "write_file": {"path": ("write",)},
    "create_directory": {"path": ("write",)},
    "edit_file": {"path": ("read", "write")},
    "move_file": {"source": ("read", "move"), "destination": ("write",)},
}


class MappedArguments:
    def __init__(self, server: Server, paths: Paths) -> None:
        self._server, self._paths = server, paths
        words = (server.command, *server.args)
        named = [at for at, word in enumerate(words) if "server-filesystem" in word]
        self._roles = {**(_FILESYSTEM if named else {}), **server.arguments}
        # That server starts a relative path at the folders that follow its name.
        roots = words[named[-1] + 1 :] if named else ()
        self._starts = [_absolute(root, str(server.cwd)) for root in roots] or [str(server.cwd)]

    def maps(self, tool: Tool) -> bool:
        return tool.definition["name"] in self._roles

    def commands(self, tool: Tool) -> set[str]:
        """The top-level arguments that hold a command."""
        roles = self._roles.get(tool.definition["name"], {})
        return {name.split(".")[0] for name in roles if "command" in roles[name]}

    def actions(self, tool: Tool, arguments: JsonObject) -> Iterator[Action]:
        for name, roles in self._roles.get(tool.definition["name"], {}).items():
            self._require_declared(tool, name)
            for role in roles:
                for value in _values(arguments, name.split("."), whole_lists=role == "command"):
                    if isinstance(value, str):
                        yield from self._actions(role, value)
                    else:
                        yield Action("opaque", {"why": f"the argument {name} is not text"})

    def _require_declared(self, tool: Tool, name: str) -> None:
        """A slip in the config would leave the real argument unseen."""
        declared = tool.definition["inputSchema"].get("properties")
        if declared and (first := name.split(".")[0]) not in declared:
            close = nearest(first, declared)
            raise GatewayError(
                f"mcpServers.{self._server.name}.arguments names {first!r}, which {tool.name} "
                "does not take" + (f"; did you mean {close!r}?" if close else "")
            )

    def _actions(self, role: str, text: str) -> Sequence[Action]:
        if role == "command":
            return command_actions(text, self._paths, str(self._server.cwd))
        if role == "url":
            return self._url(text)
        if role == "move":
            return self._files("write", text, moves=True)
        return self._files("read" if role == "read" else "write", text)

    def _url(self, text: str) -> list[Action]:
        try:
            if (url := urlsplit(text)).scheme == "file":
                return self._files("read", unquote(url.path))
            return [connect_action(parse_url(text))]
        except (InputError, ValueError):
            return [Action("opaque", {"why": "an argument is not an http, https or file URL"})]

    def _files(
        self, kind: Literal["read", "write"], text: str, *, moves: bool = False
    ) -> list[Action]:
        """Each file that the server may take this for: some tidy a path before they open it."""
        if text.startswith("file://"):
            text = unquote(text.removeprefix("file://").removeprefix("localhost"))
        named = os.path.join(self._start_for(text), os.path.expanduser(text))
        tidied = os.path.normpath(named)
        spellings = dict.fromkeys((named, tidied, unicodedata.normalize("NFC", tidied)))
        return [self._paths.action(kind, at, recursive=moves, removes=moves) for at in spellings]

    def _start_for(self, text: str) -> str:
        inside = tuple(start.rstrip(os.sep) + os.sep for start in self._starts)
        fitting = (at for at in self._starts if (_absolute(text, at) + os.sep).startswith(inside))
        return next(fitting, self._starts[0])


def _absolute(path: str, start: str) -> str:
    return os.path.normpath(os.path.join(start, os.path.expanduser(path)))


def _values(value: object, keys: Sequence[str], *, whole_lists: bool) -> Iterator[object]:
    """What `keys` lead to, through any lists on the way."""
    if isinstance(value, list):
        if whole_lists and not keys and all(isinstance(word, str) for word in value):
            # It may be one command's words, or several commands.
            yield shlex.join(value)
            yield from (word for word in value if len(word.split()) > 1)
        else:
            for item in value:
                yield from _values(item, keys, whole_lists=whole_lists)
    elif keys and isinstance(value, dict):
        yield from _values(value.get(keys[0]), keys[1:], whole_lists=whole_lists)
    elif value is not None:
        yield None if keys else value
