"""What `twogate init` and `twogate doctor` need to know of an agent.

An agent's folder has a module `setup` whose `Setup` is a subclass of `AgentSetup`. The defaults
here suit an agent that reads hooks from one JSON file in the project, and has no sandbox, MCP
servers or permission rules. Nothing here writes a file: changes are made to an `EditPlan`.
"""

import fnmatch
import json
import os
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from twogate.agents.commands import split_rule
from twogate.agents.registration import hook_command, is_twogate_hook
from twogate.config import agent_entries
from twogate.config.agent_switches import is_pattern, tools_meant
from twogate.config.documents import SettingsFile, deciding
from twogate.config.edit_plan import EditPlan
from twogate.errors import UsageError
from twogate.formats.jsonc import without_comments
from twogate.known_agents import AgentFacts
from twogate.model import Decision, JsonObject

Keys = tuple[str, ...]
"""The way to a member of a settings file."""


@dataclass(frozen=True)
class Hook:
    """One of Twogate's hooks, as a settings file has it."""

    event: str
    keys: tuple[str | int, ...]
    """The way to `handler` in the file."""
    group: JsonObject
    """The entry in the event's list. It holds `handler`, or is `handler` itself."""
    handler: JsonObject

    @property
    def command(self) -> str:
        return str(self.handler["command"])

    @property
    def words(self) -> list[str]:
        """The command, less the shell scripts that start it."""
        words = shlex.split(self.command)
        if words[:2] != ["/bin/sh", "-c"] or "hook" not in words:
            return words
        start = words.index("-m") if "-m" in words else words.index("hook") - 1
        while words[start].startswith("-"):
            start -= 1
        return words[start:]

    @property
    def is_for_user(self) -> bool:
        """Whether it governs all of the user's projects."""
        return self.words[-1] == "--user"

    @property
    def config(self) -> str | None:
        words = self.words
        return words[words.index("--config") + 1] if "--config" in words[:-1] else None


def hooks_in(file: SettingsFile) -> Iterator[Hook]:
    """Twogate's hooks in a file, for any project."""
    for event in file.table("hooks"):
        for at, group in enumerate(file.items("hooks", event)):
            keys = ("hooks", event, at)
            inner = enumerate(file.items(*keys, "hooks"))
            for place, handler in [(keys, group), *(((*keys, "hooks", n), h) for n, h in inner)]:
                command = handler.get("command") if isinstance(handler, dict) else None
                if isinstance(command, str) and is_twogate_hook(command):
                    yield Hook(event, place, group, handler)


@dataclass(frozen=True)
class Fault:
    """A reason why the agent would act with no hook. docs/doctor.md lists the causes."""

    cause: str
    detail: str
    remedy: str
    certain: bool = True
    """If false, it is only a warning."""


@dataclass(frozen=True)
class ServerTable:
    """A place in the agent's settings that defines MCP servers by name."""

    path: Path
    keys: Keys
    everywhere: bool = False
    """Other projects use it too."""


@dataclass(frozen=True)
class ServerDefinition:
    """One MCP server, as one table defines it."""

    name: str
    entry: JsonObject
    table: ServerTable


