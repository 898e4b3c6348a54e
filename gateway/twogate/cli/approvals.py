"""`twogate approvals`: see what is waiting, and answer it."""

from collections.abc import Callable, Coroutine
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from twogate.approvals.display import approval_fields
from twogate.cli import output
from twogate.cli.log_access import place_of, reading_log
from twogate.cli.output import ConfigOption, JsonOption, print_field
from twogate.config.folders import local_authentication, local_principal
from twogate.errors import UsageError
from twogate.formats.text import visible
from twogate.model import JsonObject

if TYPE_CHECKING:
    from twogate.approvals.answers import Approvals
    from twogate.state.approvals import Reviewer, Scope

app = typer.Typer(help="See and answer calls that wait for a person.", no_args_is_help=True)

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="From `twogate approvals list`.")]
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
    from twogate.approvals.description import listing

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
    _change(
        config,
        approval_id,
        lambda approvals, one, by: approvals.answer(one, True, by, reason, scope),
    )


@app.command()
def deny(approval_id: IdArgument, reason: ReasonOption = None, config: ConfigOption = None) -> None:
    """Refuse the call, or withdraw its approval for the session."""
    _change(
        config, approval_id, lambda approvals, one, by: approvals.answer(one, False, by, reason)
    )


@app.command()
def withdraw(
    approval_id: IdArgument, reason: ReasonOption = None, config: ConfigOption = None
) -> None:
    """Take back an approval that is given and still usable."""
    _change(config, approval_id, lambda approvals, one, by: approvals.withdraw(one, by, reason))


@app.command()
def watch(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show each approval as it comes, and answer it. While this runs, calls wait for you."""
    from twogate.cli.watch import Watcher
    from twogate.entrances import stdio
    from twogate.state import State

    show = output.print_json if as_json else lambda one: _print_approval(one, apart=True)
    with closing(State.open(place_of(config))) as state:
        raise typer.Exit(
            stdio.run(Watcher(state, local_reviewer(), show, asks=not as_json).watch())
        )


def local_reviewer() -> "Reviewer":
    """Return the user who runs this command, as the log names an approver."""
    from twogate.state.approvals import Reviewer

    user = local_principal()
    return Reviewer(user.id, local_authentication(), channel="cli", groups=user.groups)


def _change(
    config: Path | None,
    approval_id: str,
    change: Callable[["Approvals", str, "Reviewer"], Coroutine[Any, Any, JsonObject]],
) -> None:
    import asyncio

    from twogate.approvals.answers import Approvals
    from twogate.state import State

    place, approval_id = place_of(config), approval_id.strip()
    with reading_log(place) as store:
        if store is None:
            raise UsageError(f"there is no approval {approval_id!r}: {place} holds no log")
    with closing(State.open(place)) as state:
        _print_approval(asyncio.run(change(Approvals(state), approval_id, local_reviewer())))


def _print_approval(approval: JsonObject, apart: bool = False) -> None:
    print("\n" * apart + visible(f"{approval['id']}: {approval['status']}"))
    for name, text in approval_fields(approval):
        print_field(name, text)
