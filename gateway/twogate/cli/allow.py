"""`twogate allow`."""

import asyncio
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from twogate.agents.adapter import all_tools
from twogate.cli.options import ConfigOption, YesOption
from twogate.cli.output import confirm, say, warn
from twogate.config.accepted import in_force
from twogate.config.edit_plan import EditPlan
from twogate.config.folders import holds_home
from twogate.config.grants import GRANTS_NAME, change_grant, check_grant, grant_entries
from twogate.config.load import FILE_NAME, LOCAL_NAME, current_folder, load_settings
from twogate.config.settings import BUILTIN_TOOLS, Settings
from twogate.config.trust import grant
from twogate.errors import ConfigError, GatewayError, UsageError
from twogate.feedback.grants import runs_anything
from twogate.workbench import allow as granting

_Many = list[str] | None
_ALSO_OPEN = "This is permission only. To open it in the sandbox too"


def allow(
    command: Annotated[
        _Many,
        typer.Argument(metavar="[COMMAND]", help="Such as 'npm test', with any further arguments."),
    ] = None,
    host: Annotated[
        _Many, typer.Option(metavar="H", help="A host, *.name, or either with :PORT.")
    ] = None,
    read: Annotated[_Many, typer.Option(metavar="PATH", help="A file or folder to read.")] = None,
    write: Annotated[_Many, typer.Option(metavar="PATH", help="One to read and write.")] = None,
    tool: Annotated[_Many, typer.Option(metavar="NAME", help="An MCP or agent's tool.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take these grants back.")] = False,
    user: Annotated[bool, typer.Option("--user", help="For all of your projects.")] = False,
    yes: YesOption = False,
    config: ConfigOption = None,
) -> None:
    settings = load_settings(config)
    file = _grants_file(settings, for_user=user)
    if settings.policy.is_central:
        warn(
            "a central OPA decides, so grants count only once `policy bundle` has taken them there"
        )
    words = command or []
    line = granting.without_wildcard(words[0] if len(words) == 1 else shlex.join(words))
    commands = granting.command_grants(line, settings, file.parent) if words else []
    wanted = [
        *(("commands", shlex.join(each)) for each in commands),
        *(("hosts", each.strip()) for each in host or ()),
        *(("read", _path(each, file)) for each in read or ()),
        *(("write", _path(each, file)) for each in write or ()),
        *(("tools", each.strip()) for each in tool or ()),
    ]
    if not wanted:
        return _list(settings)
    for section, entry in wanted:
        check_grant(file, section, entry)
    opening = None
    if not remove:
        if words:
            asyncio.run(granting.refuse_if_denied(line, settings))
            # Once it is granted it no longer asks, and nothing works out what it needs.
            opening = asyncio.run(granting.opening_needed(line, settings))
        if tool:
            _warn_of_tools([each.strip() for each in tool], settings)
        _warn_if_broad(commands, wanted, yes)
        settings = settings if settings.file or settings.user_file else _first_config(file)
    for section, entry in wanted:
        owner = None if file == settings.policy.user_grants else settings.file
        changed = change_grant(file, section, entry, granted=not remove, config=owner)
        if remove:
            news = "No longer allowed" if changed else "Was not allowed"
        else:
            news = "Allowed" if changed else "Already allowed"
        say(f"{news}: {_described(section, entry)}")
    reach = ", and hold in every project" * (file == settings.policy.user_grants)
    say(f"The grants are in {file}{reach}.")
    if words and not remove:
        say(*asyncio.run(granting.still_stopped(line, settings)))
    if opening:
        say(f"{_ALSO_OPEN}: {opening}")
    if (host or read or write) and not remove:
        _say_limits(wanted, file, settings)
    return None


def _grants_file(settings: Settings, *, for_user: bool) -> Path:
    """The project's grants if it has a trusted config, and else the user's own."""
    policy = settings.policy
    if for_user and not policy.user_grants:
        raise UsageError("you have no config of your own yet; run: twogate init --user")
    own = None if for_user else policy.grants
    return own or policy.user_grants or current_folder() / GRANTS_NAME


