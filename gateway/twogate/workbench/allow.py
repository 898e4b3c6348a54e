"""Turns what a person wants to allow into the narrowest grants that do it."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from twogate.actions.files import Paths
from twogate.actions.shell.command import command_actions
from twogate.config.folders import local_principal
from twogate.config.openings import Opening
from twogate.config.sections.network import host_rule
from twogate.config.settings import Settings
from twogate.errors import InputError, UsageError
from twogate.feedback.grants import grant_option, runs_anything
from twogate.formats.text import nearest
from twogate.isolation.isolator import Isolator
from twogate.isolation.offers import narrowest_for_writing
from twogate.isolation.secrets import Secrets
from twogate.model import Access, Caller, Decision, JsonObject, Ruling, ToolCall
from twogate.pipeline.gateway import Gateway
from twogate.stages import Judged
from twogate.tools.upstream.relay import SCHEMAS
from twogate.views.action import action_phrase
from twogate.views.opening import PUSH_ASKS, open_line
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
    facts = (ruling.action.facts for ruling in rulings)
    if any(each.get("pushes") and each.get("needs_access") for each in facts):
        return [PUSH_ASKS]
    return list(dict.fromkeys(_obstacles(rulings)))


async def overruled(grants: Sequence[tuple[str, str]], settings: Settings) -> list[str]:
    """Say which rules overrule these grants of hosts and absolute paths."""
    files = (grant for grant in grants if grant[0] != "write" or not os.path.isdir(grant[1]))
    calls = [call for grant in files for call in _plain_uses(*grant)]
    rulings = await _rulings(calls, settings) if calls else []
    return list(dict.fromkeys(_obstacles([one for one in rulings if one.rules])))


async def opening_needed(command: str, settings: Settings) -> str | None:
    """Return the `twogate open` for the access that a yes to this command would add."""
    checked = await _checked([("run_shell_command", {"command": command})], settings)
    return checked[0].open_line if checked else None


async def opening_lacked(grants: Sequence[tuple[str, str]], settings: Settings) -> str | None:
    """Return the `twogate open` for those of the granted hosts and paths that the sandbox lacks."""
    if sys.platform != "linux" or not settings.profiles[settings.profile].isolated:
        return None
    from twogate.isolation.lifting import has
    from twogate.isolation.plan.toolchains import SYSTEM

    isolator = Isolator(settings)
    own = (isolator.writable.checkout,)
    shown = Access(read=(*own, *SYSTEM), write=own if isolator.usual.writes_workspace else ())
    profile, lacked = isolator.usual.with_access(shown), []
    for key, entry in grants:
        if key == "hosts":
            lacked.append((key, str(host_rule(entry))))
        elif key in ("read", "write"):
            path = os.path.realpath(entry)
            lacked.append((key, narrowest_for_writing(path) if key == "write" else path))
    return open_line(Access.of(item for item in lacked if not has(profile, *item)))


async def still_asked(opened: Sequence[Opening], settings: Settings) -> list[str]:
    """Say what keeps a call from using these unasked, now that they are open."""
    calls: list[tuple[str, JsonObject]] = []
    for each in opened:
        if each.command:
            calls.append(("run_shell_command", {"command": shlex.join(each.command)}))
        else:
            calls += _plain_uses(each.key, each.thing)
    lines = list(dict.fromkeys(_obstacles(await _rulings(calls, settings) if calls else [])))
    is_plain = lines and not any(each.command for each in opened)
    if is_plain and not await still_stopped("./any-program", settings):
        return ["Commands need nothing more. For the file tools and fetches:", *lines]
    return lines


def _plain_uses(key: str, thing: str) -> Iterator[tuple[str, JsonObject]]:
    if key == "hosts" and "*" not in thing:
        yield "fetch_url", {"url": f"https://{thing}"}
    elif key == "read":
        yield "read_file", {"path": thing}
    elif key == "write":
        yield "write_file", {"path": thing, "content": ""}


async def _rulings(calls: Sequence[tuple[str, JsonObject]], settings: Settings) -> list[Ruling]:
    return [one for judged in await _checked(calls, settings) for one in judged.verdict.rulings]


async def _checked(calls: Sequence[tuple[str, JsonObject]], settings: Settings) -> list[Judged]:
    tools = tuple(dict.fromkeys(tool for tool, _ in calls))
    caller, checked = Caller(local_principal(), "allow"), list[Judged]()
    async with Gateway.open(replace(settings, builtin_tools=tools, servers={})) as gateway:
        for tool, arguments in calls:
            with suppress(InputError):  # no rule would see such a call
                checked.append(await gateway.check(ToolCall(caller, "allow", tool, arguments)))
    return checked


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
