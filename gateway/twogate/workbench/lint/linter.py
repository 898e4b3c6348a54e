"""Runs every check on a policy, against the tools that a gateway really offers."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from twogate import known_agents
from twogate.actions.argument_roles import MappedArguments, MappingTypo
from twogate.actions.files import Paths
from twogate.agents.adapter import adapter_of, all_tools
from twogate.config.accepted import in_force
from twogate.config.settings import BUILTIN_TOOLS, Settings
from twogate.config.values import read_file
from twogate.errors import ConfigError
from twogate.formats.text import read_text
from twogate.isolation.secrets import Secrets
from twogate.model import JsonObject, Tool
from twogate.permission.policy.packages import DECISIONS, decides
from twogate.permission.policy.policy_set import PolicySet
from twogate.permission.policy.sql_rules import decides_on_sql
from twogate.permission.rego.syntax import definitions_in
from twogate.tools.upstream.relay import SCHEMAS
from twogate.workbench.lint import impossible
from twogate.workbench.lint.fields import FieldChecks
from twogate.workbench.lint.findings import Finding
from twogate.workbench.lint.input_fields import input_schema
from twogate.workbench.lint.rules import bad_reasons, misspelt_decisions, undefined_data
from twogate.workbench.lint.tracer import Tracer
from twogate.workbench.lint.traces import FieldUse
from twogate.workbench.subject import Subject, listed_tools
from twogate.workbench.tables import read_table, with_stand_ins

_KINDS = {"move": "write", "url": "connect", "command": "exec"}
"""The kind of action that a role gives, where that has another name."""


async def lint(subject: Subject) -> list[Finding]:
    """Return the findings in the subject's own files. This starts the servers, to list tools."""
    settings = subject.settings
    policy = await PolicySet.read(settings.policy)
    tools, typos = await listed_tools(settings)
    silent = [name for name in settings.servers if all(tool.server != name for tool in tools)]
    if settings.file is None:
        # With no config there is no server to ask, so the tables' tools stand in.
        tables = [read_table(path) for path in policy.tables]
        tools += [tool for table in tables for tool in table.tools]
        settings = with_stand_ins(settings, tables)
    cause = "the server `{}` offers no tools, so rules about them were not checked"
    servers = [Finding(str(settings.file), None, "no-tools", cause.format(name)) for name in silent]
    servers += (_misnamed_mapping(typo, settings) for typo in typos)
    found = findings(policy, settings, tools, complete=not silent)
    own = {str(one.source.origin) for one in policy.modules if subject.owns(one)}
    if not own and not typos:
        raise ConfigError("there are no rules to check; name a folder, or set policy.paths")
    return servers + [one for one in found if one.file in own]


def _misnamed_mapping(typo: MappingTypo, settings: Settings) -> Finding:
    line = None
    # The key may come from another file.
    with suppress(ConfigError, KeyError):
        if value := settings.file and read_file(settings.file, in_force(settings.file)):
            for key in typo.keys:
                value = value.entries()[key]
            line = value.line
    return Finding(str(settings.file), line, "unknown-mapping", typo.message, typo.nearest)


def findings(
    policy: PolicySet, settings: Settings, tools: Sequence[Tool], *, complete: bool = True
) -> list[Finding]:
    """Check a policy against these tools. `complete` is False if some tools may be missing."""
    tools = _with_agents_tools(tools, settings, [one.source.text for one in policy.modules])
    paths = Paths(str(settings.workspace), Secrets(settings))
    mappings = {name: MappedArguments(one, paths) for name, one in settings.servers.items()}
    served = [(tool, mappings[tool.server]) for tool in tools if tool.server is not None]
    shells = {tool.name: frozenset({"command"}) for tool in tools if tool.name in shell_tools()}
    checks = FieldChecks(
        input_schema(settings.servers, settings.profiles),
        {tool.name: tool for tool in tools},
        shells | {tool.name: frozenset(mapped.commands(tool)) for tool, mapped in served},
        {tool.name: _kinds(tool, mapped, policy) for tool, mapped in served},
        complete,
    )
    try:
        found = set(_findings(policy, settings, checks, paths))
    except RecursionError:
        raise ConfigError("the rules are nested too deeply to be checked") from None
    return sorted(found, key=lambda one: (one.file, one.line, one.code, one.message))


