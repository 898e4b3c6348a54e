"""Which of the things that `twogate open` has opened a call gets."""

import os
import shlex
from collections.abc import Iterator, Sequence

from twogate.actions.files import Paths
from twogate.actions.shell.command import command_actions
from twogate.actions.shell.programs import readers
from twogate.config.openings import Opening, access_of
from twogate.config.settings import Profile
from twogate.isolation.isolator import Isolator
from twogate.isolation.offers import Offers
from twogate.isolation.opened import with_opened
from twogate.isolation.paths import within_any
from twogate.model import Access, Action
from twogate.threads import in_thread
from twogate.views.opening import open_line

# Not git, which runs what its config names, nor a program that is only asked for its version.
_START_NOTHING = frozenset((*readers.EXAMINERS, "sed"))
_USABLE_BY = {"read": {"read", "write", "env"}, "write": {"write"}}
"""The keys whose things a plain read or write could use. /proc has the variables."""


async def usual_for(actions: Sequence[Action], isolator: Isolator, paths: Paths) -> Profile:
    """Return the usual profile, with all that is opened for a call that has these actions."""
    usual, programs = isolator.usual, {action.facts.get("program") for action in actions}
    if own := [each for each in isolator.openings if programs.intersection(each.command[:1])]:
        held = await in_thread(opened_for_command, own, actions, paths)
        # Access of its own costs a call the session's sandbox.
        return with_opened(usual, held) if access_of(held) - usual.access else usual
    return usual


def opened_for_command(
    openings: Sequence[Opening], actions: Sequence[Action], paths: Paths
) -> list[Opening]:
    """Return the `--for` openings whose command is all that could use them in this call."""
    held: list[Opening] = []
    for words in dict.fromkeys(each.command for each in openings if each.command):
        if (others := _other_programs(words, actions)) is not None:
            theirs = [each for each in openings if each.command == words]
            usable = set(_keys_usable_by(others, actions, access_of(theirs), paths))
            held += (each for each in theirs if each.key not in usable)
    return held


def _other_programs(words: tuple[str, ...], actions: Sequence[Action]) -> list[Action] | None:
    """Return the filters that run beside the command. None if it does not run, or more may."""
    runs = [action for action in actions if action.kind == "exec"]
    own = [run.facts["argv"] for run in runs if tuple(run.facts["argv"][: len(words)]) == words]
    if not own or any(a.kind == "opaque" or (a.kind == "connect" and a.by_shell) for a in actions):
        return None
    # `uv run pytest` is pytest too.
    started = [argv[at:] for argv in own for at in range(len(words))]
    others = [run for run in runs if run.facts["argv"] not in started]
    return others if all(map(_only_filters, others)) else None


def _only_filters(run: Action) -> bool:
    program = run.facts["program"]
    return program == "tee" or (run.facts["read_only"] and program in _START_NOTHING)


def _keys_usable_by(
    filters: Sequence[Action], actions: Sequence[Action], opened: Access, paths: Paths
) -> Iterator[str]:
    """Any file counts, since it may have become a link by the time that it is opened."""
    if not (filters and (opened.read or opened.write or opened.env)):
        return
    reached = [action for action in actions if action.by_shell]
    for facts in (run.facts for run in filters):
        reached += command_actions(shlex.join(facts["argv"]), paths, facts["cwd"])
        named = (os.path.join(facts["cwd"] or "/", word) for word in facts["argv"][1:])
        # As in `echo /data/*`.
        if any(
            os.path.lexists(path) and within_any(os.path.realpath(path), opened.read + opened.write)
            for path in named
        ):
            yield from _USABLE_BY["read"]
        if facts["program"] == "jq":
            yield "env"
    for action in reached:
        yield from _USABLE_BY.get(action.kind, ())


def line_for(access: Access, actions: Sequence[Action], offers: Offers) -> str | None:
    """Return the `twogate open` for what a yes adds, unless some of that is only ever lent."""
    if any(offers.objection(*Opening(*item).real) for item in access.items()):
        return None
    # A credential is best kept to the program that it is for.
    programs = (action.facts["program"] for action in actions if action.kind == "exec")
    alone = (each for each in programs if _other_programs((each,), actions) is not None)
    program = next(alone, None) if access.credentials else None
    return open_line(access, program and shlex.quote(program))
