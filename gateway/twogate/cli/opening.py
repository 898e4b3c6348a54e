"""`twogate open`."""

import asyncio
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from twogate.cli.options import ConfigOption, JsonOption, YesOption
from twogate.cli.output import confirm, print_json, say, warn
from twogate.config.folders import note_written
from twogate.config.load import load_settings
from twogate.config.openings import Opening, Openings, access_of, openings_of
from twogate.config.settings import Settings
from twogate.errors import TwogateError, UsageError
from twogate.model import EVERY_REGISTRY
from twogate.setup.opening import Opener, record_change
from twogate.views.opening import opening_json, opening_phrase
from twogate_audit import times

_Many = list[str] | None


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def open_access(
    read: Annotated[_Many, _option("PATH", "A file or folder to read.")] = None,
    write: Annotated[_Many, _option("PATH", "One to read and write.")] = None,
    host: Annotated[_Many, _option("H", "A host, *.name, or either with :PORT.")] = None,
    socket: Annotated[_Many, _option("PATH", "A Unix socket.")] = None,
    env: Annotated[_Many, _option("NAME", "A variable that is kept out.")] = None,
    credential: Annotated[_Many, _option("NAME", "One of the config's `credentials`.")] = None,
    fetch: Annotated[_Many, _option("URL", "A git remote to fetch from, or its name.")] = None,
    registries: Annotated[
        bool, typer.Option("--registries", help="Downloads from your package registries.")
    ] = False,
    only_for: Annotated[
        str | None, _option("COMMAND", "Only for a command that starts so.", "--for")
    ] = None,
    until: Annotated[str | None, _option("TIME", "Close it then, such as 2h or 18:00.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Close these again.")] = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    settings = load_settings(config, starts_servers=False)
    openings = openings_of(settings)
    given = {"read": read, "write": write, "hosts": host, "sockets": socket, "env": env}
    given |= {"credentials": credential, "fetch": fetch}
    given["registries"] = [EVERY_REGISTRY] if registries else None
    typed = [(key, word) for key, words in given.items() for word in words or ()]
    if remove and until is not None:
        raise UsageError("--remove closes at once, so it takes no --until")
    if not (typed or (remove and only_for)):
        if remove or only_for is not None or until is not None:
            raise UsageError("name what to open or close, as in --read PATH or --host H")
        return _list(openings, as_json=as_json)
    opener = Opener(settings)
    command = () if only_for is None else opener.command(only_for)
    named = {(key, thing): word for key, word in typed for thing in opener.things(key, word)}
    if remove:
        return _close(settings, _meant(openings, [*named], command))
    end, is_sealed = _deadline(until), bool(command) and not opener.runs_agents_code(command)
    wanted = {Opening(*item, command, end, is_sealed): word for item, word in named.items()}
    _vet(opener, wanted, yes=yes)
    return _open(settings, [*wanted])


def _list(openings: Openings, *, as_json: bool) -> None:
    if as_json:
        print_json(*map(opening_json, openings.current))
    elif openings.current:
        say(
            f"In {openings.project}, commands may also:",
            *(f"  {opening_phrase(each)}" for each in openings.current),
        )
    else:
        say(f"Nothing is opened in {openings.project}. Try: twogate open --read ../shared")


def _deadline(typed: str | None) -> float | None:
    try:
        return None if typed is None else times.deadline(typed)
    except ValueError as error:
        raise UsageError(f"--until: {error}") from None


def _vet(opener: Opener, wanted: dict[Opening, str], *, yes: bool) -> None:
    for opening, typed in wanted.items():
        opener.check(*opening.real, typed)
    risks = [risk for each, typed in wanted.items() for risk in opener.risks(each, typed)]
    for risk in dict.fromkeys(risks):
        warn(f"warning: {risk}")
    if (first := next(iter(wanted))).command and not first.sealed:
        warn(
            f"warning: `{shlex.join(first.command)}` is, or runs, code that the agent can write. "
            "That code gets this access too."
        )
    if risks and not yes and not confirm("The agent could use that unasked. Open it anyway?"):
        raise UsageError("nothing was opened" + ("" if sys.stdin.isatty() else "; pass --yes"))


def _open(settings: Settings, wanted: Sequence[Opening]) -> None:
    openings, written = openings_of(settings), access_of(wanted).write
    for folder in (path for path in written if not os.path.lexists(path)):
        try:
            os.mkdir(folder)
        except OSError as error:
            raise UsageError(f"{folder} cannot be made: {error.strerror}") from None
        say(f"Made the folder {folder}.")
    record_change(settings, "access_opened", wanted)
    note_written(map(Path, written))
    openings.change(add=wanted)
    say(*(f"Opened: {opening_phrase(each)}" for each in wanted))
    say(f"That holds in {openings.project} and its worktrees, from the next call.")
    if not settings.profiles[settings.profile].isolated:
        say(f"Profile '{settings.profile}' has no sandbox, so this changes nothing for now.")
        return
    from twogate.workbench.allow import still_asked  # this loads a whole gateway

    try:
        say(*asyncio.run(still_asked(wanted, settings)))
    except TwogateError as error:
        warn(f"whether the policy allows this could not be checked: {error}")


def _meant(
    openings: Openings, items: Sequence[tuple[str, str]], command: tuple[str, ...]
) -> list[Opening]:
    """Without `--for`, a thing is closed for every command. Without a thing, all of one's are."""
    theirs = [each for each in openings.current if command in ((), each.command)]
    meant = [each for each in theirs if not items or _names(each) & {*items}]
    found = {name for each in meant for name in _names(each)}
    missing = (Opening(*item, command) for item in items if item not in found)
    say(*(f"Was not open: {opening_phrase(each)}" for each in missing))
    if not (meant or items):
        say(f"Nothing was open for `{shlex.join(command)}`.")
    return meant


def _names(opening: Opening) -> set[tuple[str, str]]:
    return {(opening.key, opening.thing), opening.real}


def _close(settings: Settings, meant: Sequence[Opening]) -> None:
    if meant:
        # A log that cannot be written must not keep anything open.
        openings_of(settings).change(remove=meant)
        say(*(f"Closed: {opening_phrase(each)}" for each in meant))
        record_change(settings, "access_closed", meant)
