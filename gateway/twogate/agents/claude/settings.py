"""Claude Code's settings: where they are, and what they say of commands, folders and plugins."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from twogate.agents.commands import Access, Command, OwnVerdict, covers, fits, split_rule
from twogate.agents.events import Event
from twogate.agents.settings_files import (
    dig,
    entries,
    first_setting,
    flag_values,
    home,
    json_settings,
    list_at,
    listed,
    loaded,
    members,
    project_folders,
    read_or_empty,
)
from twogate.config.tracked_files import main_checkout
from twogate.errors import ConfigError
from twogate.model import Decision

MANAGED = Path(
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)
_LISTED_RULE = re.compile(r"[^\s,(]+(?:\(.*?\)(?=[\s,]|$))?")
# Claude Code accepts `Write(path)`, and never consults it.
_FILE_TOOLS: dict[str, Access] = {"Read": "read", "Edit": "write"}
_Roots = Mapping[str, list[Path]]


def user_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or home(env) / ".claude")


def private_file(env: Mapping[str, str]) -> Path:
    """Return the file of the user's own MCP servers, and of their answers for each project."""
    return Path(env.get("CLAUDE_CONFIG_DIR") or home(env)) / ".claude.json"


def managed_files(user: Path, *, skip_unreadable: bool = False) -> list[Path]:
    """Return the administrator's files of settings, the one that prevails last."""
    folder = MANAGED / "managed-settings.d"
    drop_ins = [] if skip_unreadable and not os.access(folder, os.R_OK) else listed(folder, ".json")
    return [MANAGED / "managed-settings.json", *drop_ins, user / "remote-settings.json"]


def sources(event: Event) -> Iterator[tuple[Path | str, list[Path]]]:
    """Yield each settings file or JSON text, with the folders where its `/path` rules start.

    The one that prevails comes first.
    """
    project, user, argv = event.project, user_folder(event.env), event.argv
    for file in reversed(managed_files(user)):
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
        top = project_folders(project, None)[0]
        for folder in dict.fromkeys((main_checkout(project) or top, top, project)):
            yield folder / ".claude/settings.local.json", [project, folder]
    if "project" in chosen:
        yield project / ".claude/settings.json", [project]
    if "user" in chosen:
        yield user / "settings.json", [user]


def in_force(event: Event) -> list[Any]:
    """Return the parsed settings, the ones that prevail first."""
    return [_parsed(source) for source, _ in sources(event)]


def _parsed(source: Path | str) -> Any:
    if isinstance(source, Path):
        return read_or_empty(source)
    with contextlib.suppress(ValueError, RecursionError):
        return json_settings(source)
    return {}


def additional_folders(event: Event) -> Iterator[Path]:
    """Yield the folders that the user has opened to Claude Code, beside the project."""
    lists = [list_at(each, "permissions", "additionalDirectories") for each in in_force(event)]
    for name in chain(*lists, flag_values(event.argv, "--add-dir", many=True)):
        if isinstance(name, str) and name and "\0" not in name:
            in_home = name.partition("/")[0] == "~"
            yield home(event.env) / name[2:] if in_home else Path(event.root, name)


def plugin_folders(event: Event) -> Iterator[Path]:
    """Yield the folders of the plugins that are not switched off."""
    yield from (Path(event.root, name) for name in flag_values(event.argv, "--plugin-dir"))
    listing = read_or_empty(user_folder(event.env) / "plugins/installed_plugins.json")
    files = in_force(event)
    for name, installs in members([listing], "plugins"):
        if (is_enabled := first_setting(files, "enabledPlugins", name)) is None or is_enabled:
            for install in installs if isinstance(installs, list) else [installs]:
                if isinstance(folder := dig(install, "installPath"), str):
                    yield Path(folder)


def verdicts(command: Command, event: Event) -> Iterator[OwnVerdict]:
    for source, anchors in sources(event):
        place = source if isinstance(source, Path) else "Claude Code's command line"
        roots = {"//": [Path("/")], "~/": [home(event.env)], "/": anchors}
        for decision, rules in _rules_in(source).items():
            for at, rule in enumerate(rules):
                tool, pattern = split_rule(rule)
                if tool in _FILE_TOOLS:
                    hit = _names_file(command, rules[at:], roots, event.project)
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


def _names_file(command: Command, rules: list[str], roots: _Roots, project: Path) -> bool:
    """Whether the first of these rules covers a file of the command."""
    tool, pattern = split_rule(rules[0])
    if not pattern or pattern.startswith("!"):
        return False
    touched = command.files(_FILE_TOOLS[tool])
    for mark, folders in roots.items():
        if pattern.startswith(mark):
            return covers(folders, ["/" + pattern.removeprefix(mark)], touched)
    # `!name` makes an exception to the relative rules before it in the same list.
    spared = [each for kind, each in map(split_rule, rules) if kind == tool and each[:1] == "!"]
    return covers([project, Path(command.cwd or project)], [pattern, *spared], touched)