def _say_limits(wanted: list[tuple[str, str]], file: Path, settings: Settings) -> None:
    absolute = [(part, one if part == "hosts" else str(file.parent / one)) for part, one in wanted]
    try:
        say(*asyncio.run(granting.overruled(absolute, settings)))
    except (ConfigError, GatewayError) as error:
        warn(f"whether a rule overrides this could not be checked: {error}")
    try:
        if line := asyncio.run(granting.opening_lacked(absolute, settings)):
            say(f"{_ALSO_OPEN}: {line}")
    except (ConfigError, GatewayError) as error:
        warn(f"whether the sandbox has this could not be checked: {error}")


def _warn_of_tools(names: list[str], settings: Settings) -> None:
    # These give no `call` action, which is all that the grant of a tool allows.
    by_action = {name for name, tool in all_tools() if tool.kind not in ("call", "inert")}
    by_action.update(BUILTIN_TOOLS)
    agents = [name for name, _ in all_tools()]
    bare = [name for name in names if not name.startswith("mcp__")]
    for warning in asyncio.run(granting.unknown_tools(bare, [*BUILTIN_TOOLS, *agents], settings)):
        warn(f"warning: {warning}")
    for name in sorted(by_action.intersection(names)):
        warn(
            f"warning: this covers only a server's tool named '{name}'. The built-in one is "
            "judged by what it does: allow a command, --host, --read or --write."
        )


def _path(named: str, file: Path) -> str:
    if not named.strip():
        raise UsageError("name a file or folder")
    # Policies see paths with their links resolved.
    return granting.portable(os.path.realpath(os.path.expanduser(named)), file.parent)


def _described(section: str, entry: str) -> str:
    return {
        "commands": f"{entry} (with any further arguments)",
        "hosts": f"reaching {entry}",
        "read": f"reading {entry}",
        "write": f"reading and writing {entry}",
        "tools": f"the tool {entry}",
    }[section]


def _list(settings: Settings) -> None:
    policy, files = settings.policy, in_force(settings.file)
    lines = [
        _described(section, entry.written()) + " (in every project)" * (file == policy.user_grants)
        for file in policy.grant_files
        for section, entries in grant_entries(file, files).items()
        for entry in entries
    ]
    for line in lines:
        say(line)
    if not lines:
        say("Nothing is granted. Try: twogate allow 'npm test'")


def _warn_if_broad(commands: list[list[str]], wanted: list[tuple[str, str]], yes: bool) -> None:
    risks = [
        f"`{shlex.join(words)}` can run any code, so this would allow everything that the "
        "sandbox does not stop. Name the script or subcommand too."
        for words in commands
        if runs_anything(words)
    ]
    everything = {"*": "every host", "/": "every file", str(Path.home()): "all of your home"}
    risks += (f"this covers {everything[entry]}." for _, entry in wanted if entry in everything)
    for risk in risks:
        warn(f"warning: {risk}")
    if risks and not yes and not confirm("Allow it anyway?"):
        raise UsageError("nothing was granted" + ("" if sys.stdin.isatty() else "; pass --yes"))


def _first_config(grants: Path) -> Settings:
    """Grants count only beside a config that the user trusts."""
    config = grants.with_name(FILE_NAME)
    if holds_home(config.parent):
        raise UsageError("run this in a project's folder, or first run: twogate init --user")
    if os.path.lexists(config):
        raise UsageError(f"{config} is not trusted yet. Read it, then run: twogate trust")
    for name in (grants.name, LOCAL_NAME):
        if os.path.lexists(other := grants.with_name(name)):
            raise UsageError(f"{other} is here without a {FILE_NAME}; read it, or remove it")
    if os.path.lexists(config):
        raise UsageError(f"{config} is here, and has not been accepted; run: twogate trust")
    EditPlan(config).write({config: b"version: 1\n"}, set())
    grant(config)
    say(f"Wrote and trusted {config}.")
    return load_settings(config)
