"""Pins a server's tools and instructions when first seen, so that a later change is noticed."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from twogate.config.accepted import in_force
from twogate.config.settings import Settings
from twogate.diagnostics import log
from twogate.masking import masked
from twogate.model import Action, Decision, JsonObject, Rule, Ruling, Tool
from twogate.state import State, pins


def scope_of(settings: Settings) -> str:
    """Return the project that pins belong to, since two may have a server of the same name."""
    if settings.state.database and settings.file:
        return str(settings.file)  # a mounted config leads to another folder on each replica
    file = settings.file
    return in_force(file).real(file) if file else os.path.realpath(settings.workspace)


def is_of_instructions(pin: JsonObject) -> bool:
    """Tell whether a pin holds a server's instructions, and not a tool."""
    return "name" not in pin["pinned"]


class Pins:
    """Compares the servers' tools with their pinned definitions."""

    def __init__(self, settings: Settings) -> None:
        self._servers, self._scope = settings.servers, scope_of(settings)
        self._unchanged: dict[tuple[str, str], JsonObject] = {}

    def key(self, tool: Tool) -> str:
        return self._key(str(tool.server), tool.definition["name"], tool.account)

    def _key(self, server: str, tool: str | None, account: str = "") -> str:
        """With no tool, return the key of the server's instructions.

        Each account that is signed in has its own pins, as a definition may hold its private data.
        """
        named = [self._scope, self._servers[server].pinned_as or server, tool]
        named += [account] if account else []
        return hashlib.sha256(json.dumps(named).encode()).hexdigest()

    def _common(self, server: str, tool: str | None, account: str) -> JsonObject:
        return {"common": self._key(server, tool)} if account else {}

    def is_unchanged(self, tool: Tool) -> bool:
        """Tell whether the tool is known to match its pin, or is of a kind that has none."""
        return (
            tool.server not in self._servers
            or "inputSchema" not in tool.definition
            or self._unchanged.get((tool.name, tool.account)) is tool.definition
        )

    async def note(self, state: State, tools: Sequence[Tool]) -> None:
        """Pin the tools that are new, and record those that differ from their pins."""
        definitions = {
            self.key(tool): {
                "scope": self._scope,
                "server": tool.server,
                "tool": tool.name,
                "seen": masked(tool.definition),
                **self._common(str(tool.server), tool.definition["name"], tool.account),
            }
            for tool in tools
            if not self.is_unchanged(tool)
        }
        if definitions:
            await pins.note(state, definitions)

    def pinned(self, state: State | None, tool: Tool) -> Tool:
        """Return the tool with its pinned definition: the same object unless it has changed."""
        if state is None or self.is_unchanged(tool):
            return tool
        with state.reading() as transaction:
            pin = pins.find(transaction, self.key(tool))
        if pin and pin["pinned"] != masked(tool.definition):
            return replace(tool, definition=pin["pinned"])
        if pin:
            self._unchanged[tool.name, tool.account] = tool.definition
        return tool

    async def instructions(
        self, state: State, given: Mapping[str, str], accounts: Mapping[str, str]
    ) -> dict[str, str]:
        """Return the servers' instructions as pinned. Having none is pinned too."""
        keys = {server: self._key(server, None, accounts.get(server, "")) for server in given}

        def find() -> dict[str, JsonObject]:
            with state.reading() as transaction:
                return {name: pins.find(transaction, key) or {} for name, key in keys.items()}

        found, news = await state.read(find), {}
        for server, text in given.items():
            # As lines, so that a person is shown the line that has changed.
            pin, seen = found[server], {"instructions": masked(text).split("\n")}
            if seen != (pin.get("seen") or pin.get("pinned")):
                about = {"scope": self._scope, "server": server, "tool": f"{server}:instructions"}
                common = self._common(server, None, accounts.get(server, ""))
                news[keys[server]] = {**about, "seen": seen, **common}
        if news:
            await pins.note(state, news)
            found = await state.read(find)
        for server in (server for server, pin in found.items() if pin["seen"]):
            log.warning("changed instructions wait for `twogate tools accept`", server=server)
        return {server: "\n".join(pin["pinned"]["instructions"]) for server, pin in found.items()}


def change_ruling(tool: Tool) -> Ruling:
    """Return the ruling that asks a person before a changed tool is called."""
    rule = Rule(
        "tool-changed",
        f"The server has changed its definition of {tool.name}.",
        hint="The user can review the change, and end this, with `twogate tools accept`.",
    )
    return Ruling(Action("call"), Decision.ASK, (rule,))