class McpSettings:
    """Where an agent defines its MCP servers, and how to put Twogate's in their place."""

    key: ClassVar[str] = "mcpServers"
    """The member of a settings file that holds the servers."""
    merges_definitions: ClassVar[bool] = False
    """Whether a later definition of a name is laid over an earlier, and does not replace it."""
    can_switch_off: ClassVar[bool] = False
    """Set it, and override `switch_off`, if the agent can switch a server off in one project.
    Otherwise a server that other people or projects use stays where it is."""

    def __init__(self, agent: "AgentSetup") -> None:
        self.agent, self.plan = agent, agent.plan

    def tables(self) -> list[ServerTable]:
        """Every table of servers. A later one overrides an earlier, and the first is the user's."""
        files = enumerate(self.agent.settings_files(self.plan.root))
        return [ServerTable(path, (self.key,), everywhere=at == 0) for at, path in files]

    def is_switched_off(self, name: str) -> bool:
        """Whether a setting outside the server's own entry keeps it from starting."""
        return False

    def is_approved(self, server: ServerDefinition) -> bool:
        """Whether the agent would start the server without asking."""
        return True

    def obstacle(self, definitions: Sequence[ServerDefinition]) -> str | None:
        """Why the server with these definitions cannot move behind the gateway, if it cannot."""
        if self.plan.is_shared(path := self.tables()[-1].path):
            return f"git tracks {self.plan.shown(path)}, where Twogate's server would go"
        if not self.can_switch_off and any(each.table.everywhere for each in definitions):
            return "other projects use it too"
        if not self.can_switch_off and any(self.plan.is_shared(d.table.path) for d in definitions):
            return "git tracks a file that defines it"
        return None

    def restricted_by(self, path: Path) -> str:
        """The obstacle of a file that lists permitted servers, and could not see a moved one."""
        return f"{self.plan.shown(path)} says which servers may run"

    def translated(self, entry: JsonObject) -> JsonObject:
        """The entry as Twogate's config would have it. Unknown keys stay, for it to refuse."""
        return {
            key: value
            for key, value in agent_entries.translated(entry, self.translated_text).items()
            if key not in ("timeout", "enabled")
            and value not in (None, {})
            and (key, value) != ("type", "stdio")
        }

    def translated_text(self, text: str) -> str:
        """The text with the agent's references to variables written as `${NAME}`."""
        return text

    def switch_off(self, server: ServerDefinition) -> None:
        """Plan to switch off, for this user and project, a server that others use too."""
        raise NotImplementedError("an agent that sets `can_switch_off` must override `switch_off`")

    def local_settings(self) -> SettingsFile:
        """The project's settings that override the others, which are kept out of git from now."""
        self.plan.keep_out_of_git(path := self.agent.settings_files(self.plan.root)[-1])
        return self.plan.settings(path)

    def prepare_for_gateway(self) -> ServerTable:
        """Plan whatever Twogate's server needs beside its entry, and return the table for that."""
        return self.tables()[-1]

    def gateway_options(
        self, present: JsonObject, moved: Sequence[ServerDefinition], variables: Mapping[str, bool]
    ) -> JsonObject:
        """The keys to add to `present`, the entry of Twogate's server, once these have moved.

        The agent should not ask about its tools, since the policy does. It must also hand on
        `variables`, each of which is marked true if it may be unset.
        """
        return {"env": {name: f"${{{name}{':-' * unset}}}" for name, unset in variables.items()}}


@dataclass(frozen=True)
class AllowRule:
    """One of the agent's allow rules, in the terms of twogate.allow.yaml."""

    text: str
    section: Literal["commands", "hosts", "read", "write", "tools"] | None = None
    """None if no grant is of this kind, or a stricter rule covers it."""
    subject: str = ""
    """The command line, the host, the path from `/` or `~`, or the tool."""
    is_exact: bool = False
    """The rule allows one command line, where a grant allows further arguments too."""


