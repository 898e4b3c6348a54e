"""Actions from the arguments of an MCP tool that are known to be paths, URLs, commands or SQL."""

import os
import re
import shlex
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal
from urllib.parse import unquote, urlsplit

import msgspec

from twogate.actions.files import Paths
from twogate.actions.hosts import connect_action, parse_url
from twogate.actions.limits import unfollowed_sql
from twogate.actions.searches.search import distinct, with_removed_files
from twogate.actions.shell.command import command_actions
from twogate.actions.sql.servers import KnownSql, SqlArgument
from twogate.config.settings import Server
from twogate.errors import GatewayError, InputError
from twogate.formats.schema_fields import undeclared
from twogate.formats.text import nearest, shorten, visible
from twogate.model import Action, ActionKind, Intent, JsonObject, Tool
from twogate_audit.event_loop import before_slow_step

Roles = Mapping[str, Sequence[str]]
SureActions = tuple[tuple[ActionKind, ...], ...]
"""The actions that every call of a tool has: for each, the kinds that it may be of."""

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:")
_FILE_ROLES: dict[str, ActionKind] = {"read": "read", "write": "write", "move": "write"}
_BLANKS = "".join(map(chr, range(33)))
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


class MappingTypo(msgspec.Struct, frozen=True):
    """A wrong name under a server's `arguments`, which would leave the real argument unseen."""

    keys: tuple[str, ...]
    """The path of keys to it in the config."""
    message: str
    nearest: str | None


def tool_typos(server: Server, listed: Sequence[str]) -> list[MappingTypo]:
    """Find the tools under `arguments` that are not among `listed`, the server's own names."""
    typos = []
    for name in server.arguments:
        if name not in listed:
            bare = name.removeprefix(server.prefix)
            close = bare if bare in listed else nearest(name, listed)
            cause = f"the tool {name!r}, which the server does not have"
            typos.append(_typo(server, (name,), cause, close, listed))
    return typos


def argument_typos(server: Server, tool: Tool) -> list[MappingTypo]:
    """Find the names under a tool's `arguments` that its schema does not have."""
    names = server.arguments.get(tool.definition["name"], {})
    return [typo for name in names if (typo := _argument_typo(server, tool, name))]


def _argument_typo(server: Server, tool: Tool, name: str) -> MappingTypo | None:
    keys = name.split(".")
    if not (lacking := undeclared(tool.definition["inputSchema"], keys)):
        return None
    at = lacking.depth
    choices = {one: ".".join([*keys[:at], one, *keys[at + 1 :]]) for one in lacking.choices}
    close = choices.get(nearest(keys[at], choices) or "") if choices else ".".join(keys[:at])
    cause = f"{name!r}, which {tool.name} does not take"
    return _typo(server, (tool.definition["name"], name), cause, close, lacking.choices)


def _typo(
    server: Server, keys: tuple[str, ...], cause: str, close: str | None, choices: Sequence[str]
) -> MappingTypo:
    listed = f"; choose from {visible(shorten(', '.join(choices), 300))}" if choices else ""
    place = ("mcpServers", server.name, "arguments")
    advice = f"; did you mean {close!r}?" if close else listed
    return MappingTypo((*place, *keys), f"{'.'.join(place)} names {cause}{advice}", close or None)


def required_arguments(tool: Tool) -> tuple[str, ...]:
    """Return the arguments that the top of a tool's schema plainly requires."""
    schema = tool.definition.get("inputSchema")
    # The older drafts ignore whatever stands beside a `$ref`.
    names = schema.get("required") if isinstance(schema, dict) and "$ref" not in schema else None
    return tuple(name for name in names if isinstance(name, str)) if isinstance(names, list) else ()


def sure_actions(tool: Tool, roles: Roles) -> SureActions:
    """Return the call itself, and a read or a write for each path that it cannot do without."""
    found: list[tuple[ActionKind]] = [("call",)]
    for name in required_arguments(tool):
        if name in roles and "." not in name and _is_always_text(tool, name):
            found += [(_FILE_ROLES[role],) for role in roles[name] if role in _FILE_ROLES]
    return tuple(dict.fromkeys(found))


def _is_always_text(tool: Tool, name: str) -> bool:
    fields = tool.definition["inputSchema"].get("properties")
    field = fields.get(name) if isinstance(fields, dict) else None
    if not isinstance(field, dict) or "$ref" in field or "nullable" in field:
        return False
    return field.get("type") == "string"


