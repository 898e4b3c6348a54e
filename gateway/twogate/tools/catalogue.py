"""The tools on offer. None is offered without a schema that can be enforced.

The schema gate is loaded at first need, since it is slow to import and an agent's hooks do without.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from twogate.errors import GatewayError, InputError
from twogate.formats.text import nearest, shorten, visible
from twogate.mcp.methods import GET_PROMPT, READ_RESOURCE
from twogate.model import JsonObject, Tool
from twogate_audit import large_json

if TYPE_CHECKING:
    from twogate.tools.schema.gate import Schema

# ASCII only, so that one tool's name cannot be made to look like another's.
_NAME = re.compile(r"[A-Za-z0-9_.:/-]{1,128}")
_MOST_LISTED = 20


class UnknownToolError(InputError):
    """A call names no tool. The message helps with the names in `on_offer`, and with no others."""

    def __init__(self, name: str, on_offer: Sequence[str]) -> None:
        if close := nearest(name, on_offer):
            advice = f"did you mean '{close}'?"
        else:
            more = len(on_offer) - _MOST_LISTED
            listed = ", ".join(on_offer[:_MOST_LISTED]) or "none"
            advice = f"on offer: {listed}" + (f" and {more} more" if more > 0 else "")
        super().__init__(f"unknown tool '{_shown(name)}' ({advice})")


class Catalogue:
    """The tools by name, each with its compiled schema or the reason that it is disabled."""

    def __init__(self) -> None:
        self._offered: dict[str, tuple[Tool, Schema | None]] = {}
        self._owners: dict[str, str | None] = {}
        self._withdrawn: set[str] = set()
        self.disabled: dict[str, str] = {}
        """The reasons by name. After a clash, the name's first owner is still on offer."""

    def without(self, server: str) -> "Catalogue":
        """Return a copy without this server's tools, to add its new list to.

        The server keeps its old names, so that no other server can take them.
        """
        rest = Catalogue()
        names = {name for name, owner in self._owners.items() if owner == server}
        rest._owners, rest._withdrawn = dict(self._owners), self._withdrawn | names
        rest._offered = {name: it for name, it in self._offered.items() if name not in names}
        rest.disabled = {name: why for name, why in self.disabled.items() if name not in names}
        return rest

    def owner(self, name: str) -> str | None:
        """Return the server that has or had this name. None for a built-in or unknown tool."""
        return self._owners.get(name)

    @property
    def names(self) -> Collection[str]:
        """Every name that a tool has or had, on offer or not."""
        return self._owners.keys()

    def reserve(self, names: Iterable[str], server: str, take_from: Collection[str] = ()) -> None:
        """Keep those of these names that are free for a server whose tools are held elsewhere."""
        for name in names:
            if self._owners.setdefault(name, server) in take_from:
                self._offered.pop(name, None)
                self._owners[name] = server

    def __contains__(self, name: str) -> bool:
        return name in self._offered

    @property
    def tools(self) -> list[Tool]:
        """The tools that can be called."""
        return [tool for tool, _ in self._offered.values()]

    def add(
        self, tool: Tool, schema: "Schema | str | None" = None, *, strict_arguments: bool = True
    ) -> None:
        """Offer a tool, or disable it with the reason. `schema` is its `schema_of`, if known."""
        if not isinstance(tool.name, str) or not _NAME.fullmatch(tool.name):
            self._disable(tool, "its name is not 1 to 128 letters, digits or any of _ . : / -")
            return
        if tool.name in (READ_RESOURCE, GET_PROMPT):
            self._disable(tool, "rules know resources and prompts by this name")
            return
        if tool.name in self._withdrawn and self._owners[tool.name] == tool.server:
            self._withdrawn.remove(tool.name)
        elif tool.name in self._owners:
            self._disable(tool, _clash(tool, self._owners[tool.name]))
            return
        # A disabled tool keeps its name: rules written for it must not pass to another's.
        self._owners[tool.name] = tool.server
        schema = schema or schema_of(tool, strict_arguments)
        if isinstance(schema, str):
            self._disable(tool, schema)
        else:
            self._offered[tool.name] = tool, schema

    def add_builtin(self, tool: Tool) -> None:
        """Offer a built-in tool, before any other. Its first call compiles its schema."""
        self._owners[tool.name], self._offered[tool.name] = None, (tool, None)

    def check(self, name: str, arguments: object) -> Tool:
        """Return the tool, or raise InputError that tells the model what to change."""
        if name not in self._offered:
            raise self._absence(name)
        tool, schema = self._offered[name]
        try:
            if schema is None:
                from twogate.tools.schema.gate import Schema

                self._offered[name] = tool, (schema := Schema(tool.definition["inputSchema"]))
            schema.check(arguments)
        except InputError as error:
            raise InputError(f"the arguments of {name} do not fit its schema: {error}") from error
        except GatewayError:
            raise
        except Exception as error:  # what could not be checked does not run
            cause = f"the schema of {name} could not be applied ({type(error).__name__})"
            raise GatewayError(cause) from error
        return tool

    def _disable(self, tool: Tool, reason: str) -> None:
        self.disabled.setdefault(_shown(tool.name), visible(reason))

    def _absence(self, name: str) -> InputError:
        if (shown := _shown(name)) in self.disabled:
            why = self.disabled[shown]
            return InputError(f"the tool '{shown}' is disabled and cannot be called: {why}")
        return UnknownToolError(name, list(self._offered))


def schema_of(tool: Tool, strict_arguments: bool) -> "Schema | str":
    """Compile a tool's schema, or return the reason that it cannot be enforced."""
    from twogate.tools.schema.gate import Schema, SchemaError

    try:
        return Schema(tool.definition.get("inputSchema"), strict_arguments=strict_arguments)
    except SchemaError as error:
        return str(error)
    except Exception as error:  # noqa: BLE001 - whatever a schema trips, only its tool is lost
        return f"its schema cannot be applied: {shorten(repr(error), 200)}"


def check_against_own_schema(tool: Tool, arguments: JsonObject) -> None:
    """Check a call of a tool that the caller runs itself, if it gave a schema."""
    if "inputSchema" not in tool.definition:
        return
    from twogate.tools.schema.gate import SchemaError, compiled

    try:
        compiled(large_json.dumps(tool.definition["inputSchema"])).check(arguments)
    except SchemaError as error:
        raise InputError(f"{tool.name} cannot be called: {error}") from error
    except InputError as error:
        raise InputError(f"the arguments of {tool.name} do not fit its schema: {error}") from error


def _shown(name: object) -> str:
    return visible(shorten(str(name), 128))


def _clash(tool: Tool, owner: str | None) -> str:
    if owner == tool.server:
        return "its server lists this name twice, and only the first counts"
    first = "a built-in tool" if owner is None else f"server '{owner}'"
    later = "the built-in tool" if tool.server is None else f"server '{tool.server}'"
    return (
        f"{later} cannot offer this name, as {first} has it; "
        f"set `prefix` for server '{tool.server or owner}' in twogate.yaml"
    )