def _kinds(tool: Tool, mapped: MappedArguments, policy: PolicySet) -> frozenset[str]:
    """Return the kinds of action from a tool's arguments that need a rule of their own."""
    kinds = frozenset(_KINDS.get(role, role) for role in mapped.roles(tool))
    follows_call = mapped.inferred_sql(tool) and not decides_on_sql(policy.files)
    return kinds - {"sql"} if follows_call else kinds


def _findings(
    policy: PolicySet, settings: Settings, checks: FieldChecks, paths: Paths
) -> Iterator[Finding]:
    tracer = Tracer(policy.modules, policy.data)
    rules = definitions_in(policy.modules)
    uses: dict[str | None, set[FieldUse]] = {name: set() for name in (*DECISIONS, None)}
    for rule in rules:
        yield from undefined_data(rule, tracer)
        if decides(rule):
            reasons, trace = tracer.definition(rule)
            uses[rule.head[0]] |= trace.uses
            yield from bad_reasons(rule, reasons, settings.profiles)
            if rule.head[0] == "allow":
                yield from checks.broad_allow(rule, trace)
                for use in trace.uses:
                    yield from checks.hidden_from_allow(rule, use)
    for rule in [rule for rule in rules if rule.path not in tracer.reached]:
        uses[None] |= tracer.definition(rule)[1].uses
    missed = [use for use in uses["deny"] if use.how == "missed"]
    for use in uses["deny"]:
        yield from checks.optional_field(use, missed)
    everything = list(set().union(*uses.values()))
    yield from checks.unknown_fields(everything)
    if settings.file:
        yield from impossible.never_remembered(everything, settings)
    for use in everything:
        yield from checks.wrong_value(use)
        yield from impossible.wrong_forms(use)
        yield from impossible.null_subcommand(use, paths)
    yield from impossible.wrong_types(everything, checks)
    for rule in rules:
        yield from impossible.mixed_kinds(tracer.definition(rule)[1])
    yield from misspelt_decisions(rules, tracer)


def shell_tools() -> set[str]:
    """Return the names of the tools whose argument `command` is a command line."""
    return {"run_shell_command", *(name for name, tool in all_tools() if tool.runs_commands)}


def _with_agents_tools(
    tools: Sequence[Tool], settings: Settings, sources: Sequence[str]
) -> list[Tool]:
    """Add the agents' tools that a rule names, and those of a hooked agent with known arguments.

    An agent's tool that shares a name with one of Twogate's counts only if that agent is hooked.
    """
    spelt = {word for source in sources for word in re.findall(r'["`](\w+)["`]', source)}
    merged = {tool.name: tool for tool in tools}
    for agent in known_agents.names():
        is_hooked = _is_hooked(agent, settings)
        if adapter_of(agent).has_everyday_names and not (is_hooked or agent in spelt):
            continue
        own = adapter_of(agent).tools
        for name, arguments in ((name, own[name].signature) for name in own if own[name].is_linted):
            is_shared = name in BUILTIN_TOOLS or any(tool.name == name for tool in tools)
            is_other = arguments is None and name in merged and not is_hooked
            if (is_hooked and arguments) or (name in spelt and not (is_shared or is_other)):
                merged[name] = _with_schema(merged.get(name), name, _schema(arguments))
    for name, schema in SCHEMAS.items():
        if settings.servers and any(name in source for source in sources):
            merged[name] = _with_schema(None, name, schema)
    return list(merged.values())


def _with_schema(known: Tool | None, name: str, schema: JsonObject) -> Tool:
    if known is None:
        return Tool(name, {"name": name, "inputSchema": schema})
    either = {"anyOf": [known.definition["inputSchema"], schema]}
    return replace(known, definition=known.definition | {"inputSchema": either})


def _schema(arguments: str | None) -> JsonObject:
    if arguments is None:
        return {"type": "object", "additionalProperties": True}
    required, optional = (part.split() for part in arguments.split("|"))
    anything = {"additionalProperties": True}
    properties = dict.fromkeys((*required, *optional), anything)
    return {"type": "object", "properties": properties, "required": required}


def _is_hooked(agent: str, settings: Settings) -> bool:
    names = known_agents.facts(agent).hook_files
    for file in (at / name for at in (settings.workspace, Path.home()) for name in names):
        with suppress(ConfigError):
            if re.search(rf"twogate\S* hook {agent}\b", read_text(file)):
                return True
    return False