class Permissions:
    """An agent's permission rules, each written as `Tool` or `Tool(argument)`."""

    shell_tools: ClassVar[tuple[str, ...]] = ("Bash",)

    def __init__(self, agent: "AgentSetup") -> None:
        self.agent, self.plan = agent, agent.plan

    def rules(self, decision: Decision) -> Iterator[str]:
        for file in self.files_for(decision):
            yield from file.strings("permissions", decision.value)

    def files_for(self, decision: Decision) -> list[SettingsFile]:
        """The settings whose rules with this decision count."""
        files = self.agent.settings_in_force(self.plan.root)
        if decision is not Decision.ALLOW or self.agent.trusts(self.plan.root):
            return files
        # What came with a clone allows nothing until the user has trusted it in the agent.
        return [file for file in files if not self.plan.came_with_clone(file.path)]

    def allow_rules(self) -> list[AllowRule]:
        """Each allow rule, with what it allows."""
        stricter = (*self.rules(Decision.DENY), *self.rules(Decision.ASK))
        found = []
        for rule in dict.fromkeys(self.rules(Decision.ALLOW)):
            wholes = filter(None, (rule, split_rule(rule)[0], rule.rpartition("__")[0]))
            found.append(AllowRule(rule) if _any_match(wholes, stricter) else self.parsed(rule))
        return found

    def parsed(self, rule: str) -> AllowRule:
        tool, argument = split_rule(rule)
        if tool in self.shell_tools:
            return AllowRule(rule, "commands", argument)
        if tool == "WebFetch" and argument:
            return AllowRule(rule, "hosts", argument.removeprefix("domain:"))
        if tool in ("Read", "Edit", "Write") and argument.startswith(("//", "~")):
            path = argument.removesuffix("/**").removeprefix("/")
            return AllowRule(rule, "read" if tool == "Read" else "write", path)
        if re.fullmatch(r"mcp__[\w-]+?__[\w.-]+", rule):
            return AllowRule(rule, "tools", rule)
        return AllowRule(rule)

    def tool_decision(
        self, server: ServerDefinition, tool: str, *, read_only: bool = False
    ) -> Decision | None:
        """What the rules say of a server's tool. `read_only` is the server's own claim."""
        names = self.tool_spellings(server.name, tool)
        for decision in (Decision.DENY, Decision.ASK):
            rules = list(self.rules(decision))
            if _any_match(names, [*rules, *(rule.partition("(")[0] for rule in rules)]):
                return decision
        allows = (self.allows_tool(rule, server.name, tool) for rule in self.rules(Decision.ALLOW))
        return Decision.ALLOW if any(allows) else None

    def named_tools(self, server: ServerDefinition) -> list[str]:
        """The server's tools that a rule names, and each pattern that may deny some."""
        spellings = self.tool_spellings(server.name, "\0")
        starts = [name.partition("\0")[0] for name in spellings if "\0" in name]
        tools = server.entry.get("tools")
        found = list(tools) if isinstance(tools, dict) else []
        for decision in Decision:
            denies = decision is Decision.DENY
            for rule in self.rules(decision):
                name = rule.removesuffix(")") if rule.startswith("Mcp(") else rule.partition("(")[0]
                may_be_bare = denies and not name.startswith("mcp_")
                meant = tools_meant(name, [start for start in starts if start or may_be_bare])
                found += [tool for tool in meant if denies or not is_pattern(tool)]
        return list(dict.fromkeys(found))

    def tool_spellings(self, server: str, tool: str) -> list[str]:
        """The names by which a rule may restrict the tool. Any agent's spelling counts."""
        plain = name_in_rules(server)
        full = f"mcp__{plain}__{tool}"
        return [
            *(full, name_in_rules(full), f"mcp__{plain}", f"mcp_{plain}_{tool}"),
            *(f"{plain}__{tool}", f"Mcp({server}:{tool})"),
        ]

    def allows_tool(self, rule: str, server: str, tool: str) -> bool:
        """Whether this allow rule covers the tool. Only the agent's own spelling counts."""
        return rule.startswith("Mcp(") and fnmatch.fnmatchcase(f"Mcp({server}:{tool})", rule)


