"""An agent's own permission rules, as far as Twogate can say the same."""

import ast
import fnmatch
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from twogate.config.granting import check_grant
from twogate.config.settings import Settings
from twogate.errors import ConfigError, UsageError
from twogate.feedback.grants import runs_anything
from twogate.model import JsonObject
from twogate.setup.agents import CODEX, GEMINI, Agent, settings_files
from twogate.setup.masking import may_hold_secret
from twogate.setup.plan import Plan
from twogate.setup.servers import Found
from twogate.text import read_text
from twogate.workbench.allow import command_grants, portable, without_wildcard

_RULE = re.compile(r"([\w*.-]+)(?:\((.*)\))?", re.S)
_SHELLS = ("Bash", "Shell", "run_shell_command", "ShellTool")
_FILE_TOOLS = {"Read": "read", "Edit": "write", "Write": "write"}
_GEMINI_DECISIONS = {"allow": "allow", "deny": "deny", "ask_user": "ask"}


@dataclass(frozen=True)
class Import:
    rule: str
    grant: tuple[str, str] | None
    """None if no grant says the same."""
    risk: str | None = None


def allow_rules(plan: Plan, agent: Agent, settings: Settings) -> list[Import]:
    imports = []
    for rule in dict.fromkeys(_rules(plan, agent, "allow")):
        try:
            found = _imported(rule, plan.root, settings)
            if found.grant:
                check_grant(plan.config, *found.grant)
        except UsageError:
            found = Import(rule, None)
        imports.append(found)
    return imports


def tool_rule(plan: Plan, agent: Agent, server: Found, tool: str) -> str | None:
    """What the agent does about a tool. Its rules miss the tool once it has moved."""
    if agent is CODEX:
        keys = (*server.keys, server.name)
        mode = server.file.get(*keys, "tools", tool, "approval_mode")
        mode = mode or server.entry.get("default_tools_approval_mode")
        return {"approve": "allow", "prompt": "ask"}.get(str(mode))
    plain = re.sub(r"[^\w-]", "_", server.name)
    names: tuple[str, ...] = (f"mcp__{plain}", f"mcp__{plain}__{tool}", f"mcp_{plain}_{tool}")
    names += (f"{plain}__{tool}", f"Mcp({server.name}:{tool})", *[tool] * (agent is GEMINI))
    for decision in ("deny", "ask", "allow"):
        rules = _rules(plan, agent, decision)
        if any(fnmatch.fnmatchcase(name, rule) for rule in rules for name in names):
            return decision
    return "allow" if server.entry.get("trust") is True else None


def _rules(plan: Plan, agent: Agent, decision: str) -> Iterator[str]:
    """Each in the form Tool(argument)."""
    for file in map(plan.tree, settings_files(agent, plan.root)):
        gemini_key = {"allow": "allowed", "deny": "exclude", "ask": "confirmationRequired"}[
            decision
        ]
        rules = file.items("permissions", decision) + file.items("tools", gemini_key)
        yield from (rule for rule in rules if isinstance(rule, str))
    if agent is CODEX and decision == "allow":
        for path in sorted(agent.home.glob("rules/*.rules")):
            yield from (f"Bash({shlex.join(words)})" for words in _prefix_rules(path))
    if agent is GEMINI:
        for path in sorted(agent.home.glob("policies/*.toml")):
            for rule in plan.tree(path).items("rule"):
                if (
                    isinstance(rule, dict)
                    and _GEMINI_DECISIONS.get(str(rule.get("decision"))) == decision
                ):
                    yield from _gemini_rules(rule, allows=decision == "allow")


def _gemini_rules(rule: JsonObject, *, allows: bool) -> Iterator[str]:
    def listed(key: str, default: str) -> list[str]:
        value = rule.get(key, default)
        return [str(each) for each in (value if isinstance(value, list) else [value])]

    if allows and rule.keys() & {"argsPattern", "commandRegex", "modes", "toolAnnotations"}:
        return
    if "commandPrefix" in rule:
        yield from (f"Bash({prefix})" for prefix in listed("commandPrefix", ""))
    elif "mcpName" in rule:
        yield from (f"mcp__{rule['mcpName']}__{tool}" for tool in listed("toolName", "*"))
    elif "commandRegex" not in rule:
        yield from listed("toolName", "")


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
