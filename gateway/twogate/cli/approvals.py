"""`twogate approvals`: see what is waiting, and answer it."""

import os
import sys
from contextlib import closing
from typing import Annotated

import typer

from twogate.cli import output
from twogate.cli.audit import as_text, confinement, print_field, reading_log
from twogate.cli.output import ConfigOption, JsonOption
from twogate.config.locate import local_principal, state_dir
from twogate.errors import UsageError
from twogate.model import JsonObject
from twogate.text import visible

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
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List pending approvals, each with all that it would allow."""
    from twogate.state.approvals import listing

    found = False
    with reading_log() as store:
        for approval in listing(store, everything=everything) if store else ():
            if as_json:
                output.print_json(approval)
            else:
                _print_approval(approval, apart=found)
            found = True
    if not found and not as_json:
        output.say("No approvals are on record." if everything else "No approvals are pending.")


@app.command()
def approve(
    approval_id: IdArgument, reason: ReasonOption = None, config: ConfigOption = None
) -> None:
    """Let the call run, once."""
    _answer(approval_id.strip(), True, reason)


@app.command()
def deny(approval_id: IdArgument, reason: ReasonOption = None, config: ConfigOption = None) -> None:
    """Refuse the call."""
    _answer(approval_id.strip(), False, reason)


def _answer(approval_id: str, approve: bool, reason: str | None) -> None:
    import asyncio

    from twogate.state import State
    from twogate.state.approvals import Reviewer

    with reading_log() as store:
        if store is None:
            raise UsageError(f"there is no approval {approval_id!r}: {state_dir()} holds no log")
    how = "os-user" if sys.platform == "win32" else f"os-uid:{os.getuid()}"
    reviewer = Reviewer(local_principal().id, authenticated=how, channel="cli")
    with closing(State.open(state_dir())) as state:
        _print_approval(asyncio.run(state.answer(approval_id, approve, reviewer, reason)))


def _print_approval(approval: JsonObject, apart: bool = False) -> None:
    print("\n" * apart + visible(f"{approval['id']}: {approval['status']}"))
    print_field("tool", approval["tool"])
    print_field("arguments", as_text(approval["arguments"]))
    for action in approval["actions"]:
        print_field("action", as_text(action))
    for reason in approval["reasons"] or ["no rule decides this call"]:
        print_field("reason", reason)
    print_field("profile", confinement(approval))
    for key in ("principal", "session_id", "workspace", "expires"):
        print_field(key, approval[key])
    if approval["approver"]:
        print_field("approver", approval["approver"])
    if approval["answer_reason"]:
        print_field("answer", approval["answer_reason"])
