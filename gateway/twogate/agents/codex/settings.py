"""Codex's settings: where they are, and what their prefix rules say of a command."""

import ast
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twogate.actions.files import Paths
from twogate.agents.commands import Command, OwnVerdict
from twogate.agents.events import Event
from twogate.agents.settings_files import (
    entries,
    home,
    listed,
    loaded,
    project_folders,
    read_or_empty,
)
from twogate.errors import ConfigError
from twogate.model import Decision

MANAGED = Path("/etc/codex")
_DECISIONS = {"allow": Decision.ALLOW, "prompt": Decision.ASK, "forbidden": Decision.DENY}
_PARAMETERS = ("pattern", "decision", "match", "not_match", "justification")
_MOST_STEPS = 100_000


def user_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or home(env) / ".codex")


def in_force(event: Event) -> list[Any]:
    """Return the parsed settings, the ones that prevail first."""
    folders = (Path(event.root, ".codex"), user_folder(event.env))
    return [read_or_empty(folder / "config.toml") for folder in folders]


@dataclass(frozen=True)
class PrefixRule:
    """A decision on the commands that start with certain words."""

    choices: list[list[str]]
    """For each word, the values that it may have."""
    decision: Decision
    note: str

    def starts(self, argv: tuple[str, ...]) -> bool:
        pairs = zip(argv, self.choices, strict=False)
        return len(argv) >= len(self.choices) and all(word in any_of for word, any_of in pairs)


def verdicts(command: Command, event: Event) -> Iterator[OwnVerdict]:
    for file, rule in _rules(event, command.cwd):
        if rule.decision is not Decision.ALLOW and any(map(rule.starts, command.argvs)):
            shown = " ".join(map("|".join, rule.choices))
            yield OwnVerdict.of(rule.decision, f"`{shown}`", file, rule.note)


def exempts(text: str, event: Event, paths: Paths) -> bool:
    """Whether an allow rule may let this command run outside Codex's sandbox, with no prompt."""
    try:
        rules = [rule for _, rule in _rules(event, event.shell_folder)]
    except ConfigError:
        return True
    if not (allowing := [rule for rule in rules if rule.decision is Decision.ALLOW]):
        return False
    argvs = Command(text, event.shell_folder, paths).argvs
    return any(rule.starts(argv) for rule in allowing for argv in argvs)


def _rules(event: Event, cwd: str | None) -> Iterator[tuple[Path, PrefixRule]]:
    in_project = (folder / ".codex" for folder in project_folders(event.project, cwd))
    sources = {MANAGED / "requirements.toml": _requirements}
    for folder in (MANAGED, user_folder(event.env), *in_project):
        sources |= dict.fromkeys(listed(folder / "rules", ".rules"), prefix_rules)
    for file, parse in sources.items():
        yield from ((file, rule) for rule in loaded(file, parse))


def _prefix(fields: Mapping[str, Any]) -> PrefixRule:
    words = entries(fields, "pattern", object)
    if not words:
        raise ValueError("a rule has no pattern")
    decision = str(fields.get("decision", "allow"))
    if decision not in _DECISIONS:
        raise ValueError(f"the decision {decision!r} is not one of {', '.join(_DECISIONS)}")
    choices = [entries({"pattern": word}, "pattern", str) for word in words]
    return PrefixRule(choices, _DECISIONS[decision], str(fields.get("justification", "")))


def _requirements(text: str) -> list[PrefixRule]:
    found = []
    for rule in entries(tomllib.loads(text), "rules.prefix_rules", dict):
        words = entries(rule, "pattern", dict)
        pattern = [word.get("token", word.get("any_of")) for word in words]
        found.append(_prefix({**rule, "pattern": pattern}))
    return found


def prefix_rules(text: str) -> list[PrefixRule]:
    """Parse a `.rules` file. Raises ValueError or SyntaxError if it cannot be followed."""
    script = _Starlark()
    script.follow(ast.parse(text, "rules").body)
    return script.rules


class _Starlark:
    """Follows Starlark's strings, lists, `+`, variables and loops. Its syntax is Python's."""

    def __init__(self) -> None:
        self.rules: list[PrefixRule] = []
        self._names: dict[str, Any] = {}
        self._steps = 0

    def follow(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Expr(ast.Call(ast.Name("prefix_rule"), args, keywords)):
                    given: dict[Any, ast.expr] = dict(zip(_PARAMETERS, args, strict=False))
                    given |= {keyword.arg: keyword.value for keyword in keywords}
                    self.rules.append(_prefix({k: self._value(v) for k, v in given.items()}))
                case ast.Expr(ast.Call(ast.Name("host_executable" | "network_rule"))):
                    pass
                case ast.Expr(ast.Constant()):  # a docstring
                    pass
                case ast.Assign([ast.Name(name)], value):
                    self._names[name] = self._value(value)
                case ast.For(ast.Name(name), values, body):
                    for item in self._value(values):
                        self._names[name] = item
                        self._spend(values, 1)
                        self.follow(body)
                case _:
                    raise _unfollowed(statement)

    def _value(self, node: ast.expr) -> Any:
        self._spend(node, 1)
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item) for item in items]
            case ast.Name(name) if name in self._names:
                return self._names[name]
            case ast.BinOp(left, ast.Add(), right):
                first, second = self._value(left), self._value(right)
                if type(first) is type(second):
                    self._spend(node, len(first) + len(second))
                    return first + second
        raise _unfollowed(node)

    def _spend(self, node: ast.expr, steps: int) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise _unfollowed(node)


def _unfollowed(node: ast.stmt | ast.expr) -> ValueError:
    return ValueError(
        f"line {node.lineno} is more Starlark than Twogate follows; "
        "write it as plain prefix_rule(...) calls"
    )
