"""Cursor's settings: where they are, and what they deny of a command. It has no ask rules."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from twogate.agents.commands import Access, Command, OwnVerdict, covers, fits, split_rule
from twogate.agents.events import Event
from twogate.agents.settings_files import (
    entries,
    home,
    json_settings,
    loaded,
    project_folders,
    read_or_empty,
)
from twogate.model import Decision

_FILE_TOOLS: dict[str, Access] = {"Read": "read", "Write": "write"}


def user_folder(env: Mapping[str, str]) -> Path:
    """Return the folder of cli-config.json. Hooks and MCP servers are always in ~/.cursor."""
    if named := env.get("CURSOR_CONFIG_DIR"):
        return Path(named)
    base = env.get("XDG_CONFIG_HOME")
    if base and Path(base, "cursor").exists():
        return Path(base, "cursor")
    return home(env) / ".cursor"


def in_force(event: Event) -> list[Any]:
    """Return the parsed settings, the ones that prevail first."""
    files = (Path(event.root, ".cursor/cli.json"), user_folder(event.env) / "cli-config.json")
    return [read_or_empty(file) for file in files]


def in_project_and_home(event: Event, name: str) -> list[Any]:
    """Return the parsed files of this name in the project's .cursor and in the user's."""
    return [read_or_empty(Path(at, ".cursor", name)) for at in (event.root, home(event.env))]


def verdicts(command: Command, event: Event) -> Iterator[OwnVerdict]:
    in_project = (each / ".cursor/cli.json" for each in project_folders(event.project, command.cwd))
    for file in (user_folder(event.env) / "cli-config.json", *in_project):
        for rule in loaded(file, _rules):
            tool, pattern = split_rule(rule)
            if tool == "Shell":
                hit = _names_command(command, pattern or "*")
            elif tool in _FILE_TOOLS and pattern:
                root = {"/": Path("/"), "~": home(event.env)}.get(pattern[0], event.project)
                hit = covers([root], [pattern.removeprefix("~")], command.files(_FILE_TOOLS[tool]))
            else:
                continue
            if hit:
                yield OwnVerdict.of(Decision.DENY, rule, file)


def _rules(text: str) -> list[str]:
    return entries(json_settings(text), "permissions.deny", str)


def _names_command(command: Command, pattern: str) -> bool:
    """A pattern gives a command's first words, or has the form `program:arguments`."""
    program, colon, arguments = pattern.partition(":")
    if colon and " " not in program:
        fitting = (argv for argv in command.argvs if fits(program, argv[:1]))
        return fits(arguments, (" ".join(argv[1:]) for argv in fitting))
    return fits(pattern, command.lines) or fits(f"{pattern} *", command.lines)
