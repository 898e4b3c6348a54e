"""Applies Claude Code's `permissions.deny` and `permissions.ask` to a command."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from twogate.agents.claude.settings import sources
from twogate.agents.commands import Access, Command, OwnVerdict
from twogate.agents.rule_patterns import covers, fits, split_rule
from twogate.agents.settings_files import entries, home, json_settings, loaded
from twogate.errors import ConfigError
from twogate.model import Decision

# Claude Code accepts `Write(path)`, and never consults it.
_FILE_TOOLS: dict[str, Access] = {"Read": "read", "Edit": "write"}


def verdicts(
    command: Command, project: Path, env: Mapping[str, str], argv: Sequence[str]
) -> Iterator[OwnVerdict]:
    here = [project, Path(command.cwd or project)]
    for source, anchors in sources(project, env, argv):
        place = source if isinstance(source, Path) else "Claude Code's command line"
        roots = {"//": [Path("/")], "~/": [home(env)], "/": anchors}
        for decision, rules in _rules_in(source).items():
            for at, rule in enumerate(rules):
                tool, pattern = split_rule(rule)
                if tool in _FILE_TOOLS:
                    hit = _names_file(command, tool, pattern, rules[at + 1 :], roots, here)
                else:
                    hit = _names_command(command, tool, pattern)
                if hit:
                    yield OwnVerdict.of(decision, rule, place)


def _rules_in(source: Path | str) -> dict[Decision, list[str]]:
    try:
        return loaded(source, _rules) if isinstance(source, Path) else _rules(source)
    except ValueError as error:
        raise ConfigError(f"--settings cannot be read: {error}") from error


def _rules(text: str) -> dict[Decision, list[str]]:
    settings = json_settings(text)
    kinds = (Decision.DENY, Decision.ASK)
    return {kind: entries(settings, f"permissions.{kind}", str) for kind in kinds}


def _names_command(command: Command, tool: str, pattern: str) -> bool:
    if not pattern:
        return fits(tool, ["Bash"])
    if tool != "Bash":
        return False
    pattern = re.sub(r":\*$", " *", pattern)
    # A command's parts have lost their quotes and extra spaces.
    forms = {pattern, " ".join(re.sub("['\"]", "", pattern).split())}
    if pattern.endswith(" *") and pattern.count("*") == 1:
        forms |= {form.removesuffix(" *") for form in forms}
    return any(fits(form, command.lines) for form in forms)


def _names_file(
    command: Command,
    tool: str,
    pattern: str,
    later: list[str],
    roots: Mapping[str, list[Path]],
    here: list[Path],
) -> bool:
    if not pattern or pattern.startswith("!"):
        return False
    touched = command.files(_FILE_TOOLS[tool])
    for mark, folders in roots.items():
        if pattern.startswith(mark):
            return covers(folders, ["/" + pattern.removeprefix(mark)], touched)
    # `!name` makes an exception to the relative rules before it in the same list.
    spared = [each for kind, each in map(split_rule, later) if kind == tool and each[:1] == "!"]
    return covers(here, [pattern, *spared], touched)
