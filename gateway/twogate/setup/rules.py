"""An agent's own permission rules, as far as Twogate can say the same."""

import ast
import fnmatch
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from twogate.agents.settings_files import dig
from twogate.config.documents import SettingsFile
from twogate.config.edit_plan import EditPlan
from twogate.config.grants_file import check_grant
from twogate.config.settings import Settings
from twogate.errors import ConfigError, UsageError
from twogate.feedback.grants import runs_anything
from twogate.formats.text import read_text
from twogate.model import JsonObject
from twogate.setup import layers
from twogate.setup.agents import CLAUDE, CODEX, GEMINI, Agent
from twogate.setup.secrets import may_hold_secret
from twogate.setup.servers import Found, came_along
from twogate.workbench.allow import command_grants, portable, without_wildcard

_RULE = re.compile(r"([\w*.-]+)(?:\((.*)\))?", re.S)
_SHELLS = ("Bash", "Shell", "run_shell_command", "ShellTool")
_FILE_TOOLS = {"Read": "read", "Edit": "write", "Write": "write"}
_GEMINI_DECISIONS = {"allow": "allow", "deny": "deny", "ask_user": "ask"}
_GEMINI_CONDITIONS = {
    *("argsPattern", "commandRegex", "modes", "toolAnnotations", "interactive", "subagent")
}


@dataclass(frozen=True)
class Import:
    rule: str
    grant: tuple[str, str] | None
    """None if no grant says the same."""
    risk: str | None = None
    is_exact: bool = False
    """The rule allows one command line, and its grant would allow further arguments too."""


def allow_rules(plan: EditPlan, agent: Agent, settings: Settings) -> list[Import]:
    imports = []
    for rule in dict.fromkeys(_rules(plan, agent, "allow")):
        try:
            found = _imported(rule, plan.root, settings)
            if found.grant:
                check_grant(plan.config, *found.grant)
        except UsageError:
            found = Import(rule, None)
        if found.grant and found.grant[0] == "commands" and agent is CLAUDE:
            found = replace(found, is_exact="*" not in rule)
        imports.append(Import(rule, None) if _is_overruled(plan, agent, rule) else found)
    return imports


def _is_overruled(plan: EditPlan, agent: Agent, rule: str) -> bool:
    """Whether a deny or ask rule covers all that this allow rule does."""
    whole = (rule, rule.partition("(")[0], rule.rpartition("__")[0])
    stricter = (*_rules(plan, agent, "deny"), *_rules(plan, agent, "ask"))
    return any(fnmatch.fnmatchcase(name, each) for each in stricter for name in whole if name)


def tool_rule(
    plan: EditPlan, agent: Agent, server: Found, tool: str, *, read_only: bool = False
) -> str | None:
    """What the agent's rules say of a tool. They miss the tool once it has moved."""
    entry = server.entry
    if agent is CODEX:
        mode = dig(entry, "tools", tool, "approval_mode")
        mode = mode or entry.get("default_tools_approval_mode")
        modes = {"approve": "allow", "prompt": "ask", "writes": "allow" if read_only else "ask"}
        return modes.get(str(mode))
    plain = re.sub(r"[^\w-]", "_", server.name)
    claude, gemini = f"mcp__{plain}__{tool}", f"mcp_{plain}_{tool}"
    paired = f"Mcp({server.name}:{tool})"
    # Any spelling of a rule is taken to restrict, but only the agent's own is taken to allow.
    names = [claude, re.sub(r"[^\w-]", "_", claude), gemini, paired, f"mcp__{plain}"]
    names += [f"{plain}__{tool}", *[tool] * (agent is GEMINI)]
    for decision in ("deny", "ask"):
        for rule in _rules(plan, agent, decision):
            forms = (rule, rule.partition("(")[0])
            if any(fnmatch.fnmatchcase(name, form) for form in forms for name in names):
                return decision
    for rule in _rules(plan, agent, "allow"):
        if agent is CLAUDE:  # which takes a wildcard only after the server's name
            fits = rule.startswith(f"mcp__{plain}__") and fnmatch.fnmatchcase(claude, rule)
            fits |= rule == f"mcp__{plain}"
        else:
            fits = rule.startswith("Mcp(") and fnmatch.fnmatchcase(paired, rule)
            fits |= agent is GEMINI and rule in (gemini, f"mcp_{plain}_*", "mcp_*", "*")
        if fits:
            return "allow"
    return "allow" if agent is GEMINI and entry.get("trust") is True else None


