"""Gemini CLI's policy files, and `tools.exclude`.

A rule about the whole shell tool is left to Gemini, which applies it to the wrapper as well.
"""

import json
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import re2

from twogate.agents import settings_files
from twogate.agents.commands import Command, OwnVerdict
from twogate.agents.launch_flags import flag_values
from twogate.agents.rule_patterns import split_rule
from twogate.model import Decision

MANAGED = Path(
    "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"
)
_SHELL = {"run_shell_command", "ShellTool", "*"}
_DECISIONS = {"allow": Decision.ALLOW, "ask_user": Decision.ASK, "deny": Decision.DENY}
_EXTENSION, _USER, _ADMIN = 2, 4, 5
_TOOL_LISTS = {"tools.exclude": (Decision.DENY, 400), "tools.allowed": (Decision.ALLOW, 300)}
_CIRCUMSTANCES = ("modes", "interactive", "subagent")


@dataclass(frozen=True)
class _Rule:
    shown: str
    pattern: Any
    """RE2, to search the call's arguments with."""
    decision: Decision
    priority: float
    note: str = ""


@dataclass(frozen=True)
class _Settings:
    rules: list[_Rule]
    policies: list[str]
    admin_policies: list[str]


def objections(
    command: Command, project: Path, env: Mapping[str, str], argv: Sequence[str]
) -> Iterator[OwnVerdict]:
    ranked = sorted(
        _all_rules(project, env, argv),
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


def _all_rules(
    project: Path, env: Mapping[str, str], argv: Sequence[str]
) -> Iterator[tuple[int, _Rule, Path]]:
    """Each with its tier and its file."""
    user = Path(env.get("GEMINI_CLI_HOME") or settings_files.home(env)) / ".gemini"
    system = Path(env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or MANAGED / "settings.json")
    defaults = env.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system.parent / "system-defaults.json"
    extensions = settings_files.listed(user / "extensions", "")
    places = [(_ADMIN, MANAGED / "policies"), (_USER, user / "policies")]
    places += [(_EXTENSION, folder / "policies") for folder in extensions]
    for tier, flags in ((_USER, ["--policy"]), (_ADMIN, ["--admin-policy", "--adminPolicy"])):
        names = [name for each in flag_values(argv, *flags) for name in each.split(",")]
        places += [(tier, _place(name.strip(), project, env)) for name in names if name.strip()]
    for file in (system, Path(defaults), user / "settings.json", project / ".gemini/settings.json"):
        settings = settings_files.loaded(file, _settings)
        yield from ((_USER, rule, file) for rule in settings.rules)
        for tier, names in ((_USER, settings.policies), (_ADMIN, settings.admin_policies)):
            places += [(tier, _place(name, project, env)) for name in names]
    for tier, place in places:
        for file in [place] if place.suffix == ".toml" else settings_files.listed(place, ".toml"):
            for rule in settings_files.loaded(file, _policy):
                if tier != _EXTENSION or rule.decision is not Decision.ALLOW:
                    yield tier, rule, file


def _place(name: str, project: Path, env: Mapping[str, str]) -> Path:
    return settings_files.home(env) / name[2:] if name.startswith("~/") else project / name


def _settings(text: str) -> _Settings:
    settings, rules = settings_files.json_settings(text), []
    for key, (decision, priority) in _TOOL_LISTS.items():
        for entry in settings_files.entries(settings, key, str):
            tool, prefix = split_rule(entry)
            if tool in _SHELL and prefix:
                rules.append(_Rule(entry, _compiled(_starting(prefix)), decision, priority))
    places = (
        settings_files.entries(settings, key, str) for key in ("policyPaths", "adminPolicyPaths")
    )
    return _Settings(rules, *places)


def _policy(text: str) -> list[_Rule]:
    found = []
    for rule in settings_files.entries(tomllib.loads(text), "rule", dict):
        if "mcpName" in rule or _SHELL.isdisjoint(
            settings_files.entries(rule, "toolName", str) or _SHELL
        ):
            continue
        decision, priority = _DECISIONS.get(str(rule.get("decision"))), rule.get("priority", 0)
        if decision is None or not isinstance(priority, int | float):
            raise ValueError(f"a rule needs a priority, and one of {', '.join(_DECISIONS)}")
        # A hook is not told the mode. So an objection holds in any that has a shell, and an
        # exception only if it holds in all.
        conditional = any(rule.get(key, []) != [] for key in _CIRCUMSTANCES)
        if (conditional and decision is Decision.ALLOW) or rule.get("modes") == ["plan"]:
            continue
        note = str(rule.get("denyMessage", rule.get("deny_message", "")))
        for shown, pattern in _patterns(rule):
            found.append(_Rule(f"`{shown}`", _compiled(pattern), decision, priority, note))
    return found


def _patterns(rule: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for prefix in settings_files.entries(rule, "commandPrefix", str):
        yield prefix, _starting(prefix)
    for regex in settings_files.entries(rule, "commandRegex", str):
        yield regex, f'\\x00"command":"(?:{regex})'
    for regex in settings_files.entries(rule, "argsPattern", str):
        yield regex, regex


def _starting(prefix: str) -> str:
    opening = re2.escape(json.dumps(prefix, ensure_ascii=False)[:-1])
    return f'\\x00"command":{opening}(?:[\\s"]|\\\\")'


def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        raise ValueError(f"the pattern {pattern} is not valid RE2") from error
