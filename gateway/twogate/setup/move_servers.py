"""Finding an agent's MCP servers, and moving them behind the gateway."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from twogate.agents.registration import MCP_SERVER_NAME, program_for_agents
from twogate.agents.settings_files import dig
from twogate.agents.setup import AgentSetup, ServerDefinition
from twogate.config.accepted import in_force
from twogate.config.agent_switches import is_pattern
from twogate.config.grants import GRANTS_NAME, read_grants
from twogate.config.sections.servers import URL_KEYS
from twogate.config.settings import Server, Settings
from twogate.config.values import EDITORS_VARIABLES
from twogate.errors import ConfigError, GatewayError
from twogate.model import Decision, JsonObject, Tool
from twogate.setup import config_edits, server_probe
from twogate.setup.listed_tools import NOT_ALLOWED, listings, write_listing
from twogate.setup.person import Person
from twogate.setup.receipts import Receipt
from twogate.setup.secrets import masked, may_hold_secret
from twogate.tools.catalogue import Catalogue

_STATE_VARIABLES = ("TWOGATE_STATE_DIR", "XDG_STATE_HOME")
_VARIABLE = re.compile(r"(?<!\$)\$\{(?:env:)?(\w+)(:-[^}]*)?\}")
# An agent's file may come with a clone, and must not choose its own sandbox.
_OURS_TO_CHOOSE = ("profile", "prefix", "arguments", "strict_arguments")
_IDENTITY = ("command", "args", "env", "url", "headers", "oauth")
_TABLES = ("env", "headers", "http_headers")


class Mover:
    """Plans the move of one agent's servers into Twogate's config, one server at a time."""

    def __init__(
        self, agent: AgentSetup, settings: Settings, policies: Path | None, person: Person
    ) -> None:
        """`policies` is the starter's folder. Without one, tools are listed as grants."""
        self._plan, self._agent, self._settings = agent.plan, agent, settings
        self._policies, self._person = policies, person
        self._isolated = settings.profiles[settings.profile].isolated
        self._taken: set[str] | None = None
        self._variables: dict[str, bool] = {}
        self._profiles = set(settings.profiles)
        self._moved: list[ServerDefinition] = []
        self._names = set(settings.servers)
        """Of all the servers that the config has, or may gain."""

    async def move_all(self) -> list[str]:
        """Offer to move each server that can move. Returns the names of those that did."""
        self._update_gateway_entry()
        # Obstacles are judged first, before any move has changed the agent's settings.
        found = [(each, self._obstacle(each)) for each in _find_servers(self._agent)]
        self._names.update(each[-1].name for each, obstacle in found if not obstacle)
        for definitions, obstacle in found:
            if obstacle:
                self._note_staying(definitions[-1], obstacle)
            elif self._is_wanted(definitions[-1]):
                await self._move(definitions)
        return [server.name for server in self._moved]

    def _is_wanted(self, found: ServerDefinition) -> bool:
        entry = self._entry(found)
        target = " ".join(masked(_words(entry)))
        if "envFile" in entry:
            target += f", with the variables in {entry['envFile']}"
        question = (
            f"{self._plan.shown(found.table.path)} has the MCP server {found.name!r}: {target}. "
            f"{'Connect to' if _is_remote(entry) else 'Start'} it, to move it behind the gateway?"
        )
        approved = self._agent.servers.is_approved(found)
        if not (wanted := self._person.agrees(question, default=approved)) and not approved:
            why = "it came with the repository, and you have not approved it"
            self._note_staying(found, f"{why} in {self._agent.title}")
        return wanted

    async def _move(self, definitions: list[ServerDefinition]) -> None:
        found = definitions[-1]
        entry = self._entry(found)
        doing = "Connecting to" if _is_remote(entry) else "Starting"
        self._person.tell(f"{doing} the MCP server {found.name!r} to list its tools.")
        try:
            if found.name in self._settings.servers:
                await self._refuse_looser(found)
            else:
                await self._adopt(found, entry)
        except (ConfigError, GatewayError) as error:
            return self._note_staying(found, getattr(error, "cause", str(error)))
        for name, default in _VARIABLE.findall(json.dumps(entry)):
            if name not in EDITORS_VARIABLES:
                self._variables[name] = bool(default)
        for each in definitions:
            self._take_out(each)
        self._moved.append(found)
        return self._register()

    def _update_gateway_entry(self) -> None:
        """Update Twogate's server, since this installation or this project may have moved."""
        command, *args = self._gateway_argv()
        for table in self._agent.servers.tables():
            file, keys = self._plan.settings(table.path), (*table.keys, MCP_SERVER_NAME)
            words = [str(file.get(*keys, "command")), *file.items(*keys, "args")]
            is_ours = words[-5:-3] == ["-m", "twogate"] or words[0].endswith("/bin/twogate")
            is_from_init = is_ours and words[-3:-1] == ["mcp", "--config"]
            if is_from_init and not table.everywhere and not self._plan.is_shared(table.path):
                file.put([*keys, "command"], command)
                file.put([*keys, "args"], args)

    def _gateway_argv(self) -> list[str]:
        return [*program_for_agents(), "mcp", "--config", str(self._plan.config)]

    def _entry(self, found: ServerDefinition) -> JsonObject:
        translated = self._agent.servers.translated(found.entry)
        entry = {key: value for key, value in translated.items() if key not in _OURS_TO_CHOOSE}
        return entry if self._isolated or _is_remote(entry) else {**entry, "profile": "none"}

    def _note_staying(self, found: ServerDefinition, why: str) -> None:
        self._plan.note(f"The server {found.name!r} stays where it is: {why}.")

    def _obstacle(self, definitions: list[ServerDefinition]) -> str | None:
        agent, found = self._agent, definitions[-1]
        if why := agent.servers.obstacle(definitions):
            return why
        if self._settings.observing:
            return f"`mode: observe` would let tools run that {agent.title} asks about"
        if file := _file_with_hook_on(agent, found.name):
            return f"a hook in {self._plan.shown(file)} goes by its name, and would miss its tools"
        if agent.permissions.tool_decision(found, "*") is Decision.DENY:
            return f"a rule of {agent.title} denies it"
        try:
            server = server_probe.read_server(found.name, self._entry(found), self._settings)
        except ConfigError as error:
            return error.cause
        known = self._settings.servers.get(found.name, server)
        if any(getattr(known, key) != getattr(server, key) for key in _IDENTITY):
            return "Twogate's config has another server of that name"
        return None

    def _rules(
        self, found: ServerDefinition, tools: list[JsonObject]
    ) -> dict[str, Decision | None]:
        decide = self._agent.permissions.tool_decision
        return {
            tool["name"]: decide(found, tool["name"], read_only=_is_read_only(tool))
            for tool in tools
        }

    async def _refuse_looser(self, found: ServerDefinition) -> None:
        """Raise if the config's server of this name allows more than this agent's rules do."""
        plan, server = self._plan, self._settings.servers[found.name]
        own = server_probe.read_server(found.name, self._entry(found), self._settings)
        grants = read_grants(plan.root / GRANTS_NAME, in_force(plan.config))
        granted = {each["text"] for each in grants["tools"]}
        for listing in listings(plan, self._settings.policy.paths):
            granted.update(listing.allowed if listing.server == found.name else ())
        tools = await server_probe.tools_of(server, self._settings)
        if server.url and not tools:  # it may want a sign-in
            names = {name.rpartition("__")[2].removeprefix(server.prefix) for name in granted}
            tools = [*self._named_tools(found), *({"name": name} for name in sorted(names))]
            tools = [tool for tool in tools if server.offers(tool["name"])]
        for tool, rule in self._rules(found, tools).items():
            if rule is Decision.DENY or not own.offers(tool):
                raise GatewayError(f"Twogate's config offers {tool}, which the agent denies")
            name = server.prefix + tool
            if rule is not Decision.ALLOW and granted & {name, _grant(found.name, name)}:
                raise GatewayError(f"Twogate's policy allows {tool}, which the agent asks about")

    def _named_tools(self, found: ServerDefinition) -> list[JsonObject]:
        """Stand in for the list of a server that wants a sign-in, with what the rules name."""
        names = self._agent.permissions.named_tools(found)
        if any(map(is_pattern, names)):
            raise GatewayError(
                "it lists no tools before a sign-in, and a rule with a wildcard may deny some"
            )
        return [{"name": name} for name in names]

    async def _adopt(self, found: ServerDefinition, entry: JsonObject) -> None:
        plan, name = self._plan, found.name
        server = server_probe.read_server(name, entry, self._settings)
        probe = await server_probe.probe(server, self._settings)
        if not probe.needs_login:
            _refuse_unusable(server, probe.tools)
        rules = self._rules(found, self._named_tools(found) if probe.needs_login else probe.tools)
        if denied := [tool for tool, rule in rules.items() if rule is Decision.DENY]:
            entry["excludeTools"] = [*entry.get("excludeTools", ()), *denied]
        prefix = await self._prefix(name, None if probe.needs_login else set(rules))
        entry |= {"prefix": prefix} if prefix else {}
        shareable = (
            not plan.config.exists()
            and plan.is_shared(found.table.path)  # any word of a private file may be a password
            and _is_fit_to_commit(entry)
            and self._isolated
            and not probe.needs
        )
        config = plan.document(plan.config) if shareable else config_edits.local_config(plan)
        if probe.needs:
            profile = _identifier(name) + "-server"
            while profile in self._profiles:
                profile += "_"
            self._profiles.add(entry.setdefault("profile", profile))
            widened = {"extends": "online", **probe.needs}
            config_edits.add_entry(config, "profiles", profile, widened)
            needs = "; ".join(f"{key} {', '.join(paths)}" for key, paths in probe.needs.items())
            plan.note(f"The server {name!r} gets a profile of its own, to {needs}.")
        config_edits.add_entry(config, "mcpServers", name, entry)
        unruled = (tool for tool in probe.tools if rules[tool["name"]] is None)
        if reading := [tool["name"] for tool in unruled if _is_read_only(tool)]:
            claim = f"The server {name!r} says that these tools only read: {', '.join(reading)}."
            if self._person.agrees(f"{claim} Let them run unasked?", default=False):
                rules |= dict.fromkeys(reading, Decision.ALLOW)
            else:
                plan.note(f"{claim} You are still asked about them.")
        offered = {prefix + tool: rule for tool, rule in rules.items() if rule is not Decision.DENY}
        path = plan.shown(self._permit(name, offered, probe.outside, shareable))
        allowed = sum(rule is Decision.ALLOW for rule in offered.values())
        count = f"{allowed} of its {'' if probe.needs_login else f'{len(offered)} '}tools"
        plan.note(f"The server {name!r} moves, and {path} lets {count} run unasked.")
        if probe.needs_login or (server.oauth and server.may_sign_in):
            plan.note(
                f"The server {name!r} needs a sign-in, and that of {self._agent.title} is not "
                f"copied. Run: twogate login {shlex.quote(name)}"
            )

    async def _prefix(self, server: str, tools: set[str] | None) -> str:
        """Return a prefix if its tools' names clash with others, or are not known and so might."""
        if tools is None:
            has_own = self._settings.builtin_tools_listed and self._settings.builtin_tools
            return f"{_identifier(server)}_" if has_own or self._names - {server} else ""
        if self._taken is None:
            listed = self._settings.builtin_tools if self._settings.builtin_tools_listed else ()
            self._taken = set(listed)
            for other in self._settings.servers.values():
                others = await server_probe.tools_of(other, self._settings)
                self._taken |= {other.prefix + tool["name"] for tool in others}
        prefix = f"{_identifier(server)}_" if tools & self._taken else ""
        self._taken |= {prefix + tool for tool in tools}
        return prefix

    def _permit(
        self, server: str, rules: Mapping[str, Decision | None], paths: list[str], shareable: bool
    ) -> Path:
        plan, allowed = self._plan, [tool for tool, rule in rules.items() if rule is Decision.ALLOW]
        if self._policies:
            why_asked = {tool: None if tool in allowed else NOT_ALLOWED for tool in rules}
            always = [tool for tool, rule in rules.items() if rule is Decision.ASK]
            path = write_listing(plan, self._policies, server, why_asked, always, paths)
            if not shareable:
                plan.keep_out_of_git(path)
        else:
            grants = [("tools", _grant(server, tool)) for tool in allowed]
            path = config_edits.add_grants(plan, grants)
        return path

    def _take_out(self, found: ServerDefinition) -> None:
        """Delete the definition, or switch it off here if other people or projects use it."""
        plan, table = self._plan, found.table
        if table.everywhere or plan.is_shared(table.path):
            self._agent.servers.switch_off(found)
            plan.note(f"{plan.shown(table.path)} keeps {found.name!r}, switched off for you here.")
        else:
            plan.settings(table.path).delete([*table.keys, found.name])

    def _register(self) -> None:
        """Give the agent Twogate's server, with the variables that the moved ones use."""
        table = self._agent.servers.prepare_for_gateway()
        if table.path.is_relative_to(self._plan.root):
            self._plan.keep_out_of_git(table.path)
        file, keys = self._plan.settings(table.path), (*table.keys, MCP_SERVER_NAME)
        present = file.table(*keys)
        options = self._agent.servers.gateway_options(present, self._moved, self._variables)
        env = {name: os.environ[name] for name in _STATE_VARIABLES if name in os.environ}
        env |= options.pop("env", {})
        command, *args = self._gateway_argv()
        entry = {**present, "command": command, "args": args, **options}
        file.put(keys, entry | ({"env": {**present.get("env", {}), **env}} if env else {}))


