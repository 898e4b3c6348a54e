"""Turns what a person wants to allow into the narrowest grants that do it."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from twogate.actions.files import Paths
from twogate.actions.shell.command import command_actions
from twogate.config.folders import local_principal
from twogate.config.settings import Settings
from twogate.errors import InputError, UsageError
from twogate.feedback.grants import grant_option, runs_anything
from twogate.formats.text import nearest
from twogate.isolation.secrets import Secrets
from twogate.model import Caller, Decision, JsonObject, Ruling, ToolCall
from twogate.pipeline.gateway import Gateway
from twogate.tools.upstream.relay import SCHEMAS
from twogate.views.action import action_phrase
from twogate.workbench.subject import listed_tools


def without_wildcard(command: str) -> str:
    """Remove the `:*` or ` *` that agents' own rules end in, which a grant implies."""
    return re.sub(r"[: ]\*$", "", command.strip())


def command_grants(command: str, settings: Settings, folder: Path) -> list[list[str]]:
    """Return the words of each program that the command runs. `folder` holds the grants file."""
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
    """Return a path as the grants file holds it: relative to `folder` if it lies within."""
    whole = Path(os.path.abspath(os.path.expanduser(path)))
    folder = folder.resolve()
    return str(whole.relative_to(folder) if whole.is_relative_to(folder) else whole)


async def refuse_if_denied(command: str, settings: Settings) -> None:
    """Refuse a denied command, whose grants would allow its parts: `make`, for `sudo make`."""
    for ruling in await _rulings([("run_shell_command", {"command": command})], settings):
        if ruling.decision is Decision.DENY and ruling.rules:
            rule = ruling.rules[0]
            raise UsageError(
                f"nothing was granted: this is denied by rule '{rule.id}', which no grant "
                f"overrides: {rule.reason}"
            )


async def still_stopped(command: str, settings: Settings) -> list[str]:
    """Say what keeps the command from running unasked, now that it is granted."""
    rulings = await _rulings([("run_shell_command", {"command": command})], settings)
    return list(dict.fromkeys(_obstacles(rulings)))


async def overruled(grants: Sequence[tuple[str, str]], settings: Settings) -> list[str]:
    """Say which rules overrule these grants of hosts and absolute paths."""
    calls: list[tuple[str, JsonObject]] = []
    for section, entry in grants:
        if section == "hosts" and "*" not in entry:
            calls.append(("fetch_url", {"url": f"https://{entry}"}))
        elif section == "read":
            calls.append(("read_file", {"path": entry}))
        elif section == "write" and not os.path.isdir(entry):
            calls.append(("write_file", {"path": entry, "content": ""}))
    rulings = await _rulings(calls, settings) if calls else []
    return list(dict.fromkeys(_obstacles([one for one in rulings if one.rules])))


async def _rulings(calls: Sequence[tuple[str, JsonObject]], settings: Settings) -> list[Ruling]:
    tools = tuple(dict.fromkeys(tool for tool, _ in calls))
    caller, rulings = Caller(local_principal(), "allow"), list[Ruling]()
    async with Gateway.open(replace(settings, builtin_tools=tools, servers={})) as gateway:
        for tool, arguments in calls:
            with suppress(InputError):  # no rule would see such a call
                judged = await gateway.check(ToolCall(caller, "allow", tool, arguments))
                rulings += judged.verdict.rulings
    return rulings


async def unknown_tools(
    names: Sequence[str], others: Sequence[str], settings: Settings
) -> list[str]:
    """Warn of names that no server has and `others` lacks. An agent may have its own servers."""
    known = [*others, *(SCHEMAS if settings.servers else ())]
    if settings.servers and not set(names) <= set(known):
        known += (tool.name for tool in (await listed_tools(settings))[0])
    warnings = []
    for name in names:
        if name not in known:
            bare = name.split("__", 2)[-1] if name.startswith("mcp__") else None
            close = bare or nearest(name, known)
            advice = f"; did you mean '{close}'?" if close else "."
            warnings.append(f"no configured server or known agent has a tool '{name}'{advice}")
    return warnings


def _obstacles(rulings: Sequence[Ruling]) -> Iterator[str]:
    for ruling in rulings:
        if ruling.decision is Decision.ALLOW:
            continue
        verb = "asks" if ruling.decision is Decision.ASK else "is denied"
        if ruling.rules:
            rule = ruling.rules[0]
            yield f"It still {verb}, by rule '{rule.id}', which no grant overrides: {rule.reason}"
        elif option := grant_option(ruling.action):
            what = action_phrase(ruling.action.to_json())
            yield f"It still {verb} for {what}. To end that: twogate allow {shlex.join(option)}"