def _rules(plan: EditPlan, agent: Agent, decision: str) -> Iterator[str]:
    """Each in the form Tool(argument)."""
    files = layers.in_force(plan, agent)
    gemini_key = {"allow": "allowed", "deny": "exclude", "ask": "confirmationRequired"}[decision]
    keys = ("tools", gemini_key) if agent is GEMINI else ("permissions", decision)
    for file in _that_may_allow(plan, agent, files) if decision == "allow" else files:
        yield from (rule for rule in file.items(*keys) if isinstance(rule, str))
    if agent is CODEX and decision == "allow":
        for path in sorted(agent.home.glob("rules/*.rules")):
            yield from (f"Bash({shlex.join(words)})" for words in _prefix_rules(path))
    if agent is GEMINI:
        for path in _gemini_policies(plan, files, allows=decision == "allow"):
            for rule in plan.settings(path).items("rule"):
                if _GEMINI_DECISIONS.get(str(dig(rule, "decision"))) == decision:
                    yield from _gemini_rules(rule, allows=decision == "allow")


def _that_may_allow(plan: EditPlan, agent: Agent, files: list[SettingsFile]) -> list[SettingsFile]:
    managed = layers.managed(plan, agent)
    if layers.deciding(managed, "allowManagedPermissionRulesOnly")[0] is True:
        return managed
    if layers.is_trusted(plan, agent, plan.root):
        return files
    # What came with a clone allows nothing until the user has trusted it in the agent.
    return [file for file in files if not came_along(plan, file.path)]


def _gemini_policies(plan: EditPlan, files: list[SettingsFile], *, allows: bool) -> Iterator[Path]:
    places = [GEMINI.home / "policies"]
    if not allows:
        places += [layers.SYSTEM["gemini"] / "policies", GEMINI.folder(plan.root) / "policies"]
        places += GEMINI.home.glob("extensions/*/policies")
        for file in files:
            names = file.items("policyPaths") + file.items("adminPolicyPaths")
            places += [plan.root / os.path.expanduser(str(name)) for name in names]
    for place in places:
        yield from [place] if place.suffix == ".toml" else sorted(place.glob("*.toml"))


def _gemini_rules(rule: JsonObject, *, allows: bool) -> Iterator[str]:
    def listed(key: str, default: str) -> list[str]:
        value = rule.get(key, default)
        return [str(each) for each in (value if isinstance(value, list) else [value])]

    if allows and rule.keys() & _GEMINI_CONDITIONS:
        return
    if "commandPrefix" in rule:
        yield from (f"Bash({prefix})" for prefix in listed("commandPrefix", ""))
    elif "mcpName" in rule:
        yield from (f"Mcp({rule['mcpName']}:{tool})" for tool in listed("toolName", "*"))
    elif "commandRegex" not in rule:
        yield from listed("toolName", "" if allows else "*")


def _prefix_rules(path: Path) -> Iterator[list[str]]:
    """Codex's rules are Starlark, whose calls Python's parser reads. Nothing is run."""
    try:
        statements = ast.parse(read_text(path)).body
    except (SyntaxError, ValueError):
        raise ConfigError("these rules cannot be parsed", path) from None
    for call in (each.value for each in statements if isinstance(each, ast.Expr)):
        if isinstance(call, ast.Call) and getattr(call.func, "id", None) == "prefix_rule":
            try:
                given = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
            except ValueError:
                continue
            words = given.get("pattern")
            plain = isinstance(words, list) and all(isinstance(word, str) for word in words)
            if words and plain and given.get("decision", "allow") == "allow":
                yield words


def _imported(rule: str, root: Path, settings: Settings) -> Import:
    found = _RULE.fullmatch(rule.strip())
    tool, argument = (found[1], found[2] or "") if found else ("", "")
    if may_hold_secret([argument]):
        return Import(rule, None)
    if tool in _SHELLS:
        return _command(rule, without_wildcard(argument), root, settings)
    if tool == "WebFetch" and argument:
        host = argument.removeprefix("domain:")
        return Import(rule, ("hosts", host), "covers every host" if host == "*" else None)
    if tool in _FILE_TOOLS:
        path = re.sub(r"/\*\*$", "", argument)
        if path.startswith(("//", "~")) and not re.search(r"[*?\[]", path):
            real = Path(os.path.realpath(os.path.expanduser(path.removeprefix("/"))))
            risk = "covers all of your home" if Path.home().resolve().is_relative_to(real) else None
            return Import(rule, (_FILE_TOOLS[tool], portable(str(real), root)), risk)
    elif re.fullmatch(r"mcp__[\w-]+?__[\w.-]+", rule):
        return Import(rule, ("tools", rule))
    return Import(rule, None)


def _command(rule: str, line: str, root: Path, settings: Settings) -> Import:
    if not line or "*" in line or re.search(r"[;&|<>`$\n]", line):
        return Import(rule, None)
    commands = command_grants(line, settings, root)
    words = shlex.split(line)
    # A grant for what `sudo make` or `timeout 5 make` runs would allow more than the rule did.
    if len(commands) != 1 or commands[0][1:] != words[1:]:
        return Import(rule, None)
    risk = "can run any code" if runs_anything(commands[0]) else None
    return Import(rule, ("commands", shlex.join(commands[0])), risk)