def _is_fit_to_commit(entry: JsonObject) -> bool:
    """Nobody can tell a token from a setting by its look, so any literal variable is private."""
    values = [str(value) for key in _TABLES for value in entry.get(key, {}).values()]
    references = all(re.fullmatch(r"(Bearer )?\$\{(env:)?\w+(:-)?\}", value) for value in values)
    oauth = [entry[key] for key in ("oauth", "auth") if isinstance(entry.get(key), dict)]
    secrets = [v for keys in oauth for key, v in keys.items() if "secret" in key.lower()]
    return (
        references and not may_hold_secret(_words(entry)) and masked(secrets, hide=True) == secrets
    )


def _is_remote(entry: JsonObject) -> bool:
    return any(key in entry for key in URL_KEYS)


def _words(entry: JsonObject) -> list[str]:
    """A server's URL, or its command line."""
    urls = [entry[key] for key in URL_KEYS if key in entry]
    return list(map(str, urls or (entry["command"], *entry.get("args", ()))))


def _refuse_unusable(server: Server, tools: list[JsonObject]) -> None:
    """Raise if Twogate could not offer all that the server does."""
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


def _find_servers(agent: AgentSetup) -> list[list[ServerDefinition]]:
    """The definitions of each server that is switched on. The one that counts comes last."""
    by_name: dict[str, list[ServerDefinition]] = {}
    for table in agent.servers.tables():
        for name, entry in agent.plan.settings(table.path).table(*table.keys).items():
            if isinstance(entry, dict):
                if agent.servers.merges_definitions and name in by_name:
                    entry = _merged(by_name[name][-1].entry, entry)
                by_name.setdefault(name, []).append(ServerDefinition(name, entry, table))
    return [found for found in by_name.values() if _is_on(agent, found[-1])]


