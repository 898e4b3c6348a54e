"""Claude Code's `permissions.deny` and `permissions.ask`."""

import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from twogate.entrances.hooks.own_rules import files
from twogate.entrances.hooks.own_rules.command import Access, Command, OwnVerdict
from twogate.entrances.hooks.own_rules.patterns import covers, fits, split_rule
from twogate.model import Decision

MANAGED = Path(
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)
# Claude Code accepts `Write(path)`, and never consults it.
_FILE_TOOLS: dict[str, Access] = {"Read": "read", "Edit": "write"}


def objections(command: Command, project: Path, env: Mapping[str, str]) -> Iterator[OwnVerdict]:
    home = files.home(env)
    here = [project, Path(command.cwd or project)]
    for file, anchors in _sources(project, Path(env.get("CLAUDE_CONFIG_DIR") or home / ".claude")):
        roots = {"//": [Path("/")], "~/": [home], "/": anchors}
        for decision, rules in files.loaded(file, _rules).items():
            for at, rule in enumerate(rules):
                tool, pattern = split_rule(rule)
                if tool in _FILE_TOOLS:
                    hit = _names_file(command, tool, pattern, rules[at + 1 :], roots, here)
                else:
                    hit = _names_command(command, tool, pattern)
                if hit:
                    yield OwnVerdict.of(decision, rule, file)


def _sources(project: Path, user: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Each file, with the folders where its `/path` rules start."""
    drop_ins = files.listed(MANAGED / "managed-settings.d", ".json")
    for file in (MANAGED / "managed-settings.json", *drop_ins, user / "remote-settings.json"):
        yield file, [project]
    yield user / "settings.json", [user]
    yield project / ".claude/settings.json", [project]
    for folder in dict.fromkeys((project, files.project_folders(project, None)[0])):
        yield folder / ".claude/settings.local.json", [project, folder]


def _rules(text: str) -> dict[Decision, list[str]]:
    settings = files.json_settings(text)
    kinds = (Decision.DENY, Decision.ASK)
    return {kind: files.entries(settings, f"permissions.{kind}", str) for kind in kinds}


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