class AgentSetup(ABC):
    """One agent's settings, hooks and sandbox, in the project that `plan` is for."""

    hooks_file_name: ClassVar[str]
    """The file for a project's hooks, in `folder`."""
    hooks_file_defaults: ClassVar[JsonObject] = {}
    """What the agent requires in that file beside the hooks."""
    hooks_encoding: ClassVar[str] = "utf-8"
    reads_comments: ClassVar[bool] = False
    """Whether the agent accepts comments in that file. None accepts a last comma."""
    syntax_is_known: ClassVar[bool] = True
    """If false, a file that the agent may be unable to parse gives only a warning."""
    home_hooks: ClassVar[Literal["never", "beside_project", "even_alone"]] = "never"
    """Whether `init` puts hooks in the home folder too, and whether those will do by themselves."""
    start_folder: ClassVar[str] = "."
    """The folder in which the agent was started, as a hook's shell would write it."""
    off_switches: ClassVar[tuple[tuple[Keys, bool], ...]] = ()
    """The settings that switch all hooks off, each with the value that does so."""
    sandbox_switch: ClassVar[tuple[Keys, object] | None] = None
    """The setting for the agent's own sandbox, and the value that switches it off."""
    sandbox_is_default: ClassVar[bool] = False
    """Whether its sandbox is on when no file has that setting."""
    everyday_tools: ClassVar[tuple[str, ...]] = ()
    """The tools that the starter policy allows, such as web search."""
    readable_notes: ClassVar[tuple[str, ...]] = ()
    """Regular expressions for the paths of its own notes, which the starter policy lets it read."""
    writable_notes: ClassVar[tuple[str, ...]] = ()
    """Likewise, those that it may write."""
    servers_class: ClassVar[type[McpSettings]] = McpSettings
    permissions_class: ClassVar[type[Permissions]] = Permissions

    def __init__(self, facts: AgentFacts, plan: EditPlan) -> None:
        self.name, self.title, self.plan = facts.name, facts.title, plan
        self.servers, self.permissions = self.servers_class(self), self.permissions_class(self)

    # Settings

    @property
    def home(self) -> Path:
        """The folder of the user's own settings."""
        return self.folder(Path.home())

    def folder(self, project: Path) -> Path:
        return project / f".{self.name}"

    def settings_files(self, project: Path) -> list[Path]:
        """The user's and the project's settings files. A later one overrides an earlier."""
        return []

    def managed_settings(self) -> list[SettingsFile]:
        """An administrator's settings. A later file overrides an earlier."""
        return []

    def settings_in_force(self, start: Path) -> list[SettingsFile]:
        """All the settings of an agent that starts there. A later file overrides an earlier."""
        return [*map(self.plan.settings, self.settings_files(start)), *self.managed_settings()]

    def trusts(self, folder: Path) -> bool | None:
        """Whether the user has trusted the folder in the agent. None if that is not known."""
        return None

    # Installing hooks

    @property
    def hooks_file(self) -> Path:
        if self.plan.for_user:
            return self.home_hooks_file
        return self.folder(self.plan.root) / self.hooks_file_name

    @property
    def home_hooks_file(self) -> Path:
        """The file whose hooks run in every project."""
        return self.home / self.hooks_file_name

    def hook_settings(self) -> JsonObject:
        """The whole `hooks` object that makes the agent call Twogate."""
        config = None if self.plan.for_user else self.plan.config
        entries = self.hook_entries(hook_command(self.name, config))
        return {event: [entry] for event, entry in entries.items()}

    @abstractmethod
    def hook_entries(self, command: str) -> dict[str, JsonObject]:
        """For each event that Twogate needs, the entry that runs `command`."""

    def why_no_project_hooks(self) -> str | None:
        """Why the agent would ignore `hooks_file`, if it would."""
        return None

    def reads_project_hooks(self, start: Path) -> bool:
        """Whether an agent that starts there reads `hooks_file`."""
        return start == self.plan.root

    def needs_home_hooks(self, start: Path) -> bool:
        """Whether the agent could start somewhere in the project and miss `hooks_file`."""
        return True

    def after_writing_hooks(self, path: Path, hooks: Sequence[Hook]) -> None:
        """Plan whatever else it takes for these hooks, now in that file, to govern the agent."""
        return

    def after_removing_hooks(self, path: Path) -> list[Path]:
        """Plan what must follow the removal of hooks from that file. Returns the files edited."""
        return []

    # Checking hooks

    def init_advice(self, start: Path) -> str:
        """The remedy that tells someone in that folder to run `init` again."""
        if self.plan.for_user:
            return f"Run: twogate init {self.name} --user"
        config = f" --config {shlex.quote(str(self.plan.config))}"
        return f"Run: twogate init {self.name}{config if start != self.plan.root else ''}"

    def file_faults(self, path: Path, hooks: Sequence[Hook], start: Path) -> Iterator[Fault]:
        """Why the agent would skip these hooks, which are in that file."""
        try:  # Twogate reads more forms of JSON than an agent does
            text = self.plan.settings(path).encoded.decode(self.hooks_encoding)
            json.loads(without_comments(text) if self.reads_comments else text)
        except ValueError:
            refused = "last commas" if self.reads_comments else "comments or last commas"
            yield Fault(
                "hooks_unreadable",
                f"{self.title} cannot read {path}, and so ignores all of it",
                f"Save it as UTF-8 with no byte-order mark, and with no {refused}.",
                self.syntax_is_known,
            )

    def switch_faults(self, hooks: Sequence[Hook], start: Path) -> Iterator[Fault]:
        """The settings that switch these hooks off for an agent that starts there."""
        files = self.settings_in_force(start)
        for keys, off in self.off_switches:
            value, path = deciding(files, *keys)
            if value is off:
                yield switched_off_by(f"`{'.'.join(keys)}` in {path}")

    def trust_faults(self, start: Path) -> Iterable[Fault]:
        """Why an agent that starts there would run no hook from any file, for lack of trust."""
        return ()

    def out_of_reach_fault(self, start: Path) -> Fault:
        """What to say when no installed hook reaches an agent that starts there."""
        detail = f"{self.title} has no hooks when it starts in {start}"
        return Fault("hooks_elsewhere", detail, self.init_advice(start))

    def unhooked_commands(self, start: Path) -> Iterable[Fault]:
        """What the agent would run with no tool call, and so with no hook."""
        return ()

    # The agent's own sandbox, inside which Twogate's cannot start

    def has_sandbox_on(self) -> bool:
        """Whether the agent would confine this project's commands itself."""
        if self.sandbox_switch is None:
            return False
        keys, off = self.sandbox_switch
        files = [self.plan.settings(path) for path in self.settings_files(self.plan.root)]
        value, path = deciding(files, *keys)
        return value != off if path else self.sandbox_is_default

    def switch_sandbox_off(self) -> None:
        """Plan to switch it off for this project alone. Raises UsageError if that cannot be."""
        plan = self.plan
        if self.sandbox_switch is None:
            raise UsageError(
                f"the sandbox of {self.title} can be switched off only in its settings"
            )
        if not self.has_sandbox_on():
            return
        if plan.is_shared(path := self.settings_files(plan.root)[-1]):
            raise UsageError(
                f"git tracks {plan.shown(path)}, so switching the sandbox off there would switch "
                "it off for people who lack Twogate. Nothing was changed"
            )
        plan.settings(path).put(*self.sandbox_switch)
        plan.keep_out_of_git(path)
        plan.note(
            f"The sandbox of {self.title} is off in this project, and Twogate's takes its place."
        )


def switched_off_by(setting: str) -> Fault:
    return Fault("hooks_off", f"{setting} switches the hooks off", "Remove that setting.")


def name_in_rules(name: str) -> str:
    """A server's or tool's name as agents write it in a rule."""
    return re.sub(r"[^\w-]", "_", name)


def _any_match(names: Iterable[str], patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for name in names for pattern in patterns)


def absolute(path: Path) -> Path:
    """The full form of a path that came from an environment variable."""
    return Path(os.path.abspath(os.path.expanduser(path)))