class MappedArguments:
    """The roles of one server's arguments, from the config or known for that server."""

    def __init__(self, server: Server, paths: Paths) -> None:
        self._server, self._paths = server, paths
        words = (server.command, *server.args)
        named = [at for at, word in enumerate(words) if "server-filesystem" in word]
        self._roles = {**(_FILESYSTEM if named else {}), **server.arguments}
        self._known_sql = KnownSql(server)
        # That server starts a relative path at the folders that follow its name.
        roots = words[named[-1] + 1 :] if named else ()
        self._starts = [_absolute(root, str(server.cwd)) for root in roots] or [str(server.cwd)]

    def roles(self, tool: Tool) -> set[str]:
        """Return every role that the tool's arguments have, without SQL's dialect."""
        mapped = self._roles.get(tool.definition["name"], {})
        given = {role.partition(":")[0] for roles in mapped.values() for role in roles}
        return given | {"sql"} if self.inferred_sql(tool) else given

    def inferred_sql(self, tool: Tool) -> SqlArgument | None:
        """Return the argument that is known to be SQL, unless the config says what it is."""
        known = self._known_sql.argument(tool.definition["name"])
        is_given = known and known.name in self._roles.get(tool.definition["name"], {})
        return None if is_given else known

    def sure_actions(self, tool: Tool) -> SureActions:
        return sure_actions(tool, self._roles.get(tool.definition["name"], {}))

    def commands(self, tool: Tool) -> set[str]:
        """Return the names of the top-level arguments that hold a command."""
        roles = self._roles.get(tool.definition["name"], {})
        return {name.split(".")[0] for name in roles if "command" in roles[name]}

    def intent(self, tool: Tool, arguments: JsonObject) -> Intent:
        """Return the call and its arguments' actions. A typo in the mapping is a GatewayError."""
        actions, statements = [Action("call")], []
        for name, roles in self._roles.get(tool.definition["name"], {}).items():
            if typo := _argument_typo(self._server, tool, name):
                raise GatewayError(typo.message)
            for role in roles:
                if role.startswith("sql"):
                    statements += self._sql(tool, name, role.partition(":")[2], arguments)
                    continue
                for value in _values(arguments, name.split("."), as_commands=role == "command"):
                    if isinstance(value, str):
                        actions += self._actions(role, value)
                    else:
                        why = f"the argument {name} is not text"
                        actions.append(Action("opaque", {"why": why}))
        if known := self.inferred_sql(tool):
            found = _sql_actions(known, arguments)
            if not found and undeclared(tool.definition.get("inputSchema", {}), [known.name]):
                # Another version or package of that name may take its SQL elsewhere.
                found = [unfollowed_sql(f"is not in the argument {known.name}, as was expected")]
            statements += (replace(one, facts={**one.facts, "inferred": True}) for one in found)
        return Intent((*distinct(actions), *statements), frozenset(self.commands(tool)))

    def _sql(self, tool: Tool, name: str, dialect: str, arguments: JsonObject) -> list[Action]:
        known = self._known_sql.argument(tool.definition["name"])
        if not known or known.name != name:
            return _sql_actions(SqlArgument(name, dialect), arguments)
        return _sql_actions(SqlArgument(name, dialect or known.dialect, known.before), arguments)

    def resource(self, uri: str) -> list[Action]:
        """Return a read of each local file that the URI may name. Servers parse it variously."""
        uri = re.sub(r"[\t\r\n]", "", uri).strip(_BLANKS)
        scheme = _SCHEME.match(uri)
        if not self._server.is_local or (scheme and scheme[0].lower() != "file:"):
            return []
        whole = uri[scheme.end() :] if scheme else uri
        bare = re.split(r"[?#]", whole)[0].replace("\\", "/")
        usual = unquote(re.sub(r"^//[^/]*(?=/)|^//", "", bare))
        cuts = (text.removeprefix(start) for text in (whole, bare) for start in ("", "//", "///"))
        others = (form for cut in cuts for form in (cut, unquote(cut), unquote(unquote(cut))))
        found = [at for at in others if at and os.path.lexists(_absolute(at, self._starts[0]))]
        return [
            action for at in dict.fromkeys([usual, *found]) for action in self._files("read", at)
        ]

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
        """Return an action for each spelling of the path, since some servers normalise it."""
        if text.startswith("file://"):
            text = unquote(text.removeprefix("file://").removeprefix("localhost"))
        named = os.path.join(self._start_for(text), os.path.expanduser(text))
        tidied = os.path.normpath(named)
        spellings = dict.fromkeys((named, tidied, unicodedata.normalize("NFC", tidied)))
        found = (self._paths.action(kind, at, recursive=moves, removes=moves) for at in spellings)
        return list(map(with_removed_files, found))

    def _start_for(self, text: str) -> str:
        inside = tuple(start.rstrip(os.sep) + os.sep for start in self._starts)
        fitting = (at for at in self._starts if (_absolute(text, at) + os.sep).startswith(inside))
        return next(fitting, self._starts[0])


def _sql_actions(argument: SqlArgument, arguments: JsonObject) -> list[Action]:
    before_slow_step()
    from twogate.actions.sql.statements import sql_actions

    values = list(_values(arguments, argument.name.split("."), as_commands=False))
    texts = [argument.before + value for value in values if isinstance(value, str)]
    actions = sql_actions(texts, argument.dialect)
    if len(texts) < len(values):
        actions.append(unfollowed_sql(f"in the argument {argument.name} is not text"))
    return actions


def _absolute(path: str, start: str) -> str:
    return os.path.normpath(os.path.join(start, os.path.expanduser(path)))


def _values(value: object, keys: Sequence[str], *, as_commands: bool) -> Iterator[object]:
    """Yield the values that `keys` lead to, through any lists on the way."""
    if isinstance(value, list):
        if as_commands and not keys and all(isinstance(word, str) for word in value):
            # It may be one command's words, or several commands.
            yield shlex.join(value)
            yield from (word for word in value if len(word.split()) > 1)
        else:
            for item in value:
                yield from _values(item, keys, as_commands=as_commands)
    elif keys and isinstance(value, dict):
        yield from _values(value.get(keys[0]), keys[1:], as_commands=as_commands)
    elif value is not None:
        yield None if keys else value
