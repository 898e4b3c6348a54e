"""Gemini CLI's settings and policy files: where they are, and what they say of a command.

A rule about the whole shell tool is left to Gemini, which applies it to the wrapper as well.
"""

import json
import sys
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import re2

from twogate.agents.commands import Command, OwnVerdict, split_rule
from twogate.agents.events import Event
from twogate.agents.settings_files import (
    entries,
    flag_values,
    home,
    json_settings,
    listed,
    loaded,
    read_or_empty,
)
from twogate.formats.regex import compile_re2
from twogate.model import Decision

MANAGED = Path(
    "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"
)
_SHELL = {"run_shell_command", "ShellTool", "*"}
_DECISIONS = {"allow": Decision.ALLOW, "ask_user": Decision.ASK, "deny": Decision.DENY}
_EXTENSION, _USER, _ADMIN = 2, 4, 5
_POLICY_LISTS = {"policyPaths": _USER, "adminPolicyPaths": _ADMIN}
_TOOL_LISTS = {"tools.exclude": (Decision.DENY, 400), "tools.allowed": (Decision.ALLOW, 300)}
_CIRCUMSTANCES = ("modes", "interactive", "subagent")


def user_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("GEMINI_CLI_HOME") or home(env)) / ".gemini"


def system_file(env: Mapping[str, str]) -> Path:
    """Return the administrator's settings, which override all others."""
    return Path(env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or MANAGED / "settings.json")


def defaults_file(env: Mapping[str, str]) -> Path:
    """Return the administrator's defaults, which all other settings override."""
    named = env.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
    return Path(named or system_file(env).parent / "system-defaults.json")


def _files(event: Event) -> list[Path]:
    """Return the files of settings, the ones that prevail first."""
    folders = (event.project / ".gemini", user_folder(event.env))
    own = (folder / "settings.json" for folder in folders)
    return [system_file(event.env), *own, defaults_file(event.env)]


def in_force(event: Event) -> list[Any]:
    return [read_or_empty(file) for file in _files(event)]


@dataclass(frozen=True)
class PolicyRule:
    """One `[[rule]]` of a policy file."""

    tools: list[str]
    server: str | None
    decision: Decision | None
    """None if it is not one that Gemini knows."""
    prefixes: list[str]
    """The first words of the commands that it is about."""
    table: Mapping[str, Any]
    """All of its keys, with its priority and any further conditions."""


@dataclass(frozen=True)
class _Rule:
    shown: str
    pattern: Any
    """RE2, to search the call's arguments with."""
    decision: Decision
    priority: float
    note: str = ""


def verdicts(command: Command, event: Event) -> Iterator[OwnVerdict]:
    ranked = sorted(
        _all_rules(event),
        key=lambda each: (each[0], each[1].priority, list(Decision).index(each[1].decision)),
        reverse=True,
    )
    if all(rule.decision is Decision.ALLOW for _, rule, _ in ranked):
        return
    for line in command.lines:
        arguments = f'{{\0"command":{json.dumps(line, ensure_ascii=False)}\0}}'
        encoded = arguments.encode(errors="replace")
        for _, rule, file in ranked:
            if rule.pattern.search(encoded):
                if rule.decision is not Decision.ALLOW:
                    yield OwnVerdict.of(rule.decision, rule.shown, file, rule.note)
                break


def _all_rules(event: Event) -> Iterator[tuple[int, _Rule, Path]]:
    """Yield each rule about commands, with its tier and its file."""
    user = user_folder(event.env)
    extensions = listed(user / "extensions", "")
    places = [(_ADMIN, MANAGED / "policies"), (_USER, user / "policies")]
    places += [(_EXTENSION, folder / "policies") for folder in extensions]
    for tier, flags in ((_USER, ["--policy"]), (_ADMIN, ["--admin-policy", "--adminPolicy"])):
        names = [name for each in flag_values(event.argv, *flags) for name in each.split(",")]
        places += [(tier, _place(name.strip(), event)) for name in names if name.strip()]
    for file in _files(event):
        rules, policies = loaded(file, _settings)
        yield from ((_USER, rule, file) for rule in rules)
        places += [(tier, _place(name, event)) for tier, name in policies]
    for tier, place in places:
        for file in [place] if place.suffix == ".toml" else listed(place, ".toml"):
            for rule in loaded(file, _policy):
                if tier != _EXTENSION or rule.decision is not Decision.ALLOW:
                    yield tier, rule, file


def _place(name: str, event: Event) -> Path:
    return home(event.env) / name[2:] if name.startswith("~/") else event.project / name


def _settings(text: str) -> tuple[list[_Rule], list[tuple[int, str]]]:
    """Return the rules in the lists of tools, and the tier and path of each further policy."""
    parsed, rules = json_settings(text), []
    for key, (decision, priority) in _TOOL_LISTS.items():
        for entry in entries(parsed, key, str):
            tool, prefix = split_rule(entry)
            if tool in _SHELL and prefix:
                rules.append(_Rule(entry, _compiled(_starting(prefix)), decision, priority))
    lists = _POLICY_LISTS.items()
    return rules, [(tier, name) for key, tier in lists for name in entries(parsed, key, str)]


def policy_rules(text: str) -> list[PolicyRule]:
    """Parse a policy file. Raises ValueError if it is not one."""
    return [
        PolicyRule(
            tools=entries(rule, "toolName", str),
            server=str(rule["mcpName"]) if "mcpName" in rule else None,
            decision=_DECISIONS.get(str(rule.get("decision"))),
            prefixes=entries(rule, "commandPrefix", str),
            table=rule,
        )
        for rule in entries(tomllib.loads(text), "rule", dict)
    ]


def _policy(text: str) -> list[_Rule]:
    found = []
    for rule in policy_rules(text):
        if rule.server is not None or _SHELL.isdisjoint(rule.tools or _SHELL):
            continue
        table, priority = rule.table, rule.table.get("priority", 0)
        if rule.decision is None or not isinstance(priority, int | float):
            raise ValueError(f"a rule needs a priority, and one of {', '.join(_DECISIONS)}")
        # A hook is not told the mode. So an objection holds in any that has a shell, and an
        # exception only if it holds in all.
        conditional = any(table.get(key, []) != [] for key in _CIRCUMSTANCES)
        if (conditional and rule.decision is Decision.ALLOW) or table.get("modes") == ["plan"]:
            continue
        note = str(table.get("denyMessage", table.get("deny_message", "")))
        for shown, pattern in _patterns(rule):
            found.append(_Rule(f"`{shown}`", _compiled(pattern), rule.decision, priority, note))
    return found


def _patterns(rule: PolicyRule) -> Iterator[tuple[str, str]]:
    for prefix in rule.prefixes:
        yield prefix, _starting(prefix)
    for regex in entries(rule.table, "commandRegex", str):
        yield regex, f'\\x00"command":"(?:{regex})'
    for regex in entries(rule.table, "argsPattern", str):
        yield regex, regex


def _starting(prefix: str) -> str:
    opening = re2.escape(json.dumps(prefix, ensure_ascii=False)[:-1])
    return f'\\x00"command":{opening}(?:[\\s"]|\\\\")'


def _compiled(pattern: str) -> Any:
    try:
        return compile_re2(pattern.encode())
    except ValueError as error:
        raise ValueError(f"the pattern {pattern} is not valid RE2") from error
