"""From what a person wants to allow to the narrowest grants that do it."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from twogate.actions.files import Paths
from twogate.actions.shell import command_actions
from twogate.config.locate import local_principal
from twogate.config.settings import Settings
from twogate.errors import InputError, UsageError
from twogate.feedback.grants import grant_option, runs_anything
from twogate.feedback.results import described_action
from twogate.isolation.secrets import Secrets
from twogate.model import Caller, Decision, Ruling, ToolCall
from twogate.pipeline import Gateway


def without_wildcard(command: str) -> str:
    """Agents' own rules end in `:*` or ` *`, which a grant implies."""
    return re.sub(r"[: ]\*$", "", command.strip())


def command_grants(command: str, settings: Settings, folder: Path) -> list[list[str]]:
    """The words of each program that the command runs. `folder` holds the file of grants."""
    paths = Paths(str(settings.workspace), Secrets(settings))
    try:
        actions = command_actions(command, paths, os.getcwd())
    except InputError as error:
        raise UsageError(str(error)) from None
    runs = [action.facts for action in actions if action.kind == "exec"]
    unknown = [action.facts["why"] for action in actions if action.kind == "opaque"]
    commands = [[_program(run["program"], folder), *run["argv"][1:]] for run in runs]
    if unknown and not any(map(runs_anything, commands)):
        raise UsageError(
            f"this cannot be granted, because {unknown[0]}; give the words that it always "
            "starts with, such as 'npm test'"
        )
    if not commands:
        raise UsageError("this runs no program; to allow a path, use --read or --write")
    return commands


def _program(program: str, folder: Path) -> str:
    if "/" not in program:
        return program
    short = portable(program, folder)
    return short if short.startswith(("/", "~")) else f"./{short}"


def portable(path: str, folder: Path) -> str:
    """A path as the file of grants holds it, so that the file can be shared."""
    whole = Path(os.path.abspath(os.path.expanduser(path)))
    folder = folder.resolve()
    return str(whole.relative_to(folder) if whole.is_relative_to(folder) else whole)


async def still_stopped(command: str, settings: Settings) -> list[str]:
    """What keeps the command from running unasked, now that it is granted."""
    shell_only = replace(settings, builtin_tools=("run_shell_command",), servers={})
    call = ToolCall(
        Caller(local_principal(), "allow"), "allow", "run_shell_command", {"command": command}
    )
    async with Gateway.open(shell_only) as gateway:
        return list(dict.fromkeys(_obstacles((await gateway.check(call)).rulings)))


def _obstacles(rulings: Sequence[Ruling]) -> Iterator[str]:
    for ruling in rulings:
        if ruling.decision is Decision.ALLOW:
            continue
        verb = "asks" if ruling.decision is Decision.ASK else "is denied"
        if ruling.rules:
            rule = ruling.rules[0]
            yield f"It still {verb}, by rule '{rule.id}', which no grant overrides: {rule.reason}"
        elif option := grant_option(ruling.action):
            what = described_action(ruling.action)
            yield f"It still {verb} for {what}. To end that: twogate allow {shlex.join(option)}"
