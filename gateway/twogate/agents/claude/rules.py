"""Claude Code's `permissions.deny` and `permissions.ask`."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from twogate.agents import settings_files
from twogate.agents.commands import Access, Command, OwnVerdict
from twogate.agents.launch_flags import flag_values
from twogate.agents.rule_patterns import covers, fits, split_rule
from twogate.config.tracked_files import main_checkout
from twogate.errors import ConfigError
from twogate.model import Decision

MANAGED = Path(
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)
# Claude Code accepts `Write(path)`, and never consults it.
_FILE_TOOLS: dict[str, Access] = {"Read": "read", "Edit": "write"}
_LISTED_RULE = re.compile(r"[^\s,(]+(?:\(.*?\)(?=[\s,]|$))?")


def objections(
    command: Command, project: Path, env: Mapping[str, str], argv: Sequence[str]
) -> Iterator[OwnVerdict]:
    home = settings_files.home(env)
    here = [project, Path(command.cwd or project)]
    for source, anchors in sources(project, env, argv):
        place = source if isinstance(source, Path) else "Claude Code's command line"
        roots = {"//": [Path("/")], "~/": [home], "/": anchors}
        for decision, rules in _rules_in(source).items():
            for at, rule in enumerate(rules):
                tool, pattern = split_rule(rule)
                if tool in _FILE_TOOLS:
                    hit = _names_file(command, tool, pattern, rules[at + 1 :], roots, here)
                else:
                    hit = _names_command(command, tool, pattern)
                if hit:
                    yield OwnVerdict.of(decision, rule, place)


def user_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or settings_files.home(env) / ".claude")


def sources(
    project: Path, env: Mapping[str, str], argv: Sequence[str]
) -> Iterator[tuple[Path | str, list[Path]]]:
    """Each settings file or JSON text, with the folders where its `/path` rules start.

    The one that prevails comes first.
    """
    user = user_folder(env)
    drop_ins = reversed(settings_files.listed(MANAGED / "managed-settings.d", ".json"))
    for file in (user / "remote-settings.json", *drop_ins, MANAGED / "managed-settings.json"):
        yield file, [project]
    for given in reversed(list(flag_values(argv, "--settings"))):
        if given.lstrip().startswith("{"):
            yield given, [project]
        elif (project / given).is_file():  # a pipe has been emptied by Claude Code
            yield project / given, [project, (project / given).parent]
    if denied := list(flag_values(argv, "--disallowedTools", "--disallowed-tools", many=True)):
        rules = [rule for each in denied for rule in _LISTED_RULE.findall(each)]
        yield json.dumps({"permissions": {"deny": rules}}), [project]
    chosen = ["user,project,local", *flag_values(argv, "--setting-sources")][-1]
    if "local" in chosen:
        top = settings_files.project_folders(project, None)[0]
        for folder in dict.fromkeys((main_checkout(project) or top, top, project)):
            yield folder / ".claude/settings.local.json", [project, folder]
    if "project" in chosen:
        yield project / ".claude/settings.json", [project]
    if "user" in chosen:
        yield user / "settings.json", [user]


def _rules_in(source: Path | str) -> dict[Decision, list[str]]:
    try:
        return settings_files.loaded(source, _rules) if isinstance(source, Path) else _rules(source)
    except ValueError as error:
        raise ConfigError(f"--settings cannot be read: {error}") from error


def _rules(text: str) -> dict[Decision, list[str]]:
    settings = settings_files.json_settings(text)
    kinds = (Decision.DENY, Decision.ASK)
    return {kind: settings_files.entries(settings, f"permissions.{kind}", str) for kind in kinds}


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