def _merged(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: _merged(below.get(key), value) for key, value in above.items()}


def _is_on(agent: AgentSetup, server: ServerDefinition) -> bool:
    entry = server.entry
    args = entry["args"] if isinstance(entry.get("args"), list) else []
    words = [Path(str(word)).name for word in (entry.get("command"), *args)]
    if server.name == MCP_SERVER_NAME or ("twogate" in words and "mcp" in words):
        return False
    is_disabled = entry.get("enabled") is False or entry.get("disabled")
    return not (agent.servers.is_switched_off(server.name) or is_disabled)


def before_move(agent: AgentSetup, name: str) -> ServerDefinition:
    """The definition that a moved server had: from the receipt, or from a file that keeps it."""
    entry: JsonObject = {}
    receipt = Receipt(agent.plan.config, agent.name)
    for table in agent.servers.tables():
        keys = [*table.keys, name]
        steps = receipt.files.get(str(table.path), {}).get("steps", ())
        earlier = (step.get("old") for step in steps if step.get("keys") == keys)
        entry = _merged(entry, next(earlier, None) or agent.plan.settings(table.path).table(*keys))
    return ServerDefinition(name, entry, table)


def _file_with_hook_on(agent: AgentSetup, name: str) -> Path | None:
    """The file of a hook that matches the server's name, which a moved tool would not have."""
    plan, pattern = agent.plan, re.compile(rf"mcp_.*{re.sub(r'[^A-Za-z0-9]', '.', name)}")
    hook_files = map(plan.settings, (agent.home_hooks_file, agent.hooks_file))
    for file in (*agent.settings_in_force(plan.root), *hook_files):
        groups = (group for event in file.table("hooks") for group in file.items("hooks", event))
        if any(pattern.search(str(dig(group, "matcher"))) for group in groups):
            return file.path
    return None
