"""A server cannot change what the model reads about a tool, or what it takes, unnoticed."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace

from twogate.config.settings import Settings
from twogate.masking import masked
from twogate.model import Action, Decision, JsonObject, Rule, Ruling, Tool
from twogate.state import State, pins


def scope_of(settings: Settings) -> str:
    """Projects share a state folder, and may each have a server of the same name."""
    if settings.state.database and settings.file:
        return str(settings.file)  # a mounted config leads to another folder on each replica
    return os.path.realpath(settings.file or settings.workspace)


class Pins:
    def __init__(self, settings: Settings) -> None:
        self._servers, self._scope = settings.servers, scope_of(settings)
        self._unchanged: dict[str, JsonObject] = {}

    def key(self, tool: Tool) -> str:
        server = self._servers[str(tool.server)]
        named = [self._scope, server.pinned_as or server.name, tool.definition["name"]]
        return hashlib.sha256(json.dumps(named).encode()).hexdigest()

    def is_unchanged(self, tool: Tool) -> bool:
        """Whether there is no pin to look up. Resources and prompts have no schema, and no pin."""
        return (
            tool.server not in self._servers
            or "inputSchema" not in tool.definition
            or self._unchanged.get(tool.name) is tool.definition
        )

    async def note(self, state: State, tools: Sequence[Tool]) -> None:
        """Pin the tools that are new, and record those that differ from their pins."""
        definitions = {
            self.key(tool): {
                "scope": self._scope,
                "server": tool.server,
                "tool": tool.name,
                "seen": masked(tool.definition),
            }
            for tool in tools
            if not self.is_unchanged(tool)
        }
        if definitions:
            await pins.note(state, definitions)

    def pinned(self, state: State | None, tool: Tool) -> Tool:
        """The tool as it was pinned: itself, unless it has changed."""
        if state is None or self.is_unchanged(tool):
            return tool
        with state.reading() as transaction:
            pin = pins.find(transaction, self.key(tool))
        if pin and pin["pinned"] != masked(tool.definition):
            return replace(tool, definition=pin["pinned"])
        if pin:
            self._unchanged[tool.name] = tool.definition
        return tool


def change_ruling(tool: Tool) -> Ruling:
    rule = Rule(
        "tool-changed",
        f"The server has changed its definition of {tool.name}.",
        hint="The user can review the change, and end this, with `twogate tools accept`.",
    )
    return Ruling(Action("call"), Decision.ASK, (rule,))
