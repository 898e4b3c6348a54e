"""`twogate session`: what each run did."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from twogate.cli import changes, output
from twogate.cli.account import message_blocks, print_account
from twogate.cli.log_access import place_of, reading_log
from twogate.cli.output import ConfigOption, JsonOption
from twogate.cli.project import (
    PrincipalOption,
    SessionArgument,
    config_of,
    find_session,
    project_of,
    session_history,
)
from twogate.errors import UsageError
from twogate.formats.text import shorten
from twogate.state import sessions
from twogate.state.history import read_history
from twogate.views.session import SessionSummary, account_of, summary_of

app = typer.Typer()


@app.command("list")
def list_sessions(
    everywhere: Annotated[bool, typer.Option("--all", help="Those of every project.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List this project's sessions, the most recently active last."""
    summaries = sorted(_summaries(config, everywhere), key=lambda each: each.last_active)
    if as_json:
        output.print_json(*map(asdict, summaries))
    elif summaries:
        headers: tuple[str, ...] = ("Last active (UTC)", "Session", "Principal", "Agent")
        headers += ("Calls", "Denied", "Unresolved", *["Workspace"] * everywhere)
        output.print_table(headers, (_row(each)[: len(headers)] for each in summaries))
    elif any(_summaries(config, everywhere=True)):
        output.say("No sessions are on record for this project; --all lists every project's.")
    else:
        output.say("No sessions are on record.")


@app.command()
def show(
    session_id: SessionArgument,
    principal: PrincipalOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print its state as JSON.")] = False,
    as_pairs: Annotated[
        bool, typer.Option("--jsonl", help="Print each tool_use and its tool_result.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Give the account of a run: its calls, denials, changed files, and what is unresolved."""
    if as_json and as_pairs:
        raise UsageError("give --json or --jsonl, not both")
    place = place_of(config_of(config))
    session = find_session(place, session_id, principal, config)
    # Nothing is printed while the log is open, since a pager can block for any length of time.
    with session_history(place, session) as history:
        found = list(message_blocks(history)) if as_pairs else account_of(session, history)
    if isinstance(found, list):
        output.print_json(*found)
    elif as_json:
        output.print_json(found.to_json())
    else:
        print_account(found)


app.command()(changes.diff)
app.command()(changes.undo)


def _summaries(config: Path | None, everywhere: bool) -> Iterator[SessionSummary]:
    with reading_log(place_of(config_of(config))) as store:
        if store is None:
            return
        with store.reading() as transaction:
            found = sessions.with_id(transaction, None)
        is_here = project_of(config, {session.workspace for session in found})
        for session in found:
            with read_history(store.reading, session.key, store.running.includes) as history:
                workspaces = (call.names["workspace"] for call in history.calls)
                if everywhere or is_here(session.workspace) or any(map(is_here, workspaces)):
                    yield summary_of(session, history)


def _row(summary: SessionSummary) -> list[str]:
    names = (summary.session_id, summary.principal, summary.agent)
    return [
        output.moment(summary.last_active),
        *(shorten(name or "-", 64) for name in names),
        *(f"{count:,}" for count in (summary.calls, summary.denied, summary.unresolved)),
        summary.workspace,
    ]
