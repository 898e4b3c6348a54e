"""Moving an agent's MCP servers behind the gateway."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from twogate.agents.codex import hook_hashes
from twogate.agents.registration import MCP_SERVER_NAME
from twogate.config.edit_plan import EditPlan
from twogate.config.grants import GRANTS_NAME, read_grants
from twogate.config.settings import Server, Settings
from twogate.errors import ConfigError, GatewayError
from twogate.launch import twogate_argv
from twogate.model import JsonObject, Tool
from twogate.setup import sections, server_probe, servers
from twogate.setup.agents import (
    CLAUDE,
    CODEX,
    CURSOR,
    GEMINI,
    Agent,
    claude_registry,
    settings_files,
)
from twogate.setup.grants import add_grants
from twogate.setup.listed_tools import NOT_ALLOWED, listings, write_listing
from twogate.setup.rules import tool_rule
from twogate.setup.servers import Found
from twogate.tools.catalogue import Catalogue

_STATE_VARIABLES = ("TWOGATE_STATE_DIR", "XDG_STATE_HOME")


class Mover:
    def __init__(
        self,
        plan: EditPlan,
        agent: Agent,
        settings: Settings,
        policies: Path | None,
        isolated: bool,
    ) -> None:
        """`policies` is the starter's folder. Without one, tools are listed as grants."""
        self._plan, self._agent, self._settings = plan, agent, settings
        self._policies, self._isolated = policies, isolated
        self._taken: set[str] | None = None
        self._variables: dict[str, str] = {}
        self._required = False
        self.moved: list[str] = []
        self._profiles = set(settings.profiles)

    def candidates(self) -> list[list[Found]]:
        movable = []
        for definitions in servers.find_servers(self._plan, self._agent):
            if why := self._obstacle(definitions):
                self._stays(definitions[-1], why)
            else:
                movable.append(definitions)
        return movable

    async def move(self, definitions: list[Found], agrees: Callable[[str], bool]) -> None:
        """`agrees` puts a question to the user, to which the answer is no unless they say yes."""
        found = definitions[-1]
        entry = self._entry(found)
        try:
            if found.name in self._settings.servers:
                await self._refuse_looser(found)
            else:
                await self._adopt(found, entry, agrees)
        except (ConfigError, GatewayError) as error:
            return self._stays(found, getattr(error, "cause", str(error)))
        for name, default in servers.VARIABLE.findall(json.dumps(entry)):
            self._variables[name] = ":-" if default else ""
        self._required |= found.entry.get("required") is True
        for each in definitions:
            self._take_out(each)
        self.moved.append(found.name)
        return self._register()

    def refresh(self) -> None:
        """Twogate's server names this installation and this folder, and either may have moved."""
        for found in servers.gateways(self._plan, self._agent):
            command, *args = self._gateway_argv()
            found.file.put([*found.keys, found.name, "command"], command)
            found.file.put([*found.keys, found.name, "args"], args)

    def _gateway_argv(self) -> list[str]:
        return [*twogate_argv(), "mcp", "--config", str(self._plan.config)]

    def _entry(self, found: Found) -> JsonObject:
        entry = servers.translated(self._agent, found.entry)
        return entry if self._isolated else {**entry, "profile": "none"}

    def _stays(self, found: Found, why: str) -> None:
        self._plan.note(f"The server {found.name!r} stays where it is: {why}.")

    def _obstacle(self, definitions: list[Found]) -> str | None:
        plan, agent, found = self._plan, self._agent, definitions[-1]
        path, _ = servers.project_file(agent, plan.root)
        if "command" not in found.entry and any("url" in key.lower() for key in found.entry):
            return "it is remote, and may need the agent's sign-in; if not, add it to twogate.yaml"
        if agent is not CLAUDE and plan.is_shared(path):
            return f"git tracks {plan.shown(path)}, where Twogate's server would go"
        if agent is CODEX and not hook_hashes.trusts_project(plan):
            return "Codex does not trust this project; once it does, run this again"
        if agent is CURSOR and any(each.everywhere for each in definitions):
            return "other projects use it too"
        if agent is GEMINI and not servers.is_listed(plan, agent, MCP_SERVER_NAME):
            return f"`mcp.allowed` lacks {MCP_SERVER_NAME!r}; add it, and run this again"
        if self._settings.observing:
            return f"`mode: observe` would let tools run that {agent.title} asks about"
        if file := servers.is_restricted(plan, agent):
            return f"{plan.shown(file)} says which servers may run"
        if file := servers.is_guarded(plan, agent, found.name):
            return f"a hook in {plan.shown(file)} goes by its name, and would miss its tools"
        if tool_rule(plan, agent, found, "*") == "deny":
            return f"a rule of {agent.title} denies it"
        try:
            server = server_probe.read_server(found.name, self._entry(found), self._settings)
        except ConfigError as error:
            return error.cause
        known = self._settings.servers.get(found.name, server)
        if (known.command, known.args, known.env) != (server.command, server.args, server.env):
            return "Twogate's config has another server of that name"
        return None

    def _rules(self, found: Found, tools: list[JsonObject]) -> dict[str, str | None]:
        return {
            tool["name"]: tool_rule(
                self._plan, self._agent, found, tool["name"], read_only=_is_read_only(tool)
            )
            for tool in tools
        }

    async def _refuse_looser(self, found: Found) -> None:
        """The config has this server already, perhaps with another agent's rules."""
        plan, server = self._plan, self._settings.servers[found.name]
        own = server_probe.read_server(found.name, self._entry(found), self._settings)
        granted = {each["text"] for each in read_grants(plan.root / GRANTS_NAME)["tools"]}
        for listing in listings(plan, self._settings.policy.paths):
            granted.update(listing.allowed if listing.server == found.name else ())
        tools = await server_probe.tools_of(server, self._settings)
        for tool, rule in self._rules(found, tools).items():
            if rule == "deny" or not own.offers(tool):
                raise GatewayError(f"Twogate's config offers {tool}, which the agent denies")
            name = server.prefix + tool
            if rule != "allow" and granted & {name, _grant(found.name, name)}:
                raise GatewayError(f"Twogate's policy allows {tool}, which the agent asks about")

    async def _adopt(self, found: Found, entry: JsonObject, agrees: Callable[[str], bool]) -> None:
        plan, name = self._plan, found.name
        server = server_probe.read_server(name, entry, self._settings)
        probe = await server_probe.probe(server, self._settings)
        _refuse_unusable(server, probe.tools)
        rules = self._rules(found, probe.tools)
        if denied := [tool for tool, rule in rules.items() if rule == "deny"]:
            entry["excludeTools"] = [*entry.get("excludeTools", ()), *denied]
        prefix = await self._prefix(name, set(rules))
        entry |= {"prefix": prefix} if prefix else {}
        shareable = (
            not plan.config.exists()
            and plan.is_shared(found.file.path)  # any word of a private file may be a password
            and servers.is_fit_to_commit(entry)
            and self._isolated
            and not probe.needs
        )
        config = plan.document(plan.config) if shareable else sections.local_config(plan)
        if probe.needs:
            profile = _identifier(name) + "-server"
            while profile in self._profiles:
                profile += "_"
            self._profiles.add(entry.setdefault("profile", profile))
            sections.add_entry(config, "profiles", profile, {"extends": "online", **probe.needs})
            needs = "; ".join(f"{key} {', '.join(paths)}" for key, paths in probe.needs.items())
            plan.note(f"The server {name!r} gets a profile of its own, to {needs}.")
        sections.add_entry(config, "mcpServers", name, entry)
        unruled = (tool for tool in probe.tools if rules[tool["name"]] is None)
        if reading := [tool["name"] for tool in unruled if _is_read_only(tool)]:
            claim = f"The server {name!r} says that these tools only read: {', '.join(reading)}."
            if agrees(f"{claim} Let them run unasked?"):
                rules |= dict.fromkeys(reading, "allow")
            else:
                plan.note(f"{claim} You are still asked about them.")
        offered = {prefix + tool: rule for tool, rule in rules.items() if rule != "deny"}
        self._list(name, offered, probe.outside, shareable)

    async def _prefix(self, server: str, tools: set[str]) -> str:
        if self._taken is None:
            listed = self._settings.builtin_tools if self._settings.builtin_tools_listed else ()
            self._taken = set(listed)
            for other in self._settings.servers.values():
                others = await server_probe.tools_of(other, self._settings)
                self._taken |= {other.prefix + tool["name"] for tool in others}
        prefix = f"{_identifier(server)}_" if tools & self._taken else ""
        self._taken |= {prefix + tool for tool in tools}
        return prefix

    def _list(
        self, server: str, rules: dict[str, str | None], paths: list[str], shareable: bool
    ) -> None:
        plan, allowed = self._plan, [tool for tool, rule in rules.items() if rule == "allow"]
        if self._policies:
            why_asked = {tool: None if tool in allowed else NOT_ALLOWED for tool in rules}
            always = [tool for tool, rule in rules.items() if rule == "ask"]
            path = write_listing(plan, self._policies, server, why_asked, always, paths)
            if not shareable:
                plan.keep_out_of_git(path)
        else:
            path = add_grants(plan, [("tools", _grant(server, tool)) for tool in allowed])
        count = f"{len(allowed)} of its {len(rules)} tools"
        plan.note(f"The server {server!r} moves, and {plan.shown(path)} lets {count} run unasked.")

    def _take_out(self, found: Found) -> None:
        """A file that other people or projects use keeps the server, switched off here."""
        plan, agent = self._plan, self._agent
        if not found.everywhere and not plan.is_shared(found.file.path):
            found.file.delete([*found.keys, found.name])
            return
        local = plan.settings(settings_files(agent, plan.root)[-1])
        plan.keep_out_of_git(local.path)
        if agent is CODEX:
            local.put([*found.keys, found.name], {"enabled": False})
        elif agent is GEMINI:
            local.add(["mcp", "excluded"], found.name)
        elif found.everywhere:
            registry, project = claude_registry(plan.root)
            plan.settings(registry).add([*project, "disabledMcpServers"], found.name)
        else:
            local.add(["disabledMcpjsonServers"], found.name)
        plan.note(f"{plan.shown(found.file.path)} keeps {found.name!r}, switched off for you here.")

    def _register(self) -> None:
        """The agent does not ask about this server's tools, since the policy does."""
        plan, agent = self._plan, self._agent
        path, keys = servers.project_file(agent, plan.root)
        if agent is CLAUDE:
            local = plan.settings(agent.hooks_file(plan.root))
            local.add(["permissions", "allow"], f"mcp__{MCP_SERVER_NAME}")
            if plan.is_shared(path) or not path.exists():
                path, project = claude_registry(plan.root)
                keys = (*project, *keys)
            else:
                local.add(["enabledMcpjsonServers"], MCP_SERVER_NAME)
        if path.is_relative_to(plan.root):
            plan.keep_out_of_git(path)
        file, keys = plan.settings(path), (*keys, MCP_SERVER_NAME)
        file.put(keys, self._gateway(file.table(*keys)))

    def _gateway(self, present: JsonObject) -> JsonObject:
        """Agents give a server few variables, so those that the moved ones use are handed on."""
        command, *args = self._gateway_argv()
        entry: JsonObject = {**present, "command": command, "args": args}
        env = {name: os.environ[name] for name in _STATE_VARIABLES if name in os.environ}
        if self._agent is CODEX:
            entry["env_vars"] = sorted({*present.get("env_vars", ()), *self._variables})
            entry |= {"default_tools_approval_mode": "approve", "startup_timeout_sec": 90}
            entry |= {"tool_timeout_sec": 660}
            if self._required:  # Codex waits for no other server before its first turn
                entry["required"] = True
        else:
            source = "env:" if self._agent is CURSOR else ""
            for name, default in self._variables.items():
                env[name] = f"${{{source}{name}{'' if source else default}}}"
        if self._agent is GEMINI:
            entry["trust"] = True
        return entry | ({"env": {**present.get("env", {}), **env}} if env else {})


def _refuse_unusable(server: Server, tools: list[JsonObject]) -> None:
    """To move such a server would take something from the user."""
    if not tools:
        raise GatewayError("it lists no tools, and Twogate relays nothing else")
    catalogue = Catalogue()
    for tool in tools:
        catalogue.add(Tool(tool["name"], tool, server.name))
    for name, why in catalogue.disabled.items():
        raise GatewayError(f"Twogate could not offer its tool {name}, as {why}")


def _is_read_only(tool: JsonObject) -> bool:
    hints = tool.get("annotations")
    if not isinstance(hints, dict):
        return False
    return hints.get("readOnlyHint") is True and hints.get("destructiveHint") is not True


def _grant(server: str, tool: str) -> str:
    return f"mcp__{server}__{tool}".replace("${", "$${")


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)[:40]
