"""`twogate approvals`: see what is waiting, and answer it."""

import asyncio
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from twogate.approvals.answers import Approvals, listing
from twogate.approvals.display import approval_fields
from twogate.cli import output
from twogate.cli.log_access import place_of, reading_log
from twogate.cli.output import ConfigOption, JsonOption, print_field
from twogate.cli.watch import Watcher
from twogate.config.folders import local_authentication, local_principal
from twogate.entrances import stdio
from twogate.errors import UsageError
from twogate.formats.text import visible
from twogate.model import JsonObject
from twogate.state import State
from twogate.state.approvals import Reviewer, Scope

app = typer.Typer()

IdArgument = Annotated[
    str,
    typer.Argument(
        metavar="ID", callback=lambda text: text.strip(), help="From `twogate approvals list`."
    ),
]
ReasonOption = Annotated[
    str | None,
    typer.Option(
        metavar="TEXT", help="Kept in the log. The model is told the reason for a denial."
    ),
]


@app.command("list")
def list_approvals(
    everything: Annotated[
        bool, typer.Option("--all", help="Include answered and expired approvals.")
    ] = False,
    approved: Annotated[
        bool, typer.Option("--approved", help="List those that are given and still usable instead.")
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List pending approvals, each with all that it would allow."""
    found, status = False, "approved" if approved else "pending"
    with reading_log(place_of(config)) as store:
        for approval in listing(store, everything=everything, status=status) if store else ():
            if as_json:
                output.print_json(approval)
            else:
                _print_approval(approval, apart=found)
            found = True
    if not found and not as_json:
        which = "on record" if everything else "in force" if approved else "pending"
        output.say(f"No approvals are {which}.")


@app.command()
def approve(
    approval_id: IdArgument,
    reason: ReasonOption = None,
    for_session: Annotated[
        bool, typer.Option("--session", help="Also each same call, for the rest of its session.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Let the call run, once."""
    scope: Scope = "session" if for_session else "once"
    with _approvals(config, approval_id) as approvals:
        answer = approvals.answer(approval_id, True, local_reviewer(), reason, scope)
        _print_approval(asyncio.run(answer))


@app.command()
def deny(approval_id: IdArgument, reason: ReasonOption = None, config: ConfigOption = None) -> None:
    """Refuse the call, or withdraw its approval for the session."""
    with _approvals(config, approval_id) as approvals:
        _print_approval(asyncio.run(approvals.answer(approval_id, False, local_reviewer(), reason)))


@app.command()
def withdraw(
    approval_id: IdArgument, reason: ReasonOption = None, config: ConfigOption = None
) -> None:
    """Take back an approval that is given and still usable."""
    with _approvals(config, approval_id) as approvals:
        _print_approval(asyncio.run(approvals.withdraw(approval_id, local_reviewer(), reason)))


@app.command()
def watch(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show each approval as it comes, and answer it. While this runs, calls wait for you."""
    show = output.print_json if as_json else lambda one: _print_approval(one, apart=True)
    with closing(State.open(place_of(config))) as state:
        watcher = Watcher(state, local_reviewer(), show, asks=not as_json)
        raise typer.Exit(stdio.run(watcher.watch()))


def local_reviewer() -> Reviewer:
    """Return the user who runs this command, as the log names an approver."""
    user = local_principal()
    return Reviewer(user.id, local_authentication(), channel="cli", groups=user.groups)


@contextmanager
def _approvals(config: Path | None, approval_id: str) -> Iterator[Approvals]:
    """Open the approvals of a log that exists, since a mistyped answer should not make one."""
    with reading_log(place := place_of(config)) as store:
        if store is None:
            raise UsageError(f"there is no approval {approval_id!r}: {place} holds no log")
    with closing(State.open(place)) as state:
        yield Approvals(state)


def _print_approval(approval: JsonObject, apart: bool = False) -> None:
    print("\n" * apart + visible(f"{approval['id']}: {approval['status']}"))
    for name, text in approval_fields(approval):
        print_field(name, text)
